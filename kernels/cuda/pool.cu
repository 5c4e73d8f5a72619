// Looks up and pools bags, in one launch for all tables. The lanes of a team each look up one key, and then
// take those rows together, so that no load of a row waits for another.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/search.cuh"

namespace tessera::cuda {
namespace {

// Their slots fill a sector of memory, and so do their wide terms.
constexpr int kSingleKeysPerTeam = 8;

// What a lane has looked up.
struct Found {
  uint64_t key = kNoKey;  // Only where it may lack a row.
  uint32_t slot = kNoSlot;
  float wide = 0;
};

__device__ Found LookUp(const TableSet& tables, const Table& table, const KeyBatch& batch, uint32_t position,
                        uint32_t slot_place) {
  Found found;
  if (batch.slots != nullptr) {
    found.slot = batch.slots[slot_place];
  } else {
    found.key = batch.KeyAt(position);
    if (found.key != kNoKey) found.slot = tables.Slot(table, found.key);
  }
  if (found.slot != kNoSlot && table.wide != 0)
    found.wide = tables.Row(table, found.slot)[table.EmbeddingFloats()];
  return found;
}

// Adds the embedding that lane `owner` has found.
__device__ void AddEmbedding(const TableSet& tables, const Table& table, const Team& team, const Found& found,
                             int owner, float weight, int first, RowPart& sum) {
  const uint32_t slot = team.From(owner, found.slot);
  if (slot == kNoSlot) {
    const uint64_t key = team.From(owner, found.key);
    if (key == kNoKey) return;
    sum.ForEach(team, first, table.dim,
                [&](int column, float& value) { value += weight * InitialEmbedding(table, key, column); });
  } else if (const float* row = tables.Row(table, slot); table.is_half) {
    sum.ForEach(team, first, table.dim,
                [&](int column, float& value) { value += weight * FromHalf(Halves(row)[column]); });
  } else {
    sum.AddColumns(team, first, table.dim, row, weight);
  }
}

// Writes the bag's embedding to `embedding`, and its wide weight to `wide` unless that is null. `weights` are
// the bag's, or null.
__device__ void PoolBag(const TableSet& tables, const Table& table, const Team& team, const KeyBatch& batch,
                        Bag bag, const float* weights, float* embedding, float* wide) {
  const float share = PoolingWeight(table, bag.end - bag.begin);
  for (int first = 0; first == 0 || first < table.dim; first += team.ColumnsPerPass()) {
    RowPart sum;
    for (uint32_t start = bag.begin; start < bag.end; start += team.size) {
      const uint32_t own = start + team.lane;
      const Found found = own < bag.end ? LookUp(tables, table, batch, own, own) : Found();
      const float own_weight =
          weights == nullptr || own >= bag.end ? share : share * weights[own - bag.begin];
      const int count = min(static_cast<int>(bag.end - start), team.size);
      for (int owner = 0; owner < count; ++owner) {
        const float weight = team.From(owner, own_weight);
        AddEmbedding(tables, table, team, found, owner, weight, first, sum);
        sum.wide += weight * team.From(owner, found.wide);
      }
    }
    sum.ForEach(team, first, table.dim, [&](int column, float value) { embedding[column] = value; });
    if (wide != nullptr && first == 0 && team.lane == 0) *wide = sum.wide;
  }
}

__device__ void PoolSingles(const TableSet& tables, const Table& table, const Team& team,
                            const KeyBatch& batch, const PoolOperands& op, int feature, int begin,
                            int count) {
  Found found;
  if (const int own = begin + team.lane; team.lane < count) {
    found =
        LookUp(tables, table, batch, batch.BagOf(own, feature).begin, batch.SingleSlotPlace(own, feature));
    if (op.wide_terms.rows > 0) op.wide_terms.Row(feature)[own] = found.wide;
  }
  for (int owner = 0; owner < count; ++owner) {
    float* embedding = op.input.Row(begin + owner) + table.input_column;
    for (int first = 0; first < table.dim; first += team.ColumnsPerPass()) {
      RowPart row;
      AddEmbedding(tables, table, team, found, owner, 1, first, row);
      row.ForEach(team, first, table.dim, [&](int column, float value) { embedding[column] = value; });
    }
  }
}

// A block serves one feature: first those with single keys, then those with bags.
struct PoolGrid {
  PoolGrid(const TableSet& tables, const KeyBatch& batch)
      : team_size(Team::SizeFor(tables.max_dim)),
        single_keys_per_team(std::min(team_size, kSingleKeysPerTeam)),
        blocks_per_single(CeilDiv(batch.examples, kBlockThreads / team_size * single_keys_per_team)),
        blocks_per_bag(CeilDiv(batch.examples, kBlockThreads / team_size)) {}

