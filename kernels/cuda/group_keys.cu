// Groups a batch's keys by row with one stable sort over all tables.
#include "kernels/cuda/key_places.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/sort.h"
#include "kernels/scratch_sizes.h"

namespace tessera::cuda {
namespace {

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

// The uses of ids[position] from there on.
__device__ RowUses UsesFrom(const TableSet& tables, const uint64_t* ids, uint32_t count, uint32_t position) {
  const uint64_t id = ids[position];
  if (id == tables.total_ids) return {0, kNoSlot, position, position};
  return {TableOf(tables, id), kNoSlot, position, EndOfRun(ids, count, position)};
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

}  // namespace

cudaError_t GroupKeys(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                      const KeyBatch& batch, const KeyGroups& groups, uint64_t* scratch,
                      size_t scratch_words) {
  const uint32_t count = batch.key_count;
  if (count == 0) return cudaMemsetAsync(groups.row_count, 0, sizeof(uint32_t), stream);
  Sort sort(scratch, scratch_words, count);
  cudaError_t error =
      Launch<ListIdsKernel>(count, stream, tables, batch, sort.ids, sort.tags, groups.row_count);
  if (error != cudaSuccess) return error;
  error = sort.Run(stream, tables.total_ids);
  if (error != cudaSuccess) return error;
  error = Launch<ListRowsKernel>(count, stream, tables, rules, batch, sort.ids, sort.tags, groups);
  if (error != cudaSuccess || groups.slots == nullptr) return error;
  return Launch<ListSlotsKernel>(count, stream, tables, batch, groups.slots);
}

}  // namespace tessera::cuda
