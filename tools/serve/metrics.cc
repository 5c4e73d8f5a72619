#include "tools/serve/metrics.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/base/printable.h"
#include "engine/base/utf8.h"
#include "engine/memory/host.h"

namespace tessera::engine::serve {
namespace {

// Writes the lines of one metric.
class Family {
 public:
  Family(std::string& text, const char* name, const char* type, const char* help) : text_(text), name_(name) {
    absl::StrAppendFormat(&text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
  }
  void Add(double value, const std::string& labels = "", const char* suffix = "") const {
    absl::StrAppendFormat(&text_, "%s%s%s %.15g\n", name_, suffix, labels.empty() ? "" : "{" + labels + "}",
                          value);
  }

 private:
  std::string& text_;
  const char* name_;
};

std::string Label(const char* name, const std::string& value) {
  return absl::StrFormat(R"(%s="%s")", name,
                         absl::StrReplaceAll(IsUtf8(value) ? value : Printable(value),
                                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

void AppendColumns(const ServedModel& served, std::string& text) {
  const std::vector<ColumnCounts> counts = served.model().Counts();
  const auto append = [&](const char* name, uint64_t ColumnCounts::* field, bool is_share, const char* help) {
    const Family family(text, name, is_share ? "gauge" : "counter", help);
    for (size_t i = 0; i < counts.size(); ++i) {
      const double whole = is_share ? std::max<double>(1, counts[i].examples) : 1;
      family.Add(static_cast<double>(counts[i].*field) / whole,
                 Label("column", served.contract().columns[i]));
    }
  };
  append("tessera_column_examples_total", &ColumnCounts::examples, false,
         "Examples that were scored with this column.");
  append("tessera_column_missing_total", &ColumnCounts::missing, false, "Those of them without a value.");
  append("tessera_column_unknown_total", &ColumnCounts::unknown, false,
         "Those of them with a value that training never saw.");
  append("tessera_column_missing_ratio", &ColumnCounts::missing, true,
         "The share of missing values since the start.");
  append("tessera_column_unknown_ratio", &ColumnCounts::unknown, true,
         "The share of unknown values since the start.");
}

}  // namespace

void Metrics::Record(int shard, Route route, int code, double seconds) {
  const size_t bucket = std::ranges::lower_bound(kBucketSeconds, seconds) - kBucketSeconds.begin();
  const std::lock_guard lock(shards_[shard].mutex);
  RouteCounts& counts = shards_[shard].counts[static_cast<size_t>(route)];
  ++counts.by_code[code];
  ++counts.buckets[bucket];
  counts.seconds += seconds;
}

Metrics::Counts Metrics::Sum() {
  Counts sums;
  // A rate misses what a series has counted before its first scrape.
  for (const Route route : {Route::kScore, Route::kInfer}) sums[static_cast<size_t>(route)].by_code[200] = 0;
  for (Shard& shard : shards_) {
    const std::lock_guard lock(shard.mutex);
    for (size_t route = 0; route < sums.size(); ++route) {
      const RouteCounts& own = shard.counts[route];
      for (const auto& [code, count] : own.by_code) sums[route].by_code[code] += count;
      for (size_t i = 0; i < own.buckets.size(); ++i) sums[route].buckets[i] += own.buckets[i];
      sums[route].seconds += own.seconds;
    }
  }
  return sums;
}

void Metrics::AppendRequests(std::string& text) {
  const Counts sums = Sum();
  const auto for_each_route = [&](const auto& use) {
    for (size_t route = 0; route < sums.size(); ++route) {
      if (!sums[route].by_code.empty()) use(Label("route", kRouteNames[route]), sums[route]);
    }
  };
  const Family requests(text, "tessera_requests_total", "counter", "Requests that were answered.");
  for_each_route([&](const std::string& route, const RouteCounts& counts) {
    for (const auto& [code, count] : counts.by_code)
      requests.Add(count, route + "," + Label("code", std::to_string(code)));
  });
  const Family errors(text, "tessera_request_errors_total", "counter",
                      "Those of them with a code from 400 up.");
  for_each_route([&](const std::string& route, const RouteCounts& counts) {
    uint64_t failed = 0;
    for (const auto& [code, count] : counts.by_code) failed += code >= 400 ? count : 0;
    errors.Add(failed, route);
  });
  const Family latency(text, "tessera_request_duration_seconds", "histogram",
                       "From a request's first byte until its answer is ready.");
  for_each_route([&](const std::string& route, const RouteCounts& counts) {
    uint64_t so_far = 0;
    for (size_t i = 0; i < counts.buckets.size(); ++i) {
      const std::string bound = i < kBucketSeconds.size() ? absl::StrFormat("%g", kBucketSeconds[i]) : "+Inf";
      latency.Add(so_far += counts.buckets[i], route + "," + Label("le", bound), "_bucket");
    }
    latency.Add(counts.seconds, route, "_sum");
    latency.Add(so_far, route, "_count");
  });
}

Response Metrics::Report(const ServedModel& served) {
  std::string text;
  AppendRequests(text);
  Family(text, "tessera_bad_examples_total", "counter", "Examples that could not be scored.")
      .Add(bad_examples);
  Family(text, "tessera_connections", "gauge", "Open connections.").Add(connections);
  Family(text, "tessera_queued_requests", "gauge", "Requests that wait to be scored.").Add(queued);
  const Family reloads(text, "tessera_reloads_total", "counter", "Attempts to swap the model.");
  reloads.Add(served.reloads(), Label("result", "ok"));
  reloads.Add(served.failed_reloads(), Label("result", "failed"));
  Family(text, "tessera_model_step", "gauge", "How long the model was trained.").Add(served.step());
  Family(text, "process_resident_memory_bytes", "gauge", "Resident memory.").Add(ResidentBytes());
  AppendColumns(served, text);
  return {.body = std::move(text), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace tessera::engine::serve
