#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "engine/base/parallel_for.h"
#include "engine/memory/memory_plan.h"
#include "kernels/cpu/prefetch.h"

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
  void Prefetch(uint32_t slot) const { cpu::PrefetchLine(&slots_[slot]); }

  // Threads may touch different slots at once.
  void Touch(uint32_t number) {
    Slot& slot = slots_[number];
    slot.credit += static_cast<uint64_t>(slot.batch != batch_) & static_cast<uint64_t>(slot.credit < 3);
    slot.batch = batch_;
  }

  // Fills `slots`, and returns how many of the first have no holder. The caller moves out the rows of the
  // others, and then calls Assign or Release on each. Threads may do that to different slots at once.
  size_t Take(std::span<uint32_t> slots, ParallelFor parallel_for);
  void Assign(uint32_t slot, Holder holder) {
    slots_[slot] = {holder.entry & kFree, 0, batch_, holder.saved_position};
  }
  // Makes places for `count` slots among the free ones, and returns the first. All are filled before the next
  // Take.
  uint64_t ExpectReleases(uint64_t count) {
    return first_free_ + std::exchange(free_count_, free_count_ + count);
  }
  // It is free once this batch has finished.
  void Release(uint32_t slot, uint64_t place) {
    Assign(slot, {});
    free_[place % free_.size()] = slot;
  }

  // Calls body(begin, end) on pieces of so many slots that each repays a thread.
  static void InPieces(ParallelFor parallel_for, size_t count, absl::FunctionRef<void(size_t, size_t)> body) {
    parallel_for(static_cast<int64_t>((count + kPiece - 1) / kPiece),
                 [&](size_t piece) { body(piece * kPiece, std::min(count, (piece + 1) * kPiece)); });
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
  static constexpr size_t kPiece = 2048;

  struct Slot {
    uint64_t entry : 62;
    uint64_t credit : 2;
    uint32_t batch;
    uint32_t saved_position;
  };

  bool IsInUse(const Slot& slot) const { return batch_ - slot.batch < unfinished_; }
  size_t Sweep(std::span<uint32_t> wanted, ParallelFor parallel_for);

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
