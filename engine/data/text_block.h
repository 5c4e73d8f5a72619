// Reads a file in blocks of whole records: one after another, or any of them at random.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "engine/data/text_file.h"
#include "engine/io/byte_stream.h"
#include "engine/io/parquet.h"

namespace tessera::engine {

struct BlockSizes {
  size_t block_bytes = 64 << 10;
  size_t max_row_bytes = 1 << 20;
  size_t parquet_columns = 0;  // As in TextFiles. Such rows take more space than text.

  // Of the buffer that a block is read into.
  size_t BufferBytes() const;
};

struct TextBlock {
  const TextFile* file = nullptr;
  uint64_t offset = 0;      // The place of `text`; see TextFile::counts_places.
  std::span<char> text;     // In the caller's buffer. See Layout::is_packed.
  std::span<char> spare;    // The rest of that buffer.
  size_t packed_lines = 0;  // That its packed rows would have as CSV.
  bool is_ascii = false;    // Known only of Parquet's cells.
};

// Any file, from its first row on.
class BlockStream {
 public:
  // With `part`, only that one of a Parquet file. `hashes` are as in ParquetSelection.
  static absl::StatusOr<BlockStream> Open(FileSystem& file_system, const TextFile& file, Dialect dialect,
                                          BlockSizes sizes, std::optional<size_t> part = std::nullopt,
                                          std::span<const CellHash> hashes = {});

  // The block is empty at the end of the file.
  absl::StatusOr<TextBlock> Next(std::span<char> buffer, ParallelFor parallel_for = OnThisThread);
  // Nothing if its state cannot be copied.
  absl::StatusOr<std::optional<BlockStream>> Fork() const;
  // Within the file's extent.
  uint64_t file_position() const;

 private:
  FileSystem* file_system_ = nullptr;
  const TextFile* file_ = nullptr;
  Dialect dialect_;
  BlockSizes sizes_;
  uint64_t place_ = 0;
  std::shared_ptr<ByteStream> bytes_;
  std::string read_ahead_;
  std::shared_ptr<ParquetRows> rows_;  // In place of those two.
};

uint64_t CountBlocks(const TextFile& file, BlockSizes sizes);

// Block `index` of an uncompressed file; it may be empty. Both neighbours of a border find it in the same way
// from the text just behind it. Should that put it inside a quoted cell, the block before it says so.
absl::StatusOr<TextBlock> ReadBlockAt(FileSystem& file_system, const TextFile& file, Dialect dialect,
                                      BlockSizes sizes, uint64_t index, std::span<char> buffer);

}  // namespace tessera::engine
