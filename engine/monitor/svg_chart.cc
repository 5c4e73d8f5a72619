#include "engine/monitor/svg_chart.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace tessera::engine {
namespace {

struct Axis {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  double tick = 1;

  void Cover(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  // Widens it to round ticks.
  void Settle() {
    const double span = high > low ? high - low : std::max(std::abs(high), 1e-3) / 5;
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    tick = power * (span / power > 25 ? 10 : span / power > 10 ? 5 : span / power > 5 ? 2 : 1);
    low = std::floor(low / tick) * tick;
    high = std::max(std::ceil(high / tick) * tick, low + tick);
  }
  int ticks() const { return static_cast<int>(std::lround((high - low) / tick)); }
  double Share(double value) const { return (value - low) / (high - low); }
};

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      {text.data(), text.size()},
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string DrawChart(const Chart& chart) {
  Axis x;
  Axis y;
  for (const Chart::Series& series : chart.series) {
    for (const auto& [across, up] : series.points) {
      x.Cover(across);
      y.Cover(up);
      if (!chart.has_diagonal) continue;
      x.Cover(up);
      y.Cover(across);
    }
  }
  if (!std::isfinite(x.high - x.low) || !std::isfinite(y.high - y.low)) return "";
  for (const auto& [value, label] : chart.x_labels) x.Cover(value);
  if (chart.x_labels.empty()) x.Settle();
  y.Settle();
  const auto across = [&](double value) { return 56 + 400 * x.Share(value); };
  const auto up = [&](double value) { return 240 - 228 * y.Share(value); };

  std::string legend;
  std::string svg;
  for (int i = 0; i <= y.ticks(); ++i) {
    const double value = y.low + i * y.tick;
    absl::StrAppendFormat(
        &svg, R"(<path class="grid" d="M56 %.1fH456"/><text x="50" y="%.1f" text-anchor="end">%.5g</text>)",
        up(value), up(value) + 4, value);
  }
  for (const auto& [value, label] : chart.x_labels) {
    absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="258" text-anchor="middle">%s</text>)", across(value),
                          EscapeHtml(label));
  }
  for (int i = 0; chart.x_labels.empty() && i <= x.ticks(); ++i) {
    const double value = x.low + i * x.tick;
    absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="258" text-anchor="middle">%.7g</text>)", across(value),
                          value);
  }
  if (chart.has_diagonal) svg += R"(<path class="diagonal" d="M56 240L456 12"/>)";
  for (size_t i = 0; i < chart.series.size(); ++i) {
    const Chart::Series& series = chart.series[i];
    if (series.points.empty()) continue;
    if (!series.name.empty())
      absl::StrAppendFormat(&legend, R"( <span class="s%d">&#9679; %s</span>)", i, EscapeHtml(series.name));
    std::string line;
    for (const auto& [a, b] : series.points) {
      absl::StrAppendFormat(&line, "%.1f,%.1f ", across(a), up(b));
      constexpr size_t kMostDots = 24;
      if (series.points.size() > kMostDots && !series.is_scatter) continue;
      absl::StrAppendFormat(
          &svg, R"(<circle class="s%d" cx="%.1f" cy="%.1f" r="3"><title>%.6g: %.5g</title></circle>)", i,
          across(a), up(b), a, b);
    }
    if (!series.is_scatter) absl::StrAppendFormat(&svg, R"(<polyline class="s%d" points="%s"/>)", i, line);
  }
  return absl::StrFormat(
      R"(<figure><figcaption><b>%s</b>%s</figcaption><svg viewBox="0 0 480 282" role="img" aria-label="%s">%s)"
      R"(<text x="256" y="277" text-anchor="middle">%s</text></svg></figure>)"
      "\n",
      EscapeHtml(chart.title), legend, EscapeHtml(chart.title), svg, EscapeHtml(chart.x_name));
}

}  // namespace tessera::engine
