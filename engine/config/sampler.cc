#include "engine/config/sampler.h"

#include <algorithm>
#include <cmath>

#include "engine/data/column_index.h"
#include "engine/data/parquet_input.h"
#include "engine/data/text_encoding.h"
#include "kernels/host_memory.h"

namespace tessera::engine {

double Sampler::ChanceOfTaking(double lines) const {
  if (!source_.order().shuffle) return 1;
  constexpr double kMostBlocks = 256;
  return static_cast<double>(rows_) / std::min(BlocksOfFiles(lines), kMostBlocks) / std::max(1.0, lines);
}

Sampler::Sampler(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order,
                 int64_t rows)
    : file_system_(file_system),
      source_(file_system, files, sizes, std::move(order)),
      sizes_(sizes),
      rows_(rows) {
  sizes_.parquet_columns = files.ParquetColumns();
  constexpr double kUsualCompression = 3;
  for (const TextFile& file : files.files) {
    if (file.parquet != nullptr) {
      parquet_rows_ += static_cast<double>(file.parquet->rows);
      continue;
    }
    text_blocks_ += std::ceil(static_cast<double>(file.size) * (file.compressed ? kUsualCompression : 1) /
                              static_cast<double>(sizes.block_bytes));
  }
}

Sampler Sampler::OfEveryRow() const { return {file_system_, source_.files(), sizes_, {}, INT64_MAX}; }

// A caller's examples are one block, which counts a further row: more are yet to come.
absl::StatusOr<std::optional<Sampler::Block>> Sampler::NextBlock(bool is_first, std::span<char> buffer) {
  const TextFiles& files = source_.files();
  if (files.examples != nullptr) {
    const TextBlock all{files.files.data(), 0, *files.examples, buffer, files.example_count + 1};
    return is_first ? std::optional(Block{all}) : std::nullopt;
  }
  if (is_first) TESSERA_RETURN_IF_ERROR(source_.BeginEpoch(0, buffer, {}));
  while (const std::optional<BlockSource::Ticket> ticket = source_.Next()) {
    const double progress = source_.share_read();
    TESSERA_ASSIGN_OR_RETURN(const TextBlock block, source_.Read(*ticket, buffer));
    const bool ends_stream = block.text.empty() && ticket->stream != nullptr;
    source_.Return(*ticket);
    if (!ends_stream) return Block{block, progress};
  }
  return std::nullopt;
}

absl::StatusOr<Sampler::Outcome> Sampler::Pass(std::span<const std::string> columns,
                                               absl::FunctionRef<void(const Row&)> visit) {
  const TextFiles& files = source_.files();
  std::vector<std::vector<int>> positions(files.layouts.size());
  for (int layout = 0; layout < std::ssize(positions); ++layout) {
    ColumnIndex index(files, layout);
    for (const std::string& name : columns) {
      TESSERA_ASSIGN_OR_RETURN(positions[layout].emplace_back(), index.Find(name));
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(sizes_.BufferBytes()));
  const std::span buffer(static_cast<char*>(memory.get()), sizes_.BufferBytes());
  std::vector<Cell> cells(files.MostColumns());
  std::vector<Cell> chosen(columns.size());
  std::vector<std::string_view> texts(columns.size());
  std::vector<std::string> printed(columns.size());

  Outcome outcome;
  uint64_t seen = 0;
  double earlier_lines = 0;
  bool took_all = true;
  for (bool is_first = true;; is_first = false) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<Block> next, NextBlock(is_first, buffer));
    if (!next) break;
    const auto [block, progress] = *next;
    const Layout& layout = files.LayoutOf(*block.file);
    constexpr double kGuessedShare = 1.0 / 64;
    outcome.share_read = source_.order().shuffle ? progress : kGuessedShare;
    const auto lines = static_cast<double>(
        layout.is_packed() ? block.packed_lines : CountLineFeeds({block.text.data(), block.text.size()}));
    outcome.rows_in_files =
        progress > 0 ? earlier_lines / progress : lines * std::max(1.0, BlocksOfFiles(lines));
    earlier_lines += lines;
    const double chance = ChanceOfTaking(lines);
    RowSplitter splitter(block, layout, sizes_.max_row_bytes);
    const CellSource source = splitter.source();
    for (RowSplitter::Row row; splitter.Next(cells, row);) {
      if (outcome.rows == rows_ || outcome.bad_rows.count == rows_) return outcome;
      if (outcome.unknown_key.empty()) outcome.unknown_key = splitter.unknown_key();
      outcome.saw_quoted_line_break |= row.spans_lines && !row.has_broken_quote;
      // At random rather than every n-th, which could fall in step with a pattern in the rows.
      if (outcome.rows > 0 && (KeyedUniform(0, seen++) + 1) / 2 >= chance) {
        took_all = false;
        continue;
      }
      if (row.fault) {
        outcome.bad_rows.Add({block.file, splitter.Place(), *row.fault});
        continue;
      }
      if (std::ranges::all_of(row.cells, &Cell::empty)) continue;
      std::ranges::transform(positions[block.file->layout], chosen.begin(), [&](int i) { return cells[i]; });
      std::ranges::transform(chosen, texts.begin(), &Cell::bytes);
      for (size_t i = 0; layout.has_typed_cells() && i < chosen.size(); ++i) {
        if (!chosen[i].is_text()) texts[i] = printed[i] = chosen[i].ToString();
      }
      outcome.chance = static_cast<double>(++outcome.rows) / static_cast<double>(seen + 1);
      visit({chosen,
             texts,
             layout.dialect.delimiter,
             block.file->layout,
             row.cells,
             {block.file - files.files.data(), splitter.Place()},
             source});
      if (std::exchange(is_stopped_, false)) return outcome;
    }
  }
  if (files.examples != nullptr) return outcome;
  outcome.saw_every_row = took_all;
  outcome.share_read = 1;
  outcome.rows_in_files = std::max(earlier_lines, static_cast<double>(outcome.rows));
  return outcome;
}

}  // namespace tessera::engine
