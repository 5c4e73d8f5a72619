#include "engine/io/frame/frame_data.h"

#include "engine/base/text.h"
#include "engine/io/columns/tile_packer.h"

namespace tessera::engine {
namespace {

// As Arrow writes Parquet, so that a frame and its file are shuffled alike, however its batches are cut.
constexpr uint64_t kRowsPerGroup = 1 << 20;

}  // namespace

class FrameData::Rows final : public ParquetRows, private TilePacker {
 public:
  struct Source {
    std::shared_ptr<const FrameData> frame;
    ParquetSelection selection;
    uint64_t first_row;
    uint64_t end_row;
    std::string name = "the frame";
  };

  Rows(std::shared_ptr<const Source> source, uint64_t row)
      : TilePacker(source->selection, source->name, row, source->end_row), source_(std::move(source)) {}

  absl::StatusOr<PackedSize> Read(std::span<char> buffer, size_t text_bytes,
                                  ParallelFor parallel_for) override {
    PackedSize size;
    TESSERA_RETURN_IF_ERROR(TilePacker::Read(buffer, text_bytes, parallel_for, size));
    return size;
  }
  uint64_t rows_read() const override { return row() - source_->first_row; }
  std::unique_ptr<ParquetRows> Fork() const override { return std::make_unique<Rows>(source_, row()); }

 private:
  // A batch is too little work to hand to other threads.
  absl::Status DecodeAll(ParallelFor /*parallel_for*/) override {
    columns_.resize(at_end() ? 0 : selection_.columns.size());
    for (size_t column = 0; column < columns_.size(); ++column) {
      try {
        if (columns_[column].empty()) Open(column);
        if (columns_[column][0]->AtEnd()) throw std::runtime_error("the column ends early");
      } catch (const std::exception& error) {
        return Explain(column, error);
      }
    }
    return absl::OkStatus();
  }

  void Open(size_t column) {
    const FrameData& frame = *source_->frame;
    const CellHash hash = column < selection_.hashes.size() ? selection_.hashes[column] : nullptr;
    for (const int leaf : frame.schema_.leaves_of[selection_.columns[column]])
      columns_[column].push_back(
          frame.OpenCursor(leaf, {row(), source_->end_row, BatchOf(columns_.size()), hash}));
  }

  const Cursors& CursorsOf(size_t column) const override { return columns_[column]; }
  absl::Status Explain(size_t column, const std::exception& error) const override {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return FailureOf(error);
    return BadData("%s%s: %s", source_->name, Place(column), error.what());
  }
  std::string Place(size_t column) const override {
    if (column >= columns_.size()) return absl::StrFormat(", row %d", row() + 1);
    return absl::StrFormat(", row %d, column %s", row() + 1,
                           Quote(source_->frame->columns()[selection_.columns[column]].name));
  }

  const std::shared_ptr<const Source> source_;
  std::vector<Cursors> columns_;
};

void FrameData::SetRows(uint64_t rows) {
  rows_ = rows;
  for (uint64_t first = 0; first < rows; first += kRowsPerGroup)
    groups_.push_back({.rows = std::min(kRowsPerGroup, rows - first)});
}

uint64_t FrameData::Footprint(const ParquetSelection& selection) const {
  uint64_t bytes = 0;
  for (const int column : selection.columns) {
    for (const int leaf : schema_.leaves_of[column])
      bytes +=
          TilePacker::BatchOf(selection.columns.size()) * ColumnCursor::kBytesPerEntry + CursorBytes(leaf);
  }
  return bytes;
}

std::unique_ptr<ParquetRows> FrameData::Read(const ParquetSelection& selection) const {
  const auto row_of = [&](size_t group) { return group < groups_.size() ? group * kRowsPerGroup : rows_; };
  const uint64_t first = row_of(selection.first_group);
  return std::make_unique<Rows>(std::make_shared<Rows::Source>(Rows::Source{
                                    shared_from_this(), selection, first, row_of(selection.end_group)}),
                                first);
}

}  // namespace tessera::engine
