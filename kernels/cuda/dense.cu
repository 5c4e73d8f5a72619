// The dense work round cuBLAS's products: activations, bias gradients, the loss and the optimizer.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace tessera::cuda {
namespace {

constexpr int kWarpsPerBlock = kBlockThreads / kWarp;

__global__ void ActivateKernel(Matrix<float> values, const float* bias, float slope,
                               Matrix<const float> gate) {
  const int64_t row = ThreadIndex() / values.columns;
  const int64_t column = ThreadIndex() % values.columns;
  if (row >= values.rows) return;
  const float value = values.Row(row)[column] + (bias == nullptr ? 0 : bias[column]);
  const float sign = gate.data == nullptr ? value : gate.Row(row)[column];
  values.Row(row)[column] = sign > 0 ? value : value * slope;  // Keeps a NaN, unlike max.
}

// A block sums a warp's width of columns over one share of the rows, into that row of `sums`.
__global__ void SumColumnsKernel(Matrix<const float> values, int share_rows, Matrix<float> sums) {
  __shared__ float warp_sums[kWarpsPerBlock][kWarp];  // NOLINT(modernize-avoid-c-arrays)
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int share = static_cast<int>(blockIdx.x) % sums.rows;
  const int column = static_cast<int>(blockIdx.x) / sums.rows * kWarp + lane;
  const int end = column < values.columns ? min(values.rows, (share + 1) * share_rows) : 0;
  float sum = 0;
  for (int row = share * share_rows + warp; row < end; row += kWarpsPerBlock) sum += values.Row(row)[column];
  warp_sums[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || column >= values.columns) return;
  for (int other = 1; other < kWarpsPerBlock; ++other) sum += warp_sums[other][lane];
  sums.Row(share)[column] = sum;
}

cudaError_t SumShares(cudaStream_t stream, Matrix<const float> values, Matrix<float> sums) {
  const int64_t blocks = static_cast<int64_t>(CeilDiv(values.columns, kWarp)) * sums.rows;
  return Launch(SumColumnsKernel, blocks * kBlockThreads, stream, values, CeilDiv(values.rows, sums.rows),
                sums);
}

__global__ void BlendKernel(BlendOperands op) {
  const auto column = static_cast<int>(ThreadIndex() % op.max_dim);
  const int64_t pair = ThreadIndex() / op.max_dim;
  if (pair >= int64_t{op.input.rows} * op.count) return;
  const Blend blend = op.blends[pair % op.count];
  if (column < blend.dim) ApplyBlend(blend, op.is_backward, op.input.Row(pair / op.count), column);
}

__global__ void LossKernel(LossOperands op) {
  if (ThreadIndex() < op.examples) ApplyLoss(op, static_cast<int>(ThreadIndex()));
}

__global__ void UpdateDenseKernel(UpdateRule rule, DenseParameters parameters) {
  const int64_t i = ThreadIndex();
  if (i >= parameters.count) return;
  WithElementwiseRule(rule.kind, [&](auto kind) {
    UpdateWeight<decltype(kind)::value>(rule, parameters.gradients[i], parameters.weights, parameters.state,
                                        i, parameters.count);
  });
}

}  // namespace

cudaError_t ApplyBlends(cudaStream_t stream, const BlendOperands& op) {
  return Launch(BlendKernel, int64_t{op.input.rows} * op.count * op.max_dim, stream, op);
}

cudaError_t Activate(cudaStream_t stream, Matrix<float> values, const float* bias, float slope,
                     Matrix<const float> gate) {
  if (bias == nullptr && slope == kNoActivation) return cudaSuccess;
  return Launch(ActivateKernel, static_cast<int64_t>(values.rows) * values.columns, stream, values, bias,
                slope, gate);
}

cudaError_t SumColumns(cudaStream_t stream, Matrix<const float> values, float* sums, float* scratch) {
  constexpr int kShareRows = 256;
  const Matrix<float> result{sums, 1, values.columns, values.columns};
  const int shares = std::min(CeilDiv(values.rows, kShareRows),
                              static_cast<int>(kWeightGradientScratchFloats / values.columns));
  if (shares <= 1) return SumShares(stream, values, result);
  const Matrix<float> partial{scratch, shares, values.columns, values.columns};
  const cudaError_t error = SumShares(stream, values, partial);
  return error != cudaSuccess ? error : SumShares(stream, partial, result);
}

cudaError_t Loss(cudaStream_t stream, const LossOperands& op) {
  return Launch(LossKernel, op.examples, stream, op);
}

cudaError_t UpdateDense(cudaStream_t stream, const UpdateRule& rule, const DenseParameters& parameters) {
  return Launch(UpdateDenseKernel, parameters.count, stream, rule, parameters);
}

}  // namespace tessera::cuda
