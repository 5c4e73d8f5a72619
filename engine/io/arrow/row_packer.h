#pragma once

#include <cstring>
#include <span>

#include "engine/io/parquet.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

// Packs the cells of a row, and measures it.
class RowPacker {
 public:
  explicit RowPacker(std::span<char> buffer) : buffer_(buffer) {}

  void Add(Cell cell) {
    if (size_.bytes + 1 + kLongestWord > buffer_.size() || !AddUsual(cell)) AddAny(cell);
  }
  // A list is a cell, once it has ended.
  void AddToList(Cell value);
  void EndList();

  bool fits() const { return size_.bytes <= buffer_.size(); }
  size_t text_bytes() const { return size_.text_bytes; }
  PackedSize size() const;

 private:
  static constexpr size_t kLongestWord = 16;

  // Copies a text of one to two words, and returns whether it has only ASCII above the comma: no padding,
  // and nothing that CSV would quote.
  template <typename Word>
  static bool CopyPlain(std::string_view text, char* out) {
    constexpr auto kOnes = static_cast<Word>(~uint64_t{0} / 255);
    Word marks = 0;
    for (const size_t at : {size_t{0}, text.size() - sizeof(Word)}) {
      Word word;
      std::memcpy(&word, text.data() + at, sizeof(Word));
      std::memcpy(out + at, &word, sizeof(Word));
      marks |= word | (word - kOnes * (',' + 1));
    }
    return (marks & kOnes * 0x80) == 0;
  }

  // Most cells are ids, counts or missing, which take no loop.
  bool AddUsual(Cell cell) {
    char* const out = &buffer_[size_.bytes];
    size_t text_bytes = cell.text_size();
    if (text_bytes <= kLongestWord) {
      const bool is_plain = text_bytes >= 8   ? CopyPlain<uint64_t>(cell.text(), out + 1)
                            : text_bytes >= 4 ? CopyPlain<uint32_t>(cell.text(), out + 1)
                                              : text_bytes == 0;
      if (!is_plain) return false;
      *out = static_cast<char>(text_bytes);
      size_.bytes += 1 + text_bytes;
    } else if (const auto count = static_cast<uint64_t>(cell.integer());
               cell.kind() == Cell::Kind::kInteger && count < Cell::kInt32 - Cell::kSmallInteger) {
      text_bytes = count < 10 ? 1 : count < 100 ? 2 : 3;
      *out = static_cast<char>(Cell::kSmallInteger + count);
      ++size_.bytes;
    } else {
      return false;
    }
    size_.text_bytes += text_bytes + 1;
    is_blank_ &= text_bytes == 0;
    if (first_cell_bytes_ == 0) first_cell_bytes_ = size_.text_bytes;
    return true;
  }
  void AddAny(Cell cell);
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

}  // namespace tessera::engine
