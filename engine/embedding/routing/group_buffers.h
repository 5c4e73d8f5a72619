// The device memory that grouping keys and updating their rows takes.
#pragma once

#include <span>

#include "engine/memory/memory_plan.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kScratchPurpose{"scratch for sorting and summing",
                                                     "lower `training.train_batch_size`"};

// What one batch keeps from its grouping until its update.
class GroupBuffers {
 public:
  void Plan(MemoryPlan& plan, MemoryPlan::Purpose purpose, uint64_t keys, bool has_weights,
            bool has_half_rows) {
    plan.OnDevice(purpose, keys, rows_);
    plan.OnDevice(purpose, 1, row_count_);
    plan.OnDevice(purpose, keys, uses_);
    if (has_weights) plan.OnDevice(purpose, keys, weights_);
    if (has_half_rows) plan.OnDevice(purpose, keys, row_seeds_);
    if (plan.device() != DeviceKind::kCpu) plan.OnDevice(purpose, keys / kUsesPerPartialSum, chunks_);
  }
  KeyGroups view() const {
    return {rows_.data(),   row_count_.data(), uses_.data(),
            chunks_.data(), weights_.data(),   row_seeds_.data()};
  }

 private:
  std::span<RowUses> rows_;
  std::span<uint32_t> row_count_;
  std::span<uint32_t> uses_;
  std::span<RowUses> chunks_;
  std::span<float> weights_;
  std::span<uint32_t> row_seeds_;
};

// What all batches share.
struct SparseScratch {
  void Plan(MemoryPlan& plan, uint64_t sorted_keys, uint64_t summed_keys, int max_dim) {
    plan.OnDevice(kScratchPurpose, GroupingScratchWords(plan.device(), sorted_keys), grouping);
    plan.OnDevice(kScratchPurpose, RowUpdateScratchFloats(plan.device(), summed_keys, max_dim), update);
  }

  std::span<uint64_t> grouping;
  std::span<float> update;
};

}  // namespace tessera::engine
