// The rules that turn a sample of one column into its settings.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::engine {

// Tells a column's type from its cells.
class TypeGuess {
 public:
  enum class Type : uint8_t { kNumeric, kCategorical, kMulti, kAddress };

  void Add(std::string_view cell, char delimiter, char multi_separator);
  Type Result() const;
  // For a column of categories that were probably meant as numbers, such as "12 kg" or "$5": one of them.
  std::optional<std::string> SuspectedNumber() const;
  // Whether it has at most one value, apart from missing ones.
  bool IsConstant() const {
    return numbers_.distinct.size() + words_.distinct.size() + others_.distinct.size() <= 1;
  }

 private:
  // Counts cells, and distinct ones up to a few.
  struct Tally {
    int64_t cells = 0;
    std::vector<uint64_t> distinct;
    void Add(std::string_view cell);
  };

  Tally numbers_;
  Tally words_;  // Cells that a column of numbers takes for missing.
  Tally others_;
  int64_t codes_ = 0;
  int64_t bags_ = 0;
  int64_t addresses_ = 0;
  int64_t decorated_ = 0;
  std::string decorated_example_;
};

struct Moments {
  double mean = 0;
  double stddev = 1;  // 1 for a constant.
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
