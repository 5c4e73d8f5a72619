// The rules that turn a sample of one column into its settings.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tessera::engine {

struct Moments {
  double mean = 0;
  double stddev = 1;  // 1 for a constant.
};

struct RunningMoments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // Of the distances from the mean.
  bool are_flags = true;

  void Add(double value) {
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
    are_flags &= value == 0 || value == 1;
  }
  double Variance() const { return count > 0 ? squares / count : 0; }
};

// The rest take a column's values in ascending order.

Moments MomentsOf(std::span<const double> values, bool log);
bool HasHeavyTail(std::span<const double> values);
// Up to `bins` bins of equal frequency. A value that would fill a bin gets one to itself.
std::vector<double> EqualFrequencyBoundaries(std::span<const double> values, int bins);

// How many distinct values the whole column may have. `hashes` has one for each run of equal values in a
// sample that was drawn from `share_read` of the files.
uint64_t EstimateDistinct(std::span<const uint64_t> hashes, bool saw_every_row, double share_read);
// The likeliest number, rather than one to size a table by, in `scale` times as many values as the sample
// has.
double ProjectDistinct(std::span<const uint64_t> hashes, double scale);

// The further values that `scale` times as many rows bring if the column's values change over time, as the
// ids of visits do. `hashes` are in the sample's order.
double ProjectDrift(std::span<const uint64_t> hashes, double scale);
// A table size that keeps most values apart.
uint64_t BucketsFor(uint64_t distinct);

}  // namespace tessera::engine
