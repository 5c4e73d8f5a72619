#pragma once

#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Clears the settings that have no effect in this job, and returns a sentence about each. The job's columns
// have their types.
std::vector<Remark> DropIdleSettings(pb::Job& job);

}  // namespace tessera::engine
