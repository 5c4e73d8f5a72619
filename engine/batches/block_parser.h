#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/batches/holdout.h"
#include "engine/data/row_splitter.h"
#include "engine/features/encoded_row.h"

namespace tessera::engine {

struct BadRow {
  const TextFile* file = nullptr;
  uint64_t offset = 0;  // Its place; see TextFile::counts_places.
  RowFault fault;

  // "path, line 3, column 2 ('age'): cause". Slow: it counts the lines.
  std::string Describe(FileSystem& file_system, const TextFiles& files) const;
};

// Counts bad rows, and keeps the first few.
struct BadRows {
  static constexpr size_t kExamples = 3;

  int64_t count = 0;
  std::vector<BadRow> examples;
  // A broken quote that ran on over later lines. Skipping it would drop an unknown number of rows.
  std::optional<BadRow> unskippable;

  void Add(BadRow row);
  void Add(const BadRows& more);
};

// Encodes the rows of one block, as many at a time as the output holds.
class BlockParser {
 public:
  struct Options {
    size_t max_row_bytes = 0;
    // For predictions, which need a line for every row. Otherwise bad rows are left out, and a row of empty
    // cells counts as a blank line.
    bool keep_every_row = false;
    const Holdout* holdout = nullptr;  // Null if it holds nothing.
    uint64_t file_number = 0;
    std::span<const int> holdout_cells;
  };

  BlockParser() = default;
  BlockParser(const TextBlock& block, const Layout& layout, const RowEncoder& encoder, Options options)
      : file_(block.file),
        delimiter_(layout.dialect.delimiter),
        splitter_(block, layout, options.max_row_bytes),
        encoder_(&encoder),
        options_(options) {}

  bool done() const { return splitter_.at_end(); }
  // Returns the words written. `cells` has room for every column, and `rows` for the longest row.
  size_t Parse(std::span<Cell> cells, std::span<uint64_t> rows, BadRows& bad_rows);

 private:
  const TextFile* file_ = nullptr;
  char delimiter_ = ',';
  RowSplitter splitter_;
  const RowEncoder* encoder_ = nullptr;
  Options options_;
};

}  // namespace tessera::engine
