// Parquet as an input format: partition directories, the choice of columns, and parts to shuffle.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/text_file.h"
#include "engine/io/parquet.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {

struct ParquetInput {
  // Neighbouring row groups, which are read as one stream.
  struct Part {
    size_t first_group = 0;
    size_t end_group = 0;
    uint64_t first_row = 0;
    uint64_t offset = 0;
    uint64_t bytes = 0;
    uint64_t rows = 0;
  };

  // What `count` rows stand for among the bytes of other files. The order of reading goes by this, so that it
  // does not depend on how the rows are stored.
  uint64_t ExtentOf(uint64_t count) const { return count * 8 * (selection.columns.size() + 1); }

  ParquetSelection selection;  // The layout has its columns, and then its constants.
  std::vector<Part> parts;
  uint64_t rows = 0;
  uint64_t footer_bytes = 0;
  // While a stream is open, others share its footer. Only OpenParquetRows uses it.
  mutable std::weak_ptr<const ParquetFile> open_file;
};

absl::StatusOr<bool> StartsAsParquet(const ReadableFile& file);

// What to announce for opening a file of `size` bytes.
ByteRange ParquetTail(uint64_t size, uint64_t footer_bytes);
// For a stream of the file, or of one part. Returns the bytes.
uint64_t AnnounceParquet(FileSystem& file_system, const TextFile& file, std::optional<size_t> part);

// Completes `file`. Its directories named key=value become columns; those that `pattern` spells out are no
// features unless the job names them.
absl::StatusOr<Layout> InspectParquet(FileSystem& file_system, const std::string& pattern,
                                      size_t max_row_bytes, TextFile& file);

// Leaves each Parquet file only the `needed` columns. One that lacks any keeps all, for the message that says
// so.
absl::Status SelectColumns(FileSystem& file_system, std::span<const std::string> needed, TextFiles& files);

struct ParquetCopy {
  std::string column;  // In the layouts.
  std::shared_ptr<const ParquetType> type;
};

// Gives the files further columns, with exact copies of the `named` ones. There is none of a column that a
// file has from elsewhere than Parquet, or, in CopyForm::kStored, that files store differently.
absl::StatusOr<std::vector<std::optional<ParquetCopy>>> AddCopies(FileSystem& file_system,
                                                                  std::span<const std::string> named,
                                                                  CopyForm form, TextFiles& files);

// Of the file, or of one part. `hashes` are as in ParquetSelection.
absl::StatusOr<std::shared_ptr<ParquetRows>> OpenParquetRows(FileSystem& file_system, const TextFile& file,
                                                             std::optional<size_t> part,
                                                             std::span<const CellHash> hashes = {});

}  // namespace tessera::engine
