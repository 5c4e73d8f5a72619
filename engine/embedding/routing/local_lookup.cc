// Pools straight from the tables, and updates them in the pass that sums the gradients.
#include <array>

#include "engine/embedding/routing/group_buffers.h"
#include "engine/embedding/routing/lookup.h"

namespace tessera::engine {
namespace {

class LocalLookup final : public Lookup {
 public:
  LocalLookup(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits, int layer_outputs)
      : tables_(tables), layer_outputs_(layer_outputs) {
    if (tables.use() != Use::kTraining) return;
    const uint64_t keys = limits.whole.Keys(limits.format);
    for (InFlight& batch : batches_) {
      batch.groups.Plan(plan, kBatchesPurpose, keys, limits.format.has_bag_weights, tables.has_half_rows());
      plan.OnDevice(kBatchesPurpose, keys, batch.slots);
    }
    scratch_.Plan(plan, keys, keys, tables.device_view().max_dim);
    if (plan.device() != DeviceKind::kCpu || layer_outputs == 0 || limits.format.bag_tables > 0 ||
        !cpu::RowProducts::Takes(tables.device_view().max_dim, layer_outputs))
      return;
    uint64_t distinct = 0;
    for (const Table& table : tables.tables())
      distinct += std::min<uint64_t>(table.key_count, limits.whole.examples);
    plan.OnDevice(kScratchPurpose, cpu::RowProducts::ScratchFloats(keys, distinct), products_);
    for (InFlight& batch : batches_) plan.OnDevice(kBatchesPurpose, keys, batch.row_numbers);
  }

  absl::Status Prepare(const Worker& worker, Batch& batch, Use use) override {
    TESSERA_RETURN_IF_ERROR(
        tables_.Fetch(worker, tables_.host_view(), batch.host_keys(), batch.mutable_host_keys(), use));
    batch.Upload(worker.pool, worker.backend);
    InFlight& own = batches_.at(batch.slot());
    own.is_grouped = use == Use::kTraining;
    if (!own.is_grouped) return absl::OkStatus();
    batch.PadKeys();
    const KeyBatch keys = batch.keys();
    KeyGroups groups = own.groups.view();
    groups.slots = own.slots.data();
    groups.row_numbers = own.row_numbers.data();
    worker.backend.LaunchTogether(Stream::kKeys, own.recording, {keys.examples, keys.key_count}, [&] {
      worker.backend.GroupKeys(tables_.device_view(), tables_.starting_rules(), keys, groups,
                               scratch_.grouping);
    });
    return absl::OkStatus();
  }

  absl::Status Pool(const Worker& worker, const Batch& batch, const PoolOperands& op) override {
    KeyBatch keys = batch.keys();
    if (const InFlight& own = batches_.at(batch.slot()); own.is_grouped) keys.slots = own.slots.data();
    worker.backend.Pool(tables_.device_view().ByFeature(), keys, op);
    return absl::OkStatus();
  }

  absl::Status Update(const Worker& worker, const Batch& batch, const RowRules& rules,
                      const RowGradients& gradients) override {
    worker.backend.UpdateRows(tables_.device_view(), rules, batch.keys(),
                              batches_.at(batch.slot()).groups.view(), gradients, scratch_.update.data());
    return absl::OkStatus();
  }

  std::optional<cpu::RowProducts> ByRows(const Worker& worker, const Batch& batch) override {
    const InFlight& own = batches_.at(batch.slot());
    cpu::RowProducts op{worker.pool, tables_.device_view(), batch.examples(), own.groups.view(),
                        products_,   layer_outputs_};
    op.groups.row_numbers = own.row_numbers.data();
    return !products_.empty() && op.Repays() ? std::optional(op) : std::nullopt;
  }

 private:
  struct InFlight {
    bool is_grouped = false;
    GroupBuffers groups;
    std::span<uint32_t> slots;
    std::span<uint32_t> row_numbers;
    std::unique_ptr<Recording> recording;
  };

  EmbeddingTables& tables_;
  const int layer_outputs_;
  std::array<InFlight, kBatchesInFlight> batches_;
  SparseScratch scratch_;
  std::span<float> products_;
};

}  // namespace

std::unique_ptr<Lookup> PlanLocalLookup(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits,
                                        int layer_outputs) {
  return std::make_unique<LocalLookup>(plan, tables, limits, layer_outputs);
}

}  // namespace tessera::engine
