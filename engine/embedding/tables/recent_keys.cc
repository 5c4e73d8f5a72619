#include "engine/embedding/tables/recent_keys.h"

#include <algorithm>
#include <utility>

namespace tessera::engine {

RecentKeys::RecentKeys(MemoryPlan& plan, size_t partitions, uint32_t stride, bool has_order,
                       uint32_t last_step)
    : stride_(stride), last_step_(last_step), partitions_(partitions) {
  const uint64_t numbers = partitions * stride;
  plan.OnHost(kExactPurpose, numbers, keys_);
  plan.OnHost(kExactPurpose, numbers, next_);
  plan.OnHost(kExactPurpose, numbers + 1, buckets_);
  if (!has_order) return;
  plan.OnHost(kExactPurpose, numbers, steps_);
  plan.OnHost(kExactPurpose, numbers, orders_);
}

std::span<uint32_t> RecentKeys::SortByAge(uint32_t index) {
  Partition& partition = partitions_[index];
  const uint32_t first = index * stride_;
  uint32_t count = 0;
  for (uint32_t number = first; number < first + partition.used; ++number) {
    if (IsBefore(number, step_)) orders_[first + count++] = number;
  }
  partition.by_age = orders_.subspan(first, count);
  partition.sorted_in = step_;
  std::ranges::sort(partition.by_age, {},
                    [&](uint32_t number) { return std::pair(steps_[number], keys_[number]); });
  return partition.by_age;
}

bool RecentKeys::ForEach(absl::FunctionRef<bool(uint32_t)> visit) {
  for (uint32_t index = 0; index < partitions_.size(); ++index) {
    if (!std::ranges::all_of(SortByAge(index), visit)) return false;
  }
  return true;
}

uint32_t RecentKeys::TakeOldest(uint32_t index) {
  Partition& partition = partitions_[index];
  while (!partition.by_age.empty() || (partition.sorted_in != step_ && !SortByAge(index).empty())) {
    const uint32_t number = partition.by_age.front();
    partition.by_age = partition.by_age.subspan(1);
    if (IsBefore(number, partition.sorted_in)) return number;
  }
  return kNone;
}

RecentKeys::Claimed RecentKeys::Claim(uint32_t index, uint32_t capacity, uint64_t key) {
  Partition& partition = partitions_[index];
  Claimed claimed{partition.free};
  if (partition.free != kNone) {
    partition.free = next_[partition.free] - 1;
  } else if (partition.used < capacity) {
    claimed.number = index * stride_ + partition.used++;
  } else {
    claimed = {TakeOldest(index), true};
    if (claimed.number == kNone) return {};
    Unhash(claimed.number);
  }
  keys_[claimed.number] = key;
  next_[claimed.number] = std::exchange(Bucket(key), claimed.number + 1);
  if (!steps_.empty()) Renew(claimed.number);
  return claimed;
}

void RecentKeys::Drop(uint32_t number) {
  Unhash(number);
  steps_[number] = 0;
  next_[number] = std::exchange(partitions_[number / stride_].free, number) + 1;
}

void RecentKeys::EndStep() {
  if (++step_ < last_step_) return;
  for (uint32_t index = 0; index < partitions_.size(); ++index) {
    uint32_t age = 0;
    for (const uint32_t number : SortByAge(index)) steps_[number] = ++age;
    partitions_[index].sorted_in = stride_ + 1;
  }
  step_ = stride_ + 1;
}

void RecentKeys::Unhash(uint32_t number) {
  uint32_t* link = &Bucket(keys_[number]);
  while (*link != number + 1) link = &next_[*link - 1];
  *link = next_[number];
}

}  // namespace tessera::engine
