#include "engine/features/copied_rows.h"

#include <algorithm>

#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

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

}  // namespace tessera::engine
