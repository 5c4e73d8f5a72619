// Which rank holds which rows.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/features/schema.h"
#include "kernels/formulas/host_device.h"
#include "kernels/formulas/keyed_random.h"
#include "kernels/routing_operands.h"

namespace tessera::engine {

// The keys offset, offset + step and so on. A rank knows them as 0, 1 and so on, below `count`.
struct KeyShare {
  uint32_t offset = 0;
  uint32_t step = 1;
  uint32_t count = 0;

  bool Has(uint64_t key) const { return count > 0 && key % step == offset; }
};

// An exact table's keys hash to partitions, each with its share of the capacity, and those go round the
// ranks. So what is admitted and evicted does not depend on the ranks.
struct Partitions {
  explicit Partitions(uint64_t table_capacity)
      : capacity(table_capacity), count(std::clamp<uint64_t>(table_capacity / 4096, 1, 1024)) {}

  uint32_t Of(uint64_t key) const { return static_cast<uint32_t>(BucketOf(KeyedRandom(1, key), count)); }
  uint32_t CapacityOf(uint32_t partition) const {
    return capacity / count + (partition < capacity % count ? 1 : 0);
  }
  uint32_t most_in_one() const { return CapacityOf(0); }

  uint64_t capacity;
  uint32_t count;
};

// What goes round the ranks, of a key that the model knows.
inline uint64_t SharedBy(const TableSpec& table, uint64_t key) {
  return table.is_exact() ? Partitions(table.rows).Of(key) : key;
}

struct Sharding {
  int rank = 0;
  int ranks = 1;
  std::vector<TablePlacement> tables;

  // The keys that reach the lookup are below this. Those of an exact table have become the numbers of its
  // rows.
  uint64_t KeyRange(const TableSpec& spec) const {
    if (!spec.is_exact()) return spec.rows;
    const Partitions partitions(spec.rows);
    return RoundUp<uint64_t>(partitions.count, ranks) * partitions.most_in_one();
  }

  // All ranks' shares of a split table have the same count, so the last key of one may be unused.
  KeyShare ShareOf(size_t table, const TableSpec& spec) const {
    const uint64_t rows = KeyRange(spec);
    const TablePlacement& placement = tables[table];
    if (placement.splits_rows()) {
      return {static_cast<uint32_t>((rank + ranks - placement.owner) % ranks), static_cast<uint32_t>(ranks),
              static_cast<uint32_t>(CeilDiv<uint64_t>(rows, ranks))};
    }
    const bool holds = placement.kind == Placement::kReplicated || placement.owner == rank;
    return {0, 1, holds ? static_cast<uint32_t>(rows) : 0};
  }
};

}  // namespace tessera::engine
