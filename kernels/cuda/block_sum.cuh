#pragma once

#include "kernels/cuda/launch.cuh"

namespace tessera::cuda {

// With the same bits in every thread. A kernel calls it once for each type.
template <typename T>
__device__ T SumOverBlock(T value) {
  __shared__ T sums[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  sums[threadIdx.x] = value;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();
  return sums[0];
}

}  // namespace tessera::cuda
