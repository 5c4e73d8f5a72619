#pragma once

#include "engine/comm/rank.h"
#include "engine/config/infer.h"
#include "engine/config/warm_start.h"
#include "engine/data/text_file.h"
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
// settings that have no effect. Every rank calls it, and only the first draws the sample. `examples` take the
// place of the files.
absl::StatusOr<ResolvedJob> ResolveJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       const TextFiles* examples = nullptr);

// Its two halves. The first only finds the files, which may be pipes that cannot be read again.
absl::StatusOr<ResolvedJob> InspectJob(const Rank& rank, pb::Job job, const BaseJob* warm_start,
                                       const TextFiles* examples = nullptr);
absl::Status InferJob(const Rank& rank, const BaseJob* warm_start, ResolvedJob& resolved);

// In place of the second, for a job that is complete: it stays as it is, and only the plan learns from the
// sample.
absl::Status MeasureJob(const Rank& rank, ResolvedJob& resolved);

// Spells out the schema's defaults that apply, so that a later release's do not change what a saved job
// means.
void PinEveryDefault(pb::Job& job);

}  // namespace tessera::engine
