// What a feature type infers its settings from.
#pragma once

#include <algorithm>
#include <any>
#include <bit>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "engine/features/ip_ranges.h"
#include "engine/features/statistics.h"
#include "proto/job.pb.h"

namespace tessera::engine {

struct HashedRow {
  uint64_t features = 0;
  double label = 0;
};

struct ColumnSample {
  pb::Column* column = nullptr;
  bool is_open = false;  // Whether the job gives only its name.
  bool is_crossed = false;
  void* values = nullptr;  // Eight bytes for each of the most rows that a sample may have.
  size_t capacity = 0;
  size_t count = 0;
  uint64_t further_bytes = 0;  // That its type holds.
  // Of a bag: its ids in the last row, and in all.
  uint64_t ids_in_row = 0;
  double bag_ids = 0;
  // What inference leaves for crosses.
  uint64_t distinct = 0;  // A generous estimate, for the whole column.
  size_t parts = 0;
  std::any own;

  std::span<double> numbers() const { return {static_cast<double*>(values), count}; }
  std::span<uint64_t> hashes() const { return {static_cast<uint64_t*>(values), count}; }
  template <typename T>
  void Add(T value) {
    if (count < capacity) static_cast<T*>(values)[count++] = value;
  }
  // Whatever else its type notes.
  template <typename T>
  T& Own() {
    T* const found = std::any_cast<T>(&own);
    return found != nullptr ? *found : own.emplace<T>();
  }
};

// What a sample suggests of all the training files.
struct DataProfile {
  double rows = 0;
  std::map<std::string, double> distinct_values;  // By column, cross or part of a column.
  std::map<std::string, double> distinct_ipv6;    // Among those of a part.
  std::set<std::string> address_columns;          // Whatever their types.
};

// The sample as a whole, and what its columns add up to.
struct SampleTotals {
  const pb::FeatureDefaults& defaults;
  const IpRangeTables& ranges;
  DataProfile& profile;
  std::vector<Remark>& warnings;
  double rows = 0;
  size_t most_rows = 0;
  bool saw_every_row = false;
  double share_read = 1;
  double growth = 1;  // How many times as many rows a table is sized for. A stream goes on after its sample.
  int default_bins = 0;
  double inputs_per_row = 0;  // Each times its weight, and without the flags that are 0.
  double bag_ids = 0;         // In all rows and tables.

  // Sorts `hashes`, notes the likeliest number in the profile, and returns a generous one. There were `cut`
  // times as many values as the sample could hold.
  uint64_t CountDistinct(const std::string& name, std::span<uint64_t> hashes, double cut,
                         size_t columns = 1) {
    const double scale = cut * profile.rows / rows;
    // One column after another would look like a drift.
    const double drift = columns == 1 ? ProjectDrift(hashes, scale * growth) : 0;
    std::ranges::sort(hashes);
    profile.distinct_values[name] = ProjectDistinct(hashes, scale);
    const double likely = ProjectDistinct(hashes, scale * growth);
    const bool saw_all = saw_every_row && hashes.size() < most_rows;
    const uint64_t generous = EstimateDistinct(hashes, saw_all, share_read);
    // The rows of the files are an estimate, so what follows from them moves in large steps.
    const auto projected = static_cast<uint64_t>(std::min<double>(likely + drift, 1 << 28));
    return saw_all || projected <= generous ? generous : std::bit_ceil(projected);
  }

  // Sizes the tables of a column or a cross that has `likely` values, or at most `distinct`. The files hold
  // about `ids` of them.
  template <typename Settings>
  void SizeTables(Settings& own, double likely, uint64_t distinct, double ids, bool is_hashed = true) const {
    if (own.encoding() == pb::EXACT && !own.has_capacity()) {
      // Generous, since an eviction loses what was learned.
      const double wanted = std::clamp<double>(std::min(4 * likely, 1.25 * ids), 4096, 1 << 28);
      own.set_capacity(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
    }
    if (!is_hashed || own.encoding() == pb::EXACT || own.has_hash_buckets() || defaults.has_hash_buckets())
      return;
    // A stream, or a warm start, brings more.
    distinct =
        std::min(distinct, std::bit_ceil(static_cast<uint64_t>(std::clamp<double>(ids, 1 << 18, 1 << 28))));
    const uint64_t buckets = own.encoding() == pb::QUOTIENT_REMAINDER ? 1024 * distinct
                             : own.encoding() == pb::MULTI_HASH       ? std::max<uint64_t>(256, distinct / 4)
                                                                      : BucketsFor(distinct);
    own.set_hash_buckets(static_cast<int64_t>(buckets));
  }
};

}  // namespace tessera::engine
