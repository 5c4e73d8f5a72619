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

// How many of the sorted `values` are below `limit`.
template <typename T>
__device__ uint32_t CountBelow(const T* values, uint32_t count, T limit) {
  return LastWhere(0, count + 1, [&](uint32_t i) { return values[i - 1] < limit; });
}

// Where `ids`, of which equal ones lie together, first differ from that at `position`. Gallops, since most
// runs are short.
template <typename T>
__device__ uint32_t EndOfRun(const T* ids, uint32_t count, uint32_t position) {
  const T id = ids[position];
  uint32_t reach = 1;
  while (reach < count - position && ids[position + reach] == id) reach *= 2;
  return 1 + LastWhere(position + reach / 2, position + min(reach, count - position),
                       [&](uint32_t i) { return ids[i] == id; });
}

}  // namespace tessera::cuda
