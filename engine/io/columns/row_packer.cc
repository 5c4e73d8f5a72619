#include "engine/io/columns/row_packer.h"

#include <utility>

#include "engine/io/columns/plain_text.h"

namespace tessera::engine {

void RowPacker::Measure(Cell value) {
  size_.text_bytes += value.TextSize();
  if (IsPlainText(value.bytes())) return;
  for (const char c : value.bytes()) {
    size_.is_ascii &= (c & 0x80) == 0;
    if (c != ',' && c != '"' && c != '\n' && c != '\r') continue;
    needs_quotes_ = true;
    size_.text_bytes += c == '"' ? 1 : 0;
    size_.text_lines += c == '\n' ? 1 : 0;
  }
}

void RowPacker::EndCell(size_t column, CellTile::Tag tag, uint64_t word, bool is_empty) {
  if (!fits()) return;
  std::memcpy(&buffer_[tile_.WordAt(column, tile_.rows)], &word, sizeof(word));
  buffer_[tile_.TagAt(column, tile_.rows)] = static_cast<char>(tag);
  size_.text_bytes += std::exchange(needs_quotes_, false) ? 3 : 1;
  is_blank_ &= is_empty;
}

void RowPacker::Add(size_t column, Cell cell) {
  Measure(cell);
  if (!cell.is_text()) return EndCell(column, CellTile::TagOfNumber(cell), cell.bits(), false);
  if (column == 0) first_cell_bytes_ = cell.text_size();
  PutText(column, needs_quotes_ ? cell.text() : TrimPadding(cell.text()));
}

void RowPacker::AddBytes(size_t column, std::string_view bytes) {
  size_.text_bytes += bytes.size();
  PutText(column, bytes);
}

void RowPacker::PutText(size_t column, std::string_view text) {
  const size_t start = std::exchange(end_, end_ + text.size());
  if (fits()) text.copy(buffer_.data() + start, text.size());
  EndCell(column, CellTile::kText, CellTile::WordOfBytes(start, text.size()), text.empty());
}

void RowPacker::AddToList(Cell value, bool keeps_gaps) {
  if (list_start_ != 0) {
    ++size_.text_bytes;
  } else if (value.empty() && !keeps_gaps) {
    return;
  } else {
    list_start_ = end_;
  }
  Measure(value);
  const size_t most = end_ + Cell::kPackingBytes + value.bytes().size();
  end_ = most > buffer_.size() ? most : value.Pack(&buffer_[end_]) - buffer_.data();
}

void RowPacker::EndList(size_t column) {
  const size_t start = std::exchange(list_start_, 0);
  if (start == 0) return Add(column, {});
  EndCell(column, CellTile::kList, CellTile::WordOfBytes(start, end_ - start), false);
}

}  // namespace tessera::engine
