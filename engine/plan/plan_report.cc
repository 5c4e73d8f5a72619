#include "engine/plan/plan_report.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/plan/placement.h"

namespace tessera {
namespace {

std::string DescribeBudget(const char* space, const MemoryBudget& budget) {
  if (budget.limit == 0) {
    return absl::StrFormat("%s %s (--device-memory gives a limit)", space, FormatBytes(budget.planned));
  }
  return absl::StrFormat("%s %s of %s%s", space, FormatBytes(budget.planned), FormatBytes(budget.limit),
                         budget.limit_is_given ? "" : " available");
}

std::string DescribeAdvice(const PlanReport& plan) {
  if (!plan.fewest_ranks) return "";
  const auto [ranks, needs_processes] = *plan.fewest_ranks;
  if (!needs_processes) {
    return absl::StrFormat(" As it is, it fits on %d rank%s: --ranks %d.", ranks, ranks == 1 ? "" : "s",
                           ranks);
  }
  return absl::StrFormat(
      " As it is, it fits on %d ranks that are processes with %s each: mpirun -n %d.", ranks,
      plan.device == DeviceKind::kCpu ? "that much memory" : "that much memory and a GPU", ranks);
}

// `where` is empty, or says which of several has the budget.
absl::Status CheckBudget(const char* space, const char* flag, const MemoryBudget& budget,
                         const std::string& where, const std::string& advice) {
  if (budget.fits()) return absl::OkStatus();
  constexpr size_t kLargest = 4;
  std::string text = absl::StrFormat(
      "the job needs %s of %s memory%s, but %s. Its largest items:", FormatBytes(budget.planned), space,
      where,
      budget.limit_is_given ? absl::StrFormat("the limit is %s (%s)", FormatBytes(budget.limit), flag)
                            : absl::StrFormat("only %s is available", FormatBytes(budget.limit)));
  for (size_t i = 0; i < std::min(kLargest, budget.items.size()); ++i) {
    const MemoryPlan::Item& item = budget.items[i];
    absl::StrAppendFormat(&text, "\n  %11s  %s", FormatBytes(item.bytes), item.name);
    if (!item.remedy.empty()) absl::StrAppendFormat(&text, "\n  %11s    to shrink: %s", "", item.remedy);
  }
  return DoesNotFit("%s\nShrink these, or %s %dMiB or more.%s", text,
                    budget.limit_is_given ? absl::StrFormat("raise %s to", flag) : "run where there is",
                    CeilDiv<uint64_t>(budget.planned, 1 << 20), advice);
}

std::string DescribePlace(const PlannedTable& table) {
  const TablePlacement& placement = table.placement;
  return placement.kind == Placement::kWhole ? absl::StrFormat("whole on %d", placement.owner)
                                             : PlacementName(placement.kind);
}

std::string DescribeTables(const PlanReport& plan) {
  constexpr size_t kMostTables = 30;
  std::vector<PlannedTable> tables = plan.tables;
  if (tables.empty()) return "";
  std::sort(tables.begin(), tables.end(), [](const PlannedTable& a, const PlannedTable& b) {
    return a.bytes != b.bytes ? a.bytes > b.bytes : a.spec.name < b.spec.name;
  });
  const auto for_ranks = [&](const std::string& place, const std::string& sent) {
    return plan.ranks.size() == 1 ? "" : absl::StrFormat("%-13s  %11s  ", place, sent);
  };
  std::string text = absl::StrFormat("\nTables, all in %s memory:\n  %11s  %13s  %5s  %sname\n",
                                     plan.device == DeviceKind::kCpu ? "host" : "GPU", "size", "rows",
                                     "width", for_ranks("placement", "sent a step"));
  for (const PlannedTable& table : std::span(tables).first(std::min(kMostTables, tables.size()))) {
    absl::StrAppendFormat(&text, "  %11s  %13s  %5d  %s%s\n", FormatBytes(table.bytes),
                          FormatCount(table.spec.rows), table.spec.dim,
                          for_ranks(DescribePlace(table), FormatBytes(table.bytes_per_step)),
                          Quote(table.spec.name));
  }
  if (tables.size() > kMostTables) {
    absl::StrAppendFormat(&text, "  and %d more, which --json lists\n", tables.size() - kMostTables);
  }
  return text;
}

// Neighbours that hold the same share a line.
std::string DescribeRanks(const PlanReport& plan) {
  if (plan.ranks.size() == 1) return "";
  std::string text = absl::StrFormat("\nMemory of each rank%s:\n",
                                     plan.processes == 1 ? ", without the program that they share" : "");
  const auto describe = [&](size_t rank) {
    const PlannedRank& held = plan.ranks[rank];
    return "host " + FormatBytes(held.host_bytes) +
           (plan.device == DeviceKind::kCpu ? "" : ", GPU " + FormatBytes(held.device_bytes));
  };
  for (size_t first = 0, last = 0; first < plan.ranks.size(); first = ++last) {
    while (last + 1 < plan.ranks.size() && describe(last + 1) == describe(first)) ++last;
    absl::StrAppendFormat(
        &text, "  %11s  %s\n",
        first == last ? absl::StrFormat("%d", first) : absl::StrFormat("%d to %d", first, last),
        describe(first));
  }
  return text +
         absl::StrFormat(
             "\nEach rank sends up to about %s a step: %s of examples, %s of keys, rows and their gradients, "
             "and %s in the allreduce\n",
             FormatBytes(plan.traffic.total()), FormatBytes(plan.traffic.examples),
             FormatBytes(plan.traffic.rows), FormatBytes(plan.traffic.allreduce));
}

const char* HostName(const PlanReport& plan) { return plan.processes > 1 ? "fullest process" : "host"; }
const char* GpuName(const PlanReport& plan) { return plan.ranks.size() > 1 ? "fullest GPU" : "GPU"; }

}  // namespace

const char* DeviceName(DeviceKind device) { return device == DeviceKind::kCpu ? "cpu" : "cuda"; }

std::string DescribeBudgets(const PlanReport& plan) {
  return DescribeBudget(HostName(plan), plan.host) +
         (plan.device == DeviceKind::kCpu ? "" : "; " + DescribeBudget(GpuName(plan), plan.gpu));
}

std::string DescribePlan(const PlanReport& plan) {
  std::string text =
      absl::StrFormat("Parameters: %s embedding, %s wide, %s dense\n", FormatCount(plan.parameters.embedding),
                      FormatCount(plan.parameters.wide), FormatCount(plan.parameters.dense));
  text += DescribeTables(plan) + DescribeRanks(plan);
  for (const auto& [space, budget] :
       {std::pair{HostName(plan), &plan.host}, std::pair{GpuName(plan), &plan.gpu}}) {
    if (budget->items.empty()) continue;
    absl::StrAppendFormat(&text, "\nMemory: %s\n", DescribeBudget(space, *budget));
    for (const MemoryPlan::Item& item : budget->items) {
      absl::StrAppendFormat(&text, "  %11s  %s\n", FormatBytes(item.bytes), item.name);
    }
  }
  return text + (plan.fits() ? "\nThe job fits.\n" : "\nThe job does not fit." + DescribeAdvice(plan) + "\n");
}

absl::Status CheckFits(const PlanReport& plan) {
  const auto on_rank = [](bool is_one_of_several, const MemoryBudget& budget) {
    return is_one_of_several ? absl::StrFormat(" on rank %d", budget.rank) : "";
  };
  const std::string advice = DescribeAdvice(plan);
  TESSERA_RETURN_IF_ERROR(
      CheckBudget("GPU", "--device-memory", plan.gpu, on_rank(plan.ranks.size() > 1, plan.gpu), advice));
  return CheckBudget("host", "--host-memory", plan.host, on_rank(plan.processes > 1, plan.host), advice);
}

}  // namespace tessera
