// Moves whole rows into and out of a table, for saving, loading and caches.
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
  for (int c = team.lane; c < rows.columns; c += team.size)
    rows.Row(team.index)[c] = row[table.layout.PlaceOf(c)];
}

__global__ void InsertRowsKernel(TableSet tables, int index, const uint64_t* keys, Matrix<const float> rows,
                                 int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= rows.rows) return;
  const Table table = tables.tables[index];
  uint32_t slot = 0;
  if (team.lane == 0) {
    uint32_t& entry = tables.directory[table.first_entry + keys[team.index]];
    if (entry == 0) entry = atomicAdd(tables.row_counts + index, 1) + 1;
    slot = entry - 1;
  }
  float* row = tables.Row(table, __shfl_sync(team.Mask(), slot, 0, team.size));
  for (int c = team.lane; c < rows.columns; c += team.size)
    row[table.layout.PlaceOf(c)] = rows.Row(team.index)[c];
}

__global__ void CreateRowsKernel(TableSet tables, RowRules rules, const NewRow* rows, int64_t count,
                                 int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index < count) CreateRow(tables, rules, rows[team.index], team.lane, team.size);
}

// One launch for all rows, whose teams reach host memory directly, a contiguous chunk at a time.
__global__ void CopyRowsKernel(RowCopies copies, int team_size) {
  const Team team = Team::Join(team_size);
  if (team.index >= copies.count) return;
  const RowCopies::Move move = copies.moves[team.index];
  const auto pitch_of = [&](bool is_on_gpu) { return is_on_gpu ? copies.layout.pitch : copies.row_floats; };
  const float* from = copies.from + uint64_t{move.from} * pitch_of(!copies.is_upward);
  float* to = copies.to + uint64_t{move.to} * pitch_of(copies.is_upward);
  for (int c = team.lane; c < copies.row_floats; c += team.size) {
    const int place = copies.layout.PlaceOf(c);
    to[copies.is_upward ? place : c] = from[copies.is_upward ? c : place];
  }
}

}  // namespace

cudaError_t CreateRows(cudaStream_t stream, const TableSet& tables, const RowRules& rules, const NewRow* rows,
                       int64_t count) {
  const int team_size = Team::SizeFor(tables.max_dim);
  return Launch<CreateRowsKernel>(count * team_size, stream, tables, rules, rows, count, team_size);
}

cudaError_t CopyRows(cudaStream_t stream, const RowCopies& copies) {
  const int team_size = Team::SizeFor(copies.row_floats);
  return Launch<CopyRowsKernel>(int64_t{copies.count} * team_size, stream, copies, team_size);
}

cudaError_t ReadRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                     Matrix<float> rows) {
  const int team_size = Team::SizeFor(rows.columns);
  return Launch<ReadRowsKernel>(static_cast<int64_t>(rows.rows) * team_size, stream, tables, table, keys,
                                rows, team_size);
}

cudaError_t InsertRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                       Matrix<const float> rows) {
  const int team_size = Team::SizeFor(rows.columns);
  return Launch<InsertRowsKernel>(static_cast<int64_t>(rows.rows) * team_size, stream, tables, table, keys,
                                  rows, team_size);
}

}  // namespace tessera::cuda
