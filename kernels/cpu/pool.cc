// Looks up and pools bags, for this rank's examples or for other ranks.
#include <algorithm>
#include <array>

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

// Rounds as if the row existed, which in a cache it does.
HWY_NOINLINE void AddInitialEmbedding(const Table table, uint64_t key, float weight, float* sum) {
  std::array<float, 64> piece;
  for (int first = 0; first < table.dim; first += piece.size()) {
    const int width = std::min<int>(piece.size(), table.dim - first);
    for (int c = 0; c < width; ++c) piece[c] = InitialEmbedding(table, key, first + c);
    AddScaled(piece.data(), weight, width, sum + first);
  }
}

// WithCommonWidth, which also tells `body` whether the rows have 16 bits.
template <typename Body>
HWY_INLINE void WithRowShape(const TableSet& tables, const Body& body) {
  WithCommonWidth(tables, [&](auto width) {
    if (tables.count > 0 && tables.tables[0].is_half) return body(width, std::true_type());
    body(width, std::false_type());
  });
}

// While `bag` is summed, the rows of a later example's bag are fetched, and the directory entries of a still
// later one. Their cache misses then overlap with each other and with the work. `weights` are the bag's, or
// null.
template <int Width, bool IsHalf>
HWY_INLINE void PoolBag(const TableSet& tables, const Table& table, const uint64_t* keys, Bag bag, Bag next,
                        Bag after_next, const float* weights, float* sum, float* wide_term) {
  const int dim = Width == kAnyWidth ? table.dim : Width;
  const int floats = IsHalf ? CeilDiv(dim, 2) : dim;
  for (uint32_t i = after_next.begin; i < after_next.end && !table.is_cached(); ++i) {
    if (keys[i] != kNoKey) __builtin_prefetch(tables.directory + table.first_entry + keys[i]);
  }
  for (uint32_t i = next.begin; i < next.end; ++i) {
    const uint32_t slot = keys[i] == kNoKey ? kNoSlot : tables.Slot(table, keys[i]);
    if (slot != kNoSlot) PrefetchFloats(tables.Row(table, slot), floats + 1);
  }
  const float share = PoolingWeight(table, bag);
  float wide = 0;
  SetZero(dim, sum);
  for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) {
    const float weight = weights == nullptr ? share : share * weights[i - bag.begin];
    const uint32_t slot = tables.Slot(table, keys[i]);
    if (slot == kNoSlot) [[unlikely]] {
      AddInitialEmbedding(table, keys[i], weight, sum);
      continue;
    }
    const float* row = tables.Row(table, slot);
    if (table.wide != 0) wide += weight * row[floats];
    if constexpr (IsHalf) {
      AddScaled(Halves(row), weight, dim, sum);
    } else {
      AddScaled(row, weight, dim, sum);
    }
  }
  if (wide_term != nullptr) *wide_term = wide;
}

// Goes example by example, so that keys are read and sums are written in the order of memory.
template <int Width, bool IsHalf>
void PoolWithWidth(const TableSet tables, const KeyBatch batch, const PoolOperands op, int begin, int end) {
  constexpr int kKeysAhead = 16;
  const int distance = CeilDiv<int64_t>(int64_t{kKeysAhead} * batch.examples, batch.key_count + 1);
  for (int example = begin; example < end; ++example) {
    const int next = std::min(example + distance, batch.examples - 1);
    const int after_next = std::min(next + distance, batch.examples - 1);
    float* input = op.input.Row(example);
    const auto pool_table = [&](int index) __attribute__((always_inline)) {
      const Table table = tables.tables[index];
      const Bag bag = batch.BagOf(example, index);
      PoolBag<Width, IsHalf>(tables, table, batch.keys, bag, batch.BagOf(next, index),
                             batch.BagOf(after_next, index), batch.WeightsOf(bag, index),
                             input + table.input_column,
                             op.wide_terms.columns > 0 ? op.wide_terms.Row(example) + index : nullptr);
    };
    // Two loops, so that the first is compiled for bags of exactly one key.
    for (int index = 0; index < batch.single_tables; ++index) pool_table(index);
    for (int index = batch.single_tables; index < tables.count; ++index) pool_table(index);
    std::copy_n(op.numbers.Row(example), op.numbers.columns, input + op.number_column);
  }
}

void PoolExamples(const TableSet& tables, const KeyBatch& batch, const PoolOperands& op, int begin, int end) {
  WithRowShape(tables, [&](auto width, auto is_half) {
    PoolWithWidth<decltype(width)::value, decltype(is_half)::value>(tables, batch, op, begin, end);
  });
}

// Serves the requests of one table that start in [begin, end). Its keys end at `last`.
template <int Width, bool IsHalf>
void GatherFromTable(const TableSet tables, const Table table, const KeyBatch requests, uint32_t begin,
                     uint32_t end, uint32_t last, float* replies) {
  constexpr uint32_t kKeysAhead = 12;
  const auto later = [&](Bag bag) {
    return Bag{std::min(bag.begin + kKeysAhead, last), std::min(bag.end + kKeysAhead, last)};
  };
  for (Bag bag{begin, begin}; bag.begin < end; bag.begin = bag.end) {
    const uint32_t user = requests.users[bag.begin];
    while (bag.end < last && requests.users[bag.end] == user) ++bag.end;
    PoolBag<Width, IsHalf>(tables, table, requests.keys, bag, later(bag), later(later(bag)),
                           requests.WeightsOf(bag, 0), replies + user - table.dim,
                           table.wide != 0 ? replies + user : nullptr);
  }
}

void GatherRange(const TableSet& tables, const KeyBatch& requests, uint32_t begin, uint32_t end,
                 float* replies) {
  for (int index = 0; index < tables.count; ++index) {
    const Bag keys = requests.BagOf(0, index);
    uint32_t first = std::max(begin, keys.begin);
    // A request belongs to the range in which it starts.
    while (first > keys.begin && first < keys.end && requests.users[first] == requests.users[first - 1])
      ++first;
    WithRowShape(tables, [&](auto width, auto is_half) {
      GatherFromTable<decltype(width)::value, decltype(is_half)::value>(
          tables, tables.tables[index], requests, first, std::min(end, keys.end), keys.end, replies);
    });
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(PoolExamples);
HWY_EXPORT(GatherRange);

constexpr int64_t kKeysPerTask = 2048;

void Pool(ThreadPool& pool, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  const int64_t grain = CeilDiv<int64_t>(kKeysPerTask * batch.examples, batch.key_count + 1);
  pool.ParallelRanges(batch.examples, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(PoolExamples)(tables, batch, op, static_cast<int>(begin), static_cast<int>(end));
  });
}

void Gather(ThreadPool& pool, const TableSet& tables, const KeyBatch& requests, float* replies) {
  pool.ParallelRanges(requests.key_count, kKeysPerTask, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(GatherRange)(tables, requests, begin, end, replies);
  });
}

}  // namespace tessera::cpu
#endif
