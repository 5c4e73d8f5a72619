// The ways into the plug-in that links Apache Arrow. Nothing outside this folder includes Arrow's headers.
#pragma once

#include <memory>
#include <string>

#include "engine/io/object_store.h"
#include "engine/io/parquet.h"
#include "engine/io/table_writer.h"
#include "kernels/plugin.h"

namespace tessera::engine {

inline constexpr Plugin kArrowPlugin{"libtessera_arrow.so", "support for Parquet and object stores",
                                     "Apache Arrow (tools/build.sh gets it where there is pip)"};

extern "C" {
[[gnu::visibility("default")]] void TesseraOpenParquet(const ParquetFile::Source* source,
                                                       absl::StatusOr<std::unique_ptr<ParquetFile>>* result);
[[gnu::visibility("default")]] void TesseraWriteParquet(WritableFile* file,
                                                        const std::vector<OutputColumn>* columns,
                                                        std::unique_ptr<TableWriter>* result);
[[gnu::visibility("default")]] void TesseraConnectToStore(
    const StoreUrl* url, double patience, const std::string* scratch_directory,
    absl::StatusOr<std::unique_ptr<ObjectStore>>* result);
}

}  // namespace tessera::engine
