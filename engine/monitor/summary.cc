#include "engine/monitor/summary.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "engine/embedding/routing/placement.h"
#include "engine/spec/messages.h"

namespace tessera::engine {
namespace {

using Json = nlohmann::ordered_json;

// Column names and paths may be in any encoding.
std::string Print(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json NumberOrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json JsonOf(const Metrics& metrics) {
  return {{"rows", metrics.rows},
          {"bad_rows", metrics.bad_rows},
          {"auc", NumberOrNull(metrics.auc)},
          {"log_loss", NumberOrNull(metrics.log_loss)},
          {"accuracy", NumberOrNull(metrics.accuracy)},
          {"rmse", NumberOrNull(metrics.rmse)}};
}

Json JsonOf(const Summary::EarlyStopping& stopping) {
  return {{"step", stopping.step},
          {"best_step", stopping.best_step},
          {"best_epochs", stopping.best_epochs > 0 ? Json(stopping.best_epochs) : Json()},
          {"refit", stopping.refit}};
}

Json JsonOf(const ParameterCounts& counts) {
  return {{"embedding", counts.embedding}, {"wide", counts.wide}, {"dense", counts.dense}};
}

Json JsonOf(const MemoryBudget& budget, bool has_run) {
  Json json = {{"limit", budget.limit}, {"planned", budget.planned}};
  if (has_run) json["peak"] = budget.peak;
  Json& items = json["items"] = Json::array();
  for (const MemoryPlan::Item& item : budget.items) {
    items.push_back({{"name", item.name}, {"bytes", item.bytes}});
  }
  return json;
}

Json MemoryOf(const PlanReport& plan, bool has_run) {
  return {{"host", JsonOf(plan.host, has_run)}, {"device", JsonOf(plan.gpu, has_run)}};
}

Json JsonOf(const TierCounts& counts) {
  const Json device = {{"slots", counts.device_slots},
                       {"hit_rate", counts.DeviceHitRate()},
                       {"evictions", counts.device_evictions},
                       {"bytes_in", counts.bytes_to_device},
                       {"bytes_out", counts.bytes_from_device}};
  return {{"lookups", counts.lookups},
          {"rows_created", counts.rows_created},
          {"device", counts.device_slots > 0 ? device : Json()},
          {"host",
           {{"slots", counts.host_slots},
            {"hit_rate", counts.HostHitRate()},
            {"evictions", counts.host_evictions}}},
          {"disk",
           {{"reads", counts.disk_reads},
            {"bytes_read", counts.disk_bytes_read},
            {"bytes_written", counts.disk_bytes_written},
            {"file_bytes", counts.file_bytes}}}};
}

Json JsonOf(const std::vector<Summary::ExactTable>& tables) {
  Json json = Json::array();
  for (const Summary::ExactTable& table : tables) {
    json.push_back({{"name", table.name},
                    {"capacity", table.capacity},
                    {"admit_count", table.admit_count},
                    {"rows", table.counts.rows},
                    {"admitted", table.counts.admitted},
                    {"evicted", table.counts.evicted},
                    {"ids_without_row", table.counts.ids_without_row}});
  }
  return json;
}

Json JsonOf(const std::vector<EncodingAdvice>& all) {
  Json json = Json::array();
  for (const EncodingAdvice& advice : all) {
    Json options = Json::array();
    for (const EncodingAdvice::Option& option : advice.options) {
      options.push_back({{"name", option.name},
                         {"flags", WithFlags(option.settings)},
                         {"parameters", option.parameters},
                         {"bytes", option.bytes}});
    }
    json.push_back({{"table", advice.table}, {"warning", WithFlags(advice.warning)}, {"options", options}});
  }
  return json;
}

Json RanksOf(const PlanReport& plan, std::span<const RankUsage> usage) {
  Json ranks = Json::array();
  for (size_t rank = 0; rank < plan.ranks.size(); ++rank) {
    Json& json = ranks.emplace_back(Json{{"host_planned", plan.ranks[rank].host_bytes},
                                         {"device_planned", plan.ranks[rank].device_bytes},
                                         {"device_cache", plan.ranks[rank].device_cache_bytes},
                                         {"host_cache", plan.ranks[rank].host_cache_bytes},
                                         {"most_spilled", plan.ranks[rank].spill_bytes}});
    if (usage.empty()) continue;
    json.update({{"host_peak", usage[rank].host_peak},
                 {"device_peak", usage[rank].device_peak},
                 {"rows_parsed", usage[rank].rows_parsed},
                 {"rows_received", usage[rank].rows_received},
                 {"bytes_read", usage[rank].bytes_read}});
  }
  return ranks;
}

}  // namespace

RankUsage::CpuSeconds Summary::CountCpuSeconds() const {
  RankUsage::CpuSeconds sum;
  for (const RankUsage& rank : usage) {
    const auto [read, parse, fill] = rank.cpu_seconds;
    sum = {sum.read + read, sum.parse + parse, sum.fill + fill};
  }
  return sum;
}

Summary::Stage Summary::Bottleneck() const {
  if (seconds.steps >= std::max(seconds.input, seconds.keys)) return Stage::kSteps;
  if (seconds.keys >= seconds.input) return Stage::kKeys;
  // Threads that were mostly idle while the steps waited had nothing to parse.
  const auto [read, parse, fill] = CountCpuSeconds();
  const double available = seconds.input * threads * static_cast<double>(usage.size());
  return read > parse + fill || read + parse + fill < available / 2 ? Stage::kReading : Stage::kParsing;
}

std::string DescribeBottleneck(const Summary& summary) {
  const Summary::Seconds& seconds = summary.seconds;
  const auto share = [&](double part) {
    return 100 * part / (seconds.input + seconds.keys + seconds.steps + 1e-9);
  };
  switch (summary.Bottleneck()) {
    case Summary::Stage::kReading:
      return absl::StrFormat(
          "reading; the steps waited for rows %.0f%% of the time. More files or row groups to read side "
          "by side (input.parallel_streams), more threads or a faster disk would help",
          share(seconds.input));
    case Summary::Stage::kParsing:
      return absl::StrFormat("parsing; the steps waited for rows %.0f%% of the time. More threads would help",
                             share(seconds.input));
    case Summary::Stage::kKeys:
      return absl::StrFormat("keys; the steps waited %.0f%% of the time for sorting, routing and tiers",
                             share(seconds.keys));
    case Summary::Stage::kSteps:
      break;
  }
  return absl::StrFormat("the steps themselves, with %.0f%% of the time", share(seconds.steps));
}

const char* StatusName(Summary::Status status) {
  constexpr std::array kNames = {"finished", "interrupted", "failed"};
  return kNames.at(static_cast<size_t>(status));
}

std::string ToJson(const Summary& summary) {
  constexpr std::array kStages = {"reading", "parsing", "keys", "steps"};
  const auto [read, parse, fill] = summary.CountCpuSeconds();
  Json json = {
      {"status", StatusName(summary.status)},
      {"warnings", summary.warnings},
      {"device", DeviceName(summary.plan.device)},
      {"ranks", summary.plan.ranks.size()},
      {"threads", summary.threads},
      {"steps", summary.steps},
      {"model_step", summary.model_step ? Json(*summary.model_step) : Json()},
      {"resumed_from", summary.resumed_from},
      {"train_rows", summary.train_rows},
      {"bad_rows", summary.bad_rows},
      {"rows_per_second", summary.RowsPerSecond()},
      {"seconds",
       {{"start", summary.seconds.start},
        {"train", summary.seconds.train},
        {"input", summary.seconds.input},
        {"keys", summary.seconds.keys},
        {"steps", summary.seconds.steps},
        {"save", summary.seconds.save},
        {"eval", summary.seconds.eval}}},
      {"cpu_seconds", {{"read", read}, {"parse", parse}, {"fill", fill}}},
      {"bottleneck",
       summary.seconds.steps > 0 ? Json(kStages.at(static_cast<size_t>(summary.Bottleneck()))) : Json()},
      {"parameters", JsonOf(summary.plan.parameters)},
      {"eval", summary.eval ? JsonOf(*summary.eval) : Json()},
      {"holdout", summary.holdout ? JsonOf(*summary.holdout) : Json()},
      {"early_stopping", summary.early_stopping ? JsonOf(*summary.early_stopping) : Json()},
      {"best", summary.best ? Json{{"step", summary.best->step}, {"score", summary.best->score}} : Json()},
      {"memory", MemoryOf(summary.plan, true)},
      {"by_rank", RanksOf(summary.plan, summary.usage)},
      {"tiers", summary.plan.lowest_tier() > LowestTier::kDevice ? JsonOf(summary.CountTiers()) : Json()},
      {"exact_tables", JsonOf(summary.exact_tables)}};
  if (!summary.error.empty()) json["error"] = summary.error;
  if (summary.has_diverged) json["diverged"] = true;
  return Print(json);
}

std::string BriefJson(int64_t steps, const std::string& error) {
  constexpr size_t kLongest = 600;  // A byte can take six.
  return Print({{"status", StatusName(Summary::Status::kFailed)},
                {"warnings", Json::array()},
                {"steps", steps},
                {"error", error.substr(0, kLongest)}});
}

std::string ToJson(const PlanReport& plan) {
  Json tables = Json::array();
  for (const PlannedTable& table : plan.tables) {
    tables.push_back(
        {{"name", table.spec.name},
         {"rows", table.spec.rows},
         {"embedding_dim", table.spec.dim},
         {"wide", table.spec.wide},
         {"bytes", table.bytes},
         {"placement", PlacementName(table.placement.kind)},
         {"rank", table.placement.kind == Placement::kWhole ? Json(table.placement.owner) : Json()},
         {"bytes_per_step", table.bytes_per_step},
         {"lowest_tier", TierName(table.lowest_tier, plan.device)},
         {"collisions", table.outlook.collisions},
         {"rows_used", std::llround(table.outlook.rows_used)},
         {"uses_per_row", table.outlook.uses_per_row}});
  }
  return Print({{"fits", plan.fits()},
                {"device", DeviceName(plan.device)},
                {"ranks", plan.ranks.size()},
                {"fewest_ranks", plan.fewest_ranks ? Json(plan.fewest_ranks->ranks) : Json()},
                {"with_fp16_rows", plan.half_rows ? Json{{"fits", plan.half_rows->fits},
                                                         {"host", plan.half_rows->host_bytes},
                                                         {"device", plan.half_rows->device_bytes}}
                                                  : Json()},
                {"parameters", JsonOf(plan.parameters)},
                {"memory", MemoryOf(plan, false)},
                {"by_rank", RanksOf(plan, {})},
                {"bytes_per_step",
                 {{"total", plan.traffic.total()},
                  {"examples", plan.traffic.examples},
                  {"rows", plan.traffic.rows},
                  {"allreduce", plan.traffic.allreduce}}},
                {"jobs_per_gpu", plan.gpu_bytes > 0 ? Json(plan.JobsPerGpu()) : Json()},
                {"tables", tables},
                {"advice", JsonOf(plan.advice)}});
}

std::string ToJson(const Metrics& metrics) { return Print(JsonOf(metrics)); }

}  // namespace tessera::engine
