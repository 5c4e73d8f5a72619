#include "engine/monitor/report.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/embedding/routing/placement.h"
#include "engine/monitor/svg_chart.h"

namespace tessera::engine {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; --soft: #808890; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin-top: 1.8em; }
.facts, .charts { display: flex; flex-wrap: wrap; gap: 1em 2.5em; }
.facts b { display: block; font-size: 1.4em; }
figure { margin: 1em 0 0; flex: 1 1 380px; max-width: 500px; }
figcaption span { margin-left: 1em; }
svg text { font-size: 12px; fill: var(--soft); }
.grid, .diagonal { stroke: var(--faint); } .diagonal { stroke-dasharray: 5; stroke-width: 2; }
.s0 { color: #2878d0; } .s1 { color: #d9661f; } .s2 { color: #2e9460; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; } circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; }
td, th { padding: .25em .6em; text-align: right; border-bottom: 1px solid var(--faint); white-space: nowrap; }
td:first-child, th:first-child { text-align: left; white-space: normal; }
.bar { width: 45%; } .bar div { height: .8em; background: #2878d0; }
pre { white-space: pre-wrap; border-left: 4px solid #d03030; padding-left: 1em; }
pre.warning { border-color: #d9a41f; }
</style>
)";

std::string Facts(const Summary& summary) {
  std::string html = R"(<div class="facts">)";
  const auto add = [&](const char* name, const std::string& value) {
    absl::StrAppendFormat(&html, "<div><b>%s</b>%s</div>", value, name);
  };
  add("status", StatusName(summary.status));
  add("steps", FormatCount(summary.steps));
  add("rows", FormatCount(summary.train_rows));
  add("rows/s", FormatCount(static_cast<uint64_t>(summary.RowsPerSecond())));
  add(summary.plan.ranks.size() == 1 ? "rank" : "ranks",
      absl::StrFormat("%d %s", summary.plan.ranks.size(), DeviceName(summary.plan.device)));
  const Metrics eval = summary.eval.value_or(Metrics());
  if (eval.auc) add("AUC", absl::StrFormat("%.4f", *eval.auc));
  if (eval.rmse)
    add(eval.log_loss ? "log loss" : "RMSE", absl::StrFormat("%.4f", eval.log_loss.value_or(*eval.rmse)));
  if (summary.holdout && summary.holdout->auc)
    add("held-out AUC", absl::StrFormat("%.4f", *summary.holdout->auc));
  if (summary.model_step && summary.model_step != summary.steps)
    add("model", "step " + FormatCount(*summary.model_step));
  if (summary.best) add("best checkpoint", "step " + FormatCount(summary.best->step));
  return html + "</div>\n" +
         (summary.error.empty() ? "" : absl::StrCat("<pre>", EscapeHtml(summary.error), "</pre>\n"));
}

std::string Charts(const Summary& summary, const MetricsLog& log) {
  const auto series = [&](const char* name, const char* metric) {
    Chart::Series result{name};
    for (const auto [step, value] : log.CurveOf(metric)) result.points.emplace_back(step, value);
    return result;
  };
  const std::string html =
      DrawChart({"Loss",
                 "step",
                 {series("training", "train/loss"), series("evaluation", "eval/log_loss"),
                  series("held out", "holdout/log_loss")}}) +
      DrawChart({"AUC",
                 "step",
                 {series("training", "train/auc"), series("evaluation", "eval/auc"),
                  series("held out", "holdout/auc")}});
  if (!summary.eval || !summary.eval->auc)
    return html +
           DrawChart(
               {"RMSE", "step", {{}, series("evaluation", "eval/rmse"), series("held out", "holdout/rmse")}});
  Chart::Series roc{"", {{0, 0}}};
  for (const Metrics::Point point : summary.eval->roc) roc.points.emplace_back(point.x, point.y);
  Chart::Series calibration;
  for (const Metrics::Point point : summary.eval->calibration) {
    if (point.x >= 0) calibration.points.emplace_back(point.x, point.y);
  }
  return html + DrawChart({"ROC: true positive rate", "false positive rate", {{}, roc}, true}) +
         DrawChart({"Calibration: share of positives",
                    "mean prediction, in groups of equal weight",
                    {{}, calibration},
                    true});
}

std::string BarRow(const std::string& name, const std::string& value, double share) {
  return absl::StrFormat(R"(<tr><td>%s<td>%s<td class="bar"><div style="width:%.1f%%"></div>)"
                         "\n",
                         EscapeHtml(name), value, 100 * share);
}

std::string Time(const Summary& summary) {
  const Summary::Seconds& seconds = summary.seconds;
  const std::vector<std::pair<const char*, double>> parts = {
      {"Starting: the sample, the plan and loading", seconds.start},
      {"Waiting for input: reading and parsing", seconds.input},
      {"Waiting for keys: sorting, routing and tiers", seconds.keys},
      {"Steps: lookups, layers, updates and exchange", seconds.steps},
      {"Saving", seconds.save},
      {"Evaluating", seconds.eval}};
  double total = 1e-9;
  for (const auto& [name, value] : parts) total += value;
  std::string html = "<h2>Where the time went</h2>\n";
  if (seconds.steps > 0) html += "<p><b>Bottleneck:</b> " + DescribeBottleneck(summary) + ".</p>\n";
  html += "<table>";
  for (const auto& [name, value] : parts)
    html += BarRow(name, absl::StrFormat("%.2f s", value), value / total);
  return html + "</table>\n";
}

std::string Memory(const char* space, const MemoryBudget& budget) {
  if (budget.planned == 0) return "";
  const auto row = [&](const std::string& name, uint64_t bytes) {
    return BarRow(name, FormatBytes(bytes),
                  static_cast<double>(bytes) / static_cast<double>(std::max(budget.planned, budget.peak)));
  };
  std::string html =
      absl::StrFormat("<h2>%s memory, of a limit of %s</h2>\n<table>", space, FormatBytes(budget.limit)) +
      row("Peak", budget.peak) + row("Planned", budget.planned);
  for (const MemoryPlan::Item& item : budget.items) {
    if (item.bytes > budget.planned / 100) html += row("\u2003" + item.name, item.bytes);
  }
  return html + "</table>\n";
}

std::string Tables(const Summary& summary) {
  const std::vector<PlannedTable>& tables = summary.plan.tables;
  if (tables.empty()) return "";
  std::vector<size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::pair(tables[b].bytes, a) < std::pair(tables[a].bytes, b);
  });
  constexpr size_t kMost = 100;
  std::string html = absl::StrFormat(
      "<h2>%s</h2>\n<table><tr><th>name<th>rows<th>width<th>size<th>placement<th>down to<th>cache hits\n",
      tables.size() > kMost ? absl::StrFormat("The %d largest of %d tables", kMost, tables.size())
                            : "Tables");
  for (const size_t t : std::span(order).first(std::min(kMost, order.size()))) {
    const PlannedTable& table = tables[t];
    const bool has_hits = table.lowest_tier > LowestTier::kDevice && t < summary.table_hits.size();
    absl::StrAppendFormat(
        &html, "<tr><td>%s<td>%s<td>%d<td>%s<td>%s<td>%s<td>%s\n", EscapeHtml(table.spec.name),
        FormatCount(table.spec.rows), table.spec.dim, FormatBytes(table.bytes),
        PlacementName(table.placement.kind), TierName(table.lowest_tier, summary.plan.device),
        has_hits ? absl::StrFormat("%.1f%%", 100 * TierCounts::Share(summary.table_hits[t].hits,
                                                                     summary.table_hits[t].lookups))
                 : "no cache");
  }
  return html + "</table>\n";
}

}  // namespace

const char* PageHead() { return kHead; }

std::string WarningsHtml(const std::vector<std::string>& warnings) {
  std::string html = warnings.empty() ? "" : "<h2>Warnings</h2>\n";
  for (const std::string& warning : warnings)
    absl::StrAppend(&html, R"(<pre class="warning">)", EscapeHtml(warning), "</pre>\n");
  return html;
}

std::string ReportPage(const pb::Job& job, const Summary& summary, const MetricsLog& log) {
  const std::string title = "Tessera: " + EscapeHtml(job.job_dir());
  const auto& paths = job.input().train_files();
  std::string files = "Trained on " + (paths.empty() ? "a stream" : absl::StrJoin(paths, ", ")) +
                      ", to predict " + job.label().column() + ".";
  if (!job.input().eval_files().empty())
    files += " Evaluated on " + absl::StrJoin(job.input().eval_files(), ", ") + ".";
  if (summary.resumed_from > 0)
    files += " Times and hit rates are of the run from step " + FormatCount(summary.resumed_from) + ".";
  return absl::StrCat(kHead, "<title>", title, "</title>\n<h1>", title, "</h1>\n<p>", EscapeHtml(files),
                      "</p>\n", Facts(summary), WarningsHtml(summary.warnings), R"(<div class="charts">)",
                      Charts(summary, log), "</div>\n", Time(summary), Memory("Host", summary.plan.host),
                      Memory("GPU", summary.plan.gpu), Tables(summary), "</html>\n");
}

}  // namespace tessera::engine
