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

template <bool IsHalf>
HWY_INLINE void AddEmbedding(const float* row, float weight, int dim, float* sum) {
  if constexpr (IsHalf) {
    AddScaled(Halves(row), weight, dim, sum);
  } else {
    AddScaled(row, weight, dim, sum);
  }
}

HWY_INLINE void PrefetchEntry(const TableSet& tables, const Table& table, uint64_t key) {
  if (key != kNoKey && !table.is_cached()) __builtin_prefetch(tables.directory + table.first_entry + key);
}

HWY_INLINE uint32_t SlotOf(const TableSet& tables, const Table& table, uint64_t key) {
  return key == kNoKey ? kNoSlot : tables.Slot(table, key);
}

// While `bag` is summed, the rows of a later example's bag are fetched, and the slots or directory entries of
// a still later one. Their cache misses then overlap with each other and with the work. `weights` are the
// bag's, or null.
template <int Width, bool IsHalf, bool HasSlots>
HWY_INLINE void PoolBag(const TableSet& tables, const Table& table, const KeyBatch& batch, Bag bag, Bag next,
                        Bag after_next, const float* weights, float* embedding, float* wide_term) {
  const int dim = Width == kAnyWidth ? table.dim : Width;
  const int floats = IsHalf ? CeilDiv(dim, 2) : dim;
  for (uint32_t i = after_next.begin; !HasSlots && i < after_next.end; ++i)
    PrefetchEntry(tables, table, batch.keys[i]);
  if (HasSlots) Prefetch(batch.slots + after_next.begin, static_cast<int>(after_next.end - after_next.begin));
  for (uint32_t i = next.begin; i < next.end; ++i) {
    const uint32_t slot = HasSlots ? batch.slots[i] : SlotOf(tables, table, batch.keys[i]);
    if (slot != kNoSlot) Prefetch(tables.Row(table, slot), floats + 1);
  }
  // A sum of its own stays in registers.
  constexpr bool kIsLocal = HasSlots && Width > 0;
  std::array<float, kIsLocal ? Width : 1> local;
  float* sum = kIsLocal ? local.data() : embedding;
  const float share = PoolingWeight(table, bag.end - bag.begin);
  float wide = 0;
  SetZero(dim, sum);
  for (uint32_t i = bag.begin; i < bag.end; ++i) {
    const float weight = weights == nullptr ? share : share * weights[i - bag.begin];
    const uint32_t slot = HasSlots ? batch.slots[i] : SlotOf(tables, table, batch.keys[i]);
    if (slot == kNoSlot) [[unlikely]] {
      if (!HasSlots && batch.keys[i] != kNoKey) AddInitialEmbedding(table, batch.keys[i], weight, sum);
      continue;
    }
    const float* row = tables.Row(table, slot);
    if (table.wide != 0) wide += weight * row[floats];
    AddEmbedding<IsHalf>(row, weight, dim, sum);
  }
  if constexpr (kIsLocal) Copy(sum, dim, embedding);
  if (wide_term != nullptr) *wide_term = wide;
}

template <int Width, bool IsHalf, bool HasSlots>
HWY_NOINLINE void PoolBags(const TableSet tables, const KeyBatch batch, const PoolOperands op, int begin,
                           int end) {
  constexpr int kKeysAhead = 64;
  const auto distance =
      static_cast<int>(CeilDiv<int64_t>(int64_t{kKeysAhead} * batch.examples * batch.bag_tables,
                                        int64_t{batch.key_count} - batch.SingleKeys() + 1));
  for (int feature = batch.single_tables; feature < tables.count; ++feature) {
    const Table table = tables.tables[feature];
    for (int example = begin; example < end; ++example) {
      const int next = std::min(example + distance, end - 1);
      const int after_next = std::min(next + distance, end - 1);
      const Bag bag = batch.BagOf(example, feature);
      if (Width > 0) Prefetch(op.input.Row(next) + table.input_column, Width);
      PoolBag<Width, IsHalf, HasSlots>(
          tables, table, batch, bag, batch.BagOf(next, feature), batch.BagOf(after_next, feature),
          batch.WeightsOf(bag, feature), op.input.Row(example) + table.input_column,
          op.wide_terms.rows > 0 ? op.wide_terms.Row(feature) + example : nullptr);
    }
  }
}

// Their part of the input stays in cache while one feature after another fills it.
constexpr int kExamplesAtOnce = 64;

