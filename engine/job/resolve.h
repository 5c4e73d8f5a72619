#pragma once

#include "engine/comm/rank.h"
#include "engine/data/text_file.h"
#include "engine/job/infer.h"
#include "engine/job/warm_start.h"
#include "proto/job.pb.h"

namespace tessera::engine {

struct ResolvedJob {
  pb::Job job;  // Leaves nothing to inference or to a default. Resolving it again changes nothing.
  TextFiles train_files;
  TextFiles eval_files;
  IpRangeTables ip_ranges;
  SampleReport sample;  // On the first rank; the others know only the profile's rows.
};

// Checks a job against its files, and fills in all that it leaves open. Notes what it chose, and warns of
// settings that have no effect. Every rank calls it, and only the first draws the sample.
absl::StatusOr<ResolvedJob> ResolveJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       RowSource row_source = RowSource::kFiles);

}  // namespace tessera::engine
