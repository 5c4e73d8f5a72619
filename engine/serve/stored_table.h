#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/checkpoint/saved_parts.h"

namespace tessera::engine {

// One table of a saved model, where it lies: runs of rows in the order of their keys, of which a later one
// replaces an earlier. Thread-safe.
class StoredTable {
 public:
  // For each run, the key of every `stride`-th row. With them, finding a row takes one read of a run.
  struct Fences {
    uint64_t stride = 0;
    std::vector<std::vector<uint64_t>> keys;
  };
  // `row` is packed, and stays valid during the call.
  using Visit = absl::FunctionRef<absl::Status(uint64_t key, const char* row)>;

  // Reads nothing, but for the keys of an exact table that may have lost some. `spec` must outlive it.
  static absl::StatusOr<StoredTable> Open(SavedParts& parts, const SavedParts::Table& saved,
                                          const TableSpec& spec);

  const RowCodec& codec() const { return codec_; }
  uint64_t most_rows() const;
  uint64_t held_bytes() const { return live_keys_ ? live_keys_->capacity() * sizeof(uint64_t) : 0; }

  // These two read every row, and check it. Damage may show only after the last visit.
  // Visits each key once, ascending, with its newest row.
  absl::Status ForEachRow(Visit visit) const;
  // `proceed` is asked now and then.
  absl::StatusOr<Fences> FindFences(uint64_t stride, absl::FunctionRef<absl::Status()> proceed) const;
  // The shortest stride whose fences take at most about `bytes`.
  uint64_t FenceStride(uint64_t bytes) const;
  uint64_t FenceBytes(uint64_t stride) const;

  // Copies the packed row of `key`, if there is one. Unchecked. `fences` may be null.
  absl::StatusOr<bool> Find(uint64_t key, const Fences* fences, char* row) const;

 private:
  bool IsLive(uint64_t key) const;
  absl::StatusOr<bool> FindIn(const SectionReader& run, uint64_t key, uint64_t first, uint64_t end,
                              char* row) const;

  const TableSpec* spec_ = nullptr;
  RowCodec codec_;
  size_t record_bytes_ = 0;
  std::vector<SectionReader> runs_;
  std::optional<std::vector<uint64_t>> live_keys_;  // Sorted. Absent if every row counts.
};

}  // namespace tessera::engine
