#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "engine/data/json_lines.h"
#include "engine/data/row_fault.h"
#include "engine/data/text_block.h"

namespace tessera::engine {

// Cuts a block of any syntax into rows, with a cell for each of its layout's columns. Text is UTF-8.
class RowSplitter {
 public:
  struct Row {
    std::span<Cell> cells;  // With a fault, there may be fewer than columns.
    std::optional<RowFault> fault;
    // Whether a quoted cell has a line break, and whether its quotes are sound.
    bool spans_lines = false;
    bool has_broken_quote = false;
    bool may_be_blank = false;

    // Spreadsheets write an empty line as a row of empty cells.
    bool is_blank() const { return may_be_blank && std::ranges::all_of(cells, &Cell::empty); }
  };

  RowSplitter() = default;
  // `layout` must outlive it.
  RowSplitter(const TextBlock& block, const Layout& layout, size_t max_row_bytes);

  // Returns false at the end. `cells` has room for every column. The row is valid until the next call.
  bool Next(std::span<Cell> cells, Row& row);
  bool at_end() const {
    return layout_ != nullptr && layout_->syntax == Syntax::kDelimited ? records_.at_end()
                                                                       : end_ >= block_.text.size();
  }
  // For RowEncoder::Encode.
  CellSource source() const {
    return {layout_->has_typed_cells() ? std::string_view() : block_text(), is_plain_};
  }
  // As in JsonLineSplitter.
  std::string_view unknown_key() const { return json_ ? json_->unknown_key() : std::string_view(); }
  // Of the last row; see TextFile::counts_places.
  uint64_t Place();

 private:
  bool NextDelimited(std::span<Cell> cells, Row& row);
  bool NextPacked(std::span<Cell> cells, Row& row);
  bool NextLine(std::span<Cell> cells, Row& row);
  bool MayBeNoRow(Cell first) const;
  bool IsNoRow(const Record& record, Cells cells, std::optional<RowFault>& fault) const;
  std::optional<RowFault> CheckShape(const Record& record, Cells cells) const;
  void CheckEncoding(Row& row) const;
  void RefuseLength(Row& row) const;
  std::string_view block_text() const { return {block_.text.data(), block_.text.size()}; }
  std::string_view text() const { return {block_.text.data() + begin_, end_ - begin_}; }

  TextBlock block_;
  const Layout* layout_ = nullptr;
  size_t max_row_bytes_ = 0;
  bool is_plain_ = false;
  bool must_check_encoding_ = false;
  RecordSplitter records_;
  std::optional<JsonLineSplitter> json_;
  size_t begin_ = 0;  // Of the last row, in the text.
  size_t end_ = 0;
  uint32_t row_in_tile_ = 0;  // Until a tile's last row, those two stay at its start.
  uint64_t rows_ = 0;
  uint64_t lines_ = 0;  // Before `counted_`.
  size_t counted_ = 0;
};

}  // namespace tessera::engine
