#include "engine/io/arrow/row_group_reader.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "engine/base/text.h"
#include "engine/io/arrow/column_copier.h"
#include "engine/io/arrow/composite_cells.h"

namespace tessera::engine {
namespace {

// Long enough to be worth a thread, but all columns' batches stay in cache.
size_t BatchOf(size_t columns) {
  return std::clamp<size_t>((64 << 10) / (columns + 1), 128, ColumnCursor::kLargestBatch);
}

}  // namespace

uint64_t RowGroupReader::Footprint(size_t columns, size_t leaves) {
  constexpr uint64_t kDecoderBytes = 48 << 10;  // With the column's codec.
  constexpr uint64_t kCodecBytes = 2 << 20;     // What codecs take for the pages that are being read.
  return leaves * (kDecoderBytes + BatchOf(columns) * ColumnCursor::kBytesPerEntry) + kCodecBytes;
}

RowGroupReader::RowGroupReader(const ParquetFooter& footer, const ParquetSelection& selection, size_t group,
                               uint64_t row, uint64_t page_bytes)
    : footer_(footer),
      selection_(selection),
      group_(group),
      row_(row),
      pool_(static_cast<int64_t>(page_bytes)),
      columns_(selection.columns.size()) {}

std::string RowGroupReader::Place(size_t column) const {
  uint64_t row = row_ + 1;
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
  const ColumnCursor::Options options{
      BatchOf(columns_.size()), &pool_,
      column < selection_.hashes.size() && leaves.size() == 1 && !IsCopy(column) ? selection_.hashes[column]
                                                                                 : nullptr,
      leaves.size() > 1 || IsCopy(column), IsCopy(column) && selection_.copy_form == CopyForm::kStored};
  for (const int leaf : leaves) {
    own.cursors.push_back(ColumnCursor::Create(*own.file->RowGroup(static_cast<int>(group_)), leaf, options));
    own.cursors.back()->Skip(row_);
  }
}

void RowGroupReader::AddNext(RowPacker& row, size_t column) {
  const auto& cursors = columns_[column].cursors;
  if (IsCopy(column)) {
    const int number = selection_.columns[column];
    return AddCopy(selection_.copy_form, *footer_.schema.nodes[number], footer_.schema.columns[number].shape,
                   cursors, row, column);
  }
  if (cursors.size() == 1) return cursors[0]->AddNext(row, column);
  if (cursors.size() == 2) return AddMap(*cursors[0], *cursors[1], row, column);
  cursors[0]->Skip(1);  // Whether it is sparse, which its size tells too.
  AddSparkVector(*cursors[1], *cursors[2], *cursors[3], row, column);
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
  chosen_.clear();
  for (size_t column = 0; column < columns_.size(); ++column) {
    if (opens || at_end() || columns_[column].cursor().entries_left() == 0) chosen_.push_back(column);
  }
  std::mutex mutex;
  size_t next = 0;
  std::map<size_t, absl::Status> failures;
  parallel_for(std::min(std::ssize(chosen_), ParquetFooter::kMostThreads), [&](int64_t /*thread*/) {
    for (std::unique_lock lock(mutex); next < chosen_.size() && failures.empty();) {
      const size_t column = chosen_[next++];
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

// A tile ends with any batch but a list's. Columns of words are measured first and copied last, and the
// others are packed a row at a time in between.
absl::Status RowGroupReader::PackTile(std::span<char> buffer, size_t text_bytes, PackedSize& size) {
  uint64_t rows = std::min<uint64_t>(BatchOf(columns_.size()), footer_.groups[group_].rows - row_);
  chosen_.clear();
  for (size_t column = 0; column < columns_.size(); ++column) {
    const ColumnCursor& cursor = columns_[column].cursor();
    if (!cursor.is_list()) rows = std::min<uint64_t>(rows, cursor.entries_left());
    if (!cursor.has_words()) chosen_.push_back(column);
  }
  const size_t cells = columns_.size() + selection_.constants.size();
  constexpr uint64_t kMostRows = 256;  // Those beyond the block's end are measured in vain.
  text_bytes_.assign(std::min(rows, kMostRows), 0);
  for (const Column& column : columns_) {
    if (column.cursor().has_words()) column.cursor().MeasureWords(text_bytes_);
  }
  CellTile tile;
  for (size_t least = size.text_bytes; tile.capacity < text_bytes_.size() && least < text_bytes;)
    least += cells + text_bytes_[tile.capacity++];
  tile.bytes = tile.WordAt(cells, 0);
  buffer = buffer.subspan(size.bytes);
  if (tile.bytes > buffer.size()) return RunFailure("%s: the reader has no space for its rows", footer_.path);

  for (size_t space = buffer.size(); tile.rows < tile.capacity && size.text_bytes < text_bytes;
       ++tile.rows, ++row_) {
    const size_t for_words = std::min<size_t>({text_bytes_[tile.rows], space, selection_.max_row_bytes});
    space -= for_words;
    RowPacker row(buffer.first(std::min(space, tile.bytes + 2 * selection_.max_row_bytes - for_words)), tile,
                  {columns_.size() - chosen_.size(), text_bytes_[tile.rows]});
    const auto fits = [&] { return row.fits() && row.text_bytes() <= selection_.max_row_bytes; };
    size_t column = SIZE_MAX;
    try {
      for (size_t i = 0; i < chosen_.size() && fits(); ++i) AddNext(row, column = chosen_[i]);
    } catch (const std::exception& error) {
      return Explain(column, error);
    }
    if (fits()) column = SIZE_MAX;
    for (size_t cell = columns_.size(); const std::string& constant : selection_.constants)
      row.Add(cell++, constant);
    if (!fits()) {
      return BadData("%s%s: the row is longer than %s; raise input.max_row_size", footer_.path, Place(column),
                     FormatBytes(selection_.max_row_bytes));
    }
    tile.bytes = row.end();
    size += row.size();
  }
  for (size_t column = 0; column < columns_.size(); ++column) {
    if (columns_[column].cursor().has_words())
      columns_[column].cursor().PutWords(buffer.data(), tile, column);
  }
  std::memcpy(buffer.data(), &tile, sizeof(tile));
  size.bytes += tile.bytes;
  return absl::OkStatus();
}

absl::Status RowGroupReader::Read(std::span<char> buffer, size_t text_bytes, ParallelFor parallel_for,
                                  PackedSize& size) {
  if (at_end()) return absl::OkStatus();
  while (!at_end() && size.text_bytes < text_bytes) {
    TESSERA_RETURN_IF_ERROR(DecodeAll(parallel_for));
    TESSERA_RETURN_IF_ERROR(PackTile(buffer, text_bytes, size));
  }
  return at_end() ? DecodeAll(parallel_for) : absl::OkStatus();
}

}  // namespace tessera::engine
