// The streams behind ByteStream::Open. `path` names the file in errors.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/io/byte_stream.h"

namespace tessera::engine {

// Null unless `head`, the file's first 18 bytes, is that of zstd, xz or bzip2.
absl::StatusOr<std::unique_ptr<ByteStream>> OpenFrames(std::shared_ptr<ReadableFile> file,
                                                       const std::string& path, std::string_view head);

// The one file in a zip archive, whose list of members is at its end.
absl::StatusOr<std::unique_ptr<ByteStream>> OpenZip(std::shared_ptr<ReadableFile> file,
                                                    const std::string& path);

}  // namespace tessera::engine
