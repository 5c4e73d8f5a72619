// The two ends of the backward pass: the loss, and the update of the dense weights.
#include <cmath>

#include "kernels/cuda/block_sum.cuh"
#include "kernels/cuda/dense_operations.h"

namespace tessera::cuda {
namespace {

static_assert(LengthLimit::kPieces == kBlockThreads);

__global__ void LossKernel(LossOperands op, const uint32_t* not_finite) {
  if (ThreadIndex() >= op.examples) return;
  const auto example = static_cast<int>(ThreadIndex());
  float wide_sum = *not_finite == 0 ? 0 : NAN;
  for (int i = 0; i < op.wide_terms.rows; ++i) wide_sum += op.wide_terms.Row(i)[example];
  ApplyLoss(op, example, wide_sum);
}

// In these two, each block has one piece.
__global__ void SumSquaresKernel(LengthLimit op) {
  double squares = 0;
  for (int64_t i = op.PieceStart(blockIdx.x) + threadIdx.x; i < op.PieceStart(blockIdx.x + 1);
       i += kBlockThreads) {
    squares += double{op.values[i]} * op.values[i];
  }
  squares = SumOverBlock(squares);
  if (threadIdx.x == 0) op.scratch[blockIdx.x] = squares;
}

__global__ void ShortenKernel(LengthLimit op) {
  const float factor = op.Factor(SumOverBlock(op.scratch[threadIdx.x]));
  if (factor == 1) return;
  for (int64_t i = op.PieceStart(blockIdx.x) + threadIdx.x; i < op.PieceStart(blockIdx.x + 1);
       i += kBlockThreads) {
    op.values[i] *= factor;
  }
}

__global__ void UpdateDenseKernel(UpdateRule rule, DenseParameters parameters) {
  const int64_t i = ThreadIndex();
  if (i >= parameters.count) return;
  rule.Refresh();
  WithElementwiseRule(rule.kind, [&](auto kind) {
    UpdateWeight<decltype(kind)::value>(rule, parameters.gradients[i], parameters.weights, parameters.state,
                                        i, parameters.count);
  });
}

}  // namespace

cudaError_t Loss(cudaStream_t stream, const LossOperands& op, const uint32_t* not_finite) {
  return Launch<LossKernel>(op.examples, stream, op, not_finite);
}

cudaError_t LimitLength(cudaStream_t stream, const LengthLimit& op) {
  constexpr int64_t kThreads = int64_t{LengthLimit::kPieces} * kBlockThreads;
  const cudaError_t error = Launch<SumSquaresKernel>(kThreads, stream, op);
  return error != cudaSuccess ? error : Launch<ShortenKernel>(kThreads, stream, op);
}

cudaError_t UpdateDense(cudaStream_t stream, const UpdateRule& rule, const DenseParameters& parameters) {
  return Launch<UpdateDenseKernel>(parameters.count, stream, rule, parameters);
}

}  // namespace tessera::cuda
