#pragma once

#include <parquet/file_reader.h>

#include <memory>
#include <span>
#include <vector>

#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/column_cursor.h"
#include "engine/io/arrow/parquet_footer.h"
#include "engine/io/arrow/parquet_source.h"

namespace tessera::engine {

// Packs the selected columns of one row group into tiles.
class RowGroupReader {
 public:
  // Beside what Arrow allocates from the pool.
  static uint64_t Footprint(size_t columns, size_t leaves);

  // It starts at `row` of the group, and gives Arrow `page_bytes`. The references must outlive it.
  RowGroupReader(const ParquetFooter& footer, const ParquetSelection& selection, size_t group, uint64_t row,
                 uint64_t page_bytes);

  uint64_t row() const { return row_; }
  bool at_end() const { return row_ == footer_.groups[group_].rows; }
  // As ParquetRows::Read, up to the end of the group. It adds to `size`, and writes behind its bytes.
  absl::Status Read(std::span<char> buffer, size_t text_bytes, ParallelFor parallel_for, PackedSize& size);

 private:
  // Each has its own source, since Arrow takes a lock round every read of one.
  struct Column {
    std::shared_ptr<ParquetSource> source;
    std::unique_ptr<parquet::ParquetFileReader> file;
    std::vector<std::unique_ptr<ColumnCursor>> cursors;  // One for each leaf, once it is open.

    ColumnCursor& cursor() const { return *cursors[0]; }
  };

  bool IsCopy(size_t column) const { return column + selection_.copies >= columns_.size(); }
  void Open(size_t column);
  void AddNext(RowPacker& row, size_t column);
  absl::Status Decode(size_t column);
  absl::Status DecodeAll(ParallelFor parallel_for);
  absl::Status PackTile(std::span<char> buffer, size_t text_bytes, PackedSize& size);
  absl::Status Explain(size_t column, const std::exception& error) const;
  std::string Place(size_t column) const;

  const ParquetFooter& footer_;
  const ParquetSelection& selection_;
  const size_t group_;
  uint64_t row_;
  BoundedPool pool_;
  std::vector<Column> columns_;
  std::vector<size_t> chosen_;
  std::vector<uint32_t> text_bytes_;  // Of each row of a tile.
};

}  // namespace tessera::engine
