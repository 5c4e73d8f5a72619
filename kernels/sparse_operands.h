// What the table operations of a Backend work on. All pointers are to device memory.
//
// A table maps keys in [0, key_count) to rows. A row exists only once training has touched it: the directory
// then gives its slot, and slots are packed in the order of first touch. A cached table has no
// directory here: the host puts a batch's rows into slots, and replaces its keys by them. If its rows have 16
// bits, it has an entry for each slot instead, with the RowSeed of the row that is there.
//
// A batch has a list of keys for each example and feature. Most tables have one feature, and a shared table
// has one for each of its columns.
#pragma once

#include <cstdint>

#include "kernels/dense_operands.h"
#include "kernels/formulas/half.h"
#include "kernels/formulas/keyed_random.h"
#include "kernels/formulas/optimizer.h"
#include "kernels/row_layout.h"

namespace tessera {

// In place of a single key: the example has no value, and pools to zeros.
inline constexpr uint64_t kNoKey = ~uint64_t{0};
inline constexpr uint32_t kNoSlot = ~uint32_t{0};
// One row's gradient lives on a CPU thread's stack.
inline constexpr int kMaxEmbeddingDim = 1 << 15;

// A GPU has loops for each class of width: three for tables that are not aligned, and six for those that are.
TESSERA_HOST_DEVICE constexpr int WidthClassOf(int dim, bool is_aligned) {
  if (!is_aligned) return dim <= 4 ? 0 : dim <= 32 ? 1 : 2;
  int index = 3;
  for (int widest = 8; widest <= 128; widest *= 2) index += dim > widest ? 1 : 0;
  return index;
}

// All of a row is floats, but that the embedding may be halves, padded with a zero to whole floats.
struct alignas(16) Table {
  uint64_t first_id = 0;     // Added to its keys, sets them apart from those of other tables.
  uint64_t first_entry = 0;  // Where its part of the directory starts.
  uint64_t seed = 0;
  uint32_t key_count = 0;
  // A rank may hold part of a table: its key k is then the whole table's key_offset + k * key_step.
  uint32_t key_offset = 0;
  uint32_t key_step = 1;
  uint32_t cache_slots = 0;  // Above 0 if it is cached. Tables may share them.
  int next_feature = -1;     // Only in TableSet::sparse_features: the next of the same table.
  float initial_range = 0;

  uint64_t first_value = 0;  // Where its rows start, in floats.
  int dim = 0;
  int wide = 0;        // 0 or 1
  int row_floats = 0;  // As stored.
  RowLayout layout;
  int feature = 0;         // The first of its features.
  int input_column = 0;    // Where its embedding goes in the first layer's input.
  bool mean = false;       // Whether a bag is averaged rather than summed.
  bool is_half = false;    // The same in all tables of a set.
  bool is_shared = false;  // If so, input_column and mean count only in TableSet::sparse_features.
  // On a GPU: the rows, and the embeddings of all its features in the operands, start at borders of quads.
  bool is_aligned = false;

  TESSERA_HOST_DEVICE int width_class() const { return WidthClassOf(dim, is_aligned); }
  TESSERA_HOST_DEVICE bool is_cached() const { return cache_slots > 0; }
  // A batch's keys are below this.
  TESSERA_HOST_DEVICE uint32_t KeyLimit() const { return is_cached() ? cache_slots : key_count; }
  TESSERA_HOST_DEVICE uint64_t WholeKey(uint64_t key) const { return key_offset + key * key_step; }
  TESSERA_HOST_DEVICE int EmbeddingFloats() const { return is_half ? CeilDiv(dim, 2) : dim; }
  TESSERA_HOST_DEVICE int WeightFloats() const { return EmbeddingFloats() + wide; }
  // What the rounding of a 16-bit row follows from, with the step and the column.
  TESSERA_HOST_DEVICE uint32_t RowSeed(uint64_t whole_key) const {
    return static_cast<uint32_t>(KeyedRandom(~seed, whole_key));
  }
};

struct TableSet {
  const Table* tables = nullptr;
  int count = 0;
  int min_dim = 0;
  int max_dim = 0;
  uint64_t total_ids = 0;
  uint32_t* directory = nullptr;   // Slot + 1, so that fresh zero pages mean "no row".
  uint32_t* row_counts = nullptr;  // [count]: slots in use.
  float* values = nullptr;
  // A bit for each entry of the directory, which grouping sets. No two tables share a word.
  uint32_t* changed = nullptr;
  // For each feature, a copy of its table with its own input_column and mean.
  const Table* sparse_features = nullptr;
  int feature_count = 0;
  uint32_t width_classes = 0;  // A bit for each that a table has.

