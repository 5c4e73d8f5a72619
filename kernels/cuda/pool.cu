// Looks up and pools bags: a team for each bag, and one launch for all tables.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace tessera::cuda {
namespace {

__global__ void PoolKernel(TableSet tables, KeyBatch batch, PoolOperands op, int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= static_cast<int64_t>(batch.examples) * tables.count) return;
  const int example = static_cast<int>(team.index) / tables.count;
  const int index = static_cast<int>(team.index) % tables.count;
  const Table table = tables.tables[index];
  const Bag bag = batch.BagOf(example, index);
  const float weight = PoolingWeight(table, bag);
  for (int first = 0; first == 0 || first < table.dim; first += team.ColumnsPerPass()) {
    RowPart sum;
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      const uint64_t key = batch.keys[i];
      if (key == kNoKey) continue;
      const uint32_t slot = tables.Slot(table, key);
      if (slot == kNoSlot) {
        sum.ForEach(team, first, table.dim, [&](int column, float& value) {
          value += weight * InitialEmbedding(table, key, column);
        });
        continue;
      }
      const float* row = tables.Row(table, slot);
      sum.AddColumns(team, first, table.dim, row, weight);
      if (table.wide != 0) sum.wide += weight * row[table.dim];
    }
    sum.ForEach(team, first, table.dim,
                [&](int column, float value) { op.input.Row(example)[table.input_column + column] = value; });
    if (op.wide_terms.columns > 0 && first == 0 && team.lane == 0) {
      op.wide_terms.Row(example)[index] = sum.wide;
    }
  }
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

}  // namespace tessera::cuda
