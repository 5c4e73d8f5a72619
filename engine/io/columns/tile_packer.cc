#include "engine/io/columns/tile_packer.h"

#include "engine/base/text.h"
#include "engine/io/columns/composite_cells.h"

namespace tessera::engine {

void TilePacker::AddNext(RowPacker& row, size_t column) {
  const Cursors& cursors = CursorsOf(column);
  if (cursors.size() == 1) return cursors[0]->AddNext(row, column);
  if (cursors.size() == 2) return AddMap(*cursors[0], *cursors[1], row, column);
  cursors[0]->Skip(1);  // Whether it is sparse, which its size tells too.
  AddSparkVector(*cursors[1], *cursors[2], *cursors[3], row, column);
}

// A tile ends with any batch but a list's. Columns of words are measured first and copied last, and the
// others are packed a row at a time in between.
absl::Status TilePacker::PackTile(std::span<char> buffer, size_t text_bytes, PackedSize& size) {
  cursors_.resize(selection_.columns.size());
  uint64_t rows = std::min<uint64_t>(BatchOf(cursors_.size()), end_row_ - row_);
  chosen_.clear();
  for (size_t column = 0; column < cursors_.size(); ++column) {
    const ColumnCursor& cursor = *(cursors_[column] = CursorsOf(column)[0].get());
    if (!cursor.is_list()) rows = std::min<uint64_t>(rows, cursor.entries_left());
    if (!cursor.has_words()) chosen_.push_back(column);
  }
  const size_t cells = cursors_.size() + selection_.constants.size();
  constexpr uint64_t kMostRows = 256;  // Those beyond the block's end are measured in vain.
  text_bytes_.assign(std::min(rows, kMostRows), 0);
  for (const ColumnCursor* cursor : cursors_) {
    if (cursor->has_words()) cursor->MeasureWords(text_bytes_);
  }
  CellTile tile;
  for (size_t least = size.text_bytes; tile.capacity < text_bytes_.size() && least < text_bytes;)
    least += cells + text_bytes_[tile.capacity++];
  tile.bytes = tile.WordAt(cells, 0);
  buffer = buffer.subspan(size.bytes);
  if (tile.bytes > buffer.size()) return RunFailure("%s: the reader has no space for its rows", path_);

  for (size_t space = buffer.size(); tile.rows < tile.capacity && size.text_bytes < text_bytes;
       ++tile.rows, ++row_) {
    const size_t for_words = std::min<size_t>({text_bytes_[tile.rows], space, selection_.max_row_bytes});
    space -= for_words;
    RowPacker row(buffer.first(std::min(space, tile.bytes + 2 * selection_.max_row_bytes - for_words)), tile,
                  {cursors_.size() - chosen_.size(), text_bytes_[tile.rows]});
    const auto fits = [&] { return row.fits() && row.text_bytes() <= selection_.max_row_bytes; };
    size_t column = SIZE_MAX;
    try {
      for (size_t i = 0; i < chosen_.size() && fits(); ++i) AddNext(row, column = chosen_[i]);
    } catch (const std::exception& error) {
      return Explain(column, error);
    }
    if (fits()) column = SIZE_MAX;
    for (size_t cell = cursors_.size(); const std::string& constant : selection_.constants)
      row.Add(cell++, constant);
    if (!fits()) {
      return BadData("%s%s: the row is longer than %s; raise input.max_row_size", path_, Place(column),
                     FormatBytes(selection_.max_row_bytes));
    }
    tile.bytes = row.end();
    size += row.size();
  }
  for (size_t column = 0; column < cursors_.size(); ++column) {
    if (cursors_[column]->has_words()) cursors_[column]->PutWords(buffer.data(), tile, column);
  }
  std::memcpy(buffer.data(), &tile, sizeof(tile));
  size.bytes += tile.bytes;
  return absl::OkStatus();
}

absl::Status TilePacker::Read(std::span<char> buffer, size_t text_bytes, ParallelFor parallel_for,
                              PackedSize& size) {
  if (at_end()) return absl::OkStatus();
  while (!at_end() && size.text_bytes < text_bytes) {
    TESSERA_RETURN_IF_ERROR(DecodeAll(parallel_for));
    TESSERA_RETURN_IF_ERROR(PackTile(buffer, text_bytes, size));
  }
  return at_end() ? DecodeAll(parallel_for) : absl::OkStatus();
}

}  // namespace tessera::engine
