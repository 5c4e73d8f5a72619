#include "kernels/cpu/sort_uses.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace tessera::cpu {

uint32_t CountKeys(const TableSet& tables, int table, const KeyBatch& batch) {
  if (table < batch.single_tables) return batch.examples;
  uint32_t count = 0;
  ForEachBag(tables, table, batch, [&](Bag bag, uint32_t /*segment*/) { count += bag.end - bag.begin; });
  return count;
}

KeyUse* SortByKey(KeyUse* uses, KeyUse* spare, uint32_t count, uint32_t key_count) {
  constexpr int kMaxDigitBits = 11;
  const int key_bits = static_cast<int>(std::bit_width(key_count - 1));
  if (key_bits == 0 || count == 0) return uses;
  // Few uses do not repay a large histogram.
  const int passes =
      CeilDiv(key_bits, std::clamp(static_cast<int>(std::bit_width(count)) + 1, 4, kMaxDigitBits));
  const int digit_bits = CeilDiv(key_bits, passes);
  const uint32_t digits = 1U << digit_bits;
  std::array<uint32_t, 1 << kMaxDigitBits> starts;
  for (int pass = 0; pass < passes; ++pass) {
    const int shift = 32 + pass * digit_bits;
    std::fill_n(starts.begin(), digits, 0);
    for (uint32_t i = 0; i < count; ++i) ++starts[(uses[i] >> shift) & (digits - 1)];
    uint32_t total = 0;
    for (uint32_t digit = 0; digit < digits; ++digit) total += std::exchange(starts[digit], total);
    for (uint32_t i = 0; i < count; ++i) spare[starts[(uses[i] >> shift) & (digits - 1)]++] = uses[i];
    std::swap(uses, spare);
  }
  return uses;
}

}  // namespace tessera::cpu
