#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/io/columns/plain_text.h"
#include "engine/io/columns/row_packer.h"

namespace tessera::engine {

// Goes through one column of Parquet or of a frame, which it decodes in batches. Throws if that is damaged.
//
// An entry is a value, a null or an empty list. A row has one, or in a list several.
class ColumnCursor {
 public:
  static constexpr size_t kLargestBatch = 1024;
  // What it holds for each entry of a batch, beside its reader. Most is for the text of times and decimals.
  static constexpr size_t kBytesPerEntry = 112;

  // What the definition levels of its entries mean.
  struct Levels {
    bool is_list;
    int16_t of_values;
    int16_t of_nulls;  // In a list.
    bool has_floats;
  };

  // A batch of cells as a tile has them, and the size of each as text.
  struct Words {
    void Put(size_t at, uint64_t word, size_t tag, size_t size) const {
      words[at] = word;
      tags[at] = static_cast<CellTile::Tag>(tag);
      sizes[at] = static_cast<uint8_t>(size);
    }

    size_t count;
    uint64_t* words;
    CellTile::Tag* tags;
    uint8_t* sizes;
  };

  virtual ~ColumnCursor() = default;
  bool is_list() const { return levels_.is_list; }
  // Of the batch. If there are none, AtEnd decodes the next.
  size_t entries_left() const { return entries_ - entry_; }
  bool AtEnd();
  void Skip(uint64_t rows);

  // Whether every cell of the batch is a number or short plain text. These two then take a run of rows at
  // once. The first adds to their sizes as text. The second fills a column of a tile, which grows by at most
  // that much.
  bool has_words() const { return has_words_; }
  void MeasureWords(std::span<uint32_t> text_bytes) const;
  void PutWords(char* start, CellTile& tile, size_t column);
  // Otherwise, a row at a time. Only a list may have no entries left.
  void AddNext(RowPacker& row, size_t column);
  // Gives `use` the values of the next row's list, until it returns false. A null is an empty cell.
  void TakeList(bool keeps_nulls, absl::FunctionRef<bool(Cell)> use);
  // The same for all of the row's entries, with their definition levels.
  void TakeEntries(absl::FunctionRef<bool(int level, Cell)> use);

 protected:
  ColumnCursor(size_t batch, Levels levels);

  // Calls Take with up to `most` entries.
  virtual void Decode(size_t most) = 0;
  template <typename Value, typename CellOf>
  void Take(size_t entries, std::span<const Value> values, const CellOf& cell_of);
  // The same for entries of a dictionary, with the hash of each and its size as text.
  void TakeHashes(size_t entries, std::span<const int32_t> indices, const uint64_t* hashes,
                  const uint8_t* sizes);
  // The same for entries that all fit in words, nulls too, unless `fill` finds that they do not.
  bool TakeWords(size_t entries, absl::FunctionRef<bool(Words)> fill);
  // Fills those two in for one entry of a dictionary. False for one that must be checked or measured in its
  // row.
  static bool HashEntry(Cell cell, CellHash hash_of, uint64_t& hash, uint8_t& size) {
    const size_t bytes = cell.TextSize();
    if (bytes > UINT8_MAX || !IsPlainText(cell.bytes())) return false;
    hash = hash_of(cell);
    size = static_cast<uint8_t>(bytes);
    return true;
  }

  std::vector<int16_t> definitions_;  // Left at 0 for a column without nulls.
  std::vector<int16_t> repetitions_;

 private:
  void StartBatch(size_t entries, size_t values);
  void LeaveGapsInWords(size_t values);
  template <typename Move>
  void LeaveGaps(size_t values, const Move& move) const;
  template <typename Use>
  void ForEachEntry(const Use& use);
  bool ListGoesOn() { return !AtEnd() && repetitions_[entry_] != 0; }

  const Levels levels_;
  // The batch is in the first three, or in the last.
  std::vector<uint64_t> words_;
  std::vector<CellTile::Tag> tags_;
  std::vector<uint8_t> text_bytes_;
  std::vector<Cell> cells_;
  bool has_words_ = false;
  bool has_addresses_ = false;
  uint64_t decoded_ = 0;
  size_t entries_ = 0;
  size_t entry_ = 0;
};

// One for each leaf of a column.
using Cursors = std::vector<std::unique_ptr<ColumnCursor>>;

// Calls move(from, to) to get each value to its entry. A null comes from the empty item behind the batch, and
// so takes no branch.
template <typename Move>
void ColumnCursor::LeaveGaps(size_t values, const Move& move) const {
  const std::span<const int16_t> levels = definitions_;
  const int16_t level_of_values = levels_.of_values;
  for (size_t entry = entries_; entry > values;) {
    const auto has_value = static_cast<size_t>(levels[--entry] == level_of_values);
    values -= has_value;
    move(values + ((levels.size() - values) & (has_value - 1)), entry);
  }
}

template <typename Value, typename CellOf>
void ColumnCursor::Take(size_t entries, std::span<const Value> values, const CellOf& cell_of) {
  StartBatch(entries, values.size());
  const Words out{entries, words_.data(), tags_.data(), text_bytes_.data()};
  bool has_words = !levels_.is_list;
  bool has_addresses = false;
  for (size_t i = 0; has_words && i < values.size(); ++i) {
    const Cell cell = cell_of(values[i]);
    if (const uint64_t size = cell.text_size(); size <= CellTile::kMostInWord) {
      const uint64_t word = WordOf(cell.text());
      out.Put(i, word, size, size);
      has_words = IsLikeId(word, size) || IsPlainText(cell.text());
    } else if (cell.is_text()) {  // Until it is in a tile, its word is its address.
      out.Put(i, cell.bits(), CellTile::kText, size);
      has_words = size <= UINT8_MAX && IsPlainText(cell.text());
      has_addresses = true;
    } else {
      out.Put(i, cell.bits(), CellTile::TagOfNumber(cell), cell.TextSize());
    }
  }
  has_words_ = has_words;
  has_addresses_ = has_addresses;
  if (has_words) return LeaveGapsInWords(values.size());
  cells_.resize(definitions_.size() + 1);
  std::ranges::transform(values, cells_.begin(), cell_of);
  LeaveGaps(values.size(), [cells = cells_.data()](size_t from, size_t to) { cells[to] = cells[from]; });
}

}  // namespace tessera::engine
