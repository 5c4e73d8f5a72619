#pragma once

#include <span>
#include <string>

#include "engine/io/file_system.h"

namespace tessera::engine {

// Refuses files that lie in a Delta, Iceberg or Hudi table, at any depth. Only such a table's log says which
// of its files still count.
absl::Status RefuseTables(FileSystem& file_system, std::span<const std::string> files);

}  // namespace tessera::engine
