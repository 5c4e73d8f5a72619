#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace tessera::cuda {

// Ids with a tag each, in scratch memory of GroupingScratchWords().
struct Sort {
  Sort(uint64_t* scratch, size_t scratch_words, uint32_t items);

  // A stable sort of ids up to `largest`. It may swap the arrays with the spare ones.
  cudaError_t Run(cudaStream_t stream, uint64_t largest);
  // Replaces each spare tag by the sum up to it, itself included.
  cudaError_t SumSpareTags(cudaStream_t stream) const;

  uint32_t count;
  uint64_t* ids;
  uint64_t* spare_ids;
  uint32_t* tags;
  uint32_t* spare_tags;
  void* tables;        // CUB's own.
  size_t table_bytes;  // CUB refuses too little.
};

// CUB's kernels have no names to load them by, so this runs each once. `scratch` is for kKeysToLoadSort.
inline constexpr uint32_t kKeysToLoadSort = 1 << 13;
cudaError_t LoadSortKernels(cudaStream_t stream, uint64_t* scratch, size_t scratch_words);

}  // namespace tessera::cuda
