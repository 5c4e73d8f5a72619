#pragma once

#include <parquet/metadata.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/io/arrow/parquet_schema.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {

// An open Parquet file and what its footer says, which all its streams share.
struct ParquetFooter {
  // What a stream may use to read ahead in each column.
  static constexpr int64_t kReadAheadBytes = 256 << 10;
  // That decode one stream's columns at a time.
  static constexpr int64_t kMostThreads = 16;

  static absl::StatusOr<std::shared_ptr<const ParquetFooter>> Read(const ParquetFile::Source& opened);

  // The error for what Arrow threw.
  absl::Status Damaged(const std::string& place, std::string_view cause) const;

  // What the footer itself takes.
  uint64_t HeldBytes() const;
  // The most that Arrow allocates to read these columns of one group.
  uint64_t PageBytes(const std::vector<int>& columns, size_t group) const;
  // What the first read of each of them takes. Where neighbours are joined, the later ones are empty.
  std::vector<ByteRange> FirstReads(const std::vector<int>& columns, size_t group) const;

  FileSystem* file_system = nullptr;
  std::string path;
  uint64_t size = 0;
  std::shared_ptr<ReadableFile> file;
  std::shared_ptr<parquet::FileMetaData> metadata;
  ParquetSchema schema;
  std::vector<ParquetRowGroup> groups;
};

}  // namespace tessera::engine
