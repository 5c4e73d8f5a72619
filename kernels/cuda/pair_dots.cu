// DLRM's dot products. A warp takes one example's vectors in groups of 32, whose loads coalesce, and passes
// what all of its lanes need through shared memory.
#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/vector_access.cuh"

namespace tessera::cuda {
namespace {

constexpr int kBlocks = 3;  // On a multiprocessor, which leaves a thread 80 registers.

__device__ float AddDot(float sum, float4 a, float4 b) {
  return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

// A warp for each pair of groups. A lane has one vector of the lower group, and its dots with all of the
// upper.
__global__ void __launch_bounds__(kBlockThreads, kBlocks) DotsKernel(PairDots op, int groups) {
  constexpr int kColumns = 16;
  constexpr int kPitch = kColumns + kAtOnce;  // So that neighbouring vectors lie in different banks.
  __shared__ alignas(float4) float tiles[kBlockWarps][2][kWarp][kPitch];  // NOLINT(modernize-avoid-c-arrays)
  const int64_t row = WarpIndex() / (groups * groups);
  const auto pair = static_cast<int>(WarpIndex() - row * groups * groups);
  const int upper = pair / groups * kWarp;
  const int lower = pair % groups * kWarp;
  if (row >= op.dots.rows || lower > upper) return;
  const int vectors = op.vectors.size();
  auto& tile = tiles[threadIdx.x / kWarp];

  float dots[kWarp] = {};  // NOLINT(modernize-avoid-c-arrays)
  for (int first = 0; first < op.vectors.dim; first += kColumns) {
    const auto stage = [&](int side, int group) {
      const int c = WarpLane() % kColumns;
#pragma unroll 4
      for (int i = WarpLane() / kColumns; i < min(kWarp, vectors - group); i += kWarp / kColumns)
        tile[side][i][c] = first + c < op.vectors.dim ? op.vectors.Get(row, group + i)[first + c] : 0;
    };
    stage(0, upper);
    if (lower != upper) stage(1, lower);
    __syncwarp();
#pragma unroll 1
    for (int c = 0; c < min(kColumns, op.vectors.dim - first); c += kAtOnce) {
      const float4 own = Load(&tile[lower != upper ? 1 : 0][WarpLane()][c]);
#pragma unroll
      for (int i = 0; i < kWarp; ++i) {
        if (i % kAtOnce == 0 && upper + i >= vectors) break;
        dots[i] = AddDot(dots[i], own, Load(&tile[0][i][c]));
      }
    }
    __syncwarp();
  }
  float* next = op.dots.Row(row) + PairDots::Place(upper, 0) + lower + WarpLane();
#pragma unroll
  for (int i = 0; i < kWarp; ++i) {
    if (upper + i < vectors && lower + WarpLane() < upper + i) *next = dots[i];
    next += upper + i;
  }
}

// A warp for each group, which goes through the others. A lane has one column of their vectors.
__global__ void __launch_bounds__(kBlockThreads, kBlocks) GradientOfDotsKernel(PairDots op, int groups) {
  constexpr int kPitch = kWarp + kAtOnce;
  __shared__ alignas(float4) float tiles[kBlockWarps][kWarp][kPitch];  // NOLINT(modernize-avoid-c-arrays)
  const int64_t row = WarpIndex() / groups;
  if (row >= op.dots.rows) return;
  const int vectors = op.vectors.size();
  const int own = static_cast<int>(WarpIndex() - row * groups) * kWarp;
  auto& above = tiles[threadIdx.x / kWarp];  // By the dot of one of its own vectors and one of the others.

  for (int others = 0; others < vectors; others += kWarp) {
    const int lower = min(own, others) + WarpLane();
#pragma unroll 4
    for (int i = 0; i < kWarp; ++i) {
      const int upper = max(own, others) + i;
      if (lower > upper) continue;
      const float value =
          upper < vectors && lower < upper ? op.dots.Row(row)[PairDots::Place(upper, lower)] : 0;
      if (own >= others) above[i][WarpLane()] = value;
      if (own <= others) above[WarpLane()][i] = value;
    }
    __syncwarp();
    for (int c = WarpLane(); c < op.vectors.dim; c += kWarp) {
      float column[kWarp];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
      for (int j = 0; j < kWarp; ++j)
        column[j] = others + j < vectors ? op.vectors.Get(row, others + j)[c] : 0;
#pragma unroll 1
      for (int i = 0; i < min(kWarp, vectors - own); ++i) {
        float& gradient = op.gradient.Get(row, own + i)[c];
        float sum = others == 0 ? 0 : gradient;
#pragma unroll
        for (int j = 0; j < kWarp; j += kAtOnce)
          sum = AddDot(sum, Load(&above[i][j]), {column[j], column[j + 1], column[j + 2], column[j + 3]});
        gradient = sum;
      }
    }
    __syncwarp();
  }
}

}  // namespace

cudaError_t Interact(cudaStream_t stream, const PairDots& op) {
  const int groups = CeilDiv(op.vectors.size(), kWarp);
  const int64_t threads = int64_t{op.dots.rows} * groups * kWarp;
  return op.is_backward() ? Launch<GradientOfDotsKernel>(threads, stream, op, groups)
                          : Launch<DotsKernel>(threads * groups, stream, op, groups);
}

}  // namespace tessera::cuda
