// Looks up and pools bags.
#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Keys are resolved this many at a time, in three sweeps (directory, rows, sums), so that the cache misses of
// each sweep overlap.
constexpr int kLookupsPerSweep = 256;

struct Lookup {
  const Table* table;
  const uint32_t* entry;  // In the directory.
  const float* row;       // Null for a key without one.
  float* sum;
  float* wide_sum;
  float weight;
};

void AddLookups(const TableSet tables, std::span<Lookup> lookups) {
  for (Lookup& lookup : lookups) {
    const Table& table = *lookup.table;
    lookup.row = *lookup.entry == 0 ? nullptr : tables.Row(table, *lookup.entry - 1);
    if (lookup.row != nullptr) PrefetchFloats(lookup.row, table.dim + table.wide);
  }
  for (const Lookup lookup : lookups) {
    const Table& table = *lookup.table;
    if (lookup.row == nullptr) [[unlikely]] {
      const uint64_t key = lookup.entry - tables.directory - table.first_key;
      for (int c = 0; c < table.dim; ++c) lookup.sum[c] += lookup.weight * InitialEmbedding(table, key, c);
      continue;
    }
    if (table.wide != 0) *lookup.wide_sum += lookup.weight * lookup.row[table.dim];
    AddScaled(lookup.row, lookup.weight, table.dim, lookup.sum);
  }
}

// Goes example by example, so that keys are read and sums are written in the order of memory.
void PoolExamples(const TableSet tables, const KeyBatch batch, const PoolOperands op, int begin, int end) {
  std::array<Lookup, kLookupsPerSweep> lookups;
  size_t count = 0;
  for (int example = begin; example < end; ++example) {
    float* input = op.input.Row(example);
    float* wide_terms = op.wide_terms.Row(example);
    std::fill_n(input, op.number_column, 0.0F);
    std::copy_n(op.numbers.Row(example), op.numbers.columns, input + op.number_column);
    std::fill_n(wide_terms, op.wide_terms.columns, 0.0F);
    for (int index = 0; index < tables.count; ++index) {
      const Table& table = tables.tables[index];
      const Bag bag = batch.BagOf(example, index);
      Lookup lookup{&table,
                    nullptr,
                    nullptr,
                    input + table.input_column,
                    table.wide != 0 ? wide_terms + index : nullptr,
                    PoolingWeight(table, bag)};
      for (uint32_t i = bag.begin; i < bag.end && batch.keys[i] != kNoKey; ++i) {
        lookup.entry = tables.directory + table.first_key + batch.keys[i];
        __builtin_prefetch(lookup.entry);
        lookups[count++] = lookup;
        if (count == lookups.size()) AddLookups(tables, {lookups.data(), std::exchange(count, 0)});
      }
    }
  }
  AddLookups(tables, {lookups.data(), count});
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(PoolExamples);

void Pool(ThreadPool& pool, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  constexpr int64_t kKeysPerTask = 2048;
  const int64_t grain = CeilDiv<int64_t>(kKeysPerTask * batch.examples, batch.key_count + 1);
  pool.ParallelRanges(batch.examples, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(PoolExamples)(tables, batch, op, static_cast<int>(begin), static_cast<int>(end));
  });
}

}  // namespace tessera::cpu
#endif
