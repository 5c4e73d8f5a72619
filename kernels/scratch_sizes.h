// How much working memory each back end needs. Plain arithmetic, so that a job can be planned for a device
// that is not there.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/row_layout.h"

namespace tessera {

enum class DeviceKind : uint8_t { kCpu, kCuda };

// A GPU sums a hot row's gradients as a tree with this many branches at each level.
inline constexpr uint32_t kUsesPerPartialSum = 32;

// Of device memory that is not ours to allocate, on a GPU that cannot be measured.
inline constexpr size_t kCudaContextBytes = size_t{620} << 20;
inline constexpr size_t kCublasCodeBytes = size_t{64} << 20;
// NCCL's buffers grow with the peers in a host.
constexpr size_t NcclBytes(int ranks) {
  return ranks == 1 ? 0 : (size_t{512} + size_t{128} * (ranks < 8 ? ranks - 1 : 7)) << 20;
}

// Words of 64 bits for Backend::GroupKeys and RouteKeys. A GPU needs both halves of a radix sort,
// and CUB adds tables whose size only a GPU can tell; the CUDA back end checks the allowance for them.
constexpr size_t GroupingScratchWords(DeviceKind device, size_t keys) {
  if (device == DeviceKind::kCpu) return 2 * keys;
  return 3 * RoundUp<size_t>(keys, 64) + keys / 8 + (size_t{1} << 17);
}

// A partial sum has the widest embedding's columns and then the wide value, in whole sectors.
TESSERA_HOST_DEVICE constexpr int PartialSumFloats(int max_dim) {
  return RoundUp(max_dim + 1, kSectorFloats);
}

// Floats for Backend::UpdateRows: all levels of the tree of partial sums.
constexpr size_t RowUpdateScratchFloats(DeviceKind device, size_t keys, int max_dim) {
  if (device == DeviceKind::kCpu) return 0;
  return keys / (kUsesPerPartialSum - 1) * PartialSumFloats(max_dim);
}

// Bytes for Backend::SetMatrixWorkspace: what cuBLAS recommends for Hopper and Blackwell.
constexpr size_t MatrixWorkspaceBytes(DeviceKind device) {
  return device == DeviceKind::kCpu ? 0 : size_t{32} << 20;
}

}  // namespace tessera
