#include "engine/features/statistics.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "engine/features/cell.h"
#include "engine/features/ip_address.h"
#include "engine/features/schema.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {
namespace {

constexpr uint64_t kMostInferredBuckets = 1 << 30;

// Calls visit(value, count) for each run of equal values.
template <typename T, typename Visit>
void ForEachRun(std::span<const T> values, const Visit& visit) {
  for (size_t first = 0, end = 0; first < values.size(); first = end) {
    while (end < values.size() && values[end] == values[first]) ++end;
    visit(values[first], end - first);
  }
}

// "007", and ids too long for a double.
bool IsCode(std::string_view cell) {
  constexpr size_t kExactDigits = 15;
  return cell.size() > 1 && (cell[0] == '0' || cell.size() > kExactDigits) &&
         cell.find_first_not_of("0123456789") == std::string_view::npos;
}

// "1,5" or "1,234.5": meant as a number, so better refused as one than learned as a word.
bool IsAmbiguousNumber(std::string_view cell) {
  return std::count(cell.begin(), cell.end(), ',') == 1 &&
         cell.find_first_not_of("0123456789,.+-") == std::string_view::npos;
}

// Digits with a currency before them, spaces among them, or a percent sign or a short unit behind them.
bool IsDecoratedNumber(std::string_view cell) {
  constexpr size_t kLongestUnit = 5;
  const size_t first = cell.find_first_of("0123456789");
  if (first > kLongestUnit || std::any_of(cell.begin(), cell.begin() + first, absl::ascii_isalpha)) {
    return false;
  }
  const size_t end =
      std::min(cell.find_first_not_of("0123456789.,' \xc2\xa0\xe2\x80\xaf", first), cell.size());
  const bool unit_stands_apart = end == cell.size() || cell[end - 1] == ' ' || cell[end] == '%';
  return unit_stands_apart && cell.size() - end <= kLongestUnit &&
         std::count(cell.begin(), cell.end(), '.') <= 1;
}

}  // namespace

void TypeGuess::Tally::Add(std::string_view cell) {
  constexpr size_t kMostDistinct = 32;
  ++cells;
  if (distinct.size() == kMostDistinct) return;
  const uint64_t hash = HashCategory(cell);
  if (std::find(distinct.begin(), distinct.end(), hash) == distinct.end()) distinct.push_back(hash);
}

void TypeGuess::Add(std::string_view cell, char delimiter, char multi_separator) {
  double value = 0;
  const NumberKind kind = ParseNumber(cell, delimiter, value);
  if (kind == NumberKind::kMissing) return;
  (kind == NumberKind::kWord                                ? words_
   : kind == NumberKind::kNumber || IsAmbiguousNumber(cell) ? numbers_
                                                            : others_)
      .Add(cell);
  if (kind == NumberKind::kInvalid && IsDecoratedNumber(cell) && decorated_++ == 0) decorated_example_ = cell;
  codes_ += static_cast<int>(IsCode(cell));
  addresses_ += static_cast<int>(kind != NumberKind::kNumber && ParseIpAddress(cell));
  bags_ +=
      static_cast<int>(kind != NumberKind::kNumber && cell.find(multi_separator) != std::string_view::npos);
}

// Words among numbers say that one is missing, and a few slips are mistakes, which the reader should report.
// Neither must turn the column into categories.
TypeGuess::Type TypeGuess::Result() const {
  const int64_t cells = numbers_.cells + words_.cells + others_.cells;
  if (bags_ > 0 && 50 * bags_ >= cells) return Type::kMulti;
  if (addresses_ > 0 && 10 * addresses_ >= 9 * cells) return Type::kAddress;
  const bool few_slips = others_.cells <= std::max<int64_t>(1, (cells - words_.cells) / 10);
  const bool few_words = words_.distinct.size() + others_.distinct.size() < numbers_.distinct.size();
  // Several words may mean several things, which a number cannot tell apart. Categories can, and lose little
  // unless the numbers are many.
  const int64_t most_words = numbers_.distinct.size() >= 16 ? cells / 2 : cells / 10;
  const bool words_are_gaps = words_.distinct.size() <= 1 || words_.cells <= most_words;
  return few_slips && few_words && words_are_gaps && 100 * codes_ < cells ? Type::kNumeric
                                                                          : Type::kCategorical;
}

std::optional<std::string> TypeGuess::SuspectedNumber() const {
  const bool suspected = Result() == Type::kCategorical && decorated_ > 0 && 2 * decorated_ >= others_.cells;
  return suspected ? std::optional(decorated_example_) : std::nullopt;
}

