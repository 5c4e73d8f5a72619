#include "engine/features/statistics.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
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

std::pair<double, double> CountDistinctAndSingletons(std::span<const uint64_t> hashes) {
  double distinct = 0;
  double singletons = 0;
  ForEachRun(hashes, [&](uint64_t /*hash*/, size_t count) {
    distinct += 1;
    singletons += count == 1 ? 1 : 0;
  });
  return {distinct, singletons};
}

}  // namespace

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
  const auto [distinct, singletons] = CountDistinctAndSingletons(hashes);
  constexpr double kUnseenPerSingleton = 4;
  const bool keeps_growing = distinct > 1 && singletons >= 0.9 * distinct;
  const double unseen = std::max(kUnseenPerSingleton, keeps_growing ? 1 / std::max(share_read, 1e-9) : 0);
  return static_cast<uint64_t>(
      std::clamp<double>(distinct + (saw_every_row ? 0 : singletons * unseen), 1, kMostInferredBuckets));
}

// Distinct values grow as a power of all values, and the share of them that were seen once is its exponent.
double ProjectDistinct(std::span<const uint64_t> hashes, double scale) {
  const auto [distinct, singletons] = CountDistinctAndSingletons(hashes);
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
