// A job or a search's configuration, for which a user may have named a file of rows.
#pragma once

#include <string>

#include "engine/base/text.h"
#include "engine/io/file_system.h"

namespace tessera::engine {

inline constexpr uint64_t kMostJobBytes = 32 << 20;      // Several times what vocabularies take.
inline constexpr uint64_t kMostSearchBytes = 256 << 10;  // Parsing YAML takes up to 200 times its size.

inline absl::Status CheckSettingsSize(const std::string& source, uint64_t bytes, uint64_t most_bytes) {
  if (bytes <= most_bytes) return absl::OkStatus();
  return BadJob("%s has %s, and these settings have at most %s; if it holds rows, give it as --train-files",
                source, FormatBytes(bytes), FormatBytes(most_bytes));
}

// One that is too large is not read.
inline absl::StatusOr<std::string> ReadSettingsFile(FileSystem& file_system, const std::string& path,
                                                    uint64_t most_bytes) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  TESSERA_RETURN_IF_ERROR(CheckSettingsSize(path, info.size, most_bytes));
  return ReadWholeFile(file_system, path);
}

}  // namespace tessera::engine
