// The only file that includes CUB, which is slow to compile.
#include "kernels/cuda/sort.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernels/formulas/host_device.h"

namespace tessera::cuda {

Sort::Sort(uint64_t* scratch, size_t scratch_words, uint32_t items)
    : count(items),
      ids(scratch),
      spare_ids(ids + RoundUp<size_t>(count, 64)),
      tags(reinterpret_cast<uint32_t*>(spare_ids + RoundUp<size_t>(count, 64))),
      spare_tags(tags + RoundUp<size_t>(count, 64)),
      tables(spare_tags + RoundUp<size_t>(count, 64)),
      table_bytes((scratch_words - 3 * RoundUp<size_t>(count, 64)) * sizeof(uint64_t)) {}

cudaError_t Sort::Run(cudaStream_t stream, uint64_t largest) {
  cub::DoubleBuffer<uint64_t> both_ids(ids, spare_ids);
  cub::DoubleBuffer<uint32_t> both_tags(tags, spare_tags);
  const cudaError_t error =
      cub::DeviceRadixSort::SortPairs(tables, table_bytes, both_ids, both_tags, static_cast<int>(count), 0,
                                      64 - __builtin_clzll(largest), stream);
  ids = both_ids.Current();
  spare_ids = both_ids.Alternate();
  tags = both_tags.Current();
  spare_tags = both_tags.Alternate();
  return error;
}

cudaError_t Sort::SumSpareTags(cudaStream_t stream) const {
  size_t bytes = table_bytes;
  return cub::DeviceScan::InclusiveSum(tables, bytes, spare_tags, spare_tags, static_cast<int>(count),
                                       stream);
}

// It has one kernel for what a block can sort, and others for more.
cudaError_t LoadSortKernels(cudaStream_t stream, uint64_t* scratch, size_t scratch_words) {
  Sort many(scratch, scratch_words, kKeysToLoadSort);
  cudaError_t error = Sort(scratch, scratch_words, 2).Run(stream, 1);
  if (error == cudaSuccess) error = many.Run(stream, 1);
  return error != cudaSuccess ? error : many.SumSpareTags(stream);
}

}  // namespace tessera::cuda
