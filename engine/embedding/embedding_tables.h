#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/embedding/sharding.h"
#include "engine/model/model_spec.h"
#include "engine/plan/memory_plan.h"

namespace tessera {

// The storage of one rank's part of a model's tables.
class EmbeddingTables {
 public:
  // `capacities` gives, for each table, the most rows that will ever exist on this rank; no more than it has
  // keys. `spec` must outlive it.
  EmbeddingTables(MemoryPlan& plan, const ModelSpec& spec, Use use, Sharding sharding,
                  std::span<const uint64_t> capacities);

  // Once the plan is allocated.
  void Start(Backend& backend);

  const ModelSpec& spec() const { return spec_; }
  Use use() const { return use_; }
  const Sharding& sharding() const { return sharding_; }
  KeyShare ShareOf(size_t table) const { return sharding_.ShareOf(table, spec_.features.tables[table].rows); }
  // What a new row's state starts from.
  RowRules starting_rules() const { return {spec_.embedding_optimizer.rule, spec_.wide_optimizer.rule}; }
  TableSet device_view() const;
  const std::vector<Table>& tables() const { return tables_; }
  uint64_t capacity(size_t table) const { return capacities_[table]; }
  // All embeddings side by side.
  int embedding_width() const { return embedding_width_; }

 private:
  const ModelSpec& spec_;
  Use use_;
  Sharding sharding_;
  std::vector<Table> tables_;
  std::vector<uint64_t> capacities_;
  int embedding_width_ = 0;
  int min_dim_ = kMaxEmbeddingDim;
  int max_dim_ = 0;
  uint64_t total_keys_ = 0;
  Mirrored<Table> descriptors_;
  std::span<uint32_t> directory_;
  std::span<uint32_t> row_counts_;
  std::span<float> values_;
};

// Floats in a row of `table`.
int RowFloats(const ModelSpec& spec, const TableSpec& table, Use use);
// Of the rows and the directory of a table of `keys` with room for `capacity` rows.
uint64_t TableBytes(int row_floats, uint64_t keys, uint64_t capacity);

}  // namespace tessera
