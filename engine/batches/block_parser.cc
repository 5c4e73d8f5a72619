#include "engine/batches/block_parser.h"

#include "engine/base/text.h"

namespace tessera::engine {

std::string BadRow::Describe(FileSystem& file_system, const TextFiles& files) const {
  std::string text = DescribePlace(file_system, *file, offset);
  const Layout& layout = files.LayoutOf(*file);
  const bool has_name = fault.cell >= 0 && fault.cell < std::ssize(layout.columns);
  if (layout.syntax != Syntax::kDelimited) {  // The numbers of its columns are not the file's.
    if (has_name) text += ", column " + Quote(layout.columns[fault.cell]);
  } else if (fault.cell >= 0) {
    absl::StrAppendFormat(&text, ", column %d", fault.cell + 1);
    if (has_name) text += " (" + Quote(layout.columns[fault.cell]) + ")";
  }
  return text + ": " + fault.cause;
}

void BadRows::Add(BadRow row) {
  ++count;
  if (examples.size() < kExamples) examples.push_back(std::move(row));
}

void BadRows::Add(const BadRows& more) {
  for (const BadRow& row : more.examples) Add(row);
  if (!unskippable) unskippable = more.unskippable;
  count += more.count - std::ssize(more.examples);
}

size_t BlockParser::Parse(std::span<Cell> cells, std::span<uint64_t> rows, BadRows& bad_rows) {
  const size_t longest = encoder_->format().MaxBytes() / sizeof(uint64_t);
  const bool reads_held_rows = options_.holdout != nullptr && options_.holdout->side == Holdout::Side::kHeld;
  if (done()) return 0;
  const CellSource source = splitter_.source();
  size_t used = 0;
  for (RowSplitter::Row split; used + longest <= rows.size() && splitter_.Next(cells, split);) {
    auto& row = *reinterpret_cast<EncodedRow*>(&rows[used]);
    if (split.fault && split.spans_lines) {
      if (!bad_rows.unskippable) bad_rows.unskippable = {file_, splitter_.Place(), *split.fault};
      continue;
    }
    const bool is_held = options_.holdout != nullptr &&
                         options_.holdout->Holds(options_.file_number, splitter_.Place(), split.cells,
                                                 options_.holdout_cells, delimiter_);
    if (reads_held_rows && !is_held) continue;
    std::optional<RowFault> fault =
        split.fault ? split.fault : encoder_->Encode(file_->layout, split.cells, source, row);
    if (fault) {
      if (split.is_blank() && !options_.keep_every_row) continue;
      bad_rows.Add({file_, splitter_.Place(), *std::move(fault)});
      if (!options_.keep_every_row) continue;
      encoder_->EncodeBad(file_->layout, split.cells, row);
    }
    // Training has encoded a held row all the same, so that it counts every bad row of its files.
    if (is_held == reads_held_rows) used += row.bytes / sizeof(uint64_t);
  }
  return used;
}

}  // namespace tessera::engine
