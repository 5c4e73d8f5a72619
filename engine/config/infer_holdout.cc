#include "engine/config/infer_holdout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "engine/base/text.h"
#include "engine/data/column_index.h"
#include "engine/features/cell.h"
#include "engine/spec/settings.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

using Place = std::pair<size_t, uint64_t>;

// Whether many rows of the files are copies of others, as after oversampling or a join. Rows that are equal
// by nature differ in their labels now and then, and copies never do.
bool HasManyCopies(std::vector<HashedRow> sample, double rows_in_files) {
  std::ranges::sort(sample, {}, [](const HashedRow& row) { return std::pair(row.features, row.label); });
  double repeats = 0;
  double differences = 0;
  double differences_by_chance = 0;
  for (size_t i = 1; i < sample.size(); ++i) {
    if (sample[i].features != sample[i - 1].features) continue;
    ++repeats;
    differences += sample[i].label != sample[i - 1].label ? 1 : 0;
    differences_by_chance += sample[i].label != sample[KeyedRandom(0, i) % sample.size()].label ? 1 : 0;
  }
  const auto rows = static_cast<double>(sample.size());
  // A table with few different rows, each with its one label, is a rule to be learned.
  const bool has_many_kinds = rows - repeats > 0.15 * rows;
  constexpr double kFewestDifferences = 20;
  return has_many_kinds && repeats * std::max(1.0, rows_in_files / rows) > 0.05 * rows &&
         differences_by_chance >= kFewestDifferences && differences < 0.02 * differences_by_chance;
}

// Whether a column's values come in bursts, as the ids of visits do in a log: each is in a few rows that
// stand close together, and then never again. Returns how many rows a burst has on average; 0 if they do not.
//
// `groups` has a hash of each sampled row's value, or 0 where it is missing, in the order of the files. The
// sample took each row that it passed with the probability `chance`.
double RowsInABurst(std::span<const uint64_t> groups, double chance) {
  struct Group {
    size_t first = 0;
    size_t last = 0;
    double rows = 0;
  };
  absl::flat_hash_map<uint64_t, Group> found;
  double rows = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] == 0) continue;
    Group& group = found.try_emplace(groups[i], Group{i}).first->second;
    group.last = i;
    ++group.rows;
    ++rows;
  }
  double bursts = 0;
  double rows_in_bursts = 0;
  double repeated_rows = 0;
  double pairs = 0;
  for (const auto& [hash, group] : found) {
    if (group.rows == 1) continue;
    repeated_rows += group.rows;
    pairs += group.rows * (group.rows - 1);
    // Two rows are this close by chance once in five times, and more of them hardly ever.
    if (10 * (group.last - group.first) > groups.size()) continue;
    ++bursts;
    rows_in_bursts += group.rows;
  }
  constexpr double kFewestBursts = 30;
  if (bursts < kFewestBursts || rows_in_bursts < 0.8 * repeated_rows) return 0;
  // Smaller ones leak too little to matter. Larger ones are rather the categories of a sorted file, which new
  // rows will have too.
  constexpr double kFewestRows = 1.2;
  constexpr double kMostRows = 100;
  const double size = 1 + pairs / rows / chance;
  return size >= kFewestRows && size <= kMostRows ? size : 0;
}

// The rows' numbers with one file after another, and with the files side by side, as the shards of one log
// are.
std::array<std::vector<size_t>, 2> OrdersOf(const std::vector<Place>& places) {
  std::vector<size_t> by_file(places.size());
  std::iota(by_file.begin(), by_file.end(), 0);
  std::ranges::sort(by_file, {}, [&](size_t row) { return places[row]; });
  std::vector<double> shares(places.size());
  for (size_t first = 0, end = 0; first < by_file.size(); first = end) {
    while (end < by_file.size() && places[by_file[end]].first == places[by_file[first]].first) ++end;
    for (size_t i = first; i < end; ++i)
      shares[by_file[i]] = static_cast<double>(i - first) / static_cast<double>(end - first);
  }
  std::vector<size_t> side_by_side = by_file;
  std::ranges::sort(side_by_side, {}, [&](size_t row) { return std::pair(shares[row], places[row]); });
  return {by_file, side_by_side};
}

// Some of the ignored columns that every file has.
std::vector<std::string> IgnoredColumns(const TextFiles& files, const pb::Job& job) {
  std::vector<std::string> ignored;
  for (const pb::Column& column : job.columns()) {
    if (column.type() == pb::Column::IGNORE && ignored.size() < kIgnoredColumnsToSearch)
      ignored.push_back(column.name());
  }
  for (int layout = 0; !ignored.empty() && layout < std::ssize(files.layouts); ++layout) {
    ColumnIndex index(files, layout);
    std::erase_if(ignored, [&](const std::string& name) { return !index.Find(name).ok(); });
  }
  return ignored;
}

