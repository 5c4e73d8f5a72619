// How kernels are laid over threads.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "kernels/cuda/kernel_list.h"
#include "kernels/cuda/tuning.h"
#include "kernels/formulas/host_device.h"

namespace tessera::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlockWarps = kBlockThreads / kWarp;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

template <auto Kernel>
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): loading the plug-in needs memory anyway.
inline const bool kIsListed = (ListedKernels().push_back(reinterpret_cast<const void*>(Kernel)), true);

// Runs `Kernel` on at least `threads` threads; an empty grid would be an error.
template <auto Kernel, typename... Arguments>
cudaError_t Launch(int64_t threads, cudaStream_t stream, const Arguments&... arguments) {
  static_cast<void>(kIsListed<Kernel>);
  if (threads == 0) return cudaSuccess;
  const auto blocks = static_cast<unsigned>(CeilDiv<int64_t>(threads, kBlockThreads));
  Kernel<<<blocks, kBlockThreads, 0, stream>>>(arguments...);
  return cudaGetLastError();
}

__device__ inline int64_t ThreadIndex() {
  return static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
}

__device__ inline int WarpLane() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ inline int64_t WarpIndex() { return int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / kWarp; }

// All lanes of a warp call these two together. With any other mask, the machine code must first find out
// which lanes have come.
__device__ inline unsigned LanesWith(bool holds) {
  return __ballot_sync(kWholeWarp, static_cast<int>(holds));
}
template <typename T>
__device__ T FromLane(int lane, T value) {
  return __shfl_sync(kWholeWarp, value, lane);
}
__device__ inline int FirstLane(unsigned lanes) { return __ffs(static_cast<int>(lanes)) - 1; }
// How many of `lanes` lie below the caller's.
__device__ inline int CountBefore(unsigned lanes) { return __popc(lanes & ((1U << WarpLane()) - 1)); }

// A row is handled by a team of neighbouring lanes, so that its loads coalesce and narrow rows fill a warp.
// This one is for kernels that are too rare to be compiled for each WidthClass.
struct Team {
  // The smallest power of two that covers `width`, at most a warp.
  static int SizeFor(int width) {
    int size = 1;
    while (size < width && size < kWarp) size *= 2;
    return size;
  }

  __device__ static Team Join(int lanes) {
    return {lanes, static_cast<int>(threadIdx.x) & (lanes - 1), ThreadIndex() >> (__ffs(lanes) - 1)};
  }

  __device__ unsigned Mask() const { return (kWholeWarp >> (kWarp - size)) << (threadIdx.x % kWarp - lane); }

  // The sum over the team, with the same bits in every lane.
  __device__ float Sum(float value) const {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(Mask(), value, distance);
    }
    return value;
  }

  int size;
  int lane;
  int64_t index;
};

}  // namespace tessera::cuda
