// Which of a rank's tables are cached, and how large each tier is.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/batches/batch.h"
#include "engine/embedding/tables/embedding_spec.h"

namespace tessera::engine {

// One cache, for all cached tables whose rows have one layout. The step's tier is the GPU's, or on a CPU the
// host's.
struct CacheShape {
  struct Member {
    int table = 0;
    uint64_t most_rows = 0;
  };

  std::vector<Member> members;
  int row_floats = 0;
  RowLayout layout;         // In the step's tier.
  uint64_t batch_keys = 0;  // At most.
  uint64_t device_slots = 0;
  uint64_t host_slots = 0;
  bool needs_disk = false;

  uint64_t most_rows() const;
  uint64_t row_bytes() const { return row_floats * sizeof(float); }
};

// A rank's share of a table, as far as it matters here.
struct CacheCandidate {
  int row_floats = 0;
  RowLayout layout;             // In the step's tier.
  uint64_t resident_bytes = 0;  // If it is not cached.
  uint64_t most_rows = 0;
  double likely_rows = 0;
  bool is_bag = false;
  double ids_per_row = 1;
  bool is_exact = false;  // These are always cached, if only in one tier.
  bool is_replicated = false;
};

// The memory for the rows of one tier.
struct TierBudget {
  static constexpr uint64_t kAll = uint64_t{1} << 60;

  uint64_t bytes = kAll;
  bool is_given = false;  // Otherwise the bytes are on top of the least, and need not be used.

  bool operator==(const TierBudget&) const = default;
};

struct TierChoice {
  bool caches_large_tables = false;
  TierBudget device;
  TierBudget host;

  bool operator==(const TierChoice&) const = default;
};

// `candidates` has one for each table, and `batch` is that of all ranks.
std::vector<CacheShape> ShapeCaches(std::span<const CacheCandidate> candidates, const BatchCapacity& batch,
                                    DeviceKind device, Use use, const TierChoice& choice);

}  // namespace tessera::engine