  int team_size;
  int single_keys_per_team;
  int blocks_per_single;
  int blocks_per_bag;
};

__global__ void PoolKernel(TableSet tables, KeyBatch batch, PoolOperands op, PoolGrid grid) {
  const int bag_block = static_cast<int>(blockIdx.x) - batch.single_tables * grid.blocks_per_single;
  const bool is_single = bag_block < 0;
  const int block = is_single ? static_cast<int>(blockIdx.x) : bag_block;
  const int blocks = is_single ? grid.blocks_per_single : grid.blocks_per_bag;
  const int feature = block / blocks + (is_single ? 0 : batch.single_tables);

  constexpr int kPieces = sizeof(Table) / sizeof(uint4);
  __shared__ uint4 pieces[kPieces];  // NOLINT(modernize-avoid-c-arrays)
  if (threadIdx.x < kPieces)
    pieces[threadIdx.x] = reinterpret_cast<const uint4*>(tables.tables + feature)[threadIdx.x];
  __syncthreads();
  const Table table = *reinterpret_cast<const Table*>(pieces);

  const Team team = Team::Join(grid.team_size);
  const int member = (block % blocks * kBlockThreads + static_cast<int>(threadIdx.x)) / team.size;
  if (is_single) {
    const int begin = member * grid.single_keys_per_team;
    PoolSingles(tables, table, team, batch, op, feature, begin,
                min(grid.single_keys_per_team, batch.examples - begin));
  } else if (member < batch.examples) {
    const Bag bag = batch.BagOf(member, feature);
    PoolBag(tables, table, team, batch, bag, batch.WeightsOf(bag, feature),
            op.input.Row(member) + table.input_column,
            op.wide_terms.rows > 0 ? op.wide_terms.Row(feature) + member : nullptr);
  }
}

// A team for each key; that of a request's first key serves it.
__global__ void GatherKernel(TableSet tables, KeyBatch requests, float* replies, int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= requests.key_count) return;
  Bag bag{static_cast<uint32_t>(team.index), static_cast<uint32_t>(team.index) + 1};
  const uint32_t segment = requests.segments[bag.begin];
  if (bag.begin > 0 && requests.segments[bag.begin - 1] == segment) return;
  while (bag.end < requests.key_count && requests.segments[bag.end] == segment) ++bag.end;
  const Table table = tables.tables[LastWhere(
      0, tables.count, [&](uint32_t i) { return requests.bag_starts[i] <= bag.begin; })];
  PoolBag(tables, table, team, requests, bag, requests.WeightsOf(bag, 0), replies + segment - table.dim,
          table.wide != 0 ? replies + segment : nullptr);
}

__global__ void CopyNumbersKernel(Matrix<const float> from, Matrix<float> to) {
  const int64_t row = ThreadIndex() / from.columns;
  const int64_t column = ThreadIndex() % from.columns;
  if (row < from.rows) to.Row(row)[column] = from.Row(row)[column];
}

}  // namespace

cudaError_t Pool(cudaStream_t stream, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  const PoolGrid grid(tables, batch);
  const int64_t blocks = int64_t{grid.blocks_per_single} * batch.single_tables +
                         int64_t{grid.blocks_per_bag} * (tables.count - batch.single_tables);
  const cudaError_t error = Launch<PoolKernel>(blocks * kBlockThreads, stream, tables, batch, op, grid);
  if (error != cudaSuccess || op.numbers.columns == 0) return error;
  return Launch<CopyNumbersKernel>(static_cast<int64_t>(op.numbers.rows) * op.numbers.columns, stream,
                                   op.numbers, op.input.Columns(op.number_column, op.numbers.columns));
}

cudaError_t Gather(cudaStream_t stream, const TableSet& tables, const KeyBatch& requests, float* replies) {
  const int team_size = Team::SizeFor(tables.max_dim);
  return Launch<GatherKernel>(static_cast<int64_t>(requests.key_count) * team_size, stream, tables, requests,
                              replies, team_size);
}

}  // namespace tessera::cuda
