// Groups a batch's keys by row with one stable sort over all tables. The only file that includes CUB, which
// is slow to compile.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/search.cuh"
#include "kernels/scratch_sizes.h"

namespace tessera::cuda {
namespace {

struct KeyPlace {
  int example;
  int feature;
};

__device__ KeyPlace PlaceOf(const KeyBatch& batch, uint32_t position) {
  const uint32_t singles = batch.SingleKeys();
  if (position < singles) {
    return {static_cast<int>(position / batch.single_tables),
            static_cast<int>(position % batch.single_tables)};
  }
  const auto bag = static_cast<int>(LastWhere(0, batch.examples * batch.bag_tables, [&](uint32_t i) {
    return batch.bag_starts[i] <= position - singles;
  }));
  return {bag / batch.bag_tables, batch.single_tables + bag % batch.bag_tables};
}

__device__ uint32_t SegmentAt(const TableSet& tables, const KeyBatch& batch, uint32_t position,
                              KeyPlace place) {
  return batch.SegmentOf(
      position, tables.SegmentOf(tables.sparse_features[place.feature], place.example, place.feature));
}

// An id is a key's place among those of all tables. A missing key gets the id after the last. Its tag is its
// segment; or in a batch with weights its position, which leads to both.
__global__ void ListIdsKernel(TableSet tables, KeyBatch batch, uint64_t* ids, uint32_t* tags,
                              uint32_t* row_count) {
  if (ThreadIndex() >= batch.key_count) return;
  const auto position = static_cast<uint32_t>(ThreadIndex());
  if (position == 0) *row_count = 0;
  if (position >= batch.KeysInUse()) {
    ids[position] = tables.total_ids;
    tags[position] = 0;
    return;
  }
  const KeyPlace place = PlaceOf(batch, position);
  const uint64_t key = batch.KeyAt(position);
  ids[position] = key == kNoKey ? tables.total_ids : tables.sparse_features[place.feature].first_id + key;
  tags[position] = batch.weights == nullptr ? SegmentAt(tables, batch, position, place) : position;
}

__device__ void ListUse(const TableSet& tables, const KeyBatch& batch, uint32_t tag, uint32_t use,
                        const KeyGroups& groups) {
  if (batch.weights == nullptr) {
    groups.examples[use] = tag;
    return;
  }
  groups.examples[use] = SegmentAt(tables, batch, tag, PlaceOf(batch, tag));
  groups.weights[use] = batch.WeightOf(tag);
}

// The uses of ids[position] from there on. Gallops, since most rows are used once or twice.
__device__ RowUses UsesFrom(const TableSet& tables, const uint64_t* ids, uint32_t count, uint32_t position) {
  const uint64_t id = ids[position];
  if (id == tables.total_ids) return {0, kNoSlot, position, position};
  uint32_t reach = 1;
  while (reach < count - position && ids[position + reach] == id) reach *= 2;
  const uint32_t last = LastWhere(position + reach / 2, position + min(reach, count - position),
                                  [&](uint32_t i) { return ids[i] == id; });
  const uint32_t table =
      LastWhere(0, tables.count, [&](uint32_t i) { return tables.tables[i].first_id <= id; });
  return {table, kNoSlot, position, last + 1};
}

// The thread at the first use of each row lists it, and gives it a slot if it has none. Which slot is up to
// the race for the counter, but no value depends on it.
__global__ void ListRowsKernel(TableSet tables, RowRules rules, KeyBatch batch, const uint64_t* ids,
                               const uint32_t* tags, KeyGroups groups) {
  const uint32_t count = batch.key_count;
  const auto position = static_cast<uint32_t>(ThreadIndex());
  uint64_t id = 0;
  RowUses row{};
  bool is_new = false;
  if (position < count) {
    id = ids[position];
    if (id != tables.total_ids) ListUse(tables, batch, tags[position], position, groups);
    const bool is_first = id != tables.total_ids && (position == 0 || ids[position - 1] != id);
    const bool opens_chunk = position % kUsesPerPartialSum == 0 && count - position >= kUsesPerPartialSum;
    if (is_first || opens_chunk) row = UsesFrom(tables, ids, count, position);
    if (opens_chunk) groups.chunks[position / kUsesPerPartialSum] = row;
    if (is_first) {
      const Table& table = tables.tables[row.table];
      const uint64_t key = id - table.first_id;
      if (!table.is_cached()) atomicOr(tables.changed + (table.first_entry + key) / 32, 1U << key % 32);
      is_new = tables.Slot(table, key) == kNoSlot;
      if (is_new) tables.directory[table.first_entry + key] = atomicAdd(tables.row_counts + row.table, 1) + 1;
      row.slot = tables.Slot(table, key);
      const uint32_t index = atomicAdd(groups.row_count, 1);
      groups.rows[index] = row;
      if (table.is_half) groups.row_seeds[index] = tables.RowSeed(table, key);
    }
  }
  // The warp fills each new row together, so that the stores coalesce.
  for (unsigned waiting = __ballot_sync(kWholeWarp, static_cast<int>(is_new)); waiting != 0;
       waiting &= waiting - 1) {
    const int owner = __ffs(static_cast<int>(waiting)) - 1;
    const Table table = tables.tables[__shfl_sync(kWholeWarp, row.table, owner)];
    const uint64_t key = __shfl_sync(kWholeWarp, id, owner) - table.first_id;
    float* values = tables.Row(table, __shfl_sync(kWholeWarp, row.slot, owner));
    InitializeRow(table, rules, key, values, static_cast<int>(threadIdx.x) % kWarp, kWarp);
  }
}

__global__ void ListSlotsKernel(TableSet tables, KeyBatch batch, uint32_t* slots) {
  if (ThreadIndex() >= batch.KeysInUse()) return;
  const auto position = static_cast<uint32_t>(ThreadIndex());
  const KeyPlace place = PlaceOf(batch, position);
  const uint64_t key = batch.KeyAt(position);
  slots[position < batch.SingleKeys() ? batch.SingleSlotPlace(place.example, place.feature) : position] =
      key == kNoKey ? kNoSlot : tables.Slot(tables.sparse_features[place.feature], key);
}

// Both halves of the ids and of the tags, and then CUB's own tables.
struct Sort {
  Sort(uint64_t* scratch, size_t scratch_words, uint32_t items)
      : count(items),
        stride(RoundUp<size_t>(count, 64)),
        ids(scratch, scratch + stride),
        tags(reinterpret_cast<uint32_t*>(scratch + 2 * stride),
             reinterpret_cast<uint32_t*>(scratch + 2 * stride) + stride),
        tables(scratch + 3 * stride),
        table_bytes((scratch_words - 3 * stride) * sizeof(uint64_t)) {}

