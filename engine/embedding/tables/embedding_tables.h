#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/embedding/tables/embedding_spec.h"
#include "engine/embedding/tables/key_map.h"
#include "engine/embedding/tables/sharding.h"
#include "engine/embedding/tiers/row_cache.h"
#include "engine/memory/memory_plan.h"

namespace tessera::engine {

// What one rank holds of a model's tables.
struct TableLayout {
  Use use = Use::kTraining;
  Sharding sharding;
  // For each table, the most rows that will ever exist on this rank; no more than it has keys.
  std::vector<uint64_t> capacities;
  std::vector<CacheShape> caches;  // The other tables lie whole on the device.
};

// The storage of one rank's part of a model's tables.
class EmbeddingTables {
 public:
  // `spec` must outlive it.
  EmbeddingTables(MemoryPlan& plan, const EmbeddingSpec& spec, TableLayout layout);
  EmbeddingTables(const EmbeddingTables&) = delete;
  EmbeddingTables& operator=(const EmbeddingTables&) = delete;

  // Once the plan is allocated.
  absl::Status Start(Backend& backend, const std::string& spill_directory);

  // RowCache::Fetch for every cache. `batch` is on the host, and has this rank's keys, for the features of
  // `on_host`.
  absl::Status Fetch(const Worker& worker, const TableSet& on_host, const KeyBatch& batch, uint64_t* keys,
                     Use use);

  const EmbeddingSpec& spec() const { return spec_; }
  bool has_half_rows() const { return spec_.features.has_half_rows; }
  Use use() const { return layout_.use; }
  const Sharding& sharding() const { return layout_.sharding; }
  KeyShare ShareOf(size_t table) const { return sharding().ShareOf(table, spec_.features.tables[table]); }
  // What a new row's state starts from.
  RowRules starting_rules() const;
  TableSet device_view() const;
  // Without rows: enough to find each table's bags in a batch.
  TableSet host_view() const;
  const std::vector<Table>& tables() const { return tables_; }
  uint64_t capacity(size_t table) const { return layout_.capacities[table]; }

  bool has_caches() const { return !caches_.empty(); }
  // Null for a table that lies whole on the device.
  RowCache* CacheOf(size_t table) { return cache_of_[table]; }
  // Of an exact table.
  KeyMap& key_map(int table) { return key_maps_.at(table); }
  TierCounts CountTiers() const;

 private:
  void PlanRows(MemoryPlan& plan);

  const EmbeddingSpec& spec_;
  const TableLayout layout_;
  std::vector<Table> tables_;
  uint32_t width_classes_;
  std::vector<Table> sparse_features_;
  int min_dim_ = kMaxEmbeddingDim;
  int max_dim_ = 0;
  uint64_t total_ids_ = 0;

  Mirrored<Table> descriptors_;
  Mirrored<Table> feature_descriptors_;
  std::span<uint32_t> directory_;
  std::span<uint32_t> changed_;
  std::span<uint32_t> row_counts_;
  std::span<float> values_;
  std::deque<RowCache> caches_;
  std::vector<RowCache*> cache_of_;
  std::map<int, KeyMap> key_maps_;
};

// Floats in a packed row of `table`.
int RowFloats(const EmbeddingSpec& spec, const TableSpec& table, Use use);
RowLayout LayoutOf(const EmbeddingSpec& spec, const TableSpec& table, Use use, DeviceKind device);

// All that describes the tables but where their rows lie.
std::vector<Table> TableShapes(const EmbeddingSpec& spec, Use use, DeviceKind device = DeviceKind::kCpu);
// TableSet::sparse_features for `tables`.
std::vector<Table> SparseFeaturesOf(const FeatureSchema& features, std::span<const Table> tables);
// Of the rows and the directory of a table of `keys` with room for `capacity` rows.
uint64_t TableBytes(int pitch, uint64_t keys, uint64_t capacity);

}  // namespace tessera::engine
