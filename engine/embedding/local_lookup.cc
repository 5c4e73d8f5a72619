// Pools straight from the tables, and updates them in the pass that sums the gradients.
#include <array>

#include "engine/embedding/group_buffers.h"
#include "engine/embedding/lookup.h"

namespace tessera::engine {
namespace {

class LocalLookup final : public Lookup {
 public:
  LocalLookup(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits) : tables_(tables) {
    if (tables.use() != Use::kTraining) return;
    const uint64_t keys = limits.whole.Keys(limits.format);
    for (GroupBuffers& groups : groups_)
      groups.Plan(plan, kBatchesPurpose, keys, limits.format.has_bag_weights, tables.has_half_rows());
    scratch_.Plan(plan, keys, tables.device_view().max_dim);
  }

  absl::Status Prepare(const Worker& worker, Batch& batch, Use use) override {
    TESSERA_RETURN_IF_ERROR(
        tables_.Fetch(worker, tables_.host_view(), batch.host_keys(), batch.mutable_host_keys(), use));
    batch.Upload(worker.backend);
    if (use == Use::kTraining) {
      const KeyBatch keys = batch.keys();
      worker.backend.LaunchTogether(
          Stream::kKeys, recordings_.at(batch.slot()), {keys.examples, {keys.key_count}}, [&] {
            worker.backend.GroupKeys(tables_.device_view(), tables_.starting_rules(), keys,
                                     groups_[batch.slot()].view(), scratch_.grouping);
          });
    }
    return absl::OkStatus();
  }

  absl::Status Pool(const Worker& worker, const Batch& batch, const PoolOperands& op) override {
    worker.backend.Pool(tables_.device_view().ByFeed(), batch.keys(), op);
    return absl::OkStatus();
  }

  absl::Status Update(const Worker& worker, const Batch& batch, const RowRules& rules,
                      const RowGradients& gradients) override {
    worker.backend.UpdateRows(tables_.device_view(), rules, batch.keys(), groups_[batch.slot()].view(),
                              gradients, scratch_.update.data());
    return absl::OkStatus();
  }

 private:
  EmbeddingTables& tables_;
  std::array<GroupBuffers, kBatchesInFlight> groups_;
  std::array<std::unique_ptr<Recording>, kBatchesInFlight> recordings_;
  SparseScratch scratch_;
};

}  // namespace

std::unique_ptr<Lookup> PlanLocalLookup(MemoryPlan& plan, EmbeddingTables& tables,
                                        const BatchLimits& limits) {
  return std::make_unique<LocalLookup>(plan, tables, limits);
}

}  // namespace tessera::engine
