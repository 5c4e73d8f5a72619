#pragma once

#include "proto/job.pb.h"
#include "tools/cli/arguments.h"
#include "tools/cli/console.h"

namespace tessera::engine::cli {

// `file` is what the job file says.
absl::Status RunTune(const Arguments& arguments, const pb::Job& file, Console& console);

}  // namespace tessera::engine::cli
