// Groups a batch's keys by row, one table at a time: a table's keys fit in cache, and no lock is needed.
#include <atomic>
#include <bit>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/sort_uses.h"

namespace tessera::cpu {
namespace {

uint32_t CollectUses(const TableSet tables, int table, const KeyBatch batch, KeyUse* uses) {
  uint32_t count = 0;
  ForEachBag(tables, table, batch, [&](Bag bag, uint32_t user) {
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      uses[count] = MakeUse(batch.keys[i], batch.UserOf(i, user));
      count += static_cast<uint32_t>(batch.keys[i] != kNoKey);
    }
  });
  return count;
}

// Sorts a table's uses, and lists their weights in that order. The sort has room for only one value beside a
// key, so it carries the use's number, while its user and its weight wait in `users` and `weights`.
KeyUse* SortWithWeights(const TableSet tables, int table, const KeyBatch batch, std::span<KeyUse> uses,
                        KeyUse* spare, uint32_t* users, float* weights) {
  uint32_t count = 0;
  ForEachBag(tables, table, batch, [&](Bag bag, uint32_t /*user*/) {
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      if (batch.keys[i] == kNoKey) continue;
      users[count] = UserOf(uses[count]);
      weights[count] = batch.WeightOf(i);
      uses[count] = MakeUse(KeyOf(uses[count]), count);
      ++count;
    }
  });
  KeyUse* sorted = SortByKey(uses.data(), spare, count, tables.tables[table].KeyLimit());
  uint64_t* moved = sorted == spare ? uses.data() : spare;
  for (uint32_t i = 0; i < count; ++i) {
    moved[i] = std::bit_cast<uint32_t>(weights[UserOf(sorted[i])]);
    sorted[i] = MakeUse(KeyOf(sorted[i]), users[UserOf(sorted[i])]);
  }
  for (uint32_t i = 0; i < count; ++i) weights[i] = std::bit_cast<float>(static_cast<uint32_t>(moved[i]));
  return sorted;
}

// `uses` and `spare` have room for the table's keys; `first` is where its part of groups.examples starts.
void GroupTable(const TableSet& tables, int index, const RowRules& rules, const KeyBatch& batch,
                const KeyGroups& groups, uint32_t first, KeyUse* uses, KeyUse* spare) {
  const Table table = tables.tables[index];
  const uint32_t count = CollectUses(tables, index, batch, uses);
  uint32_t* examples = groups.examples + first;
  const KeyUse* sorted = batch.weights == nullptr ? SortByKey(uses, spare, count, table.KeyLimit())
                                                  : SortWithWeights(tables, index, batch, {uses, count},
                                                                    spare, examples, groups.weights + first);

  // Each distinct key with its first position. Without a branch, which could not be predicted.
  uint64_t* heads = sorted == uses ? spare : uses;
  uint32_t distinct = 0;
  uint64_t previous = kNoKey;
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t key = KeyOf(sorted[i]);
    examples[i] = UserOf(sorted[i]);
    heads[distinct] = MakeUse(key, i);
    distinct += static_cast<uint32_t>(key != previous);
    previous = key;
  }

  constexpr uint32_t kLookAhead = 16;
  uint32_t* directory = tables.directory + table.first_entry;
  const uint32_t first_row = std::atomic_ref(*groups.row_count).fetch_add(distinct);
  RowUses* rows = groups.rows + first_row;
  uint32_t row_count = tables.row_counts[index];
  for (uint32_t i = 0; i < distinct; ++i) {
    const uint32_t key = KeyOf(heads[i]);
    if (!table.is_cached()) {
      if (i + kLookAhead < distinct) __builtin_prefetch(directory + KeyOf(heads[i + kLookAhead]));
      tables.changed[(table.first_entry + key) / 32] |= 1U << key % 32;
      if (directory[key] == 0) {
        InitializeRow(table, rules, key, tables.Row(table, row_count), 0, 1);
        directory[key] = ++row_count;
      }
    }
    const uint32_t end = i + 1 < distinct ? UserOf(heads[i + 1]) : count;
    rows[i] = {static_cast<uint32_t>(index), tables.Slot(table, key), first + UserOf(heads[i]), first + end};
  }
  tables.row_counts[index] = row_count;
  for (uint32_t i = 0; table.is_half && i < distinct; ++i) {
    groups.row_seeds[first_row + i] = tables.RowSeed(table, KeyOf(heads[i]));
  }
}

}  // namespace

void GroupKeys(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
               const KeyGroups& groups, std::span<uint64_t> scratch) {
  *groups.row_count = 0;
  if (batch.key_count == 0) return;
  std::atomic<uint32_t> keys_placed = 0;
  ForEachTable(pool, tables.count, batch.key_count, [&](int table) {
    const uint32_t count = CountKeys(tables, table, batch);
    const uint32_t first = keys_placed.fetch_add(count);
    KeyUse* uses = scratch.data() + 2 * static_cast<size_t>(first);
    GroupTable(tables, table, rules, batch, groups, first, uses, uses + count);
  });
}

}  // namespace tessera::cpu
