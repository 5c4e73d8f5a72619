#pragma once

#include "proto/job.pb.h"
#include "tools/cli/arguments.h"

namespace tessera::engine::cli {

// Lays the flags over what the job file says.
absl::StatusOr<pb::Job> ApplyFlags(const Arguments& arguments, pb::Job job);

}  // namespace tessera::engine::cli
