// Looks up and pools bags: a team for each bag, and one launch for all tables.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/search.cuh"

namespace tessera::cuda {
namespace {

// Writes the bag's embedding to `embedding`, and its wide weight to `wide` unless that is null. `weights` are
// the bag's, or null.
__device__ void PoolBag(const TableSet& tables, const Table& table, const Team& team, const uint64_t* keys,
                        Bag bag, const float* weights, float* embedding, float* wide) {
  const float share = PoolingWeight(table, bag);
  for (int first = 0; first == 0 || first < table.dim; first += team.ColumnsPerPass()) {
    RowPart sum;
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      const uint64_t key = keys[i];
      if (key == kNoKey) continue;
      const float weight = weights == nullptr ? share : share * weights[i - bag.begin];
      const uint32_t slot = tables.Slot(table, key);
      if (slot == kNoSlot) {
        sum.ForEach(team, first, table.dim, [&](int column, float& value) {
          value += weight * InitialEmbedding(table, key, column);
        });
        continue;
      }
      const float* row = tables.Row(table, slot);
      if (table.is_half) {
        sum.ForEach(team, first, table.dim,
                    [&](int column, float& value) { value += weight * FromHalf(Halves(row)[column]); });
      } else {
        sum.AddColumns(team, first, table.dim, row, weight);
      }
      if (table.wide != 0) sum.wide += weight * row[table.EmbeddingFloats()];
    }
    sum.ForEach(team, first, table.dim, [&](int column, float value) { embedding[column] = value; });
    if (wide != nullptr && first == 0 && team.lane == 0) *wide = sum.wide;
  }
}

__global__ void PoolKernel(TableSet tables, KeyBatch batch, PoolOperands op, int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= static_cast<int64_t>(batch.examples) * tables.count) return;
  const int example = static_cast<int>(team.index) / tables.count;
  const int index = static_cast<int>(team.index) % tables.count;
  const Table table = tables.tables[index];
  const Bag bag = batch.BagOf(example, index);
  PoolBag(tables, table, team, batch.keys, bag, batch.WeightsOf(bag, index),
          op.input.Row(example) + table.input_column,
          op.wide_terms.columns > 0 ? op.wide_terms.Row(example) + index : nullptr);
}

// A team for each key; that of a request's first key serves it.
__global__ void GatherKernel(TableSet tables, KeyBatch requests, float* replies, int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= requests.key_count) return;
  Bag bag{static_cast<uint32_t>(team.index), static_cast<uint32_t>(team.index) + 1};
  const uint32_t user = requests.users[bag.begin];
  if (bag.begin > 0 && requests.users[bag.begin - 1] == user) return;
  while (bag.end < requests.key_count && requests.users[bag.end] == user) ++bag.end;
  const Table table = tables.tables[LastWhere(
      0, tables.count, [&](uint32_t i) { return requests.bag_starts[i] <= bag.begin; })];
  PoolBag(tables, table, team, requests.keys, bag, requests.WeightsOf(bag, 0), replies + user - table.dim,
          table.wide != 0 ? replies + user : nullptr);
}

__global__ void CopyNumbersKernel(Matrix<const float> from, Matrix<float> to) {
  const int64_t row = ThreadIndex() / from.columns;
  const int64_t column = ThreadIndex() % from.columns;
  if (row < from.rows) to.Row(row)[column] = from.Row(row)[column];
}

}  // namespace

cudaError_t Pool(cudaStream_t stream, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  const int team_size = Team::SizeFor(tables.max_dim);
  const int64_t bags = static_cast<int64_t>(batch.examples) * tables.count;
  const cudaError_t error = Launch(PoolKernel, bags * team_size, stream, tables, batch, op, team_size);
  if (error != cudaSuccess || op.numbers.columns == 0) return error;
  return Launch(CopyNumbersKernel, static_cast<int64_t>(op.numbers.rows) * op.numbers.columns, stream,
                op.numbers, op.input.Columns(op.number_column, op.numbers.columns));
}

cudaError_t Gather(cudaStream_t stream, const TableSet& tables, const KeyBatch& requests, float* replies) {
  const int team_size = Team::SizeFor(tables.max_dim);
  return Launch(GatherKernel, static_cast<int64_t>(requests.key_count) * team_size, stream, tables, requests,
                replies, team_size);
}

}  // namespace tessera::cuda
