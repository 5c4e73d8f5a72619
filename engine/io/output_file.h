#pragma once

#include <memory>

#include "engine/io/file_system.h"

namespace tessera::engine {

// Creates a file of results, compressed if its name ends in .gz.
absl::StatusOr<std::unique_ptr<WritableFile>> CreateOutput(FileSystem& file_system, const std::string& path);

// Does nothing to a directory that holds anything, or in a store, whose folders go with their last object.
void RemoveIfEmpty(const std::string& directory);

}  // namespace tessera::engine
