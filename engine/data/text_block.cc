#include "engine/data/text_block.h"

#include <algorithm>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/base/text.h"
#include "engine/data/parquet_input.h"
#include "engine/data/record_boundary.h"
#include "engine/data/text_encoding.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {
namespace {

// How far behind a border its quotes are looked at, and the most that is read at a time to finish a record.
constexpr size_t kLookAhead = 4 << 10;

// How far `text` moves the place in `file`.
uint64_t PlacesIn(const TextFile& file, std::string_view text) {
  return file.counts_places() ? CountLineFeeds(text) : text.size();
}

size_t ReadingStep(BlockSizes sizes) { return std::clamp<size_t>(sizes.block_bytes / 16, 32, kLookAhead); }

// Text that is read into a buffer as far as it is needed.
class GrowingText {
 public:
  using Reader = absl::FunctionRef<absl::StatusOr<size_t>(uint64_t offset, std::span<char>)>;

  GrowingText(FileSystem& file_system, const TextFile& file, BlockSizes sizes, uint64_t offset,
              std::span<char> buffer, size_t filled, Reader read)
      : file_system_(file_system),
        file_(file),
        sizes_(sizes),
        offset_(offset),
        buffer_(buffer),
        size_(filled),
        read_(read) {}

  std::string_view view() const { return {buffer_.data(), size_}; }

  absl::Status GrowTo(size_t size) {
    size = std::min(size, buffer_.size());
    if (ended_ || size <= size_) return absl::OkStatus();
    TESSERA_ASSIGN_OR_RETURN(const size_t got, read_(offset_ + size_, buffer_.subspan(size_, size - size_)));
    size_ += got;
    ended_ = size_ < size;
    return absl::OkStatus();
  }

  // The end of the record that holds `from`.
  absl::StatusOr<size_t> RecordEnd(RecordEndFinder finder, size_t from) {
    while (true) {
      if (const std::optional<size_t> end = finder.Find(view(), from)) return *end;
      if (ended_) return size_;
      if (size_ >= std::min(from + sizes_.max_row_bytes, buffer_.size())) break;
      TESSERA_RETURN_IF_ERROR(GrowTo(size_ + ReadingStep(sizes_)));
    }
    const std::optional<size_t> quote = finder.open_quote();
    const std::string place =
        DescribePlace(file_system_, file_, offset_ + PlacesIn(file_, view().substr(0, quote.value_or(from))));
    if (quote) {
      return BadData(
          "%s: a quote is still open after %s; close it, or `input.quoting=false` if quotes are text", place,
          FormatBytes(sizes_.max_row_bytes));
    }
    return BadData("%s: the row is longer than %s; raise input.max_row_size", place,
                   FormatBytes(sizes_.max_row_bytes));
  }

  // The start of a record behind `position`, whose own place among the quotes is unknown.
  absl::StatusOr<size_t> BorderAfter(size_t position, Dialect dialect) {
    TESSERA_ASSIGN_OR_RETURN(const size_t line, RecordEnd({{dialect.delimiter, false}, position}, position));
    if (!dialect.quoting) return line;
    TESSERA_RETURN_IF_ERROR(GrowTo(line + kLookAhead));
    const std::string_view ahead = view().substr(line, kLookAhead);
    const std::optional<size_t> outside = FindOutsideQuotes(ahead, ahead.size() < kLookAhead, dialect);
    if (!outside) return line;
    return RecordEnd({dialect, line + *outside}, line + *outside);
  }

 private:
  FileSystem& file_system_;
  const TextFile& file_;
  BlockSizes sizes_;
  uint64_t offset_;
  std::span<char> buffer_;
  size_t size_;
  Reader read_;
  bool ended_ = false;
};

}  // namespace

// A border lies at most the rest of a line, the look-ahead and the rest of a record behind its nominal place.
size_t BlockSizes::BufferBytes() const {
  const size_t rows = parquet_columns > 0
                          ? ParquetRows::BufferBytes(block_bytes, parquet_columns, max_row_bytes)
                          : block_bytes + 2 * max_row_bytes;
  return rows + 4 * kLookAhead;
}

absl::StatusOr<BlockStream> BlockStream::Open(FileSystem& file_system, const TextFile& file, Dialect dialect,
                                              BlockSizes sizes, std::optional<size_t> part,
                                              std::span<const CellHash> hashes) {
  BlockStream stream;
  stream.file_system_ = &file_system;
  stream.file_ = &file;
  stream.dialect_ = dialect;
  stream.sizes_ = sizes;
  if (file.parquet != nullptr) {
    TESSERA_ASSIGN_OR_RETURN(stream.rows_, OpenParquetRows(file_system, file, part, hashes));
    stream.place_ = part ? file.parquet->parts[*part].first_row : 0;
    return stream;
  }
  TESSERA_ASSIGN_OR_RETURN(stream.bytes_, file.OpenText(file_system));
  std::string header(file.rows_offset, '\0');
  if (!header.empty()) TESSERA_RETURN_IF_ERROR(stream.bytes_->Read(header).status());
  stream.place_ = PlacesIn(file, header);
  return stream;
}

