// Moves whole rows into and out of a table, for saving and loading.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace tessera::cuda {
namespace {

__global__ void ReadRowsKernel(TableSet tables, int index, const uint64_t* keys, Matrix<float> rows,
                               int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= rows.rows) return;
  const Table table = tables.tables[index];
  const float* row = tables.Row(table, tables.Slot(table, keys[team.index]));
  for (int c = team.lane; c < rows.columns; c += team.size) rows.Row(team.index)[c] = row[c];
}

__global__ void InsertRowsKernel(TableSet tables, int index, const uint64_t* keys, Matrix<const float> rows,
                                 int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= rows.rows) return;
  const Table table = tables.tables[index];
  uint32_t slot = 0;
  if (team.lane == 0) {
    slot = atomicAdd(tables.row_counts + index, 1);
    tables.directory[table.first_key + keys[team.index]] = slot + 1;
  }
  float* row = tables.Row(table, __shfl_sync(team.Mask(), slot, 0, team.size));
  for (int c = team.lane; c < rows.columns; c += team.size) row[c] = rows.Row(team.index)[c];
}

}  // namespace

cudaError_t ReadRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                     Matrix<float> rows) {
  const int team_size = Team::SizeFor(rows.columns);
  return Launch(ReadRowsKernel, static_cast<int64_t>(rows.rows) * team_size, stream, tables, table, keys,
                rows, team_size);
}

cudaError_t InsertRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                       Matrix<const float> rows) {
  const int team_size = Team::SizeFor(rows.columns);
  return Launch(InsertRowsKernel, static_cast<int64_t>(rows.rows) * team_size, stream, tables, table, keys,
                rows, team_size);
}

}  // namespace tessera::cuda