Moments MomentsOf(std::span<const double> values, bool log) {
  if (values.empty()) return {};
  // Wide enough for the square of any double.
  long double sum = 0;
  long double squares = 0;
  const double origin = log ? SignedLog(values[values.size() / 2]) : values[values.size() / 2];
  ForEachRun(values, [&](double value, size_t count) {
    const long double distance = static_cast<long double>(log ? SignedLog(value) : value) - origin;
    sum += distance * count;
    squares += distance * distance * count;
  });
  const long double mean = sum / values.size();
  const auto stddev = static_cast<double>(std::sqrt(std::max(0.0L, squares / values.size() - mean * mean)));
  return {static_cast<double>(origin + mean), std::isnormal(stddev) ? stddev : 1};
}

bool HasHeavyTail(std::span<const double> values) {
  constexpr double kDeviations = 6;  // A normal sample never reaches this.
  if (values.empty()) return false;
  const Moments moments = MomentsOf(values, false);
  return std::max(values.back() - moments.mean, moments.mean - values.front()) > kDeviations * moments.stddev;
}

std::vector<double> EqualFrequencyBoundaries(std::span<const double> values, int bins) {
  const size_t heavy = CeilDiv<size_t>(values.size(), bins);
  size_t light_values = 0;
  int light_bins = bins;
  ForEachRun(values, [&](double /*value*/, size_t count) {
    light_values += count < heavy ? count : 0;
    light_bins -= count < heavy ? 0 : 1;
  });

  std::vector<double> boundaries;
  size_t in_bin = 0;
  bool after_heavy = false;
  ForEachRun(values, [&](double value, size_t count) {
    const bool is_full = in_bin * std::max(1, light_bins) >= light_values;
    if (in_bin > 0 && (count >= heavy || after_heavy || is_full) && std::ssize(boundaries) < bins - 1) {
      boundaries.push_back(value);
      // What is left is shared out anew, so that the last bins come out as large as the first.
      if (!after_heavy) {
        light_values -= in_bin;
        --light_bins;
      }
      in_bin = 0;
    }
    in_bin += count;
    after_heavy = count >= heavy;
  });
  return boundaries;
}

// Values seen once stand for others that were not seen at all. If nearly all are such, as in a file that is
// grouped by this column, each further range of the files brings as many again.
uint64_t EstimateDistinct(std::span<const uint64_t> hashes, bool saw_every_row, double share_read) {
  double distinct = 0;
  double singletons = 0;
  ForEachRun(hashes, [&](uint64_t /*hash*/, size_t count) {
    distinct += 1;
    singletons += count == 1 ? 1 : 0;
  });
  constexpr double kUnseenPerSingleton = 4;
  const bool keeps_growing = distinct > 1 && singletons >= 0.9 * distinct;
  const double unseen = std::max(kUnseenPerSingleton, keeps_growing ? 1 / std::max(share_read, 1e-9) : 0);
  return static_cast<uint64_t>(
      std::clamp<double>(distinct + (saw_every_row ? 0 : singletons * unseen), 1, kMostInferredBuckets));
}

// Distinct values grow as a power of all values, and the share of them that were seen once is its exponent.
double ProjectDistinct(std::span<const uint64_t> hashes, double scale) {
  double distinct = 0;
  double singletons = 0;
  ForEachRun(hashes, [&](uint64_t /*hash*/, size_t count) {
    distinct += 1;
    singletons += count == 1 ? 1 : 0;
  });
  return distinct == 0 ? 0 : distinct * std::pow(std::max(1.0, scale), singletons / distinct);
}

// By chance, a value that comes k times is absent from the first half once in 2^k.
double ProjectDrift(std::span<const uint64_t> hashes, double scale) {
  absl::flat_hash_map<uint64_t, int> counts;
  double latecomers = 0;
  for (size_t i = 0; i < hashes.size(); ++i)
    latecomers += ++counts[hashes[i]] == 1 && 2 * i >= hashes.size() ? 1 : 0;
  std::vector<double> values_by_count(32);
  for (const auto& [hash, count] : counts) ++values_by_count[std::min(count, 31)];
  double by_chance = 0;
  for (int count = 1; count < 32; ++count) by_chance += std::ldexp(values_by_count[count], -count);
  const double excess = latecomers - by_chance;
  return excess > 3 * std::sqrt(by_chance + 1) ? 2 * excess * std::max(0.0, scale - 1) : 0;
}

// An untouched row costs only its place in the directory, but the plan must allow for it. So large tables are
// less generous.
uint64_t BucketsFor(uint64_t distinct) {
  const uint64_t most = std::clamp<uint64_t>(4 * distinct, 1 << 20, kMostInferredBuckets);
  return std::clamp<uint64_t>(16 * distinct, 256, most);
}

}  // namespace tessera::engine