  // As Backend::Pool takes them: to it, each feature is a table.
  TableSet ByFeature() const {
    TableSet set = *this;
    set.tables = sparse_features;
    set.count = feature_count;
    return set;
  }
  // A use of a shared table is known by its example and its feature together.
  TESSERA_HOST_DEVICE uint32_t SegmentOf(const Table& table, int example, int feature) const {
    return table.is_shared ? example * feature_count + feature : example;
  }
  TESSERA_HOST_DEVICE int ExampleOf(uint32_t shared_segment) const {
    return static_cast<int>(shared_segment / feature_count);
  }
  TESSERA_HOST_DEVICE int FeatureOf(uint32_t shared_segment) const {
    return static_cast<int>(shared_segment % feature_count);
  }

  TESSERA_HOST_DEVICE uint32_t Slot(const Table& table, uint64_t key) const {
    return table.is_cached() ? static_cast<uint32_t>(key) : directory[table.first_entry + key] - 1;
  }
  TESSERA_HOST_DEVICE float* Row(const Table& table, uint32_t slot) const {
    return values + table.first_value + static_cast<uint64_t>(slot) * table.layout.pitch;
  }
  TESSERA_HOST_DEVICE uint32_t RowSeed(const Table& table, uint64_t key) const {
    return table.is_cached() ? directory[table.first_entry + key] : table.RowSeed(table.WholeKey(key));
  }
};

// `tables` are on the host.
template <typename Tables>
uint32_t WidthClassesOf(const Tables& tables) {
  uint32_t classes = 0;
  for (const Table& table : tables) classes |= 1U << table.width_class();
  return classes;
}

struct RowRules {
  UpdateRule embedding;
  UpdateRule wide;
};

TESSERA_HOST_DEVICE HalfBits* Halves(float* row) { return reinterpret_cast<HalfBits*>(row); }
TESSERA_HOST_DEVICE const HalfBits* Halves(const float* row) {
  return reinterpret_cast<const HalfBits*>(row);
}
TESSERA_HOST_DEVICE float EmbeddingAt(const Table& table, const float* row, int column) {
  return table.is_half ? FromHalf(Halves(row)[column]) : row[column];
}

// The seed of the KeyedNoise by which a step rounds the columns of a row.
TESSERA_HOST_DEVICE uint32_t RoundingSeed(const RowRules& rules, uint32_t row_seed) {
  return static_cast<uint32_t>(KeyedRandom(row_seed, rules.embedding.step));
}

TESSERA_HOST_DEVICE float* EmbeddingState(const Table& table, float* row) {
  return row + table.layout.state_start;
}
TESSERA_HOST_DEVICE float* WideState(const Table& table, float* row) {
  return row + table.layout.wide_state_start;
}

// What an embedding holds until it is trained. Wide weights start at zero.
TESSERA_HOST_DEVICE float InitialEmbedding(const Table& table, uint64_t key, int column) {
  const float value =
      table.initial_range * KeyedUniform(KeyedRandom(table.seed, table.WholeKey(key)), column);
  return table.is_half ? FromHalf(NearestHalf(value)) : value;
}

// Sets the optimizer state to go with a row's weights. `lanes` callers share the work, each with its own
// `lane`.
TESSERA_HOST_DEVICE void InitializeRowState(const Table shape, const RowRules& rules, float* row, int lane,
                                            int lanes) {
  const UpdateRule rule = rules.embedding;  // A copy cannot alias `row`, so the loop vectorizes.
  const int columns = StatePlanes(rule.kind) > 0 ? shape.dim : StateFloats(rule.kind, shape.dim);
  for (int c = lane; c < columns; c += lanes) {
    InitializeState(rule, EmbeddingAt(shape, row, c), EmbeddingState(shape, row), c, shape.dim);
  }
  if (shape.wide != 0 && lane == 0)
    InitializeState(rules.wide, row[shape.EmbeddingFloats()], WideState(shape, row), 0, 1);
}

// Fills a new row, in the same way.
TESSERA_HOST_DEVICE void InitializeRow(const Table& table, const RowRules& rules, uint64_t key, float* row,
                                       int lane, int lanes) {
  const Table shape = table;  // A copy cannot alias `row`, which keeps the key's hash out of the loop.
  if (shape.is_half) {
    for (int c = lane; c < 2 * shape.EmbeddingFloats(); c += lanes) {
      Halves(row)[c] = c < shape.dim ? NearestHalf(InitialEmbedding(shape, key, c)) : 0;
    }
  } else {
    for (int c = lane; c < shape.dim; c += lanes) row[c] = InitialEmbedding(shape, key, c);
  }
  if (shape.wide != 0 && lane == 0) row[shape.EmbeddingFloats()] = 0;
  InitializeRowState(shape, rules, row, lane, lanes);
}

// A row that comes into a slot of a cached table. Its key is the whole table's.
struct NewRow {
  uint64_t key;
  uint32_t table : 31;
  uint32_t is_copied : 1;  // From another tier. Otherwise it is to be filled.
  uint32_t slot;
};

TESSERA_HOST_DEVICE void CreateRow(const TableSet& tables, const RowRules& rules, NewRow row, int lane,
                                   int lanes) {
  Table whole = tables.tables[row.table];
  whole.key_offset = 0;
  whole.key_step = 1;
  if (whole.is_half && lane == 0) tables.directory[whole.first_entry + row.slot] = whole.RowSeed(row.key);
  if (row.is_copied == 0) InitializeRow(whole, rules, row.key, tables.Row(whole, row.slot), lane, lanes);
}

// Copies rows between a cache on a GPU and a packed array in staging memory.
struct RowCopies {
  struct Move {
    uint32_t from;
    uint32_t to;
  };

