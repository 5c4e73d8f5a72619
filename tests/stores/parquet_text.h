#pragma once

#include <string>
#include <vector>

#include "engine/io/cell_tile.h"
#include "engine/io/parquet.h"

namespace tessera::engine::test {

inline absl::StatusOr<std::unique_ptr<ParquetFile>> OpenParquet(FileSystem& file_system,
                                                                const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  TESSERA_ASSIGN_OR_RETURN(const std::shared_ptr<ReadableFile> bytes, file_system.Open(path));
  return ParquetFile::Open({file_system, path, bytes, info.size});
}

// The rows of a block, whose cells view it.
inline std::vector<std::vector<Cell>> RowsOfTiles(std::string_view block, size_t columns) {
  std::vector<std::vector<Cell>> rows;
  for (CellTile tile; !block.empty(); block.remove_prefix(tile.bytes)) {
    std::memcpy(&tile, block.data(), sizeof(tile));
    for (size_t row = 0; row < tile.rows; ++row) tile.Unpack(block.data(), row, rows.emplace_back(columns));
  }
  return rows;
}

// The next blocks as lines, with commas between cells and bars in lists. Nothing is quoted.
inline absl::StatusOr<std::string> ParquetText(ParquetRows& rows, size_t columns, size_t blocks = SIZE_MAX,
                                               size_t block_bytes = 5000,
                                               ParallelFor parallel_for = OnThisThread) {
  std::string text;
  std::string buffer(ParquetRows::BufferBytes(block_bytes, columns, 1 << 13), '\0');
  for (; blocks > 0; --blocks) {
    TESSERA_ASSIGN_OR_RETURN(const PackedSize size, rows.Read(buffer, block_bytes, parallel_for));
    if (size.rows == 0) break;
    for (const std::vector<Cell>& row : RowsOfTiles({buffer.data(), size.bytes}, columns)) {
      for (const Cell cell : row) text += cell.ToString('|') + ',';
      text.back() = '\n';
    }
  }
  return text;
}

}  // namespace tessera::engine::test
