#pragma once

#include <string>

#include "engine/io/parquet.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine::test {

inline absl::StatusOr<std::unique_ptr<ParquetFile>> OpenParquet(FileSystem& file_system,
                                                                const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<ReadableFile> bytes, file_system.Open(path));
  return ParquetFile::Open({file_system, path, bytes, info.size});
}

// The next rows as lines, with commas between cells and bars in lists. Nothing is quoted.
inline absl::StatusOr<std::string> ParquetText(ParquetRows& rows, size_t count = SIZE_MAX) {
  std::string text;
  std::string buffer(1 << 16, '\0');
  for (; count > 0; --count) {
    TESSERA_ASSIGN_OR_RETURN(const PackedSize size, rows.Read(buffer));
    if (size.bytes == 0) break;
    for (std::string_view rest(buffer.data(), size.bytes); !rest.empty();)
      text += Cell::Unpack(rest).ToString('|') + ',';
    text.back() = '\n';
  }
  return text;
}

}  // namespace tessera::engine::test
