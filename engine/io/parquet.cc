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

}  // namespace tessera::engine
