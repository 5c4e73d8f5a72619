#include "engine/io/columns/column_cursor.h"

#include <functional>
#include <stdexcept>
#include <utility>

namespace tessera::engine {

ColumnCursor::ColumnCursor(size_t batch, Levels levels)
    : definitions_(batch),
      repetitions_(levels.is_list ? batch : 0),
      levels_(levels),
      words_(levels.is_list ? 0 : batch + 1),
      tags_(words_.size()),
      text_bytes_(words_.size()) {}

void ColumnCursor::LeaveGapsInWords(size_t values) {
  LeaveGaps(values,
            [words = words_.data(), tags = tags_.data(), sizes = text_bytes_.data()](size_t from, size_t to) {
              words[to] = words[from];
              tags[to] = tags[from];
              sizes[to] = sizes[from];
            });
}

void ColumnCursor::StartBatch(size_t entries, size_t values) {
  if (std::cmp_not_equal(std::count(definitions_.data(), definitions_.data() + entries, levels_.of_values),
                         values))
    throw std::runtime_error("a page has too few values");  // Not every decoder of Arrow notices.
  decoded_ += entries_ = entries;
  entry_ = 0;
}

void ColumnCursor::TakeHashes(size_t entries, std::span<const int32_t> indices, const uint64_t* hashes,
                              const uint8_t* sizes) {
  StartBatch(entries, indices.size());
  std::ranges::transform(indices, words_.begin(), [hashes](int32_t index) { return hashes[index]; });
  std::ranges::transform(indices, text_bytes_.begin(), [sizes](int32_t index) { return sizes[index]; });
  std::fill_n(tags_.begin(), indices.size(), CellTile::kHash);
  has_words_ = true;
  has_addresses_ = false;
  LeaveGapsInWords(indices.size());
}

bool ColumnCursor::TakeWords(size_t entries, absl::FunctionRef<bool(Words)> fill) {
  if (!fill({entries, words_.data(), tags_.data(), text_bytes_.data()})) return false;
  decoded_ += entries_ = entries;
  entry_ = 0;
  has_words_ = true;
  has_addresses_ = false;
  return true;
}

// Batches end at the same rows in every column, but for the ends of pages, so that runs are long.
bool ColumnCursor::AtEnd() {
  if (entries_left() == 0) Decode(definitions_.size() - decoded_ % definitions_.size());
  return entries_left() == 0;
}

void ColumnCursor::MeasureWords(std::span<uint32_t> text_bytes) const {
  std::transform(text_bytes.begin(), text_bytes.end(), &text_bytes_[entry_], text_bytes.begin(), std::plus());
}

void ColumnCursor::PutWords(char* start, CellTile& tile, size_t column) {
  for (size_t i = entry_; has_addresses_ && i < entry_ + tile.rows; ++i) {
    if (tags_[i] != CellTile::kText) continue;
    std::memcpy(start + tile.bytes, std::bit_cast<const char*>(words_[i]), text_bytes_[i]);
    words_[i] = CellTile::WordOfBytes(tile.bytes, text_bytes_[i]);
    tile.bytes += text_bytes_[i];
  }
  std::memcpy(start + tile.WordAt(column, 0), &words_[entry_], tile.rows * sizeof(uint64_t));
  std::memcpy(start + tile.TagAt(column, 0), &tags_[entry_], tile.rows);
  entry_ += tile.rows;
}

void ColumnCursor::AddNext(RowPacker& row, size_t column) {
  if (!levels_.is_list) return row.Add(column, cells_[entry_++]);
  // Floats may be a vector, whose gaps matter.
  TakeList(levels_.has_floats, [&](Cell value) {
    row.AddToList(value, levels_.has_floats);
    return row.fits();
  });
  row.EndList(column);
}

template <typename Use>
void ColumnCursor::ForEachEntry(const Use& use) {
  if (AtEnd()) throw std::runtime_error("the column ends early");
  for (bool goes_on = true; goes_on; goes_on = goes_on && ListGoesOn()) {
    goes_on = use(definitions_[entry_], cells_[entry_]);
    ++entry_;
  }
}

void ColumnCursor::TakeList(bool keeps_nulls, absl::FunctionRef<bool(Cell)> use) {
  const int16_t least_level = keeps_nulls ? levels_.of_nulls : levels_.of_values;
  ForEachEntry([&](int16_t level, Cell value) { return level < least_level || use(value); });
}

void ColumnCursor::TakeEntries(absl::FunctionRef<bool(int, Cell)> use) { ForEachEntry(use); }

void ColumnCursor::Skip(uint64_t rows) {
  for (; rows > 0 && !AtEnd(); --rows) {
    do {
      ++entry_;
    } while (levels_.is_list && ListGoesOn());
  }
}

}  // namespace tessera::engine