  const float* from = nullptr;
  float* to = nullptr;
  bool is_upward = false;  // To the GPU.
  int row_floats = 0;
  RowLayout layout;  // On the GPU.
  const Move* moves = nullptr;
  uint32_t count = 0;
};

// The wide weight after a step, which updates `state`.
template <bool IsPlain>
TESSERA_HOST_DEVICE float NextWideWeight(const UpdateRule& wide, float gradient, float weight, float* state) {
  if constexpr (!IsPlain) gradient = PenalizedGradient(wide, gradient, weight);
  const UpdateRule rule = IsPlain ? wide : ClippingRule(wide, fabsf(gradient));
  WithElementwiseRule(rule.kind, [&](auto kind) {
    weight = UpdatedWeight<decltype(kind)::value, !IsPlain>(rule, gradient, weight, state, 0, 1);
  });
  return weight;
}

// Positions in KeyBatch::keys.
struct Bag {
  uint32_t begin;
  uint32_t end;
};

// The keys of a batch. The first `single_tables` features take one key from each example, and each is its
// table's only one. The others take a bag.
struct KeyBatch {
  int examples = 0;
  int single_tables = 0;
  int bag_tables = 0;
  uint32_t key_count = 0;
  const uint64_t* keys = nullptr;        // [examples, single_tables], then the keys of the bags.
  const uint32_t* bag_starts = nullptr;  // [examples, bag_tables], then the end; counted from the first bag.
  // Optional, [key_count]: the example that each key counts as, in place of its own.
  const uint32_t* segments = nullptr;
  // Optional: a factor on the row of each key of the bags; counted from the first bag.
  const float* weights = nullptr;
  // Optional: KeyGroups::slots, which spares Backend::Pool the directory.
  const uint32_t* slots = nullptr;
  // On a GPU, in place of `keys`: their lower halves.
  const uint32_t* narrow_keys = nullptr;