  cudaError_t Run(cudaStream_t stream, int id_bits) {
    return cub::DeviceRadixSort::SortPairs(tables, table_bytes, ids, tags, static_cast<int>(count), 0,
                                           id_bits, stream);
  }

  uint32_t count;
  size_t stride;
  cub::DoubleBuffer<uint64_t> ids;
  cub::DoubleBuffer<uint32_t> tags;
  void* tables;
  size_t table_bytes;  // CUB refuses too little.
};

}  // namespace

// It has one kernel for what a block can sort, and others for more.
cudaError_t LoadSortKernels(cudaStream_t stream, uint64_t* scratch, size_t scratch_words) {
  const cudaError_t error = Sort(scratch, scratch_words, 2).Run(stream, 1);
  return error != cudaSuccess ? error : Sort(scratch, scratch_words, kKeysToLoadSort).Run(stream, 1);
}

cudaError_t GroupKeys(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                      const KeyBatch& batch, const KeyGroups& groups, uint64_t* scratch,
                      size_t scratch_words) {
  const uint32_t count = batch.key_count;
  if (count == 0) return cudaMemsetAsync(groups.row_count, 0, sizeof(uint32_t), stream);
  Sort sort(scratch, scratch_words, count);
  cudaError_t error = Launch<ListIdsKernel>(count, stream, tables, batch, sort.ids.Current(),
                                            sort.tags.Current(), groups.row_count);
  if (error != cudaSuccess) return error;
  error = sort.Run(stream, 64 - __builtin_clzll(tables.total_ids));
  if (error != cudaSuccess) return error;
  error = Launch<ListRowsKernel>(count, stream, tables, rules, batch, sort.ids.Current(), sort.tags.Current(),
                                 groups);
  if (error != cudaSuccess || groups.slots == nullptr) return error;
  return Launch<ListSlotsKernel>(count, stream, tables, batch, groups.slots);
}

}  // namespace tessera::cuda
