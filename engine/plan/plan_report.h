// A memory plan as users see it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/model/model_spec.h"
#include "engine/plan/memory_plan.h"

namespace tessera {

struct MemoryBudget {
  uint64_t limit = 0;  // 0: there is none.
  bool limit_is_given = false;
  uint64_t planned = 0;
  uint64_t peak = 0;  // Once the job has run.
  std::vector<MemoryPlan::Item> items;

  bool fits() const { return limit == 0 || planned <= limit; }
};

struct PlannedTable {
  TableSpec spec;
  uint64_t bytes = 0;
};

struct PlanReport {
  DeviceKind device = DeviceKind::kCpu;
  ParameterCounts parameters;
  std::vector<PlannedTable> tables;
  MemoryBudget host;
  MemoryBudget gpu;

  bool fits() const { return host.fits() && gpu.fits(); }
};

const char* DeviceName(DeviceKind device);

// Several lines: parameters, tables and memory.
std::string DescribePlan(const PlanReport& plan);
// One line: planned memory against its limits.
std::string DescribeBudgets(const PlanReport& plan);

// If the plan does not fit: the limit, the largest items and what to change.
absl::Status CheckFits(const PlanReport& plan);

}  // namespace tessera
