// A search's parameters, as flags laid over the command line's.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "engine/base/reporter.h"
#include "proto/tune.pb.h"
#include "tools/cli/arguments.h"

namespace tessera::engine::cli {

// Makes the job with a value for each parameter, or with none at all.
using JobMaker = std::function<absl::StatusOr<pb::Job>(std::span<const std::string> values)>;

// Checks that each parameter names a flag or a job field that takes its values. `file` is what the job file
// says, and `source` names the search space in errors.
absl::StatusOr<JobMaker> BindParameters(Arguments arguments, const pb::Job& file,
                                        const pb::SearchSpace& space, const std::string& source,
                                        Reporter& reporter);

}  // namespace tessera::engine::cli
