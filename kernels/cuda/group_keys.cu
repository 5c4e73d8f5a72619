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

// The place of the caller's item among those of the block, which one atomic adds to `count`.
__device__ uint32_t AppendInBlock(bool has_item, uint32_t* count) {
  __shared__ uint32_t firsts[kBlockWarps];  // NOLINT(modernize-avoid-c-arrays)
  const unsigned items = LanesWith(has_item);
  if (WarpLane() == 0) firsts[threadIdx.x / kWarp] = __popc(items);
  __syncthreads();
  if (threadIdx.x == 0) {
    uint32_t sum = 0;
    for (const uint32_t each : firsts) sum += each;
    uint32_t next = atomicAdd(count, sum);
    for (uint32_t& each : firsts) {
      const uint32_t own = each;
      each = next;
      next += own;
    }
  }
  __syncthreads();
  return firsts[threadIdx.x / kWarp] + CountBefore(items);
}

// Gives slots to the warp's new rows, with one atomic for each table, and fills them together, so that the
// stores coalesce. Which slots is up to the race for the counter, but no value depends on it.
__device__ void CreateNewRows(const TableSet& tables, const RowRules& rules, bool is_new, uint32_t key,
                              RowUses& row) {
  __shared__ uint32_t block_keys[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  uint32_t* const keys = block_keys + (threadIdx.x - WarpLane());
  for (unsigned waiting = LanesWith(is_new); waiting != 0;) {
    const int leader = FirstLane(waiting);
    const uint32_t index = FromLane(leader, row.table);
    const Table table = tables.tables[index];
    const bool is_own = is_new && row.table == index;
    const unsigned rows = LanesWith(is_own);
    const uint32_t first =
        FromLane(leader, WarpLane() == leader ? atomicAdd(tables.row_counts + index, __popc(rows)) : 0);
    if (is_own) {
      row.slot = first + CountBefore(rows);
      tables.directory[table.first_entry + key] = row.slot + 1;
      keys[CountBefore(rows)] = key;
    }
    __syncwarp();
    const int lanes = table.dim <= kWarp ? kSectorFloats : kWarp;
    for (int i = WarpLane() / lanes; i < __popc(rows); i += kWarp / lanes)
      InitializeRow(table, rules, keys[i], tables.Row(table, first + i), WarpLane() % lanes, lanes);
    __syncwarp();
    waiting &= ~rows;
  }
}

// The thread at the first use of each row lists it. Only a warp's last run has to be searched for its end.
__global__ void ListRowsKernel(TableSet tables, RowRules rules, KeyBatch batch, const uint64_t* ids,
                               const uint32_t* tags, KeyGroups groups) {
  static_assert(kUsesPerPartialSum == kWarp);
  const uint32_t count = batch.key_count;
  const auto position = static_cast<uint32_t>(ThreadIndex());
  const uint64_t id = position < count ? ids[position] : tables.total_ids;
  const bool has_key = id != tables.total_ids;
  const bool starts_run = position == 0 || position >= count || ids[position - 1] != id;
  const bool is_first = has_key && starts_run;
  const bool opens_chunk = WarpLane() == 0 && position + kUsesPerPartialSum <= count;
  const unsigned later_runs = LanesWith(starts_run) >> WarpLane() >> 1;
  if (has_key) ListUse(tables, batch, tags[position], position, groups);

  RowUses row{0, kNoSlot, position, position};
  if (has_key && (is_first || opens_chunk)) {
    row.table = TableOf(tables, id);
    row.end =
        later_runs != 0 ? position + 1 + FirstLane(later_runs) : EndOfRun(ids, count, position | (kWarp - 1));
  }
  if (opens_chunk) groups.chunks[position / kUsesPerPartialSum] = row;
  const uint32_t index = AppendInBlock(is_first, groups.row_count);
  uint32_t key = 0;
  if (is_first) {
    const Table& table = tables.tables[row.table];
    key = static_cast<uint32_t>(id - table.first_id);
    row.slot = tables.Slot(table, key);
    if (table.is_half) groups.row_seeds[index] = tables.RowSeed(table, key);
    if (!table.is_cached()) atomicOr(tables.changed + (table.first_entry + key) / 32, 1U << key % 32);
  }
  CreateNewRows(tables, rules, is_first && row.slot == kNoSlot, key, row);
  if (is_first) groups.rows[index] = row;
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
