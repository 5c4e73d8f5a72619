#pragma once

#include <parquet/file_reader.h>

#include <memory>
#include <span>
#include <vector>

#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/parquet_cursor.h"
#include "engine/io/arrow/parquet_footer.h"
#include "engine/io/arrow/parquet_source.h"
#include "engine/io/columns/tile_packer.h"

namespace tessera::engine {

// Packs the selected columns of one row group into tiles.
class RowGroupReader final : public TilePacker {
 public:
  // Beside what Arrow allocates from the pool.
  static uint64_t Footprint(size_t columns, size_t leaves);

  // It starts at `row` of the group, and gives Arrow `page_bytes`. The references must outlive it.
  RowGroupReader(const ParquetFooter& footer, const ParquetSelection& selection, size_t group, uint64_t row,
                 uint64_t page_bytes);

 private:
  // Each has its own source, since Arrow takes a lock round every read of one.
  struct Column {
    std::shared_ptr<ParquetSource> source;
    std::unique_ptr<parquet::ParquetFileReader> file;
    Cursors cursors;  // Once it is open.

    ColumnCursor& cursor() const { return *cursors[0]; }
  };

  bool IsCopy(size_t column) const { return column + selection_.copies >= columns_.size(); }
  void Open(size_t column);
  absl::Status Decode(size_t column);

  const Cursors& CursorsOf(size_t column) const override { return columns_[column].cursors; }
  void AddNext(RowPacker& row, size_t column) override;
  absl::Status DecodeAll(ParallelFor parallel_for) override;
  absl::Status Explain(size_t column, const std::exception& error) const override;
  std::string Place(size_t column) const override;

  const ParquetFooter& footer_;
  const size_t group_;
  BoundedPool pool_;
  std::vector<Column> columns_;
  std::vector<size_t> spent_;  // The columns to decode.
};

}  // namespace tessera::engine
