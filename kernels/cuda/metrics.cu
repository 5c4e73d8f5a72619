#include <algorithm>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/sort.h"

namespace tessera::cuda {
namespace {

using AtomicWord = unsigned long long;

// Each block has one piece, and bins of its own, since most predictions fall into a few.
__global__ void TallyKernel(ScoredExamples op, BatchTotals* totals) {
  constexpr int kBins = 2 * BatchTotals::kBins;
  __shared__ AtomicWord bins[kBins];  // NOLINT(modernize-avoid-c-arrays)
  for (unsigned i = threadIdx.x; i < kBins; i += kBlockThreads) bins[i] = 0;
  __syncthreads();
  MetricSums sums{};
  for (int64_t i = ThreadIndex(); i < op.count; i += int64_t{gridDim.x} * kBlockThreads) {
    TallyExample(op, static_cast<int>(i), sums, [&](int bin, AtomicWord units) {
      if (units != 0) atomicAdd(&bins[bin], units);
    });
  }
  sums = SumOverBlock(sums);
  if (threadIdx.x == 0) totals->pieces[blockIdx.x] = sums;
  for (unsigned i = threadIdx.x; i < kBins; i += kBlockThreads) {
    if (bins[i] != 0) atomicAdd(reinterpret_cast<AtomicWord*>(&totals->bins[i]), bins[i]);
  }
}

__global__ void ListScoresKernel(ScoreListing op) {
  if (ThreadIndex() < op.examples.count) op.List(static_cast<int>(ThreadIndex()));
}

__global__ void ListPointKeysKernel(ScoreMerge op, uint64_t* keys, uint32_t* places) {
  const int64_t i = ThreadIndex();
  if (i >= op.count) return;
  keys[i] = op.points[i].key;
  places[i] = static_cast<uint32_t>(i);
}

__global__ void GatherPointWeightsKernel(ScoreMerge op, const uint32_t* places, double* weights) {
  if (ThreadIndex() < op.count) weights[ThreadIndex()] = op.points[places[ThreadIndex()]].weight;
}

__global__ void StorePointsKernel(ScoreMerge op, const uint64_t* keys, const double* weights) {
  if (ThreadIndex() < op.count) op.points[ThreadIndex()] = {weights[ThreadIndex()], keys[ThreadIndex()]};
}

__global__ void MergeTilesKernel(ScoreMerge op, bool only_ties) {
  if (ThreadIndex() >= op.tile_count()) return;
  const auto tile = static_cast<int>(ThreadIndex());
  const ScoreRun run = op.MergeTile(tile, only_ties ? ScoreRun{} : op.MostWeights());
  if (only_ties) op.tiles[tile] = run;
}

cudaError_t SortPoints(cudaStream_t stream, const ScoreMerge& op, Sort sort) {
  cudaError_t error = Launch<ListPointKeysKernel>(op.count, stream, op, sort.ids, sort.tags);
  if (error == cudaSuccess) error = sort.Run(stream, ScorePoint::kEmpty);
  auto* const weights = reinterpret_cast<double*>(sort.spare_ids);
  if (error == cudaSuccess)
    error = Launch<GatherPointWeightsKernel>(op.count, stream, op, sort.tags, weights);
  return error != cudaSuccess ? error : Launch<StorePointsKernel>(op.count, stream, op, sort.ids, weights);
}

}  // namespace

cudaError_t Tally(cudaStream_t stream, const ScoredExamples& op, BatchTotals* totals) {
  const cudaError_t error = cudaMemsetAsync(totals, 0, sizeof(*totals), stream);
  const int threads = std::min(op.count, BatchTotals::kPieces * kBlockThreads);
  return error != cudaSuccess ? error : Launch<TallyKernel>(threads, stream, op, totals);
}

cudaError_t ListScores(cudaStream_t stream, const ScoreListing& op) {
  return Launch<ListScoresKernel>(op.examples.count, stream, op);
}

// The second sort closes the gaps that merging leaves in each tile.
cudaError_t MergeScores(cudaStream_t stream, const ScoreMerge& op, uint64_t* scratch, size_t scratch_words) {
  if (op.count == 0) return cudaSuccess;
  const Sort sort(scratch, scratch_words, op.count);
  cudaError_t error = SortPoints(stream, op, sort);
  for (const bool only_ties : {true, false}) {
    if (error == cudaSuccess) error = Launch<MergeTilesKernel>(op.tile_count(), stream, op, only_ties);
  }
  return error != cudaSuccess ? error : SortPoints(stream, op, sort);
}

}  // namespace tessera::cuda
