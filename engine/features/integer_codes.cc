#include "engine/features/integer_codes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

// The rows of one value.
struct Group {
  double value = 0;
  double rows = 0;
  double mean = 0;     // Of their labels.
  double squares = 0;  // Of the labels' distances from that.
};

std::vector<Group> GroupsOf(std::span<const LabelledNumber> sample) {
  std::vector<Group> groups;
  for (const auto& [value, label] : sample) {
    if (groups.empty() || groups.back().value != value) groups.push_back({value});
    Group& group = groups.back();
    const double distance = label - group.mean;
    group.mean += distance / ++group.rows;
    group.squares += distance * (label - group.mean);
  }
  return groups;
}

bool AreWhole(std::span<const LabelledNumber> sample) {
  constexpr double kLargestExact = 0x1p53;
  return std::all_of(sample.begin(), sample.end(), [](const LabelledNumber& each) {
    return each.value == std::floor(each.value) && std::abs(each.value) < kLargestExact;
  });
}

// How much more the labels differ between the two values of some pairs than chance would have it.
class Contrast {
 public:
  void Add(const Group& a, const Group& b) {
    const double rows = a.rows + b.rows;
    const double between = (a.mean - b.mean) * (a.mean - b.mean) * a.rows * b.rows / rows;
    const double total = between + a.squares + b.squares;
    if (rows <= 2 || !std::isnormal(total)) return;
    // Were the labels dealt out at random, this would average 1, however they are distributed. The limit
    // keeps a few common values from deciding for all.
    constexpr double kMost = 10;
    excess_ += std::min(kMost, (rows - 1) * between / total) - 1;
    ++pairs_;
    const double weight = std::min(kMost, a.rows * b.rows / rows);
    const double by_chance = (a.squares + b.squares) / (rows - 2) * rows / (a.rows * b.rows);
    squared_gaps_ += weight * ((a.mean - b.mean) * (a.mean - b.mean) - by_chance);
    weights_ += weight;
  }

  double mean() const { return pairs_ > 0 ? excess_ / pairs_ : 0; }
  // Unlike that, it goes on growing with the difference between the labels.
  double squared_gap() const { return weights_ > 0 ? squared_gaps_ / weights_ : 0; }
  // A term has a variance below 2, and shares a value with two others.
  bool is_certain() const { return excess_ > 4 * std::sqrt(3 * pairs_); }

 private:
  double excess_ = 0;
  double pairs_ = 0;
  double squared_gaps_ = 0;
  double weights_ = 0;
};

// New data has later ones, of which a category would know nothing.
bool AreDates(std::span<const Group> groups) {
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(groups,
                               [&](const Group& group) { return holds(static_cast<int64_t>(group.value)); });
  };
  const auto is_year = [](int64_t n) { return n >= 1900 && n <= 2100; };
  const auto is_month = [&](int64_t n) { return is_year(n / 100) && n % 100 >= 1 && n % 100 <= 12; };
  const auto is_day = [&](int64_t n) { return is_month(n / 100) && n % 100 >= 1 && n % 100 <= 31; };
  const auto is_minute = [](int64_t n) {
    return n % 60 == 0 && n > 3e8 && n < 4e9;
  };  // In seconds since 1970.
  return all(is_year) || all(is_month) || all(is_day) || all(is_minute) ||
         all([&](int64_t n) { return n % 1000 == 0 && is_minute(n / 1000); });
}

// Amounts that people choose or report, such as prices, pile up on round numbers.
bool FavoursRoundNumbers(std::span<const Group> groups) {
  double round = 0;
  double all = 0;
  double squares = 0;
  for (const Group& group : groups) {
    const double weight = std::sqrt(group.rows);  // The root keeps one common value from deciding.
    all += weight;
    squares += weight * weight;
    if (std::fmod(group.value, 5) == 0 || std::fmod(group.value + 1, 100) == 0) round += weight;
  }
  constexpr double kChance = 0.21;
  const double deviation = std::sqrt(kChance * (1 - kChance) * squares) / all;
  return round / all > kChance + std::max(0.07, 3 * deviation);
}

