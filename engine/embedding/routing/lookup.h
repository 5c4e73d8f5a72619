#pragma once

#include <memory>
#include <optional>

#include "engine/batches/batch.h"
#include "engine/comm/worker.h"
#include "engine/embedding/tables/embedding_tables.h"
#include "kernels/cpu/row_products.h"

namespace tessera::engine {

// How a batch's keys reach their rows, wherever those are. All ranks make the same calls, also with a batch
// of no examples.
class Lookup {
 public:
  virtual ~Lookup() = default;

  // Once the plan is allocated.
  virtual absl::Status Start(Backend& /*backend*/) { return absl::OkStatus(); }
  // See Communicator::WarmUp.
  virtual absl::Status WarmUp(const Worker& /*worker*/) { return absl::OkStatus(); }
  // The most floats that Update passes to AllReduce.
  virtual uint64_t most_reduced_floats() const { return 0; }

  // Does what Prepare has put off for an earlier batch. Call it before anything else changes the caches.
  virtual absl::Status CatchUp(const Worker& /*worker*/) { return absl::OkStatus(); }
  // Queues the upload of a filled batch, and its keys-only work, on the key stream. It may run during an
  // earlier batch's step, and may replace the batch's keys.
  virtual absl::Status Prepare(const Worker& worker, Batch& batch, Use use) = 0;
  // As the Backend's Pool and UpdateRows. Rules that have `current` may be replayed.
  virtual absl::Status Pool(const Worker& worker, const Batch& batch, const PoolOperands& op) = 0;
  virtual absl::Status Update(const Worker& worker, const Batch& batch, const RowRules& rules,
                              const RowGradients& gradients) = 0;
  // For a training step, in place of those two, where that is faster.
  virtual std::optional<cpu::RowProducts> ByRows(const Worker& /*worker*/, const Batch& /*batch*/) {
    return std::nullopt;
  }
};

// For one rank, which has every row. `tables` must outlive it. `layer_outputs` are those of a layer that
// alone reads the embeddings, as they are pooled; or 0.
std::unique_ptr<Lookup> PlanLocalLookup(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits,
                                        int layer_outputs = 0);
// For several.
std::unique_ptr<Lookup> PlanShardedLookup(MemoryPlan& plan, EmbeddingTables& tables,
                                          const BatchLimits& limits);

}  // namespace tessera::engine
