// Sorts the keys of one table.
#pragma once

#include <cstdint>

#include "kernels/sparse_operands.h"

namespace tessera::cpu {

// A key in the upper half, and in the lower whatever tells its uses apart.
using KeyUse = uint64_t;

inline KeyUse MakeUse(uint64_t key, uint32_t segment) { return key << 32 | segment; }
inline uint32_t KeyOf(KeyUse use) { return static_cast<uint32_t>(use >> 32); }
inline uint32_t SegmentOf(KeyUse use) { return static_cast<uint32_t>(use); }

// Missing ones included.
uint32_t CountKeys(const TableSet& tables, int table, const KeyBatch& batch);

// A stable sort of keys below `key_count`. Returns whichever of the two arrays holds the result.
KeyUse* SortByKey(KeyUse* uses, KeyUse* spare, uint32_t count, uint32_t key_count);

}  // namespace tessera::cpu
