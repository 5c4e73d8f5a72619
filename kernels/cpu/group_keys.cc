// Groups a batch's keys by row, one table at a time: a table's keys fit in cache, and no lock is needed.
// Whether a key or a row is new cannot be predicted, so no branch asks.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/sort_uses.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/group_keys.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

constexpr uint32_t kNone = ~uint32_t{0};

// One table's part of the work. Its distinct keys are numbered in the order of their first use.
struct Work {
  int index;
  uint32_t count;  // Of its uses, missing ones included.
  uint32_t first;  // Where its part of groups.examples starts.
  uint32_t* scratch;

  uint32_t* numbers() const { return scratch; }  // For each use: its key's, or kNone.
  // For each number: how often it is used; later, where its next use goes.
  uint32_t* tallies() const { return scratch + count; }
  // First a hash table of numbers, twice the count in size; later, each number's slot.
  uint32_t* hashed() const { return scratch + 2 * size_t{count}; }
  uint32_t* slots() const { return hashed(); }
};

// Calls body(position, segment, place in the slots). A table's bags lie far apart, so it fetches those of
// later examples from `by_position`, unless that is null.
template <typename T, typename Body>
HWY_INLINE void ForEachUse(const TableSet& tables, int index, const KeyBatch& batch, const T* by_position,
                           const Body& body) {
  const int feature = tables.tables[index].feature;
  if (feature < batch.single_tables) {
    for (int example = 0; example < batch.examples; ++example) {
      // Unlike their slots, a table's single keys lie far apart too.
      constexpr int kKeysAhead = 16;
      if constexpr (std::is_same_v<T, uint64_t>) {
        Prefetch(by_position + ptrdiff_t{example + kKeysAhead} * batch.single_tables + feature, 1);
      }
      body(example * batch.single_tables + feature, example, batch.SingleSlotPlace(example, feature));
    }
    return;
  }
  constexpr int kExamplesAhead = 4;
  int example = 0;
  ForEachBag(tables, index, batch, [&](Bag bag, uint32_t segment) {
    if (by_position != nullptr && example + kExamplesAhead < batch.examples) {
      const Bag later = batch.BagOf(example++ + kExamplesAhead, feature);
      Prefetch(by_position + later.begin, static_cast<int>(later.end - later.begin));
    }
    for (uint32_t i = bag.begin; i < bag.end; ++i) body(i, segment, i);
  });
}

// Lists the distinct keys, and returns how many there are. The hash table has entries of the narrowest type
// that holds a number, and so as many as can be. With `IsDirect`, it has one for each key.
template <typename Entry, bool IsDirect>
HWY_NOINLINE uint32_t NumberKeysIn(const TableSet tables, const KeyBatch batch, const Work work,
                                   uint64_t size, uint32_t* keys) {
  constexpr Entry kEmpty = std::numeric_limits<Entry>::max();
  using Aliasing [[gnu::may_alias]] = Entry;
  auto* const hashed = reinterpret_cast<Aliasing*>(work.hashed());
  std::memset(hashed, 0xFF, size * sizeof(Entry));
  uint32_t distinct = 0;
  // Compilers turn a minimum into a branch here.
  const auto number_in = [&](uint64_t entry) {
    return static_cast<Entry>(hashed[entry] +
                              ((uint64_t{hashed[entry]} + 1) >> std::bit_width(kEmpty)) * (distinct + 1));
  };
  uint32_t* numbers = work.numbers();
  ForEachUse(tables, work.index, batch, batch.keys,
             [&](uint32_t position, uint32_t /*segment*/, uint32_t /*place*/) __attribute__((always_inline)) {
               const uint64_t key = batch.keys[position];
               if (key == kNoKey) [[unlikely]] {
                 *numbers++ = kNone;
                 return;
               }
               // Folded, since a product alone would crowd ids that are evenly spaced.
               const uint64_t product = key * 0x9E3779B97F4A7C15ULL;
               uint64_t entry = IsDirect ? key : static_cast<uint32_t>(product ^ product >> 32) * size >> 32;
               keys[distinct] = static_cast<uint32_t>(key);  // So that an empty entry matches.
               uint32_t number = number_in(entry);
               while (!IsDirect && keys[number] != key) [[unlikely]] {
                 entry = entry + 1 == size ? 0 : entry + 1;
                 number = number_in(entry);
               }
               hashed[entry] = static_cast<Entry>(number);
               *numbers++ = number;
               distinct += static_cast<uint32_t>(number == distinct);
             });
  return distinct;
}

uint32_t NumberKeys(const TableSet& tables, const KeyBatch& batch, const Work& work, uint32_t* keys) {
  const uint64_t size = 4 * uint64_t{work.count};
  const uint32_t limit = tables.tables[work.index].KeyLimit();
  const uint32_t distinct = work.count >= UINT16_MAX
                                ? NumberKeysIn<uint32_t, false>(tables, batch, work, size / 2, keys)
                            : limit <= size ? NumberKeysIn<uint16_t, true>(tables, batch, work, limit, keys)
                                            : NumberKeysIn<uint16_t, false>(tables, batch, work, size, keys);
  uint32_t* const tallies = work.tallies();
  std::fill_n(tallies, distinct, 0);
  for (const uint32_t number : std::span(work.numbers(), work.count)) {
    if (number != kNone) [[likely]]
      ++tallies[number];
  }
  return distinct;
}

