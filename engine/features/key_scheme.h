// How values become table keys. Saved models depend on these rules, so they never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include "engine/features/cell.h"
#include "engine/features/vocabulary.h"
#include "kernels/sparse_operands.h"

namespace tessera::engine {

// A hash that cannot be taken for a missing value.
inline uint64_t AsKey(uint64_t hash) { return std::min(hash, kNoKey - 1); }

// `vocabulary` may be null.
inline uint64_t PlainIdOf(uint64_t hash, const Vocabulary* vocabulary, uint64_t buckets) {
  if (vocabulary == nullptr) return BucketOf(hash, buckets);
  const uint64_t number = vocabulary->NumberOf(hash);
  return number < vocabulary->size() ? number : number + BucketOf(hash, buckets);
}

// A category or a combination has an id, and the id has a key in each of the scheme's tables.
struct KeyScheme {
  enum class Kind : uint8_t { kPlain, kExact, kQuotientRemainder, kMultiHash };

  Kind kind = Kind::kPlain;
  uint64_t size = 0;  // The number of ids; for kExact and kMultiHash, the rows of a table.
  uint64_t divisor = 1;
  int tables = 1;
  // kPlain only, or null. Its values have the first ids, and `size` counts those after them.
  std::shared_ptr<const Vocabulary> vocabulary;

  uint64_t IdOfHash(uint64_t hash) const {
    return kind == Kind::kPlain || kind == Kind::kQuotientRemainder ? PlainIdOf(hash, vocabulary.get(), size)
                                                                    : AsKey(hash);
  }
  uint64_t KeyOf(uint64_t id, int table) const {
    if (kind == Kind::kMultiHash) return BucketOf(KeyedRandom(id, table), size);
    if (kind != Kind::kQuotientRemainder) return id;
    return table == 0 ? id / divisor : id % divisor;
  }
  uint64_t RowsOf(int table) const {
    if (kind != Kind::kQuotientRemainder) return size + (vocabulary != nullptr ? vocabulary->size() : 0);
    return table == 0 ? CeilDiv(size, divisor) : divisor;
  }
};

}  // namespace tessera::engine
