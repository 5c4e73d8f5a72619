#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/embedding/tiers/slot_pool.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

// An entry of 32 bits for each row of some tables, which starts at 0 and never moves. A table has one for
// every key, or where that is smaller, a hash table for the rows that it can come to have. Threads may use
// different tables at once.
class RowDirectory {
 public:
  static constexpr uint64_t kNoEntry = ~uint64_t{0};

  // Returns its number.
  size_t AddTable(uint32_t keys, uint64_t most_rows) {
    const uint64_t buckets = most_rows + most_rows / 3 + 2;
    const bool is_hashed = 3 * buckets < keys;
    parts_.push_back({entry_count_, key_count_, is_hashed ? buckets : keys, is_hashed});
    entry_count_ += RoundUp<uint64_t>(parts_.back().entries, 64);
    key_count_ += is_hashed ? buckets : 0;
    return parts_.size() - 1;
  }
  // Once, after the last AddTable.
  void Plan(MemoryPlan& plan) {
    plan.OnHost(kTierIndexPurpose, entry_count_, entries_);
    plan.OnHost(kTierIndexPurpose, key_count_, keys_);
    plan.OnHost(kTierIndexPurpose, entry_count_ / 64, changed_);
  }

  uint32_t& operator[](uint64_t entry) const { return entries_[entry]; }
  void MarkChanged(uint64_t entry) const { changed_[entry / 64] |= uint64_t{1} << entry % 64; }

  // kNoEntry if the key has none, and there is no room or no wish for one.
  uint64_t Find(size_t table, uint32_t key, bool add) {
    Part& part = parts_[table];
    if (!part.is_hashed) return part.first_entry + key;
    for (uint64_t i = FirstProbe(part, key);; i = i + 1 == part.entries ? 0 : i + 1) {
      uint32_t& held = keys_[part.first_key + i];
      if (held == 0) {
        if (!add || part.used + 1 == part.entries) return kNoEntry;
        held = key + 1;
        ++part.used;
      }
      if (held == key + 1) return part.first_entry + i;
    }
  }
  void Prefetch(size_t table, uint32_t key) const {
    const Part& part = parts_[table];
    const uint64_t index = part.is_hashed ? FirstProbe(part, key) : key;
    cpu::PrefetchLine(&entries_[part.first_entry + index]);
    if (part.is_hashed) cpu::PrefetchLine(&keys_[part.first_key + index]);
  }

  // ---- A table's entries, counted from its first ----

  uint64_t FirstEntry(size_t table) const { return parts_[table].first_entry; }
  uint64_t Entries(size_t table) const { return parts_[table].entries; }
  bool IsInKeyOrder(size_t table) const { return !parts_[table].is_hashed; }
  uint32_t KeyAt(size_t table, uint32_t index) const {
    return parts_[table].is_hashed ? keys_[parts_[table].first_key + index] - 1 : index;
  }
  // Visits those that are not 0, in order: all, or the changed ones. None counts as changed afterwards.
  template <typename Visit>
  absl::Status Sweep(size_t table, bool only_changed, const Visit& visit) const {
    const Part& part = parts_[table];
    for (uint64_t first = 0; first < part.entries; first += 64) {
      uint64_t& word = changed_[(part.first_entry + first) / 64];
      const uint64_t changed = word == 0 ? 0 : std::exchange(word, 0);
      for (uint64_t left = only_changed ? changed : ~uint64_t{0}; left != 0; left &= left - 1) {
        const uint64_t index = first + std::countr_zero(left);
        if (entries_[part.first_entry + index] != 0)
          TESSERA_RETURN_IF_ERROR(visit(static_cast<uint32_t>(index)));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Part {
    uint64_t first_entry;
    uint64_t first_key;
    uint64_t entries;
    bool is_hashed;
    uint64_t used = 0;
  };

  static uint64_t FirstProbe(const Part& part, uint32_t key) {
    return (KeyedRandom(0, key) >> 32) * part.entries >> 32;
  }

  std::vector<Part> parts_;
  uint64_t entry_count_ = 0;
  uint64_t key_count_ = 0;
  std::span<uint32_t> entries_;
  std::span<uint32_t> keys_;  // Plus 1.
  std::span<uint64_t> changed_;
};

}  // namespace tessera::engine
