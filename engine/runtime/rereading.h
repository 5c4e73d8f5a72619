// What a job's settings mean for its BlockCache.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/batches/block_file.h"
#include "engine/batches/block_source.h"
#include "engine/monitor/plan_report.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Training files that are read several times. Both figures are estimates.
struct Rereading {
  double rows = 0;
  uint64_t blocks = 0;
};

// Nothing if the job reads the `rows` of `source` about once.
std::optional<Rereading> RereadingOf(const pb::Job& job, const BlockSource& source, double rows);

// The spill folder, less what the job's tables and checkpoints may come to need there.
DiskOffer DiskOfferOf(const pb::Job& job, const PlanReport& plan);

}  // namespace tessera::engine
