#pragma once

#include "engine/comm/rank.h"
#include "engine/config/resolve.h"
#include "engine/features/example_encoder.h"
#include "engine/train/training_directory.h"

namespace tessera::engine {

// ResolveJob for a job without files. What it leaves open comes from the model that it resumes or starts
// from, or else from the first rank's `sample`. The result's training files only name the columns.
absl::StatusOr<ResolvedJob> ResolveOnlineJob(const Rank& rank, pb::Job job, TrainingDirectory& directory,
                                             const ExampleRows& sample);

}  // namespace tessera::engine
