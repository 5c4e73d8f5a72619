#pragma once

#include <span>

#include "engine/io/cell_tile.h"
#include "engine/io/parquet.h"

namespace tessera::engine {

// Packs the cells of a row that cannot be copied by column, and measures the row.
class RowPacker {
 public:
  // The row's other cells, which its caller puts in place.
  struct Words {
    size_t count;
    size_t text_bytes;
  };

  // For the next row of `tile`, which starts `buffer`. The caller counts that row, and moves the tile's end.
  RowPacker(std::span<char> buffer, const CellTile& tile, Words words)
      : buffer_(buffer),
        tile_(tile),
        size_{.rows = 1, .text_bytes = words.count + words.text_bytes, .text_lines = 1},
        is_blank_(words.text_bytes == 0) {}

  void Add(size_t column, Cell cell);
  // As a text that is taken as it is, and need not be UTF-8.
  void AddBytes(size_t column, std::string_view bytes);
  // A list is a cell, once it has ended.
  void AddToList(Cell value, bool keeps_gaps);
  void EndList(size_t column);

  // For a cell that is too long to be put together.
  void Overflow() { end_ = buffer_.size() + 1; }

  size_t space() const { return buffer_.size() - tile_.bytes; }
  bool fits() const { return end_ <= buffer_.size(); }
  size_t end() const { return end_; }
  size_t text_bytes() const { return size_.text_bytes; }
  // A line that showed nothing would be passed over, so its first cell counts as a pair of quotes.
  PackedSize size() const {
    PackedSize size = size_;
    if (is_blank_) size.text_bytes += 2 - first_cell_bytes_;
    return size;
  }

 private:
  void Measure(Cell value);
  void PutText(size_t column, std::string_view text);
  void EndCell(size_t column, CellTile::Tag tag, uint64_t word, bool is_empty);

  std::span<char> buffer_;
  const CellTile tile_;
  size_t end_ = tile_.bytes;
  PackedSize size_;
  size_t list_start_ = 0;  // Of its values; 0 outside a list.
  bool needs_quotes_ = false;
  bool is_blank_;
  size_t first_cell_bytes_ = 0;  // As text.
};

}  // namespace tessera::engine
