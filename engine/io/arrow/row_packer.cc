#include "engine/io/arrow/row_packer.h"

#include <utility>

namespace tessera::engine {

void RowPacker::Measure(Cell value) {
  size_.text_bytes += value.is_text() ? value.text_size() : value.TextSize();
  for (const char c : value.bytes()) {
    size_.is_ascii &= (c & 0x80) == 0;
    if (c > ',' || (c != ',' && c != '"' && c != '\n' && c != '\r')) continue;
    needs_quotes_ = true;
    size_.text_bytes += c == '"' ? 1 : 0;
    size_.text_lines += c == '\n' ? 1 : 0;
  }
}

void RowPacker::Pack(Cell cell) {
  const size_t most = size_.bytes + Cell::kPackingBytes + cell.bytes().size();
  size_.bytes = most > buffer_.size() ? most : cell.Pack(&buffer_[size_.bytes]) - buffer_.data();
}

void RowPacker::EndCell(Cell cell) {
  Pack(cell);
  size_.text_bytes += std::exchange(needs_quotes_, false) ? 3 : 1;
  is_blank_ &= cell.empty();
  if (first_cell_bytes_ == 0) first_cell_bytes_ = size_.text_bytes;
}

void RowPacker::AddAny(Cell cell) {
  Measure(cell);
  EndCell(cell.is_text() && !needs_quotes_ ? TrimPadding(cell.text()) : cell);
}

void RowPacker::AddToList(Cell value) {
  if (list_start_ != 0) {
    ++size_.text_bytes;
  } else if (value.empty()) {
    return;
  } else {
    list_start_ = size_.bytes += Cell::kListHeaderBytes;
  }
  Measure(value);
  Pack(value);
}

void RowPacker::EndList() {
  const size_t start = std::exchange(list_start_, 0);
  if (start == 0 || !fits()) return EndCell({});
  const size_t end = std::exchange(size_.bytes, start - Cell::kListHeaderBytes);
  EndCell(Cell::OfList({buffer_.data() + start, end - start}));
}

// A line that showed nothing would be passed over, so its first cell counts as a pair of quotes.
PackedSize RowPacker::size() const {
  return {size_.bytes, is_blank_ ? size_.text_bytes - first_cell_bytes_ + 3 : size_.text_bytes,
          size_.text_lines, size_.is_ascii};
}

}  // namespace tessera::engine
