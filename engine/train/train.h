#pragma once

#include "engine/base/reporter.h"
#include "engine/io/file_system.h"
#include "engine/train/summary.h"
#include "proto/job.pb.h"

namespace tessera {

// What Train would hold, whether or not it fits. Allocates nothing large, and writes nothing.
absl::StatusOr<PlanReport> PlanTraining(FileSystem& file_system, const pb::Job& job, Reporter& reporter);

// Trains, saves and evaluates, and leaves summary.json in the job's directory, also if it fails on the way. A
// directory that holds the model of a different job is refused, unless `restart`.
absl::StatusOr<Summary> Train(FileSystem& file_system, const pb::Job& job, bool restart, Reporter& reporter);

}  // namespace tessera
