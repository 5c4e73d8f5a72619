#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/batches/block_parser.h"
#include "engine/batches/block_source.h"

namespace tessera::engine {

// Reads the same rows on every pass. When shuffling, they are a few from each of many blocks, since
// neighbouring rows are often alike; otherwise they are the first. Rows of the wrong shape are left for
// training to report.
class Sampler {
 public:
  struct Row {
    Cells cells;                              // In the order of `columns`.
    std::span<const std::string_view> texts;  // Of each of them.
    char delimiter;
    int layout;
    Cells all_cells;                    // In the order of the layout.
    std::pair<size_t, uint64_t> place;  // The number of its file, and where it stands in that.
    CellSource source;
  };
  struct Outcome {
    int64_t rows = 0;
    bool saw_every_row = false;
    double share_read =
        1;  // Of the files; a guess without shuffling, so that it is the same in every format.
    double rows_in_files = 0;  // An estimate.
    double chance = 1;         // That a row was taken, in the blocks that were read.
    bool saw_quoted_line_break = false;
    std::string unknown_key;  // Of JSON Lines.
    BadRows bad_rows;
  };

  // All arguments must outlive it.
  Sampler(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order, int64_t rows);

  // One that takes every row of the same files, in their order.
  Sampler OfEveryRow() const;

  const BlockSource& source() const { return source_; }
  size_t Footprint() const {
    return sizes_.BufferBytes() + source_.Footprint() + source_.files().SplitterBytes(sizes_.max_row_bytes);
  }

  absl::StatusOr<Outcome> Pass(std::span<const std::string> columns,
                               absl::FunctionRef<void(const Row&)> visit);

  // From within `visit`: ends the pass after this row.
  void Stop() { is_stopped_ = true; }

 private:
  struct Block {
    TextBlock text;
    double progress = 0;  // Through the files, before it.
  };

  // An estimate, from a block of so many lines.
  double BlocksOfFiles(double lines) const { return text_blocks_ + parquet_rows_ / std::max(1.0, lines); }
  double ChanceOfTaking(double lines) const;
  absl::StatusOr<std::optional<Block>> NextBlock(bool is_first, std::span<char> buffer);

  FileSystem& file_system_;
  BlockSource source_;
  BlockSizes sizes_;
  int64_t rows_;
  bool is_stopped_ = false;
  double text_blocks_ = 0;
  double parquet_rows_ = 0;
};

}  // namespace tessera::engine
