#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "engine/embedding/routing/group_buffers.h"
#include "engine/embedding/routing/requests.h"

namespace tessera::engine {

// The asking side: has the device turn the keys of this rank's examples into requests. The host sees only
// their counts.
class KeyRouter {
 public:
  // `tables` and `requests` must outlive it.
  KeyRouter(MemoryPlan& plan, const EmbeddingTables& tables, const BatchLimits& limits,
            const RequestLimits& requests);
  absl::Status Start(Backend& backend);

  // ---- For one batch at a time ----

  // Replaces the uploaded batch's keys by the numbers of their requests, and waits for the counts.
  absl::Status RouteKeys(Backend& backend, Batch& batch, Use use, std::span<uint64_t> scratch);
  // What `owner` gets of each table, on the host.
  std::span<Bundle> bundles(int owner) const {
    return bundles_.host.subspan(owner * table_count(), table_count());
  }
  // On the device. Those for replicated rows go to every rank.
  std::span<uint32_t> requests(int owner) const {
    const uint32_t first = Before(owner).first_word;
    return words_.subspan(first, Before(owner + 1).first_word - first);
  }
  std::span<uint32_t> replica_requests() const { return requests(ranks_); }

  // ---- For each batch in flight ----

  // Where the replies of `owner` start; behind the last owner, those for the replicated rows.
  uint32_t FirstFloat(const Batch& batch, int owner) const { return slots_[batch.slot()].first_float[owner]; }
  // Without the batch's keys, and without the replies.
  Routing RoutingOf(size_t slot) const;

 private:
  struct Slot {
    std::span<uint32_t> directory;
    GroupBuffers groups;
    std::vector<uint32_t> first_float;
    std::unique_ptr<Recording> recording;
  };

  size_t table_count() const { return tables_.tables().size(); }
  const Bundle& Before(int owner) const { return bundles_.host[owner * table_count()]; }

  const EmbeddingTables& tables_;
  const RequestLimits& requests_;
  const int ranks_;
  const uint64_t most_examples_;
  uint64_t ids_ = 0;
  Mirrored<Table> staged_tables_;
  Mirrored<Table> staged_features_;
  Mirrored<Route> routes_;
  Mirrored<Bundle> bundles_;
  std::span<uint32_t> words_;
  std::array<Slot, kBatchesInFlight> slots_;
  std::unique_ptr<Event> counted_;
};

}  // namespace tessera::engine
