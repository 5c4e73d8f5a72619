#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/text_block.h"
#include "engine/io/frame/frame_data.h"

namespace tessera::engine {

// Gives a frame's rows in order, as the cells that a job would read.
class FrameReader {
 public:
  // Only the `needed` columns, unless there are none or the frame lacks one.
  absl::Status Open(const FrameData& frame, std::span<const std::string> needed, size_t max_row_bytes);
  const Layout& layout() const { return files_.layouts[0]; }
  // Row after row: at least `least_rows`, or all that are left. They are valid until the next call.
  absl::StatusOr<Cells> Read(size_t least_rows);

 private:
  std::unique_ptr<FileSystem> file_system_;
  TextFiles files_;
  BlockSizes sizes_;
  std::optional<BlockStream> stream_;
  std::unique_ptr<char[]> buffer_;  // NOLINT(modernize-avoid-c-arrays): most of it is never touched.
  std::deque<std::string> blocks_;
  std::vector<Cell> cells_;
};

}  // namespace tessera::engine
