#pragma once

#include "engine/base/reporter.h"
#include "engine/data/text_file.h"
#include "engine/job/infer.h"
#include "proto/job.pb.h"

namespace tessera {

struct ResolvedJob {
  pb::Job job;  // Leaves nothing to inference or to a default. Resolving it again changes nothing.
  TextFiles train_files;
  TextFiles eval_files;
  SampleReport sample;
};

// Checks a job against its files, and fills in all that it leaves open. Notes what it chose, and warns of
// settings that have no effect.
absl::StatusOr<ResolvedJob> ResolveJob(FileSystem& file_system, pb::Job job, Reporter& reporter);

}  // namespace tessera
