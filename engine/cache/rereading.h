// What a job's settings mean for its BlockCache.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/cache/block_file.h"
#include "engine/data/block_source.h"
#include "engine/plan/plan_report.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Their name in a memory plan.
inline constexpr const char* kKeptRowsItem = "reader: rows kept for later epochs";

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
