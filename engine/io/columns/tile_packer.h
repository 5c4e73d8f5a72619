#pragma once

#include <algorithm>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "engine/io/columns/column_cursor.h"

namespace tessera::engine {

// Packs a run of rows into tiles, from the cursors of the selected columns.
class TilePacker {
 public:
  // Long enough to be worth a thread, but all columns' batches stay in cache.
  static size_t BatchOf(size_t columns) {
    return std::clamp<size_t>((64 << 10) / (columns + 1), 128, ColumnCursor::kLargestBatch);
  }

  virtual ~TilePacker() = default;
  uint64_t row() const { return row_; }
  bool at_end() const { return row_ == end_row_; }
  // As ParquetRows::Read, up to the end of the run. It adds to `size`, and writes behind its bytes.
  absl::Status Read(std::span<char> buffer, size_t text_bytes, ParallelFor parallel_for, PackedSize& size);

 protected:
  // The references must outlive it.
  TilePacker(const ParquetSelection& selection, const std::string& path, uint64_t row, uint64_t end_row)
      : selection_(selection), path_(path), row_(row), end_row_(end_row) {}

  // Gives each column's first cursor entries. It is also called behind the last row.
  virtual absl::Status DecodeAll(ParallelFor parallel_for) = 0;
  virtual const Cursors& CursorsOf(size_t column) const = 0;
  virtual void AddNext(RowPacker& row, size_t column);
  virtual absl::Status Explain(size_t column, const std::exception& error) const = 0;
  // What follows the path in a message. `column` may be none of the selected.
  virtual std::string Place(size_t column) const = 0;

  const ParquetSelection& selection_;

 private:
  absl::Status PackTile(std::span<char> buffer, size_t text_bytes, PackedSize& size);

  const std::string& path_;
  uint64_t row_;
  const uint64_t end_row_;
  std::vector<ColumnCursor*> cursors_;  // The first of each column.
  std::vector<size_t> chosen_;
  std::vector<uint32_t> text_bytes_;  // Of each row of a tile.
};

}  // namespace tessera::engine
