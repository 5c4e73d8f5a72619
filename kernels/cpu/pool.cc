// Looks up and pools bags.
#include <algorithm>
#include <array>

#include "kernels/cpu/operations.h"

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
  uint64_t key;
  const float* row;  // Null for a key without a row.
  int example;
  float weight;
  bool opens_bag;
};

// Adds up the lookups of one table.
void AddLookups(const TableSet& tables, const Table& table, std::span<Lookup> lookups, Matrix<float> input,
                float* wide_terms) {
  for (Lookup& lookup : lookups) {
    const uint32_t slot = tables.Slot(table, lookup.key);
    lookup.row = slot == kNoSlot ? nullptr : tables.Row(table, slot);
    if (lookup.row != nullptr) PrefetchFloats(lookup.row, table.dim + table.wide);
  }
  for (const Lookup& lookup : lookups) {
    float* sum = input.Row(lookup.example) + table.input_column;
    if (lookup.row == nullptr) {
      for (int c = 0; c < table.dim; ++c) {
        sum[c] = (lookup.opens_bag ? 0 : sum[c]) + lookup.weight * InitialEmbedding(table, lookup.key, c);
      }
      continue;
    }
    if (lookup.opens_bag) {
      SetScaled(lookup.row, lookup.weight, table.dim, sum);
    } else {
      AddScaled(lookup.row, lookup.weight, table.dim, sum);
    }
    if (table.wide != 0) wide_terms[lookup.example] += lookup.weight * lookup.row[table.dim];
  }
}

void PoolExamples(const TableSet& tables, const KeyBatch batch, const PoolOperands& op, int begin, int end) {
  std::array<Lookup, kLookupsPerSweep> lookups;
  for (int index = 0; index < tables.count; ++index) {
    const Table table = tables.tables[index];
    float* wide_terms = op.wide_terms.data == nullptr ? nullptr : op.wide_terms.Row(index);
    if (wide_terms != nullptr) std::fill(wide_terms + begin, wide_terms + end, 0.0F);
    size_t count = 0;
    for (int example = begin; example < end; ++example) {
      const Bag bag = batch.BagOf(example, index);
      if (bag.begin == bag.end || batch.keys[bag.begin] == kNoKey) {
        std::fill_n(op.input.Row(example) + table.input_column, table.dim, 0.0F);
        continue;
      }
      const float weight = PoolingWeight(table, bag);
      for (uint32_t i = bag.begin; i < bag.end; ++i) {
        __builtin_prefetch(tables.directory + table.first_key + batch.keys[i]);
        lookups[count++] = {batch.keys[i], nullptr, example, weight, i == bag.begin};
        if (count == lookups.size()) {
          AddLookups(tables, table, lookups, op.input, wide_terms);
          count = 0;
        }
      }
    }
    AddLookups(tables, table, {lookups.data(), count}, op.input, wide_terms);
  }
  if (op.numbers.columns == 0) return;
  for (int example = begin; example < end; ++example) {
    std::copy_n(op.numbers.Row(example), op.numbers.columns, op.input.Row(example) + op.number_column);
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(PoolExamples);

void Pool(ThreadPool& pool, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  constexpr int64_t kKeysPerTask = 2048;
  constexpr int64_t kFloatsPerLine = 16;  // Tasks then share no line of the wide terms.
  const int64_t grain =
      RoundUp(CeilDiv<int64_t>(kKeysPerTask * batch.examples, batch.key_count + 1), kFloatsPerLine);
  pool.ParallelRanges(batch.examples, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(PoolExamples)(tables, batch, op, static_cast<int>(begin), static_cast<int>(end));
  });
}

}  // namespace tessera::cpu
#endif
