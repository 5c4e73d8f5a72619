#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/model/model_spec.h"
#include "engine/plan/memory_plan.h"

namespace tessera {

// The storage of all of a model's tables.
class EmbeddingTables {
 public:
  // `capacities` gives, for each table, the most rows that will ever exist; no more than it has keys.
  EmbeddingTables(MemoryPlan& plan, const ModelSpec& spec, Use use, std::span<const uint64_t> capacities);

  // Once the plan is allocated.
  void Start(Backend& backend);

  TableSet device_view() const;
  const std::vector<Table>& tables() const { return tables_; }
  uint64_t capacity(size_t table) const { return capacities_[table]; }
  // Of its rows and its directory.
  uint64_t Bytes(size_t table) const;
  // All embeddings side by side.
  int embedding_width() const { return embedding_width_; }

 private:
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

}  // namespace tessera
