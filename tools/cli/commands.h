#pragma once

#include "engine/base/reporter.h"
#include "engine/io/file_system.h"
#include "tools/cli/arguments.h"

namespace tessera::cli {

// Runs the command, and writes its result to `output`.
absl::Status RunCommand(const Arguments& arguments, FileSystem& file_system, WritableFile& output,
                        Reporter& reporter);

}  // namespace tessera::cli
