#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/memory/memory_plan.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kExactPurpose{"exact tables: keys", "lower their capacity"};

// Gives 64-bit keys numbers, within partitions of a fixed size. A key is older than another by its last step,
// and then by its value. A step renews the keys that it finds, and then claims numbers for others.
//
// Renewing only stores the step. A partition is sorted by age when it has to evict, and that order serves
// until each key in it has been evicted or renewed.
class RecentKeys {
 public:
  static constexpr uint32_t kNone = ~uint32_t{0};

  // Partition p has the numbers from p * `stride`. Keys that are only added and found need no order. Steps
  // are numbered afresh once they reach `last_step`, which is above `stride`.
  RecentKeys(MemoryPlan& plan, size_t partitions, uint32_t stride, bool has_order,
             uint32_t last_step = kNone);
  RecentKeys(const RecentKeys&) = delete;
  RecentKeys& operator=(const RecentKeys&) = delete;

  uint64_t KeyAt(uint32_t number) const { return keys_[number]; }
  // The first some way ahead of Find, and the second half as far.
  void PrefetchBucket(uint64_t key) const { cpu::PrefetchLine(&Bucket(key)); }
  void PrefetchKey(uint64_t key) const {
    const uint32_t number = Bucket(key) - (Bucket(key) > 0 ? 1 : 0);
    cpu::PrefetchLine(keys_.data() + number);
    if (!steps_.empty()) cpu::PrefetchLine(steps_.data() + number);
  }
  uint32_t Find(uint64_t key) const {
    uint32_t number = Bucket(key) - 1;
    while (number != kNone && keys_[number] != key) number = next_[number] - 1;
    return number;
  }

  // Between steps: partition by partition, from the oldest to the newest, while `visit` returns true.
  bool ForEach(absl::FunctionRef<bool(uint32_t number)> visit);

  // Nothing evicts it in this step.
  void Renew(uint32_t number) { steps_[number] = step_; }
  struct Claimed {
    uint32_t number = kNone;  // Renewed. There is none if all of the partition's are.
    bool evicted = false;
  };
  Claimed Claim(uint32_t index, uint32_t capacity, uint64_t key);
  void Drop(uint32_t number);
  void EndStep();

 private:
  struct Partition {
    uint32_t used = 0;
    uint32_t free = kNone;
    std::span<uint32_t> by_age;  // What is left of those that were older than step `sorted_in`.
    uint32_t sorted_in = 0;
  };

  uint32_t& Bucket(uint64_t key) const {
    return buckets_[(KeyedRandom(2, key) >> 32) * buckets_.size() >> 32];
  }
  bool IsBefore(uint32_t number, uint32_t step) const { return steps_[number] != 0 && steps_[number] < step; }
  std::span<uint32_t> SortByAge(uint32_t index);
  uint32_t TakeOldest(uint32_t index);
  void Unhash(uint32_t number);

  const uint32_t stride_;
  const uint32_t last_step_;
  uint32_t step_ = 1;
  std::vector<Partition> partitions_;
  std::span<uint64_t> keys_;
  // Numbers plus 1, so that fresh zero pages are empty.
  std::span<uint32_t> next_;  // In its bucket, or among the free.
  std::span<uint32_t> buckets_;
  std::span<uint32_t> steps_;  // 0 if it is free.
  std::span<uint32_t> orders_;
};

}  // namespace tessera::engine