// The slots of one feature's single keys: the batch's own, or else found and put in `scratch`.
HWY_INLINE const uint32_t* SingleSlots(const TableSet& tables, const KeyBatch& batch, int feature, int begin,
                                       int count, uint32_t* scratch) {
  if (batch.slots != nullptr) return batch.slots + batch.SingleSlotPlace(begin, feature);
  const Table table = tables.tables[feature];
  for (int i = 0; i < count; ++i)
    scratch[i] = SlotOf(tables, table, batch.keys[batch.BagOf(begin + i, feature).begin]);
  return scratch;
}

// While one feature's rows are copied, those of the next are fetched, and so are their places in the input.
template <int Width, bool IsHalf>
HWY_NOINLINE void PoolSingles(const TableSet tables, const KeyBatch batch, const PoolOperands op, int begin,
                              int count) {
  std::array<std::array<uint32_t, kExamplesAtOnce>, 2> scratch;
  const uint32_t* next_slots = SingleSlots(tables, batch, 0, begin, count, scratch[0].data());
  for (int feature = 0; feature < batch.single_tables; ++feature) {
    const uint32_t* slots = next_slots;
    const int next_feature = std::min(feature + 1, batch.single_tables - 1);
    if (next_feature > feature)
      next_slots = SingleSlots(tables, batch, next_feature, begin, count, scratch[next_feature % 2].data());
    const Table table = tables.tables[feature];
    const Table next = tables.tables[next_feature];
    const int dim = Width == kAnyWidth ? table.dim : Width;
    const int floats = IsHalf ? CeilDiv(dim, 2) : dim;
    std::array<float, kExamplesAtOnce> unused;
    float* wide = op.wide_terms.rows > 0 ? op.wide_terms.Row(feature) + begin : unused.data();
    for (int i = 0; i < count; ++i) {
      if (Width != 0 && next_slots[i] != kNoSlot) {
        Prefetch(tables.Row(next, next_slots[i]), (Width == kAnyWidth ? next.EmbeddingFloats() : floats) + 1);
      }
      if (Width != 0) Prefetch(op.input.Row(begin + i) + next.input_column, 1);
      float* embedding = op.input.Row(begin + i) + table.input_column;
      if (slots[i] == kNoSlot) [[unlikely]] {
        const uint64_t key = batch.keys[batch.BagOf(begin + i, feature).begin];
        SetZero(dim, embedding);
        if (key != kNoKey) AddInitialEmbedding(table, key, 1, embedding);
        wide[i] = 0;
        continue;
      }
      const float* row = tables.Row(table, slots[i]);
      wide[i] = table.wide != 0 ? row[floats] : 0;
      if constexpr (IsHalf) {
        SetZero(dim, embedding);
        AddEmbedding<true>(row, 1, dim, embedding);
      } else {
        Copy(row, dim, embedding);
      }
    }
  }
}

template <int Width, bool IsHalf>
void PoolWithWidth(const TableSet& tables, const KeyBatch& batch, const PoolOperands& op, int begin,
                   int end) {
  for (int first = begin; first < end && batch.single_tables > 0; first += kExamplesAtOnce) {
    PoolSingles<Width, IsHalf>(tables, batch, op, first, std::min(kExamplesAtOnce, end - first));
  }
  (batch.slots != nullptr ? PoolBags<Width, IsHalf, true> : PoolBags<Width, IsHalf, false>)(tables, batch, op,
                                                                                            begin, end);
  for (int example = begin; example < end; ++example) {
    Copy(op.numbers.Row(example), op.numbers.columns, op.input.Row(example) + op.number_column);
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
    const uint32_t segment = requests.segments[bag.begin];
    while (bag.end < last && requests.segments[bag.end] == segment) ++bag.end;
    PoolBag<Width, IsHalf, false>(tables, table, requests, bag, later(bag), later(later(bag)),
                                  requests.WeightsOf(bag, 0), replies + segment - table.dim,
                                  table.wide != 0 ? replies + segment : nullptr);
  }
}

void GatherRange(const TableSet& tables, const KeyBatch& requests, uint32_t begin, uint32_t end,
                 float* replies) {
  for (int index = 0; index < tables.count; ++index) {
    const Bag keys = requests.BagOf(0, index);
    uint32_t first = std::max(begin, keys.begin);
    // A request belongs to the range in which it starts.
    while (first > keys.begin && first < keys.end && requests.segments[first] == requests.segments[first - 1])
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
  // Whole cache lines of wide terms, and enough examples to fetch ahead for.
  constexpr int64_t kExampleMultiple = 32;
  const int64_t grain =
      RoundUp(CeilDiv<int64_t>(kKeysPerTask * batch.examples, batch.key_count + 1), kExampleMultiple);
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
