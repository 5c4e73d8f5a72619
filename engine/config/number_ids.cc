#include "engine/config/number_ids.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/base/text.h"
#include "engine/features/cell.h"

namespace tessera::engine {
namespace {

struct Weights {
  double count = 0;
  double mean = 0;
  double squares = 0;  // Of their distances from the mean.
  double largest = 0;  // In size.

  void Add(double weight) {
    const double distance = weight - mean;
    mean += distance / ++count;
    squares += distance * (weight - mean);
    largest = std::max(largest, std::abs(weight));
  }
  // A weight only scales its id's row. That learns well from shares and small counts, but not from a year,
  // nor from anything far larger or smaller than 1.
  bool NeedScaling() const { return largest > 10 || largest < 0.01 || VaryLittle(); }
  bool VaryLittle() const { return squares > 0 && std::abs(mean) > 4 * std::sqrt(squares / count); }
};

}  // namespace

absl::Status ChooseNumberIds(Sampler& sampler, std::span<pb::Column* const> columns) {
  if (columns.empty()) return absl::OkStatus();
  std::vector<std::string> names;
  for (const pb::Column* column : columns) names.push_back(column->name());
  std::vector<std::map<std::string, Weights, std::less<>>> ids(columns.size());
  size_t left = 1 << 14;  // Common ids come early.
  const auto note = [&](const Sampler::Row& row) {
    for (size_t i = 0; i < ids.size(); ++i) {
      for (std::string_view rest = row.cells[i]; !rest.empty();) {
        const WeightedId item = ParseWeightedId(TakeWord(rest), row.delimiter).value_or(WeightedId());
        if (item.weight == 0) continue;
        const std::string_view id = WithoutZeroFraction(item.id);
        if (const auto found = ids[i].find(id); found != ids[i].end()) {
          found->second.Add(item.weight);
        } else if (item.weight != 1 && left > 0) {
          --left;
          ids[i][std::string(id)].Add(item.weight);
        }
      }
    }
  };
  TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome, sampler.Pass(names, note));

  // Each costs every row a number and a bin. So a rare one stays in its bag, unless nothing could be learned
  // of it there.
  const auto rows = static_cast<double>(outcome.rows);
  std::vector<std::tuple<double, size_t, std::string>> chosen;
  for (size_t i = 0; i < ids.size(); ++i) {
    for (const auto& [id, weights] : ids[i]) {
      const bool is_common = weights.count >= 0.02 * rows;
      if (weights.count >= (is_common ? 10 : 30) &&
          (is_common ? weights.NeedScaling() : weights.VaryLittle() && weights.largest > 10))
        chosen.emplace_back(-weights.count, i, id);
    }
  }
  std::ranges::sort(chosen);
  // Those that most rows have cost no more as numbers than as ids.
  const size_t dense =
      std::ranges::count_if(chosen, [&](const auto& each) { return -std::get<0>(each) > rows / 2; });
  chosen.resize(std::min(chosen.size(), std::clamp<size_t>(dense, 512, 4096)));
  for (const auto& [count, column, id] : chosen) columns[column]->add_numbers()->set_id(id);
  return absl::OkStatus();
}

}  // namespace tessera::engine
