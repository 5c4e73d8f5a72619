#include "engine/embedding/tiers/slot_pool.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace tessera::engine {

size_t SlotPool::Take(std::span<uint32_t> slots, ParallelFor parallel_for) {
  const auto free_at = [&](uint64_t index) { return free_[(first_free_ + index) % free_.size()]; };
  // Those that are still in use were released last.
  size_t freed = 0;
  for (size_t step = std::bit_floor(slots.size()); step > 0; step /= 2) {
    if (freed + step <= std::min(free_count_, slots.size()) && !IsInUse(slots_[free_at(freed + step - 1)]))
      freed += step;
  }
  const size_t empty = std::min(slots.size(), freed + slots_.size() - touched_);
  InPieces(parallel_for, empty, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      slots[i] = i < freed ? free_at(i) : static_cast<uint32_t>(touched_ + i - freed);
      Assign(slots[i], {});
    }
  });
  if (freed > 0) first_free_ = (first_free_ + freed) % free_.size();
  free_count_ -= freed;
  touched_ += empty - freed;
  for (size_t found = empty; found < slots.size();) found += Sweep(slots.subspan(found), parallel_for);
  return empty;
}

// Moves the hand over no more slots than are wanted, so it stops where it would if it took one at a time.
// Returns how many it found.
size_t SlotPool::Sweep(std::span<uint32_t> wanted, ParallelFor parallel_for) {
  std::array<uint32_t, 256> counts;
  const size_t passed = std::min({wanted.size(), slots_.size() - hand_, counts.size() * kPiece});
  InPieces(parallel_for, passed, [&](size_t begin, size_t end) {
    uint32_t count = 0;
    for (auto number = static_cast<uint32_t>(hand_ + begin); number < hand_ + end; ++number) {
      Slot& slot = slots_[number];
      if (IsInUse(slot)) continue;
      if (slot.credit > 0) {
        --slot.credit;
      } else {
        slot.batch = batch_;
        wanted[begin + count++] = number;
      }
    }
    counts[begin / kPiece] = count;
  });
  hand_ = (hand_ + passed) % slots_.size();
  size_t found = 0;
  for (size_t begin = 0; begin < passed; begin += kPiece) {
    std::memmove(&wanted[found], &wanted[begin], counts[begin / kPiece] * sizeof(uint32_t));
    found += counts[begin / kPiece];
  }
  return found;
}

}  // namespace tessera::engine
