#include "engine/features/bursts.h"

#include "absl/container/flat_hash_map.h"

namespace tessera::engine {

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

}  // namespace tessera::engine
