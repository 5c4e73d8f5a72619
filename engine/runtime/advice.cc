#include "engine/runtime/advice.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"
#include "engine/config/engine_settings.h"
#include "engine/config/validate.h"
#include "engine/embedding/tables/embedding_tables.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

using Settings = std::vector<std::pair<std::string, std::string>>;

double IdsOf(const TableSpec& table, const DataProfile& data) { return data.rows * table.ids_per_row; }

double DistinctValuesOf(const TableSpec& table, const DataProfile& data) {
  auto found = data.distinct_values.find(table.name);
  if (found == data.distinct_values.end()) found = data.distinct_values.find(table.feature);
  return found == data.distinct_values.end() ? 0 : std::min(found->second, IdsOf(table, data));
}

TableOutlook OutlookOf(const TableSpec& table, const DataProfile& data) {
  const double values = DistinctValuesOf(table, data);
  const auto rows = static_cast<double>(table.rows);
  if (values == 0) return {};
  if (table.is_exact()) return {0, std::min(values, rows), IdsOf(table, data) / values};
  TableOutlook outlook;
  const auto add = [&](double count, double codes) {
    const double among = std::min(codes, rows);
    if (codes > 0 && count > 1) outlook.collisions -= count / values * std::expm1(-(count - 1) / codes);
    outlook.rows_used += codes > 0 && count > 1 ? -among * std::expm1(-count / among) : std::min(count, rows);
  };
  const double ipv6 = table.ipv6_hash_codes > 0 ? std::min(values, data.distinct_ipv6.at(table.name)) : 0;
  const double known = std::min(values, static_cast<double>(table.known_values));
  add(known, 0);
  add(values - known - ipv6, table.hash_codes);
  add(ipv6, table.ipv6_hash_codes);
  outlook.uses_per_row = IdsOf(table, data) / outlook.rows_used;
  return outlook;
}

// Sizes the feature as the settings would leave it. Nothing if they do not suit it.
std::optional<EncodingAdvice::Option> TryOption(const ResolvedJob& resolved, DeviceKind device,
                                                const std::string& feature, const std::string& name,
                                                const Settings& settings) {
  pb::Job job = resolved.job;
  EncodingAdvice::Option option{name};
  for (const auto& [path, value] : settings) {
    // No flag could carry a control character to a terminal, or these in a path.
    const bool is_writable = std::none_of(
        path.begin(), path.end(), [](char c) { return absl::ascii_iscntrl(c) || c == '=' || c == '`'; });
    if (!is_writable || !SetField(job, path, value).ok()) return std::nullopt;
    absl::StrAppend(&option.settings, option.settings.empty() ? "`" : " `", path, "=", value, "`");
  }
  if (!ValidateJob(job).ok()) return std::nullopt;
  const absl::StatusOr<ModelSpec> spec = ModelSpecOf(job, resolved.ip_ranges);
  if (!spec.ok()) return std::nullopt;
  for (const TableSpec& table : spec->features.tables) {
    if (table.feature != feature) continue;
    option.parameters += table.rows * (table.dim + (table.wide ? 1 : 0));
    option.bytes += TableBytes(LayoutOf(*spec, table, Use::kTraining, device).pitch, table.rows, table.rows);
    constexpr uint64_t kBytesPerExactKey = 48;  // In the key map and the cache.
    option.bytes += table.is_exact() ? kBytesPerExactKey * table.rows : 0;
  }
  return option;
}

