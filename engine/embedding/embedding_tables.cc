#include "engine/embedding/embedding_tables.h"

#include <algorithm>

#include "engine/features/cell.h"

namespace tessera {

int RowFloats(const ModelSpec& spec, const TableSpec& table, Use use) {
  const int wide = table.wide ? 1 : 0;
  if (use == Use::kScoring) return table.dim + wide;
  return table.dim + wide + StateFloats(spec.embedding_optimizer.rule.kind, table.dim) +
         StateFloats(spec.wide_optimizer.rule.kind, wide);
}

EmbeddingTables::EmbeddingTables(MemoryPlan& plan, const ModelSpec& spec, Use use, Sharding sharding,
                                 std::span<const uint64_t> capacities)
    : spec_(spec),
      use_(use),
      sharding_(std::move(sharding)),
      capacities_(capacities.begin(), capacities.end()) {
  constexpr uint64_t kFloatsPerLine = 16;
  uint64_t total_values = 0;
  for (const TableSpec& table : spec.features.tables) {
    const int row_floats = RowFloats(spec, table, use);
    const uint64_t capacity = capacities[tables_.size()];
    const KeyShare share = ShareOf(tables_.size());
    tables_.push_back({.first_key = total_keys_,
                       .first_value = total_values,
                       .seed = KeyedRandom(spec.seed, HashBytes(table.name)),
                       .key_count = share.count,
                       .key_offset = share.offset,
                       .key_step = share.step,
                       .dim = table.dim,
                       .wide = table.wide ? 1 : 0,
                       .row_floats = row_floats,
                       .input_column = embedding_width_,
                       .initial_range = spec.embedding_init_range,
                       .mean = table.mean});
    total_keys_ += share.count;
    total_values += RoundUp(capacity * row_floats, kFloatsPerLine);
    embedding_width_ += table.dim;
    min_dim_ = std::min(min_dim_, table.dim);
    max_dim_ = std::max(max_dim_, table.dim);
  }
  constexpr MemoryPlan::Purpose kTraining{
      "tables: weights and optimizer state",
      "lower --hash-buckets or --embedding-dim; --optimizer rowwise-adagrad or sgd keeps almost no state"};
  constexpr MemoryPlan::Purpose kDirectory{"tables: directories", "lower --hash-buckets"};
  plan.OnDevice(use == Use::kTraining ? kTraining : MemoryPlan::Purpose{"tables: weights"}, total_values,
                values_);
  plan.OnDevice(kDirectory, total_keys_, directory_, MemoryPlan::Contents::kZero);
  plan.OnDevice(kDirectory, tables_.size(), row_counts_, MemoryPlan::Contents::kZero);
  plan.OnBoth(kDirectory, tables_.size(), descriptors_);
}

void EmbeddingTables::Start(Backend& backend) {
  std::copy(tables_.begin(), tables_.end(), descriptors_.host.begin());
  descriptors_.Upload(backend, Stream::kCompute, tables_.size());
}

TableSet EmbeddingTables::device_view() const {
  return {descriptors_.device.data(),
          static_cast<int>(tables_.size()),
          min_dim_,
          max_dim_,
          total_keys_,
          directory_.data(),
          row_counts_.data(),
          values_.data()};
}

uint64_t TableBytes(int row_floats, uint64_t keys, uint64_t capacity) {
  return capacity * row_floats * sizeof(float) + keys * sizeof(uint32_t);
}

}  // namespace tessera
