#pragma once

#include <parquet/column_reader.h>

#include <array>
#include <memory>

#include "engine/io/arrow/row_packer.h"

namespace tessera::engine {

// Goes through one column of one row group, a row at a time. Throws what Arrow does.
//
// An entry is a value, a null or an empty list. A row has one, or in a list several.
class ColumnCursor {
 public:
  // What it holds, beside its reader.
  static constexpr size_t kFootprint = 16 << 10;

  // The column must be readable.
  static std::unique_ptr<ColumnCursor> Create(std::shared_ptr<parquet::ColumnReader> reader);

  virtual ~ColumnCursor() = default;
  // Requires: !AtEnd().
  void AddNext(RowPacker& row) { is_list_ ? AddList(row) : row.Add(cells_[entry_++]); }
  void Skip(uint64_t rows);
  bool AtEnd() {
    if (entry_ < entries_) return false;
    entry_ = 0;
    return (entries_ = ReadEntries()) == 0;
  }

 protected:
  static constexpr int kBatch = 128;

  explicit ColumnCursor(const parquet::ColumnDescriptor& leaf)
      : is_list_(leaf.max_repetition_level() > 0), level_of_values_(leaf.max_definition_level()) {}

  // Fills the arrays below with the next batch, and returns its size.
  virtual int64_t ReadEntries() = 0;
  bool HasValue(int64_t entry) const { return definitions_[entry] == level_of_values_; }

 private:
  void AddList(RowPacker& row);
  bool ListGoesOn() { return !AtEnd() && repetitions_[entry_] != 0; }

  const bool is_list_;
  const int16_t level_of_values_;
  int64_t entries_ = 0;
  int64_t entry_ = 0;

 protected:
  std::array<Cell, kBatch> cells_{};
  std::array<int16_t, kBatch> definitions_{};  // Left at 0 for a column without nulls.
  std::array<int16_t, kBatch> repetitions_{};
};

}  // namespace tessera::engine
