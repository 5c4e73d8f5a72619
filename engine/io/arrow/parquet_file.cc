#include <parquet/file_reader.h>

#include <algorithm>

#include "engine/base/text.h"
#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/arrow/column_cursor.h"
#include "engine/io/arrow/parquet_footer.h"
#include "engine/io/arrow/parquet_source.h"
#include "engine/io/arrow/plugin.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {
namespace {

size_t EndGroup(const ParquetFooter& footer, const ParquetSelection& selection) {
  return std::min(selection.end_group, footer.groups.size());
}

uint64_t PageBytes(const ParquetFooter& footer, const ParquetSelection& selection) {
  uint64_t most = 0;
  for (size_t group = selection.first_group; group < EndGroup(footer, selection); ++group) {
    most = std::max(most, footer.PageBytes(selection.columns, group));
  }
  return most;
}

class ParquetStream final : public ParquetRows {
 public:
  struct Position {
    size_t group = 0;
    uint64_t row = 0;  // In the group.
    uint64_t bytes_of_earlier_groups = 0;
  };

  ParquetStream(std::shared_ptr<const ParquetFooter> footer, ParquetSelection selection, Position position)
      : shared_footer_(std::move(footer)),
        footer_(*shared_footer_),
        selection_(std::move(selection)),
        at_(position),
        pool_(static_cast<int64_t>(PageBytes(footer_, selection_))),
        source_(std::make_shared<ParquetSource>(*footer_.file, footer_.size, pool_)) {}

  uint64_t file_position() const override {
    if (at_.row == 0) return at_.bytes_of_earlier_groups;
    const ParquetRowGroup& group = footer_.groups[at_.group];
    return at_.bytes_of_earlier_groups +
           static_cast<uint64_t>(static_cast<__uint128_t>(group.bytes) * at_.row / group.rows);
  }
  std::unique_ptr<ParquetRows> Fork() const override {
    return std::make_unique<ParquetStream>(shared_footer_, selection_, at_);
  }

  absl::StatusOr<PackedSize> Read(std::span<char> buffer) override try {
    TESSERA_RETURN_IF_ERROR(LeaveFinishedGroups());
    if (at_.group >= EndGroup(footer_, selection_)) return PackedSize();
    if (reader_ == nullptr) BeginRowGroup();
    RowPacker row(buffer.first(std::min(buffer.size(), 2 * selection_.max_row_bytes)));
    const auto fits = [&, most = selection_.max_row_bytes] { return row.fits() && row.text_bytes() <= most; };
    for (column_ = 0; const std::unique_ptr<ColumnCursor>& cursor : cursors_) {
      if (cursor->AtEnd()) return footer_.Damaged(Place(), "the column ends early");
      cursor->AddNext(row);
      if (!fits()) break;
      ++column_;
    }
    for (const std::string& constant : selection_.constants) row.Add(constant);
    if (!fits()) {
      return BadData("%s%s: the row is longer than %s; raise input.max_row_size", footer_.path, Place(),
                     FormatBytes(selection_.max_row_bytes));
    }
    ++at_.row;
    TESSERA_RETURN_IF_ERROR(LeaveFinishedGroups());
    return row.size();
  } catch (const std::exception& error) {
    TESSERA_RETURN_IF_ERROR(source_->failure());
    if (!pool_.has_refused()) return footer_.Damaged(Place(), error.what());
    return BadData(
        "%s%s: a page needs more than the %s that the Parquet footer implies. Unless the file is damaged, "
        "write "
        "it with pages of at most 1 MiB",
        footer_.path, Place(), FormatBytes(PageBytes(footer_, selection_)));
  }

 private:
  std::string Place() const {
    uint64_t row = at_.row + 1;
    for (size_t group = 0; group < at_.group; ++group) row += footer_.groups[group].rows;
    if (column_ >= selection_.columns.size()) return absl::StrFormat(", row %d", row);
    return absl::StrFormat(", row %d, column %s", row,
                           Quote(footer_.schema.columns[selection_.columns[column_]].name));
  }

