#include "engine/io/parquet.h"

#include "engine/io/arrow/plugin.h"

namespace tessera::engine {

absl::StatusOr<std::unique_ptr<ParquetFile>> ParquetFile::Open(const Source& source) {
  const auto open = LoadPlugin<decltype(TesseraOpenParquet)>(kArrowPlugin, "TesseraOpenParquet");
  if (!open.ok()) return RunFailure("cannot read %s: %s", source.path, open.status().message());
  absl::StatusOr<std::unique_ptr<ParquetFile>> file;
  (*open)(&source, &file);
  return file;
}

absl::StatusOr<std::unique_ptr<TableWriter>> TableWriter::OfParquet(
    WritableFile& file, const std::vector<OutputColumn>& columns) {
  const auto create = LoadPlugin<decltype(TesseraWriteParquet)>(kArrowPlugin, "TesseraWriteParquet");
  if (!create.ok()) return RunFailure("cannot write Parquet: %s", create.status().message());
  std::unique_ptr<TableWriter> writer;
  (*create)(&file, &columns, &writer);
  return writer;
}

}  // namespace tessera::engine
