// A thread takes four neighbouring entries of a layer's matrix in one access, which the padding of widths
// allows.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/dense_operands.h"

namespace tessera::cuda {

inline constexpr int kAtOnce = 4;
static_assert(kColumnMultiple % kAtOnce == 0);

__device__ inline float4 Load(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ inline void Store(float4 values, float* to) { *reinterpret_cast<float4*>(to) = values; }

__device__ inline float4 Load(const Bf16* from) {
  const uint2 words = *reinterpret_cast<const uint2*>(from);
  return {__uint_as_float(words.x << 16), __uint_as_float(words.x & 0xFFFF0000),
          __uint_as_float(words.y << 16), __uint_as_float(words.y & 0xFFFF0000)};
}
// To the nearest, ties to even. Written out, since GPUs before Ampere must compile it too.
__device__ inline uint32_t Bf16Bits(float value) {
  const uint32_t bits = __float_as_uint(value);
  return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
__device__ inline void Store(float4 values, Bf16* to) {
  *reinterpret_cast<uint2*>(to) = {Bf16Bits(values.x) | Bf16Bits(values.y) << 16,
                                   Bf16Bits(values.z) | Bf16Bits(values.w) << 16};
}

// Applies `formula` to each of the four entries.
template <typename Formula, typename... Quads>
__device__ float4 Map(const Formula& formula, const Quads&... quads) {
  return {formula(quads.x...), formula(quads.y...), formula(quads.z...), formula(quads.w...)};
}

TESSERA_HOST_DEVICE unsigned ThreadsOfRow(int columns) { return CeilDiv<unsigned>(columns, kAtOnce); }

// The calling thread's entries.
struct Place {
  __device__ explicit Place(int columns)
      : row(ThreadIndex() / ThreadsOfRow(columns)),
        column(static_cast<int>(ThreadIndex() - row * ThreadsOfRow(columns)) * kAtOnce) {}

  int64_t row;
  int column;
};

// For kernels that are too rare, or have too many operands, to be compiled for each type.
__device__ inline float4 Load(LayerInput matrix, Place at) {
  const int64_t offset = at.row * matrix.pitch + at.column;
  return matrix.is_bf16 ? Load(static_cast<const Bf16*>(matrix.data) + offset)
                        : Load(static_cast<const float*>(matrix.data) + offset);
}
__device__ inline void Store(float4 values, LayerOutput matrix, Place at) {
  const int64_t offset = at.row * matrix.pitch + at.column;
  matrix.is_bf16 ? Store(values, static_cast<Bf16*>(matrix.data) + offset)
                 : Store(values, static_cast<float*>(matrix.data) + offset);
}

inline int64_t ThreadsFor(LayerInput values) { return int64_t{values.rows} * ThreadsOfRow(values.columns); }

inline LayerOutput Writable(LayerInput matrix) {
  LayerOutput writable = Matrix<float>{nullptr, matrix.rows, matrix.columns, matrix.pitch};
  writable.data = const_cast<void*>(matrix.data);
  writable.is_bf16 = matrix.is_bf16;
  return writable;
}

}  // namespace tessera::cuda
