// A layer's work round cuBLAS's products.
#include <algorithm>

#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/vector_access.cuh"

namespace tessera::cuda {
namespace {

static_assert(kAtOnce == DropoutOperands::kColumnsPerDraw);

__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// Keeps a NaN.
__device__ float4 Gated(float4 values, float4 gate, float slope) {
  return Map([&](float value, float by) { return by > 0 ? value : value * slope; }, values, gate);
}

template <typename T>
__global__ void ActivateKernel(Matrix<T> values, const float* bias, float slope, Matrix<const T> gate) {
  const Place at(values.columns);
  if (at.row >= values.rows) return;
  float4 v = Load(values.Row(at.row) + at.column);
  if (bias != nullptr) v = v + Load(bias + at.column);
  const float4 sign = gate.data == nullptr ? v : Load(gate.Row(at.row) + at.column);
  Store(Gated(v, sign, slope), values.Row(at.row) + at.column);
}

__device__ bool Exceeds(LayerInput values, float limit) {
  const Place at(values.columns);
  if (at.row >= values.rows) return false;
  const float4 v = Load(values, at);
  return !(fabsf(v.x) < limit && fabsf(v.y) < limit && fabsf(v.z) < limit && fabsf(v.w) < limit);
}

// Below these limits, no sum of up to 2^15 products overflows.
__global__ void FlagNotFiniteKernel(LayerInput input, LayerInput weights, LayerInput bias, uint32_t* flag) {
  if (Exceeds(input, 0x1p64F) || Exceeds(weights, 0x1p48F) || Exceeds(bias, 0x1p48F)) *flag = 1;
}

__global__ void ConvertKernel(LayerInput from, LayerOutput to, bool is_aligned) {
  const Place at(from.columns);
  if (at.row >= from.rows) return;
  if (is_aligned && from.columns - at.column >= kAtOnce) return Store(Load(from, at), to, at);
  for (int c = at.column; c < from.columns && c - at.column < kAtOnce; ++c) {
    const float value = from.is_bf16
                            ? __uint_as_float(uint32_t{from.As<const Bf16>().Row(at.row)[c].bits} << 16)
                            : from.As<const float>().Row(at.row)[c];
    if (to.is_bf16) {
      to.As<Bf16>().Row(at.row)[c].bits = static_cast<uint16_t>(Bf16Bits(value));
    } else {
      to.As<float>().Row(at.row)[c] = value;
    }
  }
}

template <typename T>
__global__ void DropoutKernel(DropoutOperands op, Matrix<T> values) {
  const Place at(values.columns);
  if (at.row >= values.rows) return;
  if (op.step != nullptr) op.seed = KeyedRandom(op.seed, *op.step);
  const uint64_t draw = op.Draw(at.row, at.column);
  const float4 v = Load(values.Row(at.row) + at.column);
  Store({v.x * op.Factor(draw, 0), v.y * op.Factor(draw, 1), v.z * op.Factor(draw, 2),
         v.w * op.Factor(draw, 3)},
        values.Row(at.row) + at.column);
}

// A block sums a warp's width of columns over one share of the rows, into that row of `sums`. With a
// gate, it first applies that to them in place.
template <typename T, bool HasGate>
__global__ void SumColumnsKernel(Matrix<T> values, Matrix<const T> gate, float slope, int share_rows,
                                 Matrix<float> sums) {
  __shared__ float4 warp_sums[kBlockWarps][kWarp];  // NOLINT(modernize-avoid-c-arrays)
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int share = static_cast<int>(blockIdx.x) % sums.rows;
  const int column = (static_cast<int>(blockIdx.x) / sums.rows * kWarp + lane) * kAtOnce;
  const int end = column < values.columns ? min(values.rows, (share + 1) * share_rows) : 0;
  float4 sum{};
#pragma unroll 4
  for (int row = share * share_rows + warp; row < end; row += kBlockWarps) {
    const float4 own = Load(values.Row(row) + column);
    const float4 v = HasGate ? Gated(own, Load(gate.Row(row) + column), slope) : own;
    if constexpr (HasGate) Store(v, values.Row(row) + column);
    sum = sum + v;
  }
  warp_sums[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || column >= values.columns) return;
  for (int other = 1; other < kBlockWarps; ++other) sum = sum + warp_sums[other][lane];
  Store(sum, sums.Row(share) + column);
}

// Without a gate, the values are only read.
template <typename T>
cudaError_t SumShares(cudaStream_t stream, LayerInput values, LayerInput gate, float slope,
                      Matrix<float> sums) {
  const int64_t threads = int64_t{CeilDiv(values.columns, kWarp * kAtOnce)} * sums.rows * kBlockThreads;
  const int share_rows = CeilDiv(values.rows, sums.rows);
  const Matrix<T> typed = Writable(values).As<T>();
  return gate.data != nullptr ? Launch<SumColumnsKernel<T, true>>(threads, stream, typed, gate.As<const T>(),
                                                                  slope, share_rows, sums)
                              : Launch<SumColumnsKernel<T, false>>(threads, stream, typed, gate.As<const T>(),
                                                                   slope, share_rows, sums);
}

}  // namespace

cudaError_t Activate(cudaStream_t stream, LayerOutput values, const float* bias, float slope,
                     LayerInput gate) {
  if (bias == nullptr && slope == kNoActivation) return cudaSuccess;
  return values.is_bf16 ? Launch<ActivateKernel<Bf16>>(ThreadsFor(values), stream, values.As<Bf16>(), bias,
                                                       slope, gate.As<const Bf16>())
                        : Launch<ActivateKernel<float>>(ThreadsFor(values), stream, values.As<float>(), bias,
                                                        slope, gate.As<const float>());
}

// In training, a NaN in any row of the input also makes the weights' gradient NaN, and the next step sees
// that. So some rows are enough there, to show a layer whose sums all overflow.
cudaError_t FlagNotFinite(cudaStream_t stream, const LayerForward& op, uint32_t* flag) {
  constexpr int kSampledRows = 64;
  LayerInput input = op.input;
  const int stride = op.signs == nullptr ? 1 : CeilDiv(input.rows, kSampledRows);
  input.rows = CeilDiv(input.rows, stride);
  input.pitch *= stride;
  const LayerInput bias = Matrix<const float>{op.bias, 1, op.output.columns, op.output.columns};
  return Launch<FlagNotFiniteKernel>(std::max(ThreadsFor(input), ThreadsFor(op.weights)), stream, input,
                                     op.weights, bias, flag);
}

cudaError_t Convert(cudaStream_t stream, LayerInput from, LayerOutput to) {
  const auto is_aligned = [](LayerInput matrix) {
    const size_t entry =
        reinterpret_cast<uintptr_t>(matrix.data) / (matrix.is_bf16 ? sizeof(Bf16) : sizeof(float));
    return entry % kAtOnce == 0 && matrix.pitch % kAtOnce == 0;
  };
  return Launch<ConvertKernel>(ThreadsFor(from), stream, from, to, is_aligned(from) && is_aligned(to));
}

cudaError_t Dropout(cudaStream_t stream, const DropoutOperands& op) {
  return op.values.is_bf16
             ? Launch<DropoutKernel<Bf16>>(ThreadsFor(op.values), stream, op, op.values.As<Bf16>())
             : Launch<DropoutKernel<float>>(ThreadsFor(op.values), stream, op, op.values.As<float>());
}

cudaError_t SumColumns(cudaStream_t stream, LayerInput values, LayerInput gate, float slope, float* sums,
                       float* scratch) {
  constexpr int kShareRows = 64;
  const Matrix<float> result{sums, 1, values.columns, values.columns};
  const int shares = std::min(CeilDiv(values.rows, kShareRows),
                              static_cast<int>(kWeightGradientScratchFloats / values.columns));
  const auto sum_shares = values.is_bf16 ? SumShares<Bf16> : SumShares<float>;
  if (shares <= 4) return sum_shares(stream, values, gate, slope, result);
  const Matrix<float> partial{scratch, shares, values.columns, values.columns};
  const cudaError_t error = sum_shares(stream, values, gate, slope, partial);
  return error != cudaSuccess ? error : SumShares<float>(stream, partial, {}, slope, result);
}

}  // namespace tessera::cuda
