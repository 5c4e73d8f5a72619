#pragma once

#include "proto/job.pb.h"
#include "tessera/run.h"
#include "tools/cli/arguments.h"
#include "tools/cli/console.h"

namespace tessera::engine::cli {

// Every process calls it, with the job that the arguments make. Only the first prints results.
absl::Status RunCommand(const Arguments& arguments, const Job& job, Cluster& cluster, Console& console);

absl::Status RunServe(const Arguments& arguments, Console& console);

// `file` is what the job file says.
absl::Status RunTune(const Arguments& arguments, const pb::Job& file, Console& console);

}  // namespace tessera::engine::cli
