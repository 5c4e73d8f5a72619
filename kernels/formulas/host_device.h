#pragma once

// Marks a function that the CPU loops and the CUDA kernels both call.
#ifdef __CUDACC__
#define TESSERA_HOST_DEVICE __host__ __device__ inline
#else
#define TESSERA_HOST_DEVICE __attribute__((always_inline)) inline
#endif

namespace tessera {

template <typename T>
TESSERA_HOST_DEVICE constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
TESSERA_HOST_DEVICE constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

}  // namespace tessera
