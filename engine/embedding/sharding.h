// Which rank holds which rows.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/formulas/host_device.h"

namespace tessera {

enum class Placement : uint8_t {
  kReplicated,  // Every rank has every row.
  kSplit,       // Keys go round the ranks.
  kWhole,       // One rank has every row, and pools the bags.
};

struct TablePlacement {
  Placement kind = Placement::kWhole;
  int owner = 0;  // Of a whole table; of key 0 of a split one; and who saves a replicated one.

  int SplitOwner(uint32_t key, uint32_t ranks) const {
    const uint32_t rank = key % ranks + owner;
    return static_cast<int>(rank < ranks ? rank : rank - ranks);
  }
  bool operator==(const TablePlacement&) const = default;
};

// The keys offset, offset + step and so on. A rank knows them as 0, 1 and so on, below `count`.
struct KeyShare {
  uint32_t offset = 0;
  uint32_t step = 1;
  uint32_t count = 0;

  bool Has(uint64_t key) const { return count > 0 && key % step == offset; }
};

struct Sharding {
  int rank = 0;
  int ranks = 1;
  std::vector<TablePlacement> tables;

  // All ranks' shares of a split table have the same count, so the last key of one may be unused.
  KeyShare ShareOf(size_t table, uint64_t rows) const {
    const TablePlacement& placement = tables[table];
    if (placement.kind == Placement::kSplit) {
      return {static_cast<uint32_t>((rank + ranks - placement.owner) % ranks), static_cast<uint32_t>(ranks),
              static_cast<uint32_t>(CeilDiv<uint64_t>(rows, ranks))};
    }
    const bool holds = placement.kind == Placement::kReplicated || placement.owner == rank;
    return {0, 1, holds ? static_cast<uint32_t>(rows) : 0};
  }
};

}  // namespace tessera
