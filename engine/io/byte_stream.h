#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/io/file_system.h"

namespace tessera::engine {

// A file's content from its start, decompressed if need be.
class ByteStream {
 public:
  // The most memory that a plain, gzip or zip stream holds.
  static constexpr size_t kFootprint = 112 << 10;

  static constexpr std::string_view kZipMark = "PK\x03\x04";

  // Tells gzip, zstd, xz, bzip2 and zip by their content, not their name.
  static absl::StatusOr<std::unique_ptr<ByteStream>> Open(FileSystem& file_system, const std::string& path);
  // `path` names `file` in errors.
  static absl::StatusOr<std::unique_ptr<ByteStream>> Open(std::shared_ptr<ReadableFile> file,
                                                          const std::string& path);

  virtual ~ByteStream() = default;
  virtual bool compressed() const = 0;
  // The most memory that it holds.
  virtual size_t footprint() const { return kFootprint; }
  // How far into the file it has read.
  virtual uint64_t file_position() const = 0;
  // Fills `buffer` unless the content ends first. Returns the bytes read.
  virtual absl::StatusOr<size_t> Read(std::span<char> buffer) = 0;
  // A stream that goes on from the same place, independently; null if this one's state cannot be copied.
  virtual absl::StatusOr<std::unique_ptr<ByteStream>> Fork() { return nullptr; }
};

}  // namespace tessera::engine
