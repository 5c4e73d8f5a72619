#include "engine/data/row_splitter.h"

#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/data/sparse_text.h"
#include "engine/data/text_encoding.h"
#include "engine/io/cell_tile.h"

namespace tessera::engine {

RowSplitter::RowSplitter(const TextBlock& block, const Layout& layout, size_t max_row_bytes)
    : block_(block),
      layout_(&layout),
      max_row_bytes_(max_row_bytes),
      must_decode_(!layout.is_raw && (layout.is_packed() ? !block.is_ascii : !IsUtf8(block_text()))),
      records_(block.text, layout.dialect) {}

[[gnu::always_inline]] inline bool RowSplitter::NextDelimited(std::span<Cell> cells, Row& row) {
  Record record;
  if (!records_.Next(cells, record)) return false;
  begin_ = record.offset;
  end_ = std::min(records_.position(), block_.text.size());
  const size_t columns = layout_->columns.size();
  row.cells = cells.first(std::min<size_t>(record.cell_count, columns));
  row.may_be_blank = true;
  row.spans_lines = record.has_quoted_line_break;
  row.has_broken_quote = record.fault != Record::Fault::kNone;
  const bool is_usual = !row.has_broken_quote && std::cmp_equal(record.cell_count, columns) &&
                        (!layout_->has_trailing_delimiter || row.cells.back().empty());
  row.fault.reset();
  if (!is_usual) row.fault = CheckShape(record, row.cells);
  return true;
}

bool RowSplitter::Next(std::span<Cell> cells, Row& row) {
  const bool has_row = layout_->syntax == Syntax::kDelimited ? NextDelimited(cells, row)
                       : layout_->is_packed()                ? NextPacked(cells, row)
                                                             : NextSparse(cells, row);
  if (!has_row) return false;
  ++rows_;
  const size_t bytes = end_ - begin_;
  bool fits = bytes <= max_row_bytes_ || layout_->is_packed();  // Their source has measured those.
  if (must_decode_ && fits) [[unlikely]] {
    const size_t taken = layout_->syntax == Syntax::kLibffm ? bytes + 1 : 0;
    fits = Decode(row.cells, block_.spare.subspan(std::min(taken, block_.spare.size())));
  }
  if (!fits) RefuseLength(row);
  return true;
}

bool RowSplitter::NextPacked(std::span<Cell> cells, Row& row) {
  std::string_view rest = block_text().substr(begin_ = end_);
  if (rest.empty()) return false;
  row = {cells.first(layout_->columns.size())};
  if (layout_->syntax == Syntax::kExamples) {
    for (Cell& cell : row.cells) cell = Cell::Unpack(rest);
    end_ = block_.text.size() - rest.size();
    return true;
  }
  CellTile tile;
  std::memcpy(&tile, rest.data(), sizeof(tile));
  tile.Unpack(rest.data(), row_in_tile_++, row.cells);
  if (row_in_tile_ == tile.rows) {
    end_ += tile.bytes;
    row_in_tile_ = 0;
  }
  return true;
}

bool RowSplitter::NextSparse(std::span<Cell> cells, Row& row) {
  const std::string_view all = block_text();
  while (end_ < all.size()) {
    begin_ = end_;
    const std::string_view line = all.substr(begin_, all.find('\n', begin_) - begin_);
    end_ = std::min(begin_ + line.size() + 1, all.size());
    if (HasNoRow(line)) continue;
    row = {cells.first(layout_->columns.size())};
    if (layout_->syntax == Syntax::kLibffm && line.size() >= block_.spare.size()) {
      RefuseLength(row);
    } else {
      row.fault = SplitSparseLine(line, *layout_, row.cells, block_.spare);
    }
    return true;
  }
  return false;
}

// Of a record that is known to be wrong.
std::optional<RowFault> RowSplitter::CheckShape(const Record& record, Cells cells) const {
  std::string_view shown = text();
  while (shown.ends_with('\n') || shown.ends_with('\r')) shown.remove_suffix(1);
  const std::string row = Quote(IsUtf8(shown) ? shown : AsUtf8(shown.substr(0, 256)));
  if (record.fault != Record::Fault::kNone && shown.find("\\\"") != std::string_view::npos) {
    return RowFault{
        record.fault_cell,
        absl::StrFormat("a quote is escaped by a backslash in %s, and must be doubled instead (in Spark, "
                        "write with escape='\"')",
                        row)};
  }
  if (record.fault != Record::Fault::kNone) {
    return RowFault{
        record.fault_cell,
        absl::StrFormat("%s in %s (if quotes are text, `input.quoting=false`; if cells hold line breaks, "
                        "`input.quoted_line_breaks=true`)",
                        record.fault == Record::Fault::kUnclosedQuote ? "the quote is never closed"
                                                                      : "text follows the closing quote",
                        row)};
  }
  const auto columns = static_cast<int>(layout_->columns.size());
  if (layout_->has_trailing_delimiter && record.cell_count <= columns) {
    return RowFault{
        static_cast<int>(cells.size()) - 1,
        absl::StrFormat("the file's first rows have %d cells and then a last separator, but not %s",
                        columns - 1, row)};
  }
  return RowFault{std::min(record.cell_count, columns),
                  absl::StrFormat("the row has %d cell%s, but the file has %d columns: %s", record.cell_count,
                                  record.cell_count == 1 ? "" : "s", columns, row)};
}

// Moves the cells that are not UTF-8 to `spare`. Returns whether the row is still short enough.
bool RowSplitter::Decode(std::span<Cell> cells, std::span<char> spare) const {
  size_t bytes = 0;
  for (Cell& cell : cells) {
    const bool is_list = cell.kind() == Cell::Kind::kList;
    bool is_sound = is_list || IsUtf8(cell.bytes());
    for (std::string_view rest = is_list ? cell.bytes() : ""; !rest.empty();)
      is_sound &= IsUtf8(Cell::Unpack(rest).bytes());
    if (!is_sound) {
      // A list's values may also outgrow their short form.
      const size_t accents = std::ranges::count_if(cell.bytes(), [](char c) { return (c & 0x80) != 0; });
      if ((is_list ? 2 : 1) * cell.bytes().size() + (kMostUtf8Bytes - 1) * accents > spare.size())
        return false;
      char* end = is_list ? spare.data() : DecodeWindows1252(cell.text(), spare.data());
      for (std::string_view rest = is_list ? cell.bytes() : ""; !rest.empty();)
        end = Cell(AsUtf8(Cell::Unpack(rest).text())).Pack(end);
      cell = is_list ? Cell::OfList({spare.data(), end}) : std::string_view(spare.data(), end);
      spare = spare.subspan(cell.bytes().size());
    }
    bytes += cell.bytes().size();
  }
  return bytes <= (layout_->is_packed() ? 2 : 1) * max_row_bytes_;
}

// Its cells could not be copied out.
void RowSplitter::RefuseLength(Row& row) const {
  row.cells = {};
  row.may_be_blank = false;
  if (row.fault) return;
  row.fault = {
      -1, absl::StrFormat("the row is longer than %s (input.max_row_size)", FormatBytes(max_row_bytes_))};
}

uint64_t RowSplitter::Place() {
  if (!block_.file->counts_places()) return block_.offset + begin_;
  if (layout_->syntax == Syntax::kParquet) return block_.offset + rows_ - 1;
  lines_ += CountLineFeeds({block_.text.data() + counted_, begin_ - counted_});
  counted_ = begin_;
  return block_.offset + lines_;
}

}  // namespace tessera::engine
