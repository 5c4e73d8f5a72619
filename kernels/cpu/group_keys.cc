// Groups a batch's keys by row, one table at a time: a table's keys fit in cache, and no lock is needed.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "kernels/cpu/operations.h"

namespace tessera::cpu {
namespace {

// A key in the upper half and its example in the lower.
using Use = uint64_t;

uint32_t KeyOf(Use use) { return static_cast<uint32_t>(use >> 32); }

uint32_t CountKeys(const KeyBatch& batch, int table) {
  if (table < batch.single_tables) return batch.examples;
  uint32_t count = 0;
  for (int example = 0; example < batch.examples; ++example) {
    const Bag bag = batch.BagOf(example, table);
    count += bag.end - bag.begin;
  }
  return count;
}

uint32_t CollectUses(const KeyBatch batch, int table, Use* uses) {
  uint32_t count = 0;
  for (int example = 0; example < batch.examples; ++example) {
    const Bag bag = batch.BagOf(example, table);
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      uses[count] = batch.keys[i] << 32 | static_cast<uint32_t>(example);
      count += static_cast<uint32_t>(batch.keys[i] != kNoKey);
    }
  }
  return count;
}

// A stable radix sort. Returns whichever of the two arrays holds the result.
Use* SortByKey(Use* uses, Use* spare, uint32_t count, uint32_t key_count) {
  constexpr int kMaxDigitBits = 11;
  const int key_bits = static_cast<int>(std::bit_width(key_count - 1));
  if (key_bits == 0) return uses;
  // Few uses do not repay a large histogram.
  const int passes =
      CeilDiv(key_bits, std::clamp(static_cast<int>(std::bit_width(count)) + 1, 4, kMaxDigitBits));
  const int digit_bits = CeilDiv(key_bits, passes);
  const uint32_t digits = 1U << digit_bits;
  std::array<uint32_t, 1 << kMaxDigitBits> starts;
  for (int pass = 0; pass < passes; ++pass) {
    const int shift = 32 + pass * digit_bits;
    std::fill_n(starts.begin(), digits, 0);
    for (uint32_t i = 0; i < count; ++i) ++starts[(uses[i] >> shift) & (digits - 1)];
    uint32_t total = 0;
    for (uint32_t digit = 0; digit < digits; ++digit) total += std::exchange(starts[digit], total);
    for (uint32_t i = 0; i < count; ++i) spare[starts[(uses[i] >> shift) & (digits - 1)]++] = uses[i];
    std::swap(uses, spare);
  }
  return uses;
}

// `uses` and `spare` have room for the table's keys; `first` is where its part of groups.examples starts.
void GroupTable(const TableSet& tables, int index, const RowRules& rules, const KeyBatch& batch,
                const KeyGroups& groups, uint32_t first, Use* uses, Use* spare) {
  const Table table = tables.tables[index];
  const uint32_t count = CollectUses(batch, index, uses);
  const Use* sorted = SortByKey(uses, spare, count, table.key_count);

  // Each distinct key with its first position. Without a branch, which could not be predicted.
  uint64_t* heads = sorted == uses ? spare : uses;
  uint32_t* examples = groups.examples + first;
  uint32_t distinct = 0;
  uint64_t previous = kNoKey;
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t key = KeyOf(sorted[i]);
    examples[i] = static_cast<uint32_t>(sorted[i]);
    heads[distinct] = key << 32 | i;
    distinct += static_cast<uint32_t>(key != previous);
    previous = key;
  }

  constexpr uint32_t kLookAhead = 16;
  uint32_t* directory = tables.directory + table.first_key;
  RowUses* rows = groups.rows + std::atomic_ref(*groups.row_count).fetch_add(distinct);
  uint32_t row_count = tables.row_counts[index];
  for (uint32_t i = 0; i < distinct; ++i) {
    if (i + kLookAhead < distinct) __builtin_prefetch(directory + KeyOf(heads[i + kLookAhead]));
    const uint32_t key = KeyOf(heads[i]);
    if (directory[key] == 0) {
      InitializeRow(table, rules, key, tables.Row(table, row_count), 0, 1);
      directory[key] = ++row_count;
    }
    const uint32_t end = i + 1 < distinct ? static_cast<uint32_t>(heads[i + 1]) : count;
    rows[i] = {static_cast<uint32_t>(index), directory[key] - 1, first + static_cast<uint32_t>(heads[i]),
               first + end};
  }
  tables.row_counts[index] = row_count;
}

}  // namespace

void GroupKeys(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
               const KeyGroups& groups, std::span<uint64_t> scratch) {
  constexpr int64_t kKeysPerTask = 4096;
  *groups.row_count = 0;
  if (batch.key_count == 0) return;
  std::atomic<uint32_t> keys_placed = 0;
  const int64_t grain = CeilDiv<int64_t>(kKeysPerTask * tables.count, batch.key_count);
  pool.ParallelRanges(tables.count, grain, [&](int64_t begin, int64_t end) {
    for (auto table = static_cast<int>(begin); table < end; ++table) {
      const uint32_t count = CountKeys(batch, table);
      const uint32_t first = keys_placed.fetch_add(count);
      Use* uses = scratch.data() + 2 * static_cast<size_t>(first);
      GroupTable(tables, table, rules, batch, groups, first, uses, uses + count);
    }
  });
}

}  // namespace tessera::cpu
