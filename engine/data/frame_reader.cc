#include "engine/data/frame_reader.h"

#include "engine/data/parquet_input.h"
#include "engine/data/row_splitter.h"

namespace tessera::engine {

absl::Status FrameReader::Open(const FrameData& frame, std::span<const std::string> needed,
                               size_t max_row_bytes) {
  TextFile& file = files_.files.emplace_back(TextFile{.path = "the frame"});
  file_system_ = WithFrames(LocalFileSystem(), {{file.path, frame.shared_from_this()}});
  TESSERA_ASSIGN_OR_RETURN(files_.layouts.emplace_back(),
                           InspectParquet(*file_system_, file.path, max_row_bytes, file));
  if (layout().columns.empty()) return BadData("%s has no column that can be read", file.path);
  files_.layouts[0].takes_binary = true;
  if (!needed.empty()) TESSERA_RETURN_IF_ERROR(SelectColumns(*file_system_, needed, files_));
  sizes_ = {.max_row_bytes = max_row_bytes, .parquet_columns = files_.ParquetColumns()};
  buffer_ = std::make_unique_for_overwrite<char[]>(sizes_.BufferBytes());  // NOLINT(modernize-avoid-c-arrays)
  TESSERA_ASSIGN_OR_RETURN(stream_, BlockStream::Open(*file_system_, file, {}, sizes_));
  return absl::OkStatus();
}

absl::StatusOr<Cells> FrameReader::Read(size_t least_rows) {
  const size_t width = layout().columns.size();
  blocks_.clear();
  cells_.clear();
  while (cells_.size() / width < least_rows) {
    TESSERA_ASSIGN_OR_RETURN(TextBlock block, stream_->Next({buffer_.get(), sizes_.BufferBytes()}));
    if (block.text.empty()) break;
    block.text = blocks_.emplace_back(block.text.data(), block.text.size());
    RowSplitter splitter(block, layout(), sizes_.max_row_bytes);
    for (RowSplitter::Row row; !splitter.at_end();) {
      cells_.resize(cells_.size() + width);
      splitter.Next(std::span(cells_).last(width), row);
      if (row.fault)
        return BadData("%s: %s", DescribePlace(*file_system_, *block.file, splitter.Place()),
                       row.fault->cause);
    }
  }
  return cells_;
}

}  // namespace tessera::engine
