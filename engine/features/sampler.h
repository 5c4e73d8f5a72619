#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/data/block_parser.h"
#include "engine/data/block_source.h"

namespace tessera {

// Reads the same rows on every pass: the first that training would parse. Rows of the wrong shape are left
// for training to report.
class Sampler {
 public:
  struct Row {
    std::span<const std::string_view> cells;  // In the order of `columns`.
    char delimiter;
  };
  struct Outcome {
    int64_t rows = 0;
    bool saw_every_row = false;
    bool saw_quoted_line_break = false;
    BadRows bad_rows;
  };

  // All arguments must outlive it.
  Sampler(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order, int64_t rows)
      : source_(file_system, files, sizes, order), sizes_(sizes), rows_(rows) {}

  int64_t most_rows() const { return rows_; }
  const BlockSource& source() const { return source_; }
  size_t Footprint() const { return sizes_.BufferBytes() + source_.Footprint(); }

  absl::StatusOr<Outcome> Pass(std::span<const std::string> columns,
                               absl::FunctionRef<void(const Row&)> visit);

 private:
  BlockSource source_;
  BlockSizes sizes_;
  int64_t rows_;
};

}  // namespace tessera
