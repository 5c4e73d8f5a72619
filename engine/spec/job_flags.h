#pragma once

#include "engine/base/status.h"
#include "engine/spec/flag_list.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Lays the flags over what the job file says.
absl::StatusOr<pb::Job> ApplyFlags(const FlagValues& arguments, pb::Job job);

}  // namespace tessera::engine