  TESSERA_HOST_DEVICE uint32_t SingleKeys() const { return static_cast<uint32_t>(examples * single_tables); }
  // On a GPU `key_count` may be higher, so that one graph serves bags of any size.
  TESSERA_HOST_DEVICE uint32_t KeysInUse() const {
    return bag_tables == 0 ? key_count
                           : SingleKeys() + bag_starts[static_cast<int64_t>(examples) * bag_tables];
  }
  TESSERA_HOST_DEVICE uint64_t KeyAt(uint32_t position) const {
    if (narrow_keys == nullptr) return keys[position];
    const uint32_t key = narrow_keys[position];
    return key == static_cast<uint32_t>(kNoKey) ? kNoKey : key;
  }
  TESSERA_HOST_DEVICE float WeightOf(uint32_t position) const {
    return weights == nullptr || position < SingleKeys() ? 1.0F : weights[position - SingleKeys()];
  }
  // Those of a bag of `feature`; null if it has none.
  TESSERA_HOST_DEVICE const float* WeightsOf(Bag bag, int feature) const {
    return weights == nullptr || feature < single_tables ? nullptr : weights + (bag.begin - SingleKeys());
  }
  TESSERA_HOST_DEVICE uint32_t SegmentOf(uint32_t position, uint32_t own) const {
    return segments == nullptr ? own : segments[position];
  }
  // In `slots`, single keys go feature by feature. A bag's keys keep their positions.
  TESSERA_HOST_DEVICE uint32_t SingleSlotPlace(int example, int feature) const {
    return feature * examples + example;
  }
  TESSERA_HOST_DEVICE Bag BagOf(int example, int feature) const {
    if (feature < single_tables) {
      const auto position = static_cast<uint32_t>(example * single_tables + feature);
      return {position, position + 1};
    }
    const int bag = example * bag_tables + feature - single_tables;
    return {SingleKeys() + bag_starts[bag], SingleKeys() + bag_starts[bag + 1]};
  }
  TESSERA_HOST_DEVICE uint32_t BagSize(int example, int feature) const {
    if (feature < single_tables) return 1;
    const uint32_t* starts = bag_starts + (example * bag_tables + feature - single_tables);
    return starts[1] - starts[0];
  }
};

// Calls body(bag, segment) for each bag of table number `index`. For the host: all must be in its memory.
template <typename Body>
[[gnu::always_inline]] inline void ForEachBag(const TableSet& tables, int index, const KeyBatch& batch,
                                              const Body& body) {
  const Table table = tables.tables[index];
  for (int feature = table.feature; feature >= 0;
       feature = table.is_shared ? tables.sparse_features[feature].next_feature : -1) {
    for (int example = 0; example < batch.examples; ++example) {
      body(batch.BagOf(example, feature), tables.SegmentOf(table, example, feature));
    }
  }
}

// The share of each key of a bag in its pooled value, before the key's own weight.
TESSERA_HOST_DEVICE float PoolingWeight(const Table& table, uint32_t bag_size) {
  return table.mean && bag_size > 0 ? 1.0F / static_cast<float>(bag_size) : 1.0F;
}

// A distinct row of a batch, and the range of KeyGroups::examples that lists who uses it.
struct alignas(16) RowUses {
  uint32_t table;
  uint32_t slot;
  uint32_t begin;
  uint32_t end;
};

// A batch's keys, grouped by row. Rows come in any order; that of a row's uses depends on the batch alone,
// which fixes the order of every sum.
struct KeyGroups {
  RowUses* rows = nullptr;        // [key capacity]
  uint32_t* row_count = nullptr;  // [1]
  uint32_t* examples = nullptr;   // [key capacity]: the segment of each key.
  // [key capacity / kUsesPerPartialSum]: what is left of the row at every kUsesPerPartialSum-th use. Only a
  // GPU needs it, to split hot rows.
  RowUses* chunks = nullptr;
  float* weights = nullptr;       // [key capacity]: beside `examples`. Only for a batch with weights.
  uint32_t* row_seeds = nullptr;  // [key capacity]: beside `rows`. Only for 16-bit rows.
  uint32_t* slots = nullptr;      // Optional, [key capacity]: that of each key, or kNoSlot if it is missing.
  uint32_t* row_numbers =
      nullptr;  // Optional, on a CPU: like `slots`, but the place in `rows`. Only for single keys.
};

// Whether an update is the optimizer's step alone, on floats. The kernels have faster loops for that.
inline bool IsPlainUpdate(const RowRules& rules, const KeyGroups& groups) {
  const auto is_plain = [](const UpdateRule& rule) { return !rule.Regularizes() && rule.clip_norm == 0; };
  return is_plain(rules.embedding) && is_plain(rules.wide) && groups.row_seeds == nullptr;
}

// On a GPU, the pitch of an input and of its gradient is whole quads.
struct PoolOperands {
  Matrix<const float> numbers;  // [examples, numeric features], any width: copied to `number_column`.
  int number_column = 0;
  Matrix<float> input;       // The first layer's input.
  Matrix<float> wide_terms;  // [features, examples]; no rows without a wide part.
};

struct RowGradients {
  Matrix<const float> input;  // By the first layer's input.
  Matrix<const float> logit;  // Column 0 counts.
};

}  // namespace tessera
