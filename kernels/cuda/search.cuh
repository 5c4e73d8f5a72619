#pragma once

#include <cstdint>

namespace tessera::cuda {

// The last index in [low, high) for which `holds` is true. It is true for `low`, and never again once false.
template <typename Predicate>
__device__ uint32_t LastWhere(uint32_t low, uint32_t high, const Predicate& holds) {
  while (high - low > 1) {
    const uint32_t middle = low + (high - low) / 2;
    if (holds(middle)) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace tessera::cuda
