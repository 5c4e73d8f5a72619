// A run of rows of typed cells, stored by column. A block of Parquet is a few of these.
//
// Behind the header, each column has a word for each row and then a tag for each. The bytes of lists and of
// other texts follow the columns.
#pragma once

#include <array>
#include <cstring>
#include <span>

#include "engine/io/typed_cell.h"

namespace tessera::engine {

// The header. Tiles are not aligned, so it is copied in and out.
struct CellTile {
  // A tag up to kMostInWord is the size of a text that the word holds.
  enum Tag : uint8_t { kMostInWord = sizeof(uint64_t), kInteger, kReal, kHash, kText, kList };
  static constexpr size_t kCellBytes = sizeof(uint64_t) + sizeof(Tag);

  uint32_t rows = 0;
  uint32_t capacity = 0;  // The rows that a column has space for.
  uint64_t bytes = 0;

  static Tag TagOfNumber(Cell number) { return number.kind() == Cell::Kind::kInteger ? kInteger : kReal; }
  // For kText and kList. `offset` counts from the tile's start.
  static uint64_t WordOfBytes(uint64_t offset, uint64_t size) { return offset << 32 | size; }

  size_t WordAt(size_t column, size_t row) const {
    return sizeof(CellTile) + column * capacity * kCellBytes + row * sizeof(uint64_t);
  }
  size_t TagAt(size_t column, size_t row) const { return WordAt(column, capacity) + row; }

  // The cells view the tile.
  void Unpack(const char* tile, size_t row, std::span<Cell> cells) const {
    // By tag, since a branch on whether a cell is missing could not be predicted.
    static constexpr std::array<uint64_t, kText> kSizes = {0,
                                                           1,
                                                           2,
                                                           3,
                                                           4,
                                                           5,
                                                           6,
                                                           7,
                                                           8,
                                                           Cell::SizeOf(Cell::Kind::kInteger),
                                                           Cell::SizeOf(Cell::Kind::kReal),
                                                           Cell::SizeOf(Cell::Kind::kHash)};
    const size_t stride = capacity * kCellBytes;
    const size_t to_tag = TagAt(0, row) - WordAt(0, row);
    for (size_t at = WordAt(0, row); Cell & cell : cells) {
      const auto tag = static_cast<uint8_t>(tile[at + to_tag]);
      uint64_t word = 0;
      std::memcpy(&word, tile + at, sizeof(word));
      if (tag < kText) [[likely]] {
        const uint64_t in_word = -static_cast<uint64_t>(tag <= kMostInWord);
        cell.bits_ = (std::bit_cast<uint64_t>(tile + at) & in_word) | (word & ~in_word);
        cell.size_ = kSizes[tag];
      } else {
        const std::string_view own(tile + (word >> 32), static_cast<uint32_t>(word));
        cell = tag == kText ? own : Cell::OfList(own);
      }
      at += stride;
    }
  }
};

}  // namespace tessera::engine
