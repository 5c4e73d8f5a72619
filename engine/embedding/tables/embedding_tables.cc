#include "engine/embedding/tables/embedding_tables.h"

#include <algorithm>

#include "engine/embedding/tables/input_layout.h"

namespace tessera::engine {

int RowFloats(const EmbeddingSpec& spec, const TableSpec& table, Use use) {
  const int wide = table.wide ? 1 : 0;
  const int weights =
      Table{.dim = table.dim, .wide = wide, .is_half = spec.features.has_half_rows}.WeightFloats();
  if (use == Use::kScoring) return weights;
  return weights + StateFloats(spec.embedding_optimizer.rule.kind, table.dim) +
         StateFloats(spec.wide_optimizer.rule.kind, wide);
}

RowLayout LayoutOf(const EmbeddingSpec& spec, const TableSpec& table, Use use, DeviceKind device) {
  const Table shape{.dim = table.dim, .wide = table.wide ? 1 : 0, .is_half = spec.features.has_half_rows};
  const int state = use == Use::kScoring ? 0 : StateFloats(spec.embedding_optimizer.rule.kind, table.dim);
  const RowLayout packed = RowLayout::Packed(shape.WeightFloats(), state, RowFloats(spec, table, use));
  return device == DeviceKind::kCpu ? packed : packed.OnGpu(table.dim, shape.EmbeddingFloats());
}

std::vector<Table> TableShapes(const EmbeddingSpec& spec, Use use, DeviceKind device) {
  const InputLayout input(spec.features);
  std::vector<Table> shapes;
  shapes.reserve(spec.features.tables.size());
  for (const TableSpec& table : spec.features.tables) {
    const RowLayout layout = LayoutOf(spec, table, use, device);
    shapes.push_back({.seed = KeyedRandom(spec.seed, table.seed),
                      .initial_range = spec.embedding_init_range,
                      .dim = table.dim,
                      .wide = table.wide ? 1 : 0,
                      .row_floats = RowFloats(spec, table, use),
                      .layout = layout,
                      .is_half = spec.features.has_half_rows,
                      .is_shared = table.sparse_features > 1,
                      .is_aligned = layout.is_padded});
  }
  for (int feature = spec.features.SparseFeatureCount() - 1; feature >= 0; --feature) {
    Table& shape = shapes[spec.features.SparseFeatureAt(feature).table];
    shape.feature = feature;
    shape.input_column = input.feature_columns[feature];
    shape.mean = spec.features.SparseFeatureAt(feature).mean;
    shape.is_aligned &= shape.input_column % kQuadFloats == 0;
  }
  return shapes;
}

std::vector<Table> SparseFeaturesOf(const FeatureSchema& features, std::span<const Table> tables) {
  const InputLayout input(features);
  std::vector<Table> sparse_features(features.SparseFeatureCount());
  std::vector<int> next_features(tables.size(), -1);
  for (int feature = features.SparseFeatureCount() - 1; feature >= 0; --feature) {
    const SparseFeature spec = features.SparseFeatureAt(feature);
    Table& shape = sparse_features[feature] = tables[spec.table];
    shape.next_feature = std::exchange(next_features[spec.table], feature);
    shape.input_column = input.feature_columns[feature];
    shape.mean = spec.mean;
  }
  return sparse_features;
}

EmbeddingTables::EmbeddingTables(MemoryPlan& plan, const EmbeddingSpec& spec, TableLayout layout)
    : spec_(spec),
      layout_(std::move(layout)),
      tables_(TableShapes(spec, layout_.use, plan.device())),
      width_classes_(WidthClassesOf(tables_)),
      cache_of_(spec.features.tables.size()) {
  std::vector<bool> is_exact;
  for (const TableSpec& table : spec.features.tables) {
    const auto index = static_cast<int>(is_exact.size());
    const KeyShare share = ShareOf(index);
    tables_[index].key_count = share.count;
    tables_[index].key_offset = share.offset;
    tables_[index].key_step = share.step;
    min_dim_ = std::min(min_dim_, table.dim);
    max_dim_ = std::max(max_dim_, table.dim);
    is_exact.push_back(table.is_exact());
    if (table.is_exact()) key_maps_.try_emplace(index, plan, table, share, use(), capacity(index));
  }
  for (const CacheShape& shape : layout_.caches) {
    RowCache& cache =
        caches_.emplace_back(plan, shape, tables_, is_exact, use(), [this](int table, uint32_t key) {
          return spec_.features.tables[table].is_exact() ? key_map(table).KeyAt(key)
                                                         : tables_[table].WholeKey(key);
        });
    for (const CacheShape::Member& member : shape.members) cache_of_[member.table] = &cache;
  }
  PlanRows(plan);
}

void EmbeddingTables::PlanRows(MemoryPlan& plan) {
  constexpr uint64_t kFloatsPerLine = 16;
  uint64_t values = 0;
  uint64_t entries = 0;
  const auto take_rows = [&](uint64_t rows, int floats) {
    return std::exchange(values, values + RoundUp(rows * floats, kFloatsPerLine));
  };
  for (const CacheShape& shape : layout_.caches) {
    const uint64_t slots = plan.device() == DeviceKind::kCpu ? shape.host_slots : shape.device_slots;
    const uint64_t first_value = take_rows(slots, shape.layout.pitch);
    const uint64_t first_entry =
        std::exchange(entries, entries + (has_half_rows() ? RoundUp<uint64_t>(slots, 32) : 0));
    for (const CacheShape::Member& member : shape.members) {
      tables_[member.table].first_entry = first_entry;
      tables_[member.table].first_value = first_value;
      tables_[member.table].cache_slots = static_cast<uint32_t>(slots);
    }
  }
  for (size_t t = 0; t < tables_.size(); ++t) {
    Table& table = tables_[t];
    table.first_id = std::exchange(total_ids_, total_ids_ + table.KeyLimit());
    if (cache_of_[t] != nullptr) continue;
    table.first_entry = std::exchange(entries, entries + RoundUp<uint64_t>(table.key_count, 32));
    table.first_value = take_rows(capacity(t), table.layout.pitch);
  }

  constexpr MemoryPlan::Purpose kTraining{
      "tables: weights and optimizer state",
      "lower `features.hash_buckets` or `features.embedding_dim`; `training.optimizer.type=rowwise-adagrad` "
      "or sgd keeps almost no state"};
  constexpr MemoryPlan::Purpose kDirectory{"tables: directories", "lower `features.hash_buckets`"};
  MemoryPlan::Purpose purpose = use() == Use::kTraining ? kTraining : MemoryPlan::Purpose{"tables: weights"};
  if (has_caches()) purpose.remedy = kCacheRemedy;
  plan.OnDevice(purpose, values, values_);
  plan.OnDevice(kDirectory, entries, directory_, MemoryPlan::Contents::kZero);
  if (use() == Use::kTraining) plan.OnDevice(kDirectory, entries / 32, changed_, MemoryPlan::Contents::kZero);
  plan.OnDevice(kDirectory, tables_.size(), row_counts_, MemoryPlan::Contents::kZero);
  plan.OnBoth(kDirectory, tables_.size(), descriptors_);
  sparse_features_ = SparseFeaturesOf(spec_.features, tables_);
  plan.OnBoth(kDirectory, sparse_features_.size(), feature_descriptors_);
}

absl::Status EmbeddingTables::Start(Backend& backend, const std::string& spill_directory) {
  std::copy(tables_.begin(), tables_.end(), descriptors_.host.begin());
  descriptors_.Upload(backend, Stream::kCompute, tables_.size());
  std::copy(sparse_features_.begin(), sparse_features_.end(), feature_descriptors_.host.begin());
  feature_descriptors_.Upload(backend, Stream::kCompute, sparse_features_.size());
  for (size_t i = 0; i < caches_.size(); ++i) {
    const Table& member = tables_[layout_.caches[i].members.front().table];
    TESSERA_RETURN_IF_ERROR(caches_[i].Start(values_.data() + member.first_value, spill_directory));
  }
  return absl::OkStatus();
}

absl::Status EmbeddingTables::Fetch(const Worker& worker, const TableSet& on_host, const KeyBatch& batch,
                                    uint64_t* keys, Use use) {
  for (RowCache& cache : caches_) {
    TESSERA_RETURN_IF_ERROR(
        cache.Fetch(worker, device_view(), starting_rules(), {on_host, batch, keys, use}));
  }
  return absl::OkStatus();
}

RowRules EmbeddingTables::starting_rules() const {
  if (use() == Use::kScoring) return {};  // Its rows have no state.
  return {spec_.embedding_optimizer.rule, spec_.wide_optimizer.rule};
}

TierCounts EmbeddingTables::CountTiers() const {
  TierCounts counts;
  for (const RowCache& cache : caches_) counts += cache.counts();
  return counts;
}

TableSet EmbeddingTables::device_view() const {
  return {descriptors_.device.data(),
          static_cast<int>(tables_.size()),
          min_dim_,
          max_dim_,
          total_ids_,
          directory_.data(),
          row_counts_.data(),
          values_.data(),
          changed_.data(),
          feature_descriptors_.device.data(),
          static_cast<int>(sparse_features_.size()),
          width_classes_};
}

TableSet EmbeddingTables::host_view() const {
  return {.tables = tables_.data(),
          .count = static_cast<int>(tables_.size()),
          .sparse_features = sparse_features_.data(),
          .feature_count = static_cast<int>(sparse_features_.size())};
}

uint64_t TableBytes(int pitch, uint64_t keys, uint64_t capacity) {
  return capacity * pitch * sizeof(float) + keys * sizeof(uint32_t);
}

}  // namespace tessera::engine
