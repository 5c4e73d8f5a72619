#include "engine/io/arrow/row_group_reader.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "engine/base/text.h"
#include "engine/io/arrow/column_copier.h"

namespace tessera::engine {

uint64_t RowGroupReader::Footprint(size_t columns, size_t leaves) {
  constexpr uint64_t kDecoderBytes = 48 << 10;  // With the column's codec.
  constexpr uint64_t kCodecBytes = 2 << 20;     // What codecs take for the pages that are being read.
  return leaves * (kDecoderBytes + BatchOf(columns) * ColumnCursor::kBytesPerEntry) + kCodecBytes;
}

RowGroupReader::RowGroupReader(const ParquetFooter& footer, const ParquetSelection& selection, size_t group,
                               uint64_t row, uint64_t page_bytes)
    : TilePacker(selection, footer.path, row, footer.groups[group].rows),
      footer_(footer),
      group_(group),
      pool_(static_cast<int64_t>(page_bytes)),
      columns_(selection.columns.size()) {}

std::string RowGroupReader::Place(size_t column) const {
  uint64_t row = this->row() + 1;
  for (size_t group = 0; group < group_; ++group) row += footer_.groups[group].rows;
  if (column >= columns_.size()) return absl::StrFormat(", row %d", row);
  return absl::StrFormat(", row %d, column %s", row,
                         Quote(footer_.schema.columns[selection_.columns[column]].name));
}

absl::Status RowGroupReader::Explain(size_t column, const std::exception& error) const {
  if (columns_[column].source != nullptr) TESSERA_RETURN_IF_ERROR(columns_[column].source->failure());
  if (!pool_.has_refused()) return footer_.Damaged(Place(column), error.what());
  return BadData(
      "%s%s: a page needs more than the %s that the Parquet footer implies. Unless the file is damaged, "
      "write it with pages of at most 1 MiB",
      footer_.path, Place(column), FormatBytes(pool_.limit()));
}

void RowGroupReader::Open(size_t column) {
  parquet::ReaderProperties properties(&pool_);
  properties.enable_buffered_stream();
  properties.set_buffer_size(ParquetFooter::kReadAheadBytes);
  properties.set_page_checksum_verification(true);
  Column& own = columns_[column];
  own.source = std::make_shared<ParquetSource>(*footer_.file, footer_.size, pool_);
  own.file = parquet::ParquetFileReader::Open(own.source, properties, footer_.metadata);
  const std::vector<int>& leaves = footer_.schema.leaves[selection_.columns[column]];
  const ParquetCursor::Options options{
      BatchOf(columns_.size()), &pool_,
      column < selection_.hashes.size() && leaves.size() == 1 && !IsCopy(column) ? selection_.hashes[column]
                                                                                 : nullptr,
      leaves.size() > 1 || IsCopy(column), IsCopy(column) && selection_.copy_form == CopyForm::kStored};
  for (const int leaf : leaves) {
    own.cursors.push_back(
        ParquetCursor::Create(*own.file->RowGroup(static_cast<int>(group_)), leaf, options));
    own.cursors.back()->Skip(row());
  }
}

void RowGroupReader::AddNext(RowPacker& row, size_t column) {
  if (!IsCopy(column)) return TilePacker::AddNext(row, column);
  const int number = selection_.columns[column];
  AddCopy(selection_.copy_form, *footer_.schema.nodes[number], footer_.schema.columns[number].shape,
          columns_[column].cursors, row, column);
}

// Gives the column entries; or behind the last row, sees that it has none and closes it.
absl::Status RowGroupReader::Decode(size_t column) try {
  if (columns_[column].cursors.empty()) Open(column);
  if (columns_[column].cursor().AtEnd() != at_end())
    return footer_.Damaged(Place(column),
                           at_end() ? "the column has too many rows" : "the column ends early");
  if (at_end()) columns_[column] = {};
  return absl::OkStatus();
} catch (const std::exception& error) {
  return Explain(column, error);
}

// Threads take the columns in order. Of several failures it gives the first column's, whatever the threads.
absl::Status RowGroupReader::DecodeAll(ParallelFor parallel_for) {
  const bool opens = !columns_.empty() && columns_[0].cursors.empty();
  const std::vector<ByteRange> reads =
      opens ? footer_.FirstReads(selection_.columns, group_) : std::vector<ByteRange>();
  ReadAhead ahead;
  spent_.clear();
  for (size_t column = 0; column < columns_.size(); ++column) {
    if (opens || at_end() || columns_[column].cursor().entries_left() == 0) spent_.push_back(column);
  }
  std::mutex mutex;
  size_t next = 0;
  std::map<size_t, absl::Status> failures;
  parallel_for(std::min(std::ssize(spent_), ParquetFooter::kMostThreads), [&](int64_t /*thread*/) {
    for (std::unique_lock lock(mutex); next < spent_.size() && failures.empty();) {
      const size_t column = spent_[next++];
      ahead.Reach(column, reads.size(), [&](uint64_t later) {
        return AnnounceRange(*footer_.file_system, footer_.path, reads[later]);
      });
      lock.unlock();
      const absl::Status status = Decode(column);
      lock.lock();
      if (!status.ok()) failures[column] = status;
    }
  });
  return failures.empty() ? absl::OkStatus() : failures.begin()->second;
}

}  // namespace tessera::engine