// Whether how often a value comes says little of how often its neighbours do. A measurement has a smooth
// density, apart from a spike or two such as 0.
bool HasRaggedCounts(std::span<const Group> groups) {
  std::vector<double> counts;
  counts.reserve(groups.size());
  double mean_log = 0;
  for (const Group& group : groups) {
    counts.push_back(group.rows);
    mean_log += std::log(group.rows) / static_cast<double>(groups.size());
  }
  std::nth_element(counts.begin(), counts.begin() + 2, counts.end(), std::greater());
  const double most = counts[2];
  double steps = 0;
  double steps_by_chance = 0;
  double covariance = 0;
  double variance = 0;
  for (size_t i = 1; i < groups.size(); ++i) {
    const double a = std::min(most, groups[i - 1].rows);
    const double b = std::min(most, groups[i].rows);
    steps += (a - b) * (a - b);
    steps_by_chance += a + b;
    covariance += (std::log(a) - mean_log) * (std::log(b) - mean_log);
    variance += (std::log(b) - mean_log) * (std::log(b) - mean_log);
  }
  return steps > 3 * steps_by_chance && covariance < variance / 2;
}

}  // namespace

bool AreCodes(std::span<const LabelledNumber> sample) {
  // Of a measurement there may be as few; and with fewer rows each, values cannot be learned one by one.
  constexpr size_t kFewValues = 32;
  constexpr double kFewestRowsPerValue = 1.5;
  if (!AreWhole(sample)) return false;
  const std::vector<Group> groups = GroupsOf(sample);
  const auto values = static_cast<double>(groups.size());
  const auto rows = static_cast<double>(sample.size());
  if (groups.size() < 3 || rows < kFewestRowsPerValue * values || AreDates(groups)) return false;
  const bool is_round = FavoursRoundNumbers(groups);
  if (groups.size() <= kFewValues) {
    // Bins keep these apart in any case, so only the plain case counts: the same few odd numbers, far apart.
    return !is_round && rows >= 10 * values &&
           groups[groups.size() / 2].value - groups[0].value > 100 * values;
  }

  // Where order means nothing, neighbours differ in their labels as much as any two values.
  Contrast near;
  Contrast far;
  for (size_t i = 1; i < groups.size(); ++i) {
    near.Add(groups[i - 1], groups[i]);
    far.Add(groups[i], groups[(i + 1 + KeyedRandom(0, i) % (groups.size() - 1)) % groups.size()]);
  }
  const bool order_tells =
      far.is_certain() && (near.mean() < far.mean() / 2 || near.squared_gap() < far.squared_gap() / 4);
  if (order_tells) return false;
  if (near.is_certain()) return true;
  // The labels do not say.
  const auto commonest = std::ranges::max_element(groups, {}, &Group::rows);
  const bool is_mostly_zero = commonest->value == 0 && commonest->rows > rows / 2;
  return !is_round && !is_mostly_zero && HasRaggedCounts(groups);
}

// So many measurements in so small a range would repeat.
bool AreRowNumbers(std::span<const LabelledNumber> sample, double rows_in_files) {
  if (sample.empty() || !AreWhole(sample)) return false;
  const double range = sample.back().value - sample.front().value + 1;
  const auto rows = static_cast<double>(sample.size());
  constexpr double kFewestRepeatsByChance = 20;
  return range <= 4 * rows_in_files && rows * rows / (2 * range) >= kFewestRepeatsByChance &&
         std::ranges::adjacent_find(sample, {}, &LabelledNumber::value) == sample.end();
}

// A sample has both rows of a pair with the square of the chance that it has one. So in large files it sees
// no repeats even of values that come often, and proves nothing.
bool IsNearlyUnique(double cells, double distinct, double cells_in_files) {
  constexpr double kUnseenRepeats = 3;
  constexpr double kMostOthersPerValue = 0.1;
  const double repeats = cells - distinct + kUnseenRepeats;
  return 2 * repeats * std::max(cells, cells_in_files) < kMostOthersPerValue * cells * cells;
}

}  // namespace tessera::engine
