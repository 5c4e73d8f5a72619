// Places a job's tables on its ranks, and adds up what each process and each GPU will hold.
#pragma once

#include <vector>

#include "engine/monitor/plan_report.h"
#include "engine/runtime/machine.h"
#include "engine/runtime/workspace.h"

namespace tessera::engine {

// The ranks that a job has, or might have.
struct World {
  std::vector<RankLimits> limits;  // Of each.
  bool shares_a_process = true;    // Otherwise each rank is one.
  // Whether the limits were measured with these transports running.
  bool has_mpi = false;
  bool has_nccl = false;
  int unstarted_ranks = 0;  // Threads for which one rank plans, and which its measured size therefore lacks.

  int ranks() const { return static_cast<int>(limits.size()); }
  int ranks_per_process() const { return shares_a_process ? ranks() : 1; }
};

struct JobPlan {
  std::vector<TablePlacement> placements;
  std::vector<TierChoice> tiers;        // For each rank.
  std::vector<uint64_t> spare_bytes;    // For each rank's Workspace.
  std::vector<uint64_t> keeping_bytes;  // The same.
  PlanReport report;
};

// Depends only on its arguments, so every rank gets the same plan. If the job does not fit, it is the most
// thrifty one.
JobPlan PlanJob(const Needs& needs, const World& world);

// The fewest ranks, each like the smallest in `world`, on which the job fits without tiers.
std::optional<RankAdvice> FindFewestRanks(const Needs& needs, const World& world);

}  // namespace tessera::engine