  void BeginRowGroup() {
    parquet::ReaderProperties properties(&pool_);
    properties.enable_buffered_stream();
    properties.set_buffer_size(ParquetFooter::kReadAheadBytes);
    properties.set_page_checksum_verification(true);
    reader_ = parquet::ParquetFileReader::Open(source_, properties, footer_.metadata);
    const std::shared_ptr<parquet::RowGroupReader> group = reader_->RowGroup(static_cast<int>(at_.group));
    const std::vector<ByteRange> reads = footer_.FirstReads(selection_.columns, at_.group);
    ReadAhead ahead;
    for (column_ = 0; column_ < selection_.columns.size(); ++column_) {
      ahead.Reach(column_, reads.size(), [&](uint64_t column) {
        return AnnounceRange(*footer_.file_system, footer_.path, reads[column]);
      });
      const int leaf = footer_.schema.leaves[selection_.columns[column_]];
      cursors_.push_back(ColumnCursor::Create(group->Column(leaf)));
      cursors_.back()->Skip(at_.row);
      cursors_.back()->AtEnd();  // Takes its first page, while the file system has that.
    }
  }

  absl::Status LeaveFinishedGroups() {
    while (at_.group < EndGroup(footer_, selection_) && at_.row == footer_.groups[at_.group].rows) {
      for (column_ = 0; column_ < cursors_.size(); ++column_) {
        if (!cursors_[column_]->AtEnd()) return footer_.Damaged(Place(), "the column has too many rows");
      }
      cursors_.clear();
      reader_.reset();
      at_ = {at_.group + 1, 0, at_.bytes_of_earlier_groups + footer_.groups[at_.group].bytes};
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const ParquetFooter> shared_footer_;
  const ParquetFooter& footer_;
  const ParquetSelection selection_;
  Position at_;
  BoundedPool pool_;
  const std::shared_ptr<ParquetSource> source_;
  std::unique_ptr<parquet::ParquetFileReader> reader_;  // Null between groups.
  std::vector<std::unique_ptr<ColumnCursor>> cursors_;
  size_t column_ = SIZE_MAX;  // The one being read.
};

class ArrowParquetFile final : public ParquetFile {
 public:
  explicit ArrowParquetFile(std::shared_ptr<const ParquetFooter> footer) : footer_(std::move(footer)) {}

  const std::vector<ParquetColumn>& columns() const override { return footer_->schema.columns; }
  const std::vector<ParquetRowGroup>& row_groups() const override { return footer_->groups; }
  uint64_t footer_bytes() const override {
    constexpr uint64_t kLengthAndMagicBytes = 8;
    return footer_->metadata->size() + kLengthAndMagicBytes;
  }

  uint64_t Footprint(const ParquetSelection& selection) const override {
    // Outside the pool: each column's decoders and codec, and what a codec takes for a page.
    constexpr uint64_t kBytesPerColumn = ColumnCursor::kFootprint + (48 << 10);
    constexpr uint64_t kCodecBytes = 2 << 20;
    return footer_->HeldBytes() + PageBytes(*footer_, selection) +
           kBytesPerColumn * selection.columns.size() + kCodecBytes;
  }

  std::unique_ptr<ParquetRows> Read(const ParquetSelection& selection) const override {
    return std::make_unique<ParquetStream>(footer_, selection,
                                           ParquetStream::Position{.group = selection.first_group});
  }

 private:
  const std::shared_ptr<const ParquetFooter> footer_;
};

}  // namespace

void TesseraOpenParquet(const ParquetFile::Source* source,
                        absl::StatusOr<std::unique_ptr<ParquetFile>>* result) {
  const absl::StatusOr<std::shared_ptr<const ParquetFooter>> footer = ParquetFooter::Read(*source);
  if (footer.ok()) {
    *result = std::make_unique<ArrowParquetFile>(*footer);
  } else {
    *result = footer.status();
  }
}

}  // namespace tessera::engine
