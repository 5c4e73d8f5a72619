#pragma once

#include <atomic>
#include <vector>

#include "engine/serve/row_index.h"
#include "engine/serve/stored_table.h"

namespace tessera::engine {

// A model's tables for scoring: in memory once they are loaded, and until then, or without budget, in their
// files. Any number of threads may read while one loads.
class ServedTables {
 public:
  // Takes the smallest tables into memory while they fit into `budget` bytes. `stored` must outlive it.
  ServedTables(const std::vector<StoredTable>& stored, uint64_t budget);

  uint64_t planned_bytes() const { return planned_bytes_; }
  int tables_on_disk() const { return tables_on_disk_; }

  // Checks every row. Cancelled once `stop` is set.
  absl::Status Load(const std::atomic<bool>& stop);

  // Null while the table is not in memory.
  const RowIndex* IndexOf(int table) const {
    const Entry& entry = tables_[table];
    return entry.fence_stride == 0 && entry.is_loaded.load(std::memory_order_acquire) ? &entry.index
                                                                                      : nullptr;
  }
  // For one that is not: as StoredTable::Find.
  absl::StatusOr<bool> Read(int table, uint64_t key, char* row) const;

 private:
  struct Entry {
    const StoredTable* stored = nullptr;
    uint64_t fence_stride = 0;  // 0 for a table in memory.
    std::atomic<bool> is_loaded = false;
    RowIndex index;
    StoredTable::Fences fences;
  };

  std::vector<Entry> tables_;
  std::vector<Entry*> smallest_first_;
  uint64_t planned_bytes_ = 0;
  int tables_on_disk_ = 0;
};

}  // namespace tessera::engine
