#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "engine/base/text.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/report.h"
#include "engine/monitor/svg_chart.h"
#include "tools/tune/parameter.h"
#include "tools/tune/results.h"
#include "tools/tune/search_directory.h"

namespace tessera::engine {
namespace {

constexpr const char* kStyle = R"(<style>
svg { color: #80889080; } .wide { overflow-x: auto; }
td.why { text-align: left; white-space: pre-wrap; color: var(--soft); padding-left: 2em; }
</style>
)";

// Of more, the page shows the best.
constexpr size_t kMostShown = 300;

using Ranked = std::span<const pb::Trial* const>;

template <typename Across>
std::vector<Chart::Series> Dots(Ranked trials, const Across& across) {
  std::vector<Chart::Series> series = {{"finished", {}, true}, {"stopped", {}, true}};
  for (const pb::Trial* trial : trials) {
    if (trial->has_metric())
      series[trial->status() == pb::Trial::FINISHED ? 0 : 1].points.emplace_back(across(*trial),
                                                                                 trial->metric());
  }
  return series;
}

std::string DrawProgress(const SearchResults& results, Ranked shown) {
  const pb::SearchSpace& space = results.search.space();
  Chart chart{space.metric(), "trial; the line is the best so far",
              Dots(shown, [](const pb::Trial& trial) { return trial.number(); })};
  auto& line = chart.series.emplace_back().points;
  for (const pb::Trial& trial : results.trials) {
    if (trial.status() != pb::Trial::FINISHED) continue;
    if (!line.empty() && Merit(space, trial.metric()) <= Merit(space, line.back().second)) continue;
    if (!line.empty()) line.emplace_back(trial.number(), line.back().second);
    line.emplace_back(trial.number(), trial.metric());
  }
  if (!line.empty()) line.emplace_back(results.trials.size(), line.back().second);
  return DrawChart(chart);
}

std::string DrawCurves(const pb::SearchSpace& space, Ranked ranked) {
  constexpr size_t kMostCurves = 30;
  const bool by_steps = std::ranges::all_of(ranked, [&](const pb::Trial* trial) {
    return trial->curve().empty() || trial->batch_size() == ranked[0]->batch_size();
  });
  Chart chart{space.metric() + " during training", by_steps ? "step" : "thousands of rows"};
  for (const pb::Trial* trial : ranked.first(std::min(kMostCurves, ranked.size()))) {
    if (!trial->has_metric()) break;
    const bool has_color = chart.series.size() < 2;
    Chart::Series& series =
        chart.series.emplace_back(has_color ? absl::StrCat("trial ", trial->number()) : "");
    for (const pb::Trial::Point& point : trial->curve())
      series.points.emplace_back(
          by_steps ? static_cast<double>(point.step()) : RowsAt(*trial, point.step()) / 1000, point.value());
  }
  return DrawChart(chart);
}

// Along its own scale.
std::string DrawParameter(const pb::SearchSpace& space, int index, Ranked shown) {
  const pb::Parameter& parameter = space.parameters(index);
  const char* scale = parameter.scale() == pb::Parameter::LINEAR ? ""
                      : parameter.scale() == pb::Parameter::LOG  ? ", on a log scale"
                                                                 : ", on a reverse log scale";
  Chart chart{space.metric() + " by " + parameter.name(), parameter.name() + scale,
              Dots(shown, [&](const pb::Trial& trial) { return trial.positions(index); })};
  chart.x_labels = {{0, ""}, {1, ""}};
  constexpr int kMostLabels = 6;
  const std::optional<int64_t> count = CountValues(parameter);
  const bool has_few = count && *count <= kMostLabels;
  const int64_t labels = has_few ? *count : kMostLabels - 1;
  for (int64_t i = 0; i < labels; ++i) {
    const double position = has_few
                                ? PositionOfValue(parameter, i)
                                : Snap(parameter, static_cast<double>(i) / static_cast<double>(labels - 1));
    std::string label = ValueAt(parameter, position);
    constexpr size_t kLongest = 15;
    if (label.size() > kLongest) label = label.substr(0, kLongest - 1) + "\u2026";
    chart.x_labels.emplace_back(position, label);
  }
  return DrawChart(chart);
}

std::string Table(const pb::SearchSpace& space, Ranked shown) {
  std::string html = R"(<div class="wide"><table><tr><th>trial<th>status<th>)" + EscapeHtml(space.metric());
  for (const pb::Parameter& parameter : space.parameters()) html += "<th>" + EscapeHtml(parameter.name());
  html += "<th>time<th>host memory: peak<th>planned\n";
  for (const pb::Trial* trial : shown) {
    absl::StrAppendFormat(&html, R"(<tr><td><a href="%s/%s">%d</a><td>%s<td>%s)",
                          TrialFolder(trial->number()), trial->has_steps() ? kReportName : kTrialLogName,
                          trial->number(), StatusName(*trial),
                          trial->has_metric() ? absl::StrFormat("%#.5g", trial->metric()) : "");
    for (const std::string& value : trial->values()) html += "<td>" + EscapeHtml(value);
    absl::StrAppendFormat(
        &html, "<td>%s<td>%s<td>%s\n",
        trial->has_started() && trial->has_ended() ? FormatDuration(trial->ended() - trial->started()) : "",
        trial->host().has_peak() ? FormatBytes(trial->host().peak()) : "",
        trial->host().has_planned() ? FormatBytes(trial->host().planned()) : "");
    if (!trial->has_explanation()) continue;
    absl::StrAppendFormat(&html, "<tr><td class=\"why\" colspan=\"%d\">%s\n", space.parameters_size() + 6,
                          EscapeHtml(trial->explanation()));
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string SearchReportPage(const SearchResults& results) {
  const pb::SearchSpace& space = results.search.space();
  const std::vector<const pb::Trial*> ranked = RankTrials(space, results.trials);
  const Ranked shown = Ranked(ranked).first(std::min(kMostShown, ranked.size()));
  const std::string title = "Tessera search: " + EscapeHtml(results.directory);
  std::string html = absl::StrCat(PageHead(), kStyle, "<title>", title, "</title>\n<h1>", title, "</h1>\n");
  absl::StrAppendFormat(
      &html, R"(<p>%s. The goal is to %s %s on the %s.</p><div class="facts"><div><b>%s</b>status</div>)",
      CountTrials(results.trials), space.maximizes() ? "maximize" : "minimize", EscapeHtml(space.metric()),
      results.search.job().input().eval_files().empty() ? "held-out rows" : "evaluation files",
      results.status);
  if (const pb::Trial* best = BestTrial(space, results.trials)) {
    absl::StrAppendFormat(&html, "<div><b>%#.5g</b>%s of trial %d</div>", best->metric(),
                          EscapeHtml(space.metric()), best->number());
    for (int i = 0; i < space.parameters_size(); ++i)
      absl::StrAppendFormat(&html, "<div><b>%s</b>%s</div>", EscapeHtml(best->values(i)),
                            EscapeHtml(space.parameters(i).name()));
  }
  absl::StrAppend(&html, "</div>\n",
                  results.error.empty() ? "" : "<pre>" + EscapeHtml(results.error) + "</pre>\n",
                  WarningsHtml(results.warnings), R"(<div class="charts">)", DrawProgress(results, shown),
                  DrawCurves(space, shown));
  for (int i = 0; i < space.parameters_size(); ++i) html += DrawParameter(space, i, shown);
  return absl::StrCat(html, "</div>\n<h2>",
                      shown.size() < ranked.size() ? absl::StrCat("The best ", kMostShown, " trials")
                                                   : "Trials, from the best down",
                      "</h2>\n", Table(space, shown), "</html>\n");
}

}  // namespace tessera::engine
