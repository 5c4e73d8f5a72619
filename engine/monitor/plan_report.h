// A memory plan as users see it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/embedding/tables/sharding.h"
#include "engine/embedding/tiers/tier_counts.h"
#include "engine/memory/memory_plan.h"
#include "engine/model/model_spec.h"

namespace tessera::engine {

// Of the fullest process or GPU.
struct MemoryBudget {
  uint64_t limit = 0;  // 0: there is none.
  bool limit_is_given = false;
  int rank = 0;
  uint64_t planned = 0;
  uint64_t peak = 0;  // Once the job has run.
  std::vector<MemoryPlan::Item> items;
  uint64_t enough = 0;  // A limit to advise, in whole MiB, if this one is too low.

  bool fits() const { return limit == 0 || planned <= limit; }
};

// How far down a table's rows may go from the device that steps run on.
enum class LowestTier : uint8_t { kDevice, kHost, kDisk };

// What one pass over the training files is expected to do to a table.
struct TableOutlook {
  double collisions = 0;  // The share of values that cannot be told from some other.
  double rows_used = 0;
  double uses_per_row = 0;  // Of those.
};

// Smaller encodings for a table that dwarfs its data.
struct EncodingAdvice {
  struct Option {
    std::string name;
    std::string settings;  // As a message names them.
    uint64_t parameters = 0;
    uint64_t bytes = 0;
  };

  std::string table;
  std::string warning;
  std::vector<Option> options;
};

struct PlannedTable {
  TableSpec spec;
  uint64_t bytes = 0;  // Of one copy.
  TablePlacement placement;
  uint64_t bytes_per_step = 0;  // That the average rank sends.
  LowestTier lowest_tier = LowestTier::kDevice;
  TableOutlook outlook;
};

struct PlannedRank {
  uint64_t host_bytes = 0;  // With the program's own only if the rank is a process.
  uint64_t device_bytes = 0;
  // For tables in tiers: the rows in each cache, and the most that the files can grow to.
  uint64_t device_cache_bytes = 0;
  uint64_t host_cache_bytes = 0;
  uint64_t spill_bytes = 0;
};

// What the average rank sends in a training step; an estimate.
struct StepTraffic {
  uint64_t examples = 0;
  uint64_t rows = 0;  // Keys, rows and their gradients.
  uint64_t allreduce = 0;

  uint64_t total() const { return examples + rows + allreduce; }
};

// Of a job that reads its rows several times.
struct KeptRows {
  uint64_t bytes = 0;         // An estimate, like the model's.
  uint64_t memory_bytes = 0;  // That all ranks have for them.
  uint64_t model_bytes = 0;   // Of one full save.
};

struct RankAdvice {
  int ranks = 0;
  bool needs_processes = false;
};

// What the fullest process and GPU would need with 16-bit rows and no tiers.
struct HalfRowsAdvice {
  uint64_t host_bytes = 0;
  uint64_t device_bytes = 0;
  bool fits = false;
};

// What one rank has done.
struct RankUsage {
  uint64_t host_peak = 0;  // Of its process.
  uint64_t device_peak = 0;
  int64_t rows_parsed = 0;  // For training, like the bytes.
  uint64_t bytes_read = 0;
  int64_t rows_received = 0;  // From other ranks.
  struct CpuSeconds {
    double read = 0;  // And decompress, or decode Parquet.
    double parse = 0;
    double fill = 0;
  } cpu_seconds;
  TierCounts tiers;
};

struct PlanReport {
  DeviceKind device = DeviceKind::kCpu;
  ParameterCounts parameters;
  std::vector<PlannedTable> tables;
  MemoryBudget host;
  MemoryBudget gpu;
  std::vector<PlannedRank> ranks;
  int processes = 1;
  StepTraffic traffic;
  std::optional<KeptRows> kept_rows;
  std::optional<RankAdvice> fewest_ranks;   // For training that does not fit, or only in tiers.
  std::optional<HalfRowsAdvice> half_rows;  // The same, where it would help.
  uint64_t gpu_bytes = 0;                   // Of the whole GPU; 0 if unknown.
  uint64_t beside_bytes = 0;
  bool may_spill = false;
  std::vector<EncodingAdvice> advice;

  LowestTier lowest_tier() const;
  // Beside the others.
  uint64_t JobsPerGpu() const { return gpu.planned == 0 ? 0 : (gpu_bytes - beside_bytes) / gpu.planned; }
  bool fits() const { return host.fits() && gpu.fits(); }
};

const char* DeviceName(DeviceKind device);

// "gpu", "host" or "disk".
const char* TierName(LowestTier tier, DeviceKind device);
// One line, for a plan whose tables are in tiers.
std::string DescribeTiers(const PlanReport& plan);

// Several lines: parameters, tables and memory.
std::string DescribePlan(const PlanReport& plan);
// One line: planned memory against its limits.
std::string DescribeBudgets(const PlanReport& plan);

// If the plan does not fit: the limit, the largest items and what to change.
absl::Status CheckFits(const PlanReport& plan);

}  // namespace tessera::engine