// As for Training.holdout_by. Of several columns with bursts, it is that with the largest, which tend to
// contain the others'.
absl::StatusOr<std::string> FindGroups(HoldoutSample& sample, const pb::Job& job) {
  std::vector<std::string> columns = UsedColumns(job);
  const size_t features = columns.size();
  std::ranges::copy(IgnoredColumns(sample.sampler.source().files(), job), std::back_inserter(columns));
  std::vector<Place> places;
  const auto note = [&](const Sampler::Row& row) {
    if (places.size() == sample.rows.size()) return;  // The files have changed.
    for (size_t i = 0; i < columns.size(); ++i)
      sample.scratch[places.size() * columns.size() + i] = GroupOf(row.cells[i], row.delimiter).value_or(0);
    uint64_t& hash = sample.rows[places.size()].features;
    for (const std::string_view cell : row.texts.first(features)) hash = KeyedRandom(hash, HashBytes(cell));
    places.push_back(row.place);
  };
  TESSERA_RETURN_IF_ERROR(sample.sampler.Pass(columns, note).status());
  if (HasManyCopies(std::move(sample.rows), sample.outcome.rows_in_files))
    return std::string(Holdout::kAllColumns);

  std::string best;
  double largest = 0;
  std::vector<uint64_t> groups(places.size());
  const std::array<std::vector<size_t>, 2> orders = OrdersOf(places);
  for (const std::vector<size_t>& order : std::span(orders).first(orders[0] == orders[1] ? 1 : 2)) {
    for (size_t i = 0; i < columns.size(); ++i) {
      std::ranges::transform(order, groups.begin(),
                             [&](size_t row) { return sample.scratch[row * columns.size() + i]; });
      const double rows = RowsInABurst(groups, sample.outcome.chance);
      if (rows > largest) best = columns[i];
      largest = std::max(largest, rows);
    }
  }
  return best;
}

// A fair sample of a column's times, in ascending order; none if most of its cells are names.
absl::StatusOr<std::vector<double>> SampleTimes(Sampler& sampler, const std::string& column,
                                                const TimeFormat& format) {
  constexpr uint64_t kMostTimes = 1 << 15;
  std::vector<double> times;
  uint64_t seen = 0;
  uint64_t others = 0;
  std::string ambiguous;
  const auto note = [&](const Sampler::Row& row) {
    const std::optional<double> time = TimeOf(row.cells[0], row.delimiter, format);
    if (!time) {
      others += GroupOf(row.cells[0], row.delimiter) ? 1 : 0;
      if (format.IsAmbiguous(row.cells[0])) ambiguous = row.texts[0];
    } else if (++seen <= kMostTimes) {
      times.push_back(*time);
    } else if (const uint64_t replaced = KeyedRandom(0, seen) % seen; replaced < kMostTimes) {
      times[replaced] = *time;
    }
  };
  TESSERA_RETURN_IF_ERROR(sampler.Pass({&column, 1}, note).status());
  if (!ambiguous.empty()) {
    return BadData(
        "in column %s (`training.holdout_by`), %s %s. Or hold out any of its values, with "
        "`training.holdout_latest=false`",
        Quote(column), Quote(ambiguous), kDayOrderRemedy);
  }
  if (others > seen) times.clear();
  std::ranges::sort(times);
  return times;
}

absl::Status ChooseFirstHeldTime(Sampler& sampler, const Sampler::Outcome& outcome, pb::Job& job) {
  pb::Training& training = *job.mutable_training();
  const std::string& column = training.holdout_by();
  const TimeFormat format(TimeFormatOf(job, column));
  if (training.has_holdout_latest() && !training.holdout_latest())  // It only has to be in every file.
    return sampler.Pass({&column, 1}, [&](const Sampler::Row& /*row*/) { sampler.Stop(); }).status();
  TESSERA_ASSIGN_OR_RETURN(std::vector<double> times, SampleTimes(sampler, column, format));
  if (!training.has_holdout_latest()) training.set_holdout_latest(!times.empty());
  if (!training.holdout_latest() || training.has_holdout_from()) return absl::OkStatus();
  // A sample of a stream has only its start, and the latest rows are at its end.
  if (!outcome.saw_every_row && (sampler.source().has_streams() || !sampler.source().order().shuffle)) {
    Sampler all = sampler.OfEveryRow();
    TESSERA_ASSIGN_OR_RETURN(times, SampleTimes(all, column, format));
  }
  if (times.empty() || times.front() == times.back()) {
    return BadData("column %s (`training.holdout_by`) has %s, so no rows are later than others",
                   Quote(column), times.empty() ? "no numbers or times" : "only one value");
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

absl::Status InferHoldout(HoldoutSample sample, pb::Job& job) {
  pb::Training& training = *job.mutable_training();
  if (training.holdout() == 0) return absl::OkStatus();
  const auto is_column = [&] {
    return !training.holdout_by().empty() && training.holdout_by() != Holdout::kAllColumns;
  };
  if (training.has_holdout_by())
    return is_column() ? ChooseFirstHeldTime(sample.sampler, sample.outcome, job) : absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(*training.mutable_holdout_by(), FindGroups(sample, job));
  if (is_column()) training.set_holdout_latest(false);
  return absl::OkStatus();
}

}  // namespace tessera::engine
