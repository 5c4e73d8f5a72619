#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>

namespace tessera::engine {

// Visits 0 to count - 1 in strides of the golden ratio, so that any range of the visit is spread evenly.
// That mixes a sorted file better than a random order would, and takes no memory.
class SpreadOrder {
 public:
  SpreadOrder() = default;
  SpreadOrder(uint64_t count, uint64_t seed) : count_(count) {
    if (count == 0) return;
    stride_ = std::llround(static_cast<double>(count) / std::numbers::phi);
    while (std::gcd(stride_, count) != 1) ++stride_;
    first_ = seed % count;
  }

  uint64_t operator[](uint64_t step) const { return (first_ + __uint128_t{stride_} * step) % count_; }

 private:
  uint64_t count_ = 0;
  uint64_t stride_ = 0;
  uint64_t first_ = 0;
};

}  // namespace tessera::engine
