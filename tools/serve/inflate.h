#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/base/status.h"

namespace tessera::engine::serve {

// Undoes HTTP's gzip or deflate, and stops at `most_bytes`.
absl::StatusOr<std::string> Inflate(std::string_view packed, uint64_t most_bytes);

}  // namespace tessera::engine::serve
