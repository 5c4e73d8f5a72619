// Writes rows of typed cells in a format that keeps their types.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/file_system.h"
#include "engine/io/parquet.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

struct OutputColumn {
  std::string name;
  ValueType type = ValueType::kText;
  bool is_list = false;
  // If it is set, the cells are copies of a Parquet column of this type, in the writer's CopyForm.
  std::shared_ptr<const ParquetType> copied;
};

// An empty cell becomes a null, unless it is Cell::OfEmptyText. It does not commit its file, which must
// outlive it.
class TableWriter {
 public:
  // What a writer of Parquet holds beside its longest row, with Arrow's code for it.
  static constexpr uint64_t kParquetBytes = 48 << 20;

  static std::unique_ptr<TableWriter> OfJsonLines(WritableFile& file, std::vector<OutputColumn> columns);
  // It loads Arrow, and writes nothing yet.
  static absl::StatusOr<std::unique_ptr<TableWriter>> OfParquet(WritableFile& file,
                                                                const std::vector<OutputColumn>& columns);

  virtual ~TableWriter() = default;
  // Whole rows of packed cells.
  virtual absl::Status Append(std::string_view rows) = 0;
  virtual absl::Status Finish() = 0;
};

}  // namespace tessera::engine
