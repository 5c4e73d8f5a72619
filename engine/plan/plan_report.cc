#include "engine/plan/plan_report.h"

#include <algorithm>

#include "engine/base/text.h"

namespace tessera {
namespace {

std::string DescribeBudget(const char* space, const MemoryBudget& budget) {
  if (budget.limit == 0) {
    return absl::StrFormat("%s %s (--device-memory gives a limit)", space, FormatBytes(budget.planned));
  }
  return absl::StrFormat("%s %s of %s%s", space, FormatBytes(budget.planned), FormatBytes(budget.limit),
                         budget.limit_is_given ? "" : " available");
}

absl::Status CheckBudget(const char* space, const char* flag, const MemoryBudget& budget) {
  if (budget.fits()) return absl::OkStatus();
  constexpr size_t kLargest = 4;
  std::string text = absl::StrFormat(
      "the job needs %s of %s memory, but %s. Its largest items:", FormatBytes(budget.planned), space,
      budget.limit_is_given ? absl::StrFormat("the limit is %s (%s)", FormatBytes(budget.limit), flag)
                            : absl::StrFormat("only %s is available", FormatBytes(budget.limit)));
  for (size_t i = 0; i < std::min(kLargest, budget.items.size()); ++i) {
    const MemoryPlan::Item& item = budget.items[i];
    absl::StrAppendFormat(&text, "\n  %11s  %s", FormatBytes(item.bytes), item.name);
    if (!item.remedy.empty()) absl::StrAppendFormat(&text, "\n  %11s    to shrink: %s", "", item.remedy);
  }
  return DoesNotFit("%s\nShrink these, or %s %dMiB or more.", text,
                    budget.limit_is_given ? absl::StrFormat("raise %s to", flag) : "run where there is",
                    CeilDiv<uint64_t>(budget.planned, 1 << 20));
}

}  // namespace

const char* DeviceName(DeviceKind device) { return device == DeviceKind::kCpu ? "cpu" : "cuda"; }

std::string DescribeBudgets(const PlanReport& plan) {
  return DescribeBudget("host", plan.host) +
         (plan.device == DeviceKind::kCpu ? "" : "; " + DescribeBudget("GPU", plan.gpu));
}

std::string DescribePlan(const PlanReport& plan) {
  std::string text =
      absl::StrFormat("Parameters: %s embedding, %s wide, %s dense\n", FormatCount(plan.parameters.embedding),
                      FormatCount(plan.parameters.wide), FormatCount(plan.parameters.dense));
  constexpr size_t kMostTables = 30;
  std::vector<PlannedTable> tables = plan.tables;
  std::sort(tables.begin(), tables.end(), [](const PlannedTable& a, const PlannedTable& b) {
    return a.bytes != b.bytes ? a.bytes > b.bytes : a.spec.name < b.spec.name;
  });
  if (!tables.empty()) {
    absl::StrAppendFormat(&text, "\nTables, all in %s memory:\n  %11s  %13s  %5s  name\n",
                          plan.device == DeviceKind::kCpu ? "host" : "GPU", "size", "rows", "width");
  }
  for (size_t i = 0; i < std::min(kMostTables, tables.size()); ++i) {
    absl::StrAppendFormat(&text, "  %11s  %13s  %5d  %s\n", FormatBytes(tables[i].bytes),
                          FormatCount(tables[i].spec.rows), tables[i].spec.dim, Quote(tables[i].spec.name));
  }
  if (tables.size() > kMostTables) {
    absl::StrAppendFormat(&text, "  and %d more, which --json lists\n", tables.size() - kMostTables);
  }
  for (const auto& [space, budget] : {std::pair{"host", &plan.host}, std::pair{"GPU", &plan.gpu}}) {
    if (budget->items.empty()) continue;
    absl::StrAppendFormat(&text, "\nMemory: %s\n", DescribeBudget(space, *budget));
    for (const MemoryPlan::Item& item : budget->items) {
      absl::StrAppendFormat(&text, "  %11s  %s\n", FormatBytes(item.bytes), item.name);
    }
  }
  return text + (plan.fits() ? "\nThe job fits.\n" : "\nThe job does not fit.\n");
}

absl::Status CheckFits(const PlanReport& plan) {
  TESSERA_RETURN_IF_ERROR(CheckBudget("GPU", "--device-memory", plan.gpu));
  return CheckBudget("host", "--host-memory", plan.host);
}

}  // namespace tessera
