#include "engine/embedding/tiers/slot_pool.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

constexpr uint32_t kSlots = 30'000;
constexpr int kUnfinished = 3;

// The textbook's clock, a slot at a time.
struct Clock {
  bool IsInUse(uint32_t slot) const { return batch - used_in[slot] < kUnfinished; }
  uint32_t Choose() {
    if (!free.empty() && !IsInUse(free.front())) {
      const uint32_t slot = free.front();
      free.pop_front();
      return slot;
    }
    if (touched < kSlots) return touched++;
    while (true) {
      const uint32_t slot = std::exchange(hand, (hand + 1) % kSlots);
      if (!IsInUse(slot) && credits[slot]-- == 0) return slot;
    }
  }
  uint32_t Take() {
    const uint32_t slot = Choose();
    credits[slot] = 0;
    used_in[slot] = batch;
    return slot;
  }

  std::vector<int> credits = std::vector<int>(kSlots);
  std::vector<int> used_in = std::vector<int>(kSlots);
  std::vector<bool> is_held = std::vector<bool>(kSlots);
  std::deque<uint32_t> free;
  uint32_t touched = 0;
  uint32_t hand = 0;
  int batch = kUnfinished;
};

TEST(SlotPoolTest, ThreadsTakeTheSlotsThatOneClockWould) {
  ThreadPool pool(3);
  const std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  MemoryPlan plan(DeviceKind::kCpu);
  SlotPool slots(plan, kSlots, kUnfinished);
  Must(plan.Allocate(*backend));
  Clock clock;
  std::mt19937 random(1);
  for (int batch = 0; batch < 40; ++batch, ++clock.batch, slots.BeginBatch()) {
    for (int i = 0; i < 3000; ++i) {
      const uint32_t slot = random() % (i % 2 == 0 ? kSlots : 2000);
      if (!clock.is_held[slot]) continue;
      slots.Touch(slot);
      if (std::exchange(clock.used_in[slot], clock.batch) != clock.batch)
        clock.credits[slot] = std::min(3, clock.credits[slot] + 1);
    }
    std::vector<uint32_t> taken(batch % 7 == 6 ? 0 : random() % 7000);
    const size_t empty = slots.Take(
        taken, [&](int64_t count, absl::FunctionRef<void(int64_t)> body) { pool.ParallelFor(count, body); });
    for (size_t i = 0; i < taken.size(); ++i) {
      ASSERT_EQ(taken[i], clock.Take()) << "batch " << batch << ", slot " << i;
      ASSERT_EQ(i >= empty, clock.is_held[taken[i]]);
    }
    for (const uint32_t slot : taken) {
      clock.is_held[slot] = random() % 4 > 0;
      clock.is_held[slot] ? slots.Assign(slot, {slot}) : slots.Release(slot, slots.ExpectReleases(1));
      if (!clock.is_held[slot]) clock.free.push_back(slot);
    }
  }
  EXPECT_GT(clock.hand, 0U);
}

}  // namespace
}  // namespace tessera::engine::test
