#include "engine/serve/served_tables.h"

#include <algorithm>

namespace tessera::engine {

ServedTables::ServedTables(const std::vector<StoredTable>& stored, uint64_t budget) : tables_(stored.size()) {
  const auto bytes_of = [](const Entry* entry) {
    return RowIndex::Bytes(entry->stored->most_rows(), entry->stored->codec().Bytes());
  };
  uint64_t all_bytes = 0;
  for (size_t t = 0; t < stored.size(); ++t) {
    tables_[t].stored = &stored[t];
    all_bytes += bytes_of(smallest_first_.emplace_back(&tables_[t]));
  }
  std::ranges::sort(smallest_first_, {},
                    [&](const Entry* entry) { return std::pair(bytes_of(entry), entry); });
  const uint64_t budget_for_rows =
      all_bytes <= budget ? budget : budget - budget / 8;  // The rest is for fences.
  auto next = smallest_first_.begin();
  for (; next != smallest_first_.end() && planned_bytes_ + bytes_of(*next) <= budget_for_rows; ++next) {
    planned_bytes_ += bytes_of(*next);
  }
  for (; next != smallest_first_.end(); ++next, ++tables_on_disk_) {
    const uint64_t share = (budget - std::min(budget, planned_bytes_)) / 2 / (smallest_first_.end() - next);
    (*next)->fence_stride = (*next)->stored->FenceStride(share);
    planned_bytes_ += (*next)->stored->FenceBytes((*next)->fence_stride);
  }
}

absl::Status ServedTables::Load(const std::atomic<bool>& stop) {
  const auto proceed = [&] { return stop ? absl::CancelledError("the model was closed") : absl::OkStatus(); };
  for (Entry* entry : smallest_first_) {
    const StoredTable& stored = *entry->stored;
    if (entry->fence_stride > 0) {
      TESSERA_ASSIGN_OR_RETURN(entry->fences, stored.FindFences(entry->fence_stride, proceed));
    } else {
      TESSERA_RETURN_IF_ERROR(entry->index.Allocate(stored.most_rows(), stored.codec().Bytes()));
      TESSERA_RETURN_IF_ERROR(stored.ForEachRow([&](uint64_t key, const char* row) {
        entry->index.Add(key, row);
        return proceed();
      }));
    }
    entry->is_loaded.store(true, std::memory_order_release);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> ServedTables::Read(int table, uint64_t key, char* row) const {
  const Entry& entry = tables_[table];
  const bool has_fences = entry.fence_stride > 0 && entry.is_loaded.load(std::memory_order_acquire);
  return entry.stored->Find(key, has_fences ? &entry.fences : nullptr, row);
}

}  // namespace tessera::engine
