#pragma once

#include <parquet/column_reader.h>

#include <memory>

#include "engine/io/parquet.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

// Packs the cells of a row, and measures it.
class RowPacker {
 public:
  explicit RowPacker(std::span<char> buffer) : buffer_(buffer) {}

  void Add(Cell cell);
  // A list is a cell, once it has ended.
  void AddToList(Cell value);
  void EndList();

  bool fits() const { return size_.bytes <= buffer_.size(); }
  PackedSize size() const;

 private:
  void Measure(Cell value);
  void Pack(Cell cell);
  void EndCell(Cell cell);

  std::span<char> buffer_;
  PackedSize size_{.text_lines = 1};
  size_t list_start_ = 0;  // Of its values; 0 outside a list.
  bool needs_quotes_ = false;
  bool is_blank_ = true;
  size_t first_cell_bytes_ = 0;  // As text, with its comma.
};

// Goes through one column of one row group, a row at a time. Throws what Arrow does.
class ColumnCursor {
 public:
  // What it holds, beside its reader.
  static constexpr size_t kFootprint = 8 << 10;

  // The column must be readable.
  static std::unique_ptr<ColumnCursor> Create(std::shared_ptr<parquet::ColumnReader> reader);

  virtual ~ColumnCursor() = default;
  // Requires: !AtEnd().
  virtual void AddNext(RowPacker& row) = 0;
  virtual void Skip(uint64_t rows) = 0;
  virtual bool AtEnd() = 0;
};

}  // namespace tessera::engine