absl::StatusOr<TextBlock> BlockStream::Next(std::span<char> buffer, ParallelFor parallel_for) {
  if (rows_ != nullptr) {
    // The block ends where that of the same rows as CSV would, so that a small file trains alike in both
    // formats.
    TESSERA_ASSIGN_OR_RETURN(const PackedSize size, rows_->Read(buffer, sizes_.block_bytes, parallel_for));
    return TextBlock{file_,
                     std::exchange(place_, place_ + size.rows),
                     buffer.first(size.bytes),
                     buffer.subspan(size.bytes),
                     size.text_lines,
                     size.is_ascii};
  }
  std::copy(read_ahead_.begin(), read_ahead_.end(), buffer.begin());
  const auto read = [&](uint64_t /*offset*/, std::span<char> into) { return bytes_->Read(into); };
  GrowingText text(*file_system_, *file_, sizes_, place_, buffer, read_ahead_.size(), read);
  TESSERA_RETURN_IF_ERROR(text.GrowTo(sizes_.block_bytes));
  TESSERA_ASSIGN_OR_RETURN(const size_t end, text.RecordEnd({dialect_, 0}, sizes_.block_bytes - 1));
  read_ahead_ = text.view().substr(end);
  const uint64_t place = std::exchange(place_, place_ + PlacesIn(*file_, text.view().substr(0, end)));
  return TextBlock{file_, place, buffer.first(end), buffer.subspan(end)};
}

absl::StatusOr<std::optional<BlockStream>> BlockStream::Fork() const {
  BlockStream fork = *this;
  if (rows_ != nullptr) {
    fork.rows_ = rows_->Fork();
    return fork;
  }
  TESSERA_ASSIGN_OR_RETURN(fork.bytes_, bytes_->Fork());
  return fork.bytes_ == nullptr ? std::nullopt : std::optional(fork);
}

uint64_t BlockStream::file_position() const {
  return rows_ != nullptr ? file_->parquet->ExtentOf(rows_->rows_read()) : bytes_->file_position();
}

uint64_t CountBlocks(const TextFile& file, BlockSizes sizes) {
  return CeilDiv<uint64_t>(file.size - std::min(file.size, file.rows_offset), sizes.block_bytes);
}

absl::StatusOr<TextBlock> ReadBlockAt(FileSystem& file_system, const TextFile& file, Dialect dialect,
                                      BlockSizes sizes, uint64_t index, std::span<char> buffer) {
  TESSERA_ASSIGN_OR_RETURN(const auto opened, file.OpenBytes(file_system));
  const uint64_t offset = file.rows_offset + index * sizes.block_bytes;
  const auto read = [&](uint64_t at, std::span<char> into) -> absl::StatusOr<size_t> {
    into = into.first(std::min<uint64_t>(into.size(), file.size - at));  // Rows appended since are not ours.
    TESSERA_ASSIGN_OR_RETURN(const size_t size, opened->ReadAt(at, into));
    if (size < into.size()) return BadData("%s has shrunk since the job started", file.path);
    return size;
  };
  GrowingText text(file_system, file, sizes, offset, buffer, 0, read);
  TESSERA_RETURN_IF_ERROR(text.GrowTo(sizes.block_bytes + kLookAhead + kLookAhead / 4));
  size_t begin = 0;
  if (index > 0) {
    TESSERA_ASSIGN_OR_RETURN(begin, text.BorderAfter(0, dialect));
  }
  TESSERA_ASSIGN_OR_RETURN(const size_t end,
                           text.BorderAfter(std::min(sizes.block_bytes, text.view().size()), dialect));

  const bool is_last = offset + end == file.size;
  if (dialect.quoting && begin != end && !is_last) {
    RecordEndFinder finder(dialect, begin);
    if (begin > end || finder.Find(text.view().substr(0, end), end - 1) != end) {
      return BadData(
          "%s: a quote is still open where the next block starts. Close it; or, if it starts a long cell "
          "with line breaks, `input.quoted_line_breaks=true`; or, if quotes are text, `input.quoting=false`",
          DescribePlace(file_system, file, offset + finder.open_quote().value_or(end)));
    }
  }
  return TextBlock{&file, offset + begin, buffer.subspan(begin, end - begin), buffer.subspan(end)};
}

}  // namespace tessera::engine
