#include "engine/job/infer_holdout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/text.h"
#include "engine/features/bursts.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

// Of several, that with the largest bursts, which tend to contain the others'. Empty if there is none.
absl::StatusOr<std::string> FindBurstyColumn(Sampler& sampler, const Sampler::Outcome& outcome,
                                             std::span<const std::string> columns, std::span<uint64_t> room) {
  std::vector<std::pair<size_t, uint64_t>> places;
  const auto note = [&](const Sampler::Row& row) {
    for (size_t i = 0; i < columns.size(); ++i)
      room[places.size() * columns.size() + i] = GroupOf(row.cells[i], row.delimiter).value_or(0);
    places.push_back(row.place);
  };
  TESSERA_RETURN_IF_ERROR(sampler.Pass(columns, note).status());
  std::vector<size_t> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) { return places[row]; });

  std::string best;
  double largest = 0;
  std::vector<uint64_t> groups(order.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    std::ranges::transform(order, groups.begin(), [&](size_t row) { return room[row * columns.size() + i]; });
    const double rows = RowsInABurst(groups, outcome.chance);
    if (rows > largest) best = columns[i];
    largest = std::max(largest, rows);
  }
  return best;
}

// A fair sample of a column's times, in ascending order; none if most of its cells are something else.
absl::StatusOr<std::vector<double>> SampleTimes(Sampler& sampler, const std::string& column) {
  constexpr uint64_t kMostTimes = 1 << 15;
  std::vector<double> times;
  uint64_t seen = 0;
  uint64_t others = 0;
  const auto note = [&](const Sampler::Row& row) {
    const std::optional<double> time = TimeOf(row.cells[0], row.delimiter);
    if (!time) {
      others += GroupOf(row.cells[0], row.delimiter) ? 1 : 0;
    } else if (++seen <= kMostTimes) {
      times.push_back(*time);
    } else if (const uint64_t replaced = KeyedRandom(0, seen) % seen; replaced < kMostTimes) {
      times[replaced] = *time;
    }
  };
  TESSERA_RETURN_IF_ERROR(sampler.Pass({&column, 1}, note).status());
  if (others > seen) times.clear();
  std::ranges::sort(times);
  return times;
}

absl::Status ChooseFirstHeldTime(Sampler& sampler, const Sampler::Outcome& outcome, pb::Training& training) {
  const std::string& column = training.holdout_by();
  TESSERA_ASSIGN_OR_RETURN(std::vector<double> times, SampleTimes(sampler, column));
  if (!training.has_holdout_latest()) training.set_holdout_latest(!times.empty());
  if (!training.holdout_latest() || training.has_holdout_from()) return absl::OkStatus();
  // A sample of a stream has only its start, and the latest rows are at its end.
  if (!outcome.saw_every_row && (sampler.source().has_streams() || !sampler.source().order().shuffle)) {
    Sampler all = sampler.OfEveryRow();
    TESSERA_ASSIGN_OR_RETURN(times, SampleTimes(all, column));
  }
  if (times.empty() || times.front() == times.back()) {
    return BadData("column %s (--holdout-by) has %s, so no rows are later than others", Quote(column),
                   times.empty() ? "no numbers or times" : "only one value");
  }
  // Equal times stay together, on the side that leaves the share nearest to what was asked.
  const auto wanted =
      times.begin() + std::min(std::ssize(times) - 1,
                               std::lround((1 - training.holdout()) * static_cast<double>(times.size())));
  const auto [first, end] = std::equal_range(times.begin(), times.end(), *wanted);
  const bool takes_them = first != times.begin() && (end == times.end() || wanted - first <= end - wanted);
  training.set_holdout_from(takes_them ? *first : *end);
  return absl::OkStatus();
}

}  // namespace

absl::Status InferHoldout(Sampler& sampler, const Sampler::Outcome& outcome,
                          std::span<const std::string> columns, std::span<uint64_t> room, bool has_copies,
                          pb::Training& training) {
  if (training.holdout() == 0) return absl::OkStatus();
  if (training.has_holdout_by()) {
    const bool is_column = !training.holdout_by().empty() && training.holdout_by() != Holdout::kAllColumns;
    return is_column ? ChooseFirstHeldTime(sampler, outcome, training) : absl::OkStatus();
  }
  if (has_copies) {
    training.set_holdout_by(std::string(Holdout::kAllColumns));
    return absl::OkStatus();
  }
  TESSERA_ASSIGN_OR_RETURN(*training.mutable_holdout_by(), FindBurstyColumn(sampler, outcome, columns, room));
  if (!training.holdout_by().empty()) training.set_holdout_latest(false);
  return absl::OkStatus();
}

}  // namespace tessera::engine
