// A caller's columns, which jobs read as they would a Parquet file of the same rows.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "engine/io/frame/arrow_schema.h"

namespace tessera::engine {

class FrameData : public ParquetFile, public std::enable_shared_from_this<FrameData> {
 public:
  // Both take over the stream, and read it to its end. The first keeps its batches. The second keeps only one
  // at a time, and copies their values to a temporary file in `directory`.
  static absl::StatusOr<std::shared_ptr<const FrameData>> Hold(ArrowArrayStream& stream);
  static absl::StatusOr<std::shared_ptr<const FrameData>> Spool(ArrowArrayStream& stream,
                                                                const std::string& directory);

  uint64_t rows() const { return rows_; }
  // What stands for the size of a file, whichever way the values are held.
  uint64_t bytes() const { return rows_ * (schema_.leaves.size() + 1) * sizeof(uint64_t); }
  // It differs where the values do, and may where they are only held in another way.
  virtual uint64_t Digest() const = 0;

  const std::vector<ParquetColumn>& columns() const override { return schema_.columns; }
  std::shared_ptr<const ParquetType> TypeOf(int /*column*/) const override { return nullptr; }
  const std::vector<ParquetRowGroup>& row_groups() const override { return groups_; }
  uint64_t footer_bytes() const override { return 0; }
  uint64_t Footprint(const ParquetSelection& selection) const override;
  std::unique_ptr<ParquetRows> Read(const ParquetSelection& selection) const override;

 protected:
  struct Reading {
    uint64_t row;
    uint64_t end_row;
    size_t batch;
    CellHash hash;  // As in ParquetSelection, or null.
  };

  explicit FrameData(FrameSchema schema) : schema_(std::move(schema)) {}
  const FrameSchema& schema() const { return schema_; }
  void SetRows(uint64_t rows);

  virtual std::unique_ptr<ColumnCursor> OpenCursor(int leaf, const Reading& reading) const = 0;
  // What that holds beside its batch.
  virtual uint64_t CursorBytes(int leaf) const = 0;

 private:
  class Rows;

  const FrameSchema schema_;
  uint64_t rows_ = 0;
  std::vector<ParquetRowGroup> groups_;
};

using Frames = std::map<std::string, std::shared_ptr<const FrameData>>;

// `base`, in which the names of the frames are those of files. `base` must outlive it.
std::unique_ptr<FileSystem> WithFrames(FileSystem& base, Frames frames);

}  // namespace tessera::engine
