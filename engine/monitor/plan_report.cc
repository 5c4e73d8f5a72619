#include "engine/monitor/plan_report.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/base/text.h"
#include "engine/embedding/routing/placement.h"

namespace tessera::engine {
namespace {

std::string DescribeBudget(const char* space, const MemoryBudget& budget) {
  if (budget.limit == 0) {
    return absl::StrFormat("%s %s (`machine.device_memory` gives a limit)", space,
                           FormatBytes(budget.planned));
  }
  return absl::StrFormat("%s %s of %s%s", space, FormatBytes(budget.planned), FormatBytes(budget.limit),
                         budget.limit_is_given ? "" : " available");
}

std::string DescribeFewestRanks(const PlanReport& plan) {
  if (!plan.fewest_ranks) return "";
  const char* condition = plan.lowest_tier() == LowestTier::kDevice ? "As it is" : "Without tiers";
  const auto [ranks, needs_processes] = *plan.fewest_ranks;
  if (!needs_processes) {
    return absl::StrFormat(" %s, it fits on %d rank%s: `machine.ranks=%d`.", condition, ranks,
                           ranks == 1 ? "" : "s", ranks);
  }
  return absl::StrFormat(
      " %s, it fits on %d ranks that are processes with %s each: mpirun -n %d.", condition, ranks,
      plan.device == DeviceKind::kCpu ? "that much memory" : "that much memory and a GPU", ranks);
}

std::string DescribeHalfRows(const PlanReport& plan) {
  if (!plan.half_rows) return "";
  const bool is_cpu = plan.device == DeviceKind::kCpu;
  return absl::StrFormat(" With `model.row_precision` fp16%s, it needs %s of %s memory, and %s.",
                         plan.lowest_tier() == LowestTier::kDevice ? "" : " and no tiers",
                         FormatBytes(is_cpu ? plan.half_rows->host_bytes : plan.half_rows->device_bytes),
                         is_cpu ? "host" : "GPU", plan.half_rows->fits ? "fits" : "does not fit");
}

std::string DescribeAdvice(const PlanReport& plan) {
  const uint64_t planned = (plan.device == DeviceKind::kCpu ? plan.host : plan.gpu).planned;
  const bool has_large_tables = std::ranges::any_of(
      plan.tables, [&](const PlannedTable& table) { return table.bytes * plan.tables.size() > planned / 4; });
  return DescribeFewestRanks(plan) + DescribeHalfRows(plan) +
         (plan.may_spill || !has_large_tables
              ? ""
              : " With a folder as `machine.spill_dir`, tables can go beyond memory.");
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
  return DoesNotFit(
      "%s\nShrink these, or %s %dMiB or more.%s", text,
      budget.limit_is_given
          ? absl::StrFormat("raise %s to", std::strchr(flag, ' ') == nullptr ? flag : "what is left")
          : "run where there is",
      budget.enough >> 20, advice);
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
  const auto for_tiers = [&](const char* tier) {
    return plan.lowest_tier() == LowestTier::kDevice ? "" : absl::StrFormat("%-7s  ", tier);
  };
  std::string text = absl::StrFormat(
      "\nTables%s, and what one pass over the data is likely to do to them:\n  %11s  %13s  %5s  %10s  %9s  "
      "%10s  %s%sname\n",
      plan.lowest_tier() > LowestTier::kDevice
          ? ""
          : absl::StrFormat(", all in %s memory", plan.device == DeviceKind::kCpu ? "host" : "GPU"),
      "size", "rows", "width", "collisions", "rows used", "uses a row", for_tiers("down to"),
      for_ranks("placement", "sent a step"));
  for (const PlannedTable& table : std::span(tables).first(std::min(kMostTables, tables.size()))) {
    const TableOutlook& outlook = table.outlook;
    absl::StrAppendFormat(
        &text, "  %11s  %13s  %5d  %9.1f%%  %8.1f%%  %10s  %s%s%s\n", FormatBytes(table.bytes),
        FormatCount(table.spec.rows), table.spec.dim, 100 * outlook.collisions,
        100 * outlook.rows_used / static_cast<double>(table.spec.rows),
        outlook.uses_per_row < 100 ? absl::StrFormat("%.1f", outlook.uses_per_row)
                                   : FormatCount(std::llround(outlook.uses_per_row)),
        for_tiers(TierName(table.lowest_tier, plan.device)),
        for_ranks(DescribePlace(table), FormatBytes(table.bytes_per_step)), Quote(table.spec.name));
  }
  if (tables.size() > kMostTables) {
    absl::StrAppendFormat(&text, "  and %d more, which `json` lists\n", tables.size() - kMostTables);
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

std::string DescribeEncodings(const PlanReport& plan) {
  std::string text;
  for (const EncodingAdvice& advice : plan.advice) {
    if (advice.options.empty()) continue;
    absl::StrAppendFormat(
        &text,
        "\nSmaller encodings of %s, which change the model. To try one, add its settings, or "
        "change those that you gave:\n",
        Quote(advice.table));
    for (const EncodingAdvice::Option& option : advice.options) {
      absl::StrAppendFormat(&text, "  %11s  %s (%s parameters)\n  %11s    %s\n", FormatBytes(option.bytes),
                            option.name, FormatCount(option.parameters), "", option.settings);
    }
  }
  return text;
}

std::string DescribeKeptRows(const PlanReport& plan) {
  if (!plan.kept_rows) return "";
  const std::string text = "\nThe parsed rows take about " + FormatBytes(plan.kept_rows->bytes);
  if (plan.kept_rows->memory_bytes >= plan.kept_rows->bytes) {
    return text + ", and stay in memory for later epochs\n";
  }
  return absl::StrFormat("%s. For later epochs, %s stay in memory; the rest %s\n", text,
                         FormatBytes(plan.kept_rows->memory_bytes),
                         plan.may_spill
                             ? "go to the spill folder, if it is a local disk with room to spare"
                             : "are parsed again, unless `machine.spill_dir` names a folder for them");
}

std::string DescribeSharing(const PlanReport& plan) {
  if (plan.gpu_bytes == 0) return "";
  const uint64_t jobs = plan.JobsPerGpu();
  return absl::StrFormat(
      "\n%d such job%s on a GPU of %s%s.\n", jobs, jobs == 1 ? " fits" : "s fit", FormatBytes(plan.gpu_bytes),
      plan.beside_bytes == 0 ? "" : ", beside the " + FormatBytes(plan.beside_bytes) + " of the others");
}

const char* HostName(const PlanReport& plan) { return plan.processes > 1 ? "fullest process" : "host"; }
const char* GpuName(const PlanReport& plan) { return plan.ranks.size() > 1 ? "fullest GPU" : "GPU"; }

}  // namespace

const char* DeviceName(DeviceKind device) { return device == DeviceKind::kCpu ? "cpu" : "cuda"; }

const char* TierName(LowestTier tier, DeviceKind device) {
  if (tier == LowestTier::kDisk) return "disk";
  return tier == LowestTier::kHost || device == DeviceKind::kCpu ? "host" : "gpu";
}

LowestTier PlanReport::lowest_tier() const {
  LowestTier lowest = LowestTier::kDevice;
  for (const PlannedTable& table : tables) lowest = std::max(lowest, table.lowest_tier);
  return lowest;
}

std::string DescribeTiers(const PlanReport& plan) {
  const auto most = [&](uint64_t PlannedRank::* bytes) {
    uint64_t found = 0;
    for (const PlannedRank& rank : plan.ranks) found = std::max(found, rank.*bytes);
    return found;
  };
  const auto is_cached = [](const PlannedTable& table) { return table.lowest_tier > LowestTier::kDevice; };
  const auto cached = std::count_if(plan.tables.begin(), plan.tables.end(), is_cached);
  std::string text = absl::StrFormat("Tiers for %d table%s%s: ", cached, cached == 1 ? "" : "s",
                                     plan.ranks.size() > 1 ? ", on each rank" : "");
  if (plan.device != DeviceKind::kCpu) {
    absl::StrAppendFormat(&text, "a cache of %s on the GPU, over ",
                          FormatBytes(most(&PlannedRank::device_cache_bytes)));
  }
  const bool has_file = plan.lowest_tier() == LowestTier::kDisk;
  absl::StrAppendFormat(&text, "%s%s in %shost memory", has_file ? "a cache of " : "",
                        FormatBytes(most(&PlannedRank::host_cache_bytes)),
                        plan.device == DeviceKind::kCpu ? "" : "pinned ");
  if (has_file) {
    const uint64_t spill = most(&PlannedRank::spill_bytes);
    text += spill == 0
                ? ", over the saved model"
                : ", over a spill file that grows with the rows touched, to at most " + FormatBytes(spill);
  }
  return plan.half_rows && plan.fits() ? text + "." + DescribeHalfRows(plan) : text;
}

std::string DescribeBudgets(const PlanReport& plan) {
  return DescribeBudget(HostName(plan), plan.host) +
         (plan.device == DeviceKind::kCpu ? "" : "; " + DescribeBudget(GpuName(plan), plan.gpu));
}

std::string DescribePlan(const PlanReport& plan) {
  std::string text =
      absl::StrFormat("Parameters: %s embedding, %s wide, %s dense\n", FormatCount(plan.parameters.embedding),
                      FormatCount(plan.parameters.wide), FormatCount(plan.parameters.dense));
  text += DescribeTables(plan) + DescribeEncodings(plan);
  if (plan.lowest_tier() > LowestTier::kDevice) absl::StrAppendFormat(&text, "\n%s\n", DescribeTiers(plan));
  text += DescribeKeptRows(plan) + DescribeRanks(plan);
  for (const auto& [space, budget] :
       {std::pair{HostName(plan), &plan.host}, std::pair{GpuName(plan), &plan.gpu}}) {
    if (budget->items.empty()) continue;
    absl::StrAppendFormat(&text, "\nMemory: %s\n", DescribeBudget(space, *budget));
    for (const MemoryPlan::Item& item : budget->items) {
      absl::StrAppendFormat(&text, "  %11s  %s\n", FormatBytes(item.bytes), item.name);
    }
  }
  return text + DescribeSharing(plan) +
         (plan.fits() ? "\nThe job fits." + DescribeFewestRanks(plan)
                      : "\nThe job does not fit." + DescribeAdvice(plan)) +
         "\n";
}

absl::Status CheckFits(const PlanReport& plan) {
  const auto on_rank = [](bool is_one_of_several, const MemoryBudget& budget) {
    return is_one_of_several ? absl::StrFormat(" on rank %d", budget.rank) : "";
  };
  const std::string advice = DescribeAdvice(plan);
  TESSERA_RETURN_IF_ERROR(CheckBudget(
      "GPU",
      plan.beside_bytes > 0 ? "`machine.device_memory` less `machine.beside`" : "`machine.device_memory`",
      plan.gpu, on_rank(plan.ranks.size() > 1, plan.gpu), advice));
  return CheckBudget("host", "`machine.host_memory`", plan.host, on_rank(plan.processes > 1, plan.host),
                     advice);
}

}  // namespace tessera::engine
