#include "engine/data/row_splitter.h"

#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/data/plain_spelling.h"
#include "engine/data/sparse_text.h"
#include "engine/data/text_encoding.h"
#include "engine/io/cell_tile.h"

namespace tessera::engine {

RowSplitter::RowSplitter(const TextBlock& block, const Layout& layout, size_t max_row_bytes)
    : block_(block),
      layout_(&layout),
      max_row_bytes_(max_row_bytes),
      is_plain_(!layout.is_packed() && IsPlainlySpelled(block_text())),
      must_check_encoding_(!layout.is_raw && !is_plain_ &&
                           (layout.is_packed() ? !block.is_ascii : !IsUtf8(block_text()))),
      records_(block.text, layout.dialect) {
  if (layout.syntax == Syntax::kJsonLines) json_.emplace(layout);
}

[[gnu::always_inline]] inline bool RowSplitter::MayBeNoRow(Cell first) const {
  if (layout_->header.empty()) return false;
  const std::string_view text = first.text();
  return text == layout_->header[0] || text.starts_with(kUtf8Mark) ||
         (layout_->has_comments && text.starts_with('#'));
}

// A comment, or the header of a further file that was joined to this one.
bool RowSplitter::IsNoRow(const Record& record, Cells cells, std::optional<RowFault>& fault) const {
  const std::vector<std::string>& header = layout_->header;
  std::string_view first = cells[0].text();
  if (layout_->has_comments) {
    const auto is_same = [](Cell cell, const std::string& name) { return cell.text() == name; };
    if (first != "#fields" ||
        (std::cmp_equal(record.cell_count, header.size() + 1) &&
         std::ranges::equal(cells.subspan(1), std::span(header).first(cells.size() - 1), is_same)))
      return first.starts_with('#');
    fault = {-1, "a log with other fields follows; give it as a file of its own"};
    return false;
  }
  if (first.starts_with(kUtf8Mark)) first.remove_prefix(kUtf8Mark.size());
  if (first.size() == header[0].size() + 2 && first.starts_with('"'))
    first = first.substr(1, header[0].size());
  if (first != header[0] || std::cmp_not_equal(record.cell_count, header.size())) return false;
  for (size_t i = 1; i < cells.size(); ++i) {
    if (cells[i].text() != header[i]) return false;
  }
  return true;
}

[[gnu::always_inline]] inline bool RowSplitter::NextDelimited(std::span<Cell> cells, Row& row) {
  Record record;
  const size_t columns = layout_->columns.size();
  row.fault.reset();
  do {
    if (!records_.Next(cells, record)) return false;
    row.cells = cells.first(std::min<size_t>(record.cell_count, columns));
  } while (MayBeNoRow(cells[0]) && IsNoRow(record, row.cells, row.fault));
  begin_ = record.offset;
  end_ = std::min(records_.position(), block_.text.size());
  for (const std::string& blank : layout_->blanks) {
    std::ranges::replace_if(row.cells, [&](Cell cell) { return cell.text() == blank; }, Cell());
  }
  row.may_be_blank = true;
  row.spans_lines = record.has_quoted_line_break;
  row.has_broken_quote = record.fault != Record::Fault::kNone;
  const bool is_usual = !row.has_broken_quote && std::cmp_equal(record.cell_count, columns) &&
                        (!layout_->has_trailing_delimiter || row.cells.back().empty());
  if (!is_usual && !row.fault) row.fault = CheckShape(record, row.cells);
  return true;
}

bool RowSplitter::Next(std::span<Cell> cells, Row& row) {
  const bool has_row = layout_->syntax == Syntax::kDelimited ? NextDelimited(cells, row)
                       : layout_->is_packed()                ? NextPacked(cells, row)
                                                             : NextLine(cells, row);
  if (!has_row) return false;
  ++rows_;
  if (end_ - begin_ > max_row_bytes_ && !layout_->is_packed())
    RefuseLength(row);  // Their source has measured those.
  if (must_check_encoding_) [[unlikely]]
    CheckEncoding(row);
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

bool RowSplitter::NextLine(std::span<Cell> cells, Row& row) {
  const std::string_view all = block_text();
  while (end_ < all.size()) {
    begin_ = end_;
    const std::string_view line = all.substr(begin_, all.find('\n', begin_) - begin_);
    end_ = std::min(begin_ + line.size() + 1, all.size());
    if (json_ ? TrimPadding(line).empty() : HasNoRow(line)) continue;
    row = {cells.first(layout_->columns.size())};
    if (line.size() > max_row_bytes_ ||
        (layout_->syntax == Syntax::kLibffm && line.size() >= block_.spare.size())) {
      RefuseLength(row);
    } else if (json_) {
      row.fault = json_->Split(line.substr(line.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0), row.cells);
      size_t bytes = 0;  // Packed numbers may be longer than their text.
      for (size_t i = 0; 2 * line.size() > max_row_bytes_ && i < row.cells.size(); ++i)
        bytes += row.cells[i].bytes().size();
      if (bytes > 2 * max_row_bytes_) RefuseLength(row);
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
  const std::string row = Quote(shown);
  if (!layout_->dialect.has_backslashes && shown.find("\\\"") != std::string_view::npos) {
    return RowFault{record.fault_cell,
                    absl::StrFormat("a quote follows a backslash in %s (if that escapes it, as in Spark's "
                                    "files, `input.backslash_quotes=true`)",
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

void RowSplitter::CheckEncoding(Row& row) const {
  const auto refuse = [&](int cell, std::string_view bytes) {
    row.fault = {cell, absl::StrFormat("%s is not UTF-8; %s", Quote(bytes),
                                       layout_->is_packed()
                                           ? "give `input.encoding=bytes` to take its bytes as they are"
                                           : kEncodingRemedy)};
  };
  if (json_ && !IsUtf8(text())) return refuse(-1, text());
  for (int i = static_cast<int>(row.cells.size()) - 1; i >= 0; --i) {
    Cell& cell = row.cells[i];
    if ((layout_->takes_binary && layout_->TypeOf(i) == ValueType::kBytes) ||
        layout_->KindOf(i) == ColumnKind::kCopy)
      continue;
    if (cell.is_text() ? IsUtf8(cell.text()) : cell.kind() != Cell::Kind::kList || IsUtf8(cell.ToString()))
      continue;
    refuse(i, std::exchange(cell, {}).ToString(','));
    row.may_be_blank = false;
  }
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
