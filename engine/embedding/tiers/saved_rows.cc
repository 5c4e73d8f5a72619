#include "engine/embedding/tiers/saved_rows.h"

#include <algorithm>
#include <mutex>

#include "engine/base/status.h"

namespace tessera::engine {

absl::StatusOr<uint32_t> SavedRows::Add(Run run) {
  const uint64_t first = starts_.back();
  if (first + run.rows > RowRead::kMostPositions) {
    return DoesNotFit("%s: a rank would read from over 2^31 rows of one width; use as many ranks as saved it",
                      run.path);
  }
  starts_.push_back(first + run.rows);
  runs_.push_back(std::move(run));
  return static_cast<uint32_t>(first);
}

absl::Status SavedRows::Read(ThreadPool& pool, std::span<const RowRead> reads, int floats) const {
  const auto read_row = [&](const RowRead& read, std::span<char> scratch) {
    const size_t index =
        std::upper_bound(starts_.begin(), starts_.end(), read.position) - starts_.begin() - 1;
    const Run& run = runs_[index];
    const std::span buffer = scratch.first(run.codec.Bytes());
    TESSERA_ASSIGN_OR_RETURN(
        const size_t bytes,
        run.file->ReadAt(run.offset + (read.position - starts_[index]) * run.stride, buffer));
    run.codec.ToTableRow(buffer.data(), run.is_read_as_half, read.to);
    return bytes == buffer.size() ? absl::OkStatus() : BadData("%s was cut short while in use", run.path);
  };
  constexpr int64_t kRowsPerTask = 32;
  std::mutex mutex;
  absl::Status failure;
  pool.ParallelRanges(std::ssize(reads), kRowsPerTask, [&](int64_t begin, int64_t end) {
    absl::Status status;
    std::vector<char> scratch((2 * floats + 1) * sizeof(float));  // Halves may have been saved as floats.
    for (int64_t i = begin; i < end && status.ok(); ++i) status = read_row(reads[i], scratch);
    const std::lock_guard lock(mutex);
    failure.Update(status);
  });
  return failure;
}

}  // namespace tessera::engine