std::vector<EncodingAdvice::Option> OptionsFor(const ResolvedJob& resolved, DeviceKind device,
                                               const PlannedTable& table) {
  const std::string& feature = table.spec.feature;
  std::string path = "columns." + feature + ".";
  for (int i = 0; i < resolved.job.crosses_size(); ++i) {
    if (CrossName(resolved.job.crosses(i)) == feature) path = absl::StrFormat("crosses.%d.", i);
  }
  const double values = DistinctValuesOf(table.spec, resolved.sample.profile);
  const auto rows = [&](double for_each_value) {
    return absl::StrCat(RoundUp<int64_t>(1 + std::llround(for_each_value * values), 1000));
  };
  std::vector<std::pair<std::string, Settings>> candidates;
  if (resolved.sample.profile.address_columns.contains(feature)) {
    constexpr int kWidth = 16;  // Ample for a piece of an address.
    const bool is_only_address = resolved.sample.profile.address_columns.size() == 1;
    Settings common = {{path + "type", "IP"}};
    if (table.spec.dim > kWidth) common.emplace_back(path + "embedding_dim", absl::StrCat(kWidth));
    for (const char* encoding : {"octets", "prefixes"}) {
      Settings& settings =
          candidates.emplace_back(absl::StrCat(encoding, ", which carry over to new addresses"), common)
              .second;
      settings.emplace_back(is_only_address ? "features.ip_encoding" : path + "ip_encoding", encoding);
    }
    candidates.back().second.emplace_back(path + "hash_buckets", rows(1));
  }
  candidates.push_back({"quotient and remainder", {{path + "encoding", "QUOTIENT_REMAINDER"}}});
  candidates.push_back(
      {"two hashes", {{path + "encoding", "MULTI_HASH"}, {path + "hash_buckets", rows(0.25)}}});
  candidates.push_back(
      {"a row for each value that is seen", {{path + "encoding", "EXACT"}, {path + "capacity", rows(1.25)}}});

  std::vector<EncodingAdvice::Option> options;
  for (auto& [name, settings] : candidates) {
    Settings of_members;  // The settings of a shared table are those of its columns.
    for (const pb::Column& column : resolved.job.columns()) {
      if (column.shared_table() != feature) continue;
      for (const auto& [field, value] : settings) {
        if (field.starts_with(path))
          of_members.emplace_back("columns." + column.name() + field.substr(path.size() - 1), value);
      }
    }
    if (!of_members.empty()) settings = of_members;
    const std::optional<EncodingAdvice::Option> option = TryOption(resolved, device, feature, name, settings);
    if (option && option->bytes < table.bytes / 2) options.push_back(*option);
  }
  return options;
}

}  // namespace

void AdviseOnTables(const ResolvedJob& resolved, PlanReport& plan) {
  const DataProfile& data = resolved.sample.profile;
  constexpr size_t kMostAdvised = 3;
  std::vector<const PlannedTable*> oversized;
  for (PlannedTable& table : plan.tables) {
    table.outlook = OutlookOf(table.spec, data);
    constexpr uint64_t kWorthAdvice = 256 << 20;
    if (table.bytes >= kWorthAdvice && !table.spec.is_exact() &&
        IdsOf(table.spec, data) < static_cast<double>(table.spec.rows)) {
      // Settings are for a whole feature, so its table with the most values speaks for it.
      if (oversized.empty() || oversized.back()->spec.feature != table.spec.feature)
        oversized.push_back(&table);
      if (table.outlook.rows_used > oversized.back()->outlook.rows_used) oversized.back() = &table;
    }
    const double values = DistinctValuesOf(table.spec, data);
    if (table.spec.admit_count == 1 && values > 1.25 * static_cast<double>(table.spec.rows) &&
        plan.advice.size() < kMostAdvised) {
      plan.advice.push_back(
          {table.spec.name,
           absl::StrFormat("exact table %s has a capacity of %s for about %s values, so it will evict rows",
                           Quote(table.spec.name), FormatCount(table.spec.rows),
                           FormatCount(std::llround(values)))});
    }
  }
  std::sort(oversized.begin(), oversized.end(), [](const PlannedTable* a, const PlannedTable* b) {
    return a->bytes != b->bytes ? a->bytes > b->bytes : a < b;
  });
  for (const PlannedTable* table : std::span(oversized).first(std::min(kMostAdvised, oversized.size()))) {
    plan.advice.push_back(
        {table->spec.name,
         absl::StrFormat("table %s has %s rows (%s) for about %s ids in the data, so most rows will be seen "
                         "once or never",
                         Quote(table->spec.name), FormatCount(table->spec.rows), FormatBytes(table->bytes),
                         FormatCount(std::llround(IdsOf(table->spec, data)))),
         OptionsFor(resolved, plan.gpu.planned > 0 ? DeviceKind::kCuda : DeviceKind::kCpu, *table)});
  }
  if (oversized.size() > kMostAdvised) {
    absl::StrAppendFormat(&plan.advice.back().warning, ", as in %d more tables",
                          oversized.size() - kMostAdvised);
  }
}

}  // namespace tessera::engine
