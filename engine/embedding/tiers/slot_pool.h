#pragma once

#include <cstdint>
#include <span>

#include "engine/memory/memory_plan.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kTierIndexPurpose{
    "tiers: directories and bookkeeping", "lower `features.hash_buckets` or `training.train_batch_size`"};

// Who has the slots of one tier, and who gives way next: a clock that spares rows by how often they were
// used. A slot that a batch has touched is left alone until that batch has finished.
class SlotPool {
 public:
  static constexpr uint64_t kFree = (uint64_t{1} << 62) - 1;

  struct Holder {
    uint64_t entry = kFree;       // In the directory.
    uint32_t saved_position = 0;  // Where the saved model has the row, if it is never changed.
  };

  // Up to `unfinished` batches are under way, the one being prepared included. There must be a slot for each
  // that they touch.
  SlotPool(MemoryPlan& plan, uint64_t slots, uint32_t unfinished)
      : unfinished_(unfinished), batch_(unfinished) {
    plan.OnHost(kTierIndexPurpose, slots, slots_);
    plan.OnHost(kTierIndexPurpose, slots, free_);
  }
  SlotPool(const SlotPool&) = delete;
  SlotPool& operator=(const SlotPool&) = delete;

  void BeginBatch() { ++batch_; }
  Holder HolderOf(uint32_t slot) const { return {slots_[slot].entry, slots_[slot].saved_position}; }
  void Prefetch(uint32_t slot) const { __builtin_prefetch(&slots_[slot]); }

  // Threads may touch different slots at once.
  void Touch(uint32_t number) {
    Slot& slot = slots_[number];
    slot.credit += static_cast<uint64_t>(slot.batch != batch_) & static_cast<uint64_t>(slot.credit < 3);
    slot.batch = batch_;
  }

  // The caller moves out the row of its holder, if it has one, and then calls Assign or Release.
  uint32_t Take() {
    if (free_count_ > 0 && !IsInUse(slots_[free_[first_free_]])) {
      --free_count_;
      return free_[std::exchange(first_free_, Next(first_free_))];
    }
    if (HasUntouched()) return TakeUntouched();
    for (;; hand_ = Next(hand_)) {
      Slot& slot = slots_[hand_];
      if (IsInUse(slot)) continue;
      if (slot.credit == 0) return std::exchange(hand_, Next(hand_));
      --slot.credit;
    }
  }
  void Assign(uint32_t slot, Holder holder) {
    slots_[slot] = {holder.entry & kFree, 0, batch_, holder.saved_position};
  }
  // It is free once this batch has finished.
  void Release(uint32_t slot) {
    Assign(slot, {});
    free_[(first_free_ + free_count_++) % free_.size()] = slot;
  }

  bool HasUntouched() const { return touched_ < slots_.size(); }
  uint32_t TakeUntouched() {
    Load(touched_, {});
    return touched_++;
  }
  // Assigns it before any batch.
  void Load(uint32_t slot, Holder holder) {
    slots_[slot] = {holder.entry & kFree, 0, 0, holder.saved_position};
  }

 private:
  struct Slot {
    uint64_t entry : 62;
    uint64_t credit : 2;
    uint32_t batch;
    uint32_t saved_position;
  };

  bool IsInUse(const Slot& slot) const { return batch_ - slot.batch < unfinished_; }
  uint32_t Next(uint32_t index) const { return index + 1 == slots_.size() ? 0 : index + 1; }

  const uint32_t unfinished_;
  uint32_t batch_;
  std::span<Slot> slots_;
  uint32_t touched_ = 0;
  uint32_t hand_ = 0;
  std::span<uint32_t> free_;  // A ring, in the order of release.
  uint32_t first_free_ = 0;
  uint64_t free_count_ = 0;
};

}  // namespace tessera::engine
