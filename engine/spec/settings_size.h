// Limits on a job or a search's configuration, for which a user may have named a file of rows.
#pragma once

#include <cstdint>
#include <string>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace tessera::engine {

inline constexpr uint64_t kMostJobBytes = 32 << 20;      // Several times what vocabularies take.
inline constexpr uint64_t kMostSearchBytes = 256 << 10;  // Parsing YAML takes up to 200 times its size.

inline absl::Status CheckSettingsSize(const std::string& source, uint64_t bytes, uint64_t most_bytes) {
  if (bytes <= most_bytes) return absl::OkStatus();
  return BadJob(
      "%s has %s, and these settings have at most %s; if it holds rows, give it as `input.train_files`",
      source, FormatBytes(bytes), FormatBytes(most_bytes));
}

}  // namespace tessera::engine
