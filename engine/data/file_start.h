#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/data/text_file.h"

namespace tessera::engine {

// The start of a file's text, as far as it is needed.
class FileStart {
 public:
  static constexpr size_t kPieceBytes = 32 << 10;

  FileStart(FileSystem& file_system, TextFile& file, const TextOptions& options)
      : file_system_(file_system), file_(file), options_(options) {}

  // Finds out how the text is stored, and notes that in the file. Refuses what is not text.
  absl::Status Open();
  // Whole lines behind the byte-order mark: enough to see the layout, and `bytes` if there are as many.
  absl::StatusOr<std::string_view> Lines(size_t bytes);
  uint64_t file_position() const { return stream_->file_position(); }

 private:
  absl::Status Rewind();
  bool CanGrow() const { return has_more_ && text_.size() <= 2 * options_.max_row_bytes; }
  absl::Status Grow();

  FileSystem& file_system_;
  TextFile& file_;
  const TextOptions& options_;
  std::unique_ptr<ByteStream> stream_;
  std::string text_;
  bool has_more_ = true;
};

// Names a format of text that cannot be read, if `text` starts one. It is not blank.
absl::Status RefuseOtherText(const std::string& path, std::string_view text);

}  // namespace tessera::engine
