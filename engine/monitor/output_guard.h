// Keeps results from landing on a model or an input, under whatever path or link they are named.
#pragma once

#include <span>
#include <string>

#include "engine/checkpoint/manifest.h"

namespace tessera::engine {

// Refuses a path that is, or would be taken for, a file of any job, search or export.
absl::Status CheckIsNoModelFile(FileSystem& file_system, const std::string& out);

// Refuses one of the files that `saved` consists of or was made from.
absl::Status CheckIsNotOfModel(FileSystem& file_system, const std::string& out, const SavedModel& saved);

// Refuses one of `paths`. `what` is like "an input file".
absl::Status CheckIsNoneOf(FileSystem& file_system, const std::string& out,
                           std::span<const std::string> paths, const char* what);

}  // namespace tessera::engine
