// How values become table keys. Saved models depend on these rules, so they never change.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "engine/features/cell.h"
#include "engine/features/ip_ranges.h"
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

// One of the pieces into which an IP column takes its addresses. Each has a table.
struct AddressPart {
  enum class Kind : uint8_t { kOctet, kPrefix, kRange };
  static constexpr int kNone = -1;

  Kind kind = Kind::kPrefix;
  std::string name;
  // For each version: the octet's position, or the prefix's length.
  int v4 = kNone;
  int v6 = kNone;
  // The table has the rows for IPv4 prefixes first.
  uint64_t v4_rows = 0;
  uint64_t rows = 0;
  bool is_exact = false;
  std::shared_ptr<const IpRanges> ranges;

  // kNoKey if addresses of its version lack this part.
  uint64_t ValueOf(IpAddress address) const {
    if (kind == Kind::kRange) return ranges->Find(address);
    const int bits = address.is_v4() ? 32 : 128;
    const int place = address.is_v4() ? v4 : v6;
    if (place == kNone) return kNoKey;
    if (kind == Kind::kOctet) return static_cast<uint8_t>(address.bits >> (bits - 8 - 8 * place));
    if (address.is_v4()) return static_cast<uint32_t>(address.bits) >> (bits - place);
    const __uint128_t prefix = address.bits >> (bits - place);
    return AsKey(
        KeyedRandom(KeyedRandom(0, static_cast<uint64_t>(prefix >> 64)), static_cast<uint64_t>(prefix)));
  }

  bool HasRowForEachV4() const { return v4 == kNone || v4_rows >> v4 != 0; }

  uint64_t KeyOf(IpAddress address) const {
    const uint64_t value = ValueOf(address);
    if (kind != Kind::kPrefix || is_exact || value == kNoKey) return value;
    if (!address.is_v4()) return v4_rows + BucketOf(value, rows - v4_rows);
    return HasRowForEachV4() ? value : BucketOf(KeyedRandom(0, value), v4_rows);
  }
};

}  // namespace tessera::engine
