#pragma once

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <ranges>
#include <utility>

namespace tessera::engine {

// Visits 0 to count - 1 in strides near the golden ratio, so that any range of the visit is spread evenly
// over the numbers, and any range of those over the visit. That mixes a sorted file better than a random
// order would, and takes no memory.
class SpreadOrder {
 public:
  SpreadOrder() = default;
  SpreadOrder(uint64_t count, uint64_t seed) : count_(count) {
    if (count == 0) return;
    const auto golden = static_cast<uint64_t>(static_cast<double>(count) / std::numbers::phi);
    const uint64_t reach = std::min<uint64_t>(golden / 2, 64);
    stride_ = std::ranges::min(std::views::iota(golden - reach, golden + reach + 2), {},
                               [&](uint64_t stride) { return Unevenness(stride, count); });
    first_ = seed % count;
  }

  uint64_t operator[](uint64_t step) const { return (first_ + __uint128_t{stride_} * step) % count_; }

 private:
  // The largest term of their continued fraction. One large term would bring neighbours at nearly one time.
  static uint64_t Unevenness(uint64_t stride, uint64_t count) {
    uint64_t largest = 0;
    for (; stride > 0; count = std::exchange(stride, count % stride))
      largest = std::max(largest, count / stride);
    return count == 1 ? largest : UINT64_MAX;  // With a common factor, it would not visit all.
  }

  uint64_t count_ = 0;
  uint64_t stride_ = 0;
  uint64_t first_ = 0;
};

}  // namespace tessera::engine