// Finds the slot of each key, and creates the rows that are new. Overwrites the keys.
HWY_NOINLINE void FindSlots(const TableSet tables, const RowRules rules, const Work work,
                            std::span<uint32_t> keys) {
  constexpr size_t kLookAhead = 48;
  const Table table = tables.tables[work.index];
  if (table.is_cached()) {
    std::copy(keys.begin(), keys.end(), work.slots());
    return;
  }
  uint32_t* directory = tables.directory + table.first_entry;
  uint32_t* changed = tables.changed + table.first_entry / 32;
  const uint32_t old_rows = tables.row_counts[work.index];
  uint32_t new_rows = 0;
  uint32_t* const slots = work.slots();
  // No store's place depends on what is fetched, so no miss holds up the next.
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint32_t later = keys[std::min(i + kLookAhead, keys.size() - 1)];
    __builtin_prefetch(directory + later);
    __builtin_prefetch(changed + later / 32);
    const uint32_t key = keys[i];
    changed[key / 32] |= 1U << key % 32;
    slots[i] = directory[key];
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto is_new = static_cast<uint32_t>(slots[i] == 0);
    slots[i] += (-is_new & (old_rows + new_rows + 1)) - 1;
    keys[new_rows] = keys[i];
    new_rows += is_new;
  }
  for (uint32_t i = 0; i < new_rows; ++i) {
    InitializeRow(table, rules, keys[i], tables.Row(table, old_rows + i), 0, 1);
    directory[keys[i]] = old_rows + i + 1;
  }
  tables.row_counts[work.index] = old_rows + new_rows;
}

HWY_NOINLINE void ListUses(const TableSet tables, const KeyBatch batch, const KeyGroups groups,
                           const Work work) {
  const uint32_t* numbers = work.numbers();
  ForEachUse(tables, work.index, batch, groups.slots,
             [&](uint32_t position, uint32_t segment, uint32_t place) __attribute__((always_inline)) {
               const uint32_t number = *numbers++;
               if (number == kNone) [[unlikely]] {
                 if (groups.slots != nullptr) groups.slots[place] = kNoSlot;
                 return;
               }
               if (groups.slots != nullptr) groups.slots[place] = work.slots()[number];
               const uint32_t use = work.tallies()[number]++;
               groups.examples[use] = batch.SegmentOf(position, segment);
               if (batch.weights != nullptr) groups.weights[use] = batch.WeightOf(position);
             });
}

// The same for single keys without weights, in loops that each write one array.
HWY_NOINLINE void ListSingleUses(const KeyGroups groups, const Work work, uint32_t first_place,
                                 uint32_t first_row) {
  const uint32_t* const numbers = work.numbers();
  for (uint32_t example = 0; example < work.count; ++example) {
    if (numbers[example] != kNone) [[likely]]
      groups.examples[work.tallies()[numbers[example]]++] = example;
  }
  const uint32_t* const slots = work.slots();
  for (uint32_t i = 0; groups.slots != nullptr && i < work.count; ++i)
    groups.slots[size_t{first_place} + i] = numbers[i] == kNone ? kNoSlot : slots[numbers[i]];
  if (groups.row_numbers == nullptr) return;
  std::transform(numbers, numbers + work.count, groups.row_numbers + first_place,
                 [first_row](uint32_t number) { return number == kNone ? kNoSlot : first_row + number; });
}

void GroupTable(const TableSet& tables, const RowRules& rules, const KeyBatch& batch, const KeyGroups& groups,
                int index, uint32_t first, std::span<uint64_t> scratch) {
  const Work work{index, static_cast<uint32_t>(scratch.size() / 2), first,
                  reinterpret_cast<uint32_t*>(scratch.data())};
  uint32_t* keys = groups.examples + first;  // Free until the uses are listed.
  const uint32_t distinct = NumberKeys(tables, batch, work, keys);
  const uint32_t first_row = std::atomic_ref(*groups.row_count).fetch_add(distinct);
  const Table& table = tables.tables[index];
  for (uint32_t i = 0; table.is_half && i < distinct; ++i) {
    groups.row_seeds[first_row + i] = tables.RowSeed(table, keys[i]);
  }
  FindSlots(tables, rules, work, {keys, distinct});
  RowUses* rows = groups.rows + first_row;
  for (uint32_t i = 0, begin = first; i < distinct; ++i) {
    const uint32_t end = begin + std::exchange(work.tallies()[i], begin);
    rows[i] = {static_cast<uint32_t>(index), work.slots()[i], begin, end};
    begin = end;
  }
  if (table.feature >= batch.single_tables || batch.weights != nullptr || batch.segments != nullptr)
    return ListUses(tables, batch, groups, work);
  ListSingleUses(groups, work, batch.SingleSlotPlace(0, table.feature), first_row);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(GroupTable);

void GroupKeys(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
               const KeyGroups& groups, std::span<uint64_t> scratch) {
  *groups.row_count = 0;
  if (batch.key_count == 0) return;
  std::atomic<uint32_t> keys_placed = 0;
  ForEachTable(pool, tables.count, batch.key_count, [&](int table) {
    const uint32_t count = CountKeys(tables, table, batch);
    const uint32_t first = keys_placed.fetch_add(count);
    HWY_DYNAMIC_DISPATCH(GroupTable)
    (tables, rules, batch, groups, table, first, scratch.subspan(2 * size_t{first}, 2 * size_t{count}));
  });
}

}  // namespace tessera::cpu
#endif
