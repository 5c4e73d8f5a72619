#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "engine/batches/parse_queue.h"
#include "engine/batches/shuffle_window.h"
#include "engine/comm/host_communicator.h"

namespace tessera::engine {

// The rows of a set of files, epoch after epoch, in an order that depends only on the files and the job.
//
// Each rank reads its own blocks and tells the others only their turns and sizes. From that, all of them make
// the same windows and cut them alike. So every rank makes the same calls, and gets the same slices and the
// same errors.
class RowStream {
 public:
  struct Options {
    int64_t epochs = 1;
    int64_t max_bad_rows = 0;
    bool keep_every_row = false;  // See BlockParser.
    Position start;               // In an epoch below `epochs`.
    BlockCache* cache = nullptr;  // See ParseQueue.
  };
  struct Taken {
    std::span<const Slice> slices;
    int rows = 0;                // 0 at the end of an epoch.
    bool was_cut_short = false;  // By their bags or notes, rather than by the end of an epoch.
  };

  // Starts reading. All arguments must outlive the stream.
  RowStream(ThreadPool& pool, HostCommunicator& peers, const ReaderBuffers& buffers, BlockSource& source,
            const RowEncoder& encoder, Options options);

  // The rest takes one caller at a time.

  // As many of the epoch's next rows as fit `limit`, which is within the planned one. Calls Release first.
  absl::StatusOr<Taken> Take(BatchCapacity limit);
  // Of a slice that this rank holds.
  std::span<uint64_t> RowsOf(const Slice& slice) const {
    return {queue_.RowsAt(slice.chunk->position) + slice.chunk->Before(slice.begin).words,
            slice.extent().words};
  }
  // What was taken is no longer needed.
  void Release();
  // Calls Release first.
  absl::StatusOr<bool> HasEndedEpoch();
  // After the end of an epoch, moves on to the next, if there is one.
  bool NextEpoch();

  // Of the next row.
  Position position() const;
  // In epochs; an estimate.
  double progress() const;
  // Of the first epoch, so far, on all ranks.
  const BadRows& bad_rows() const { return bad_rows_; }
  // By this rank, as far as they have reached a window. Kept rows do not count again.
  int64_t rows_parsed() const { return rows_parsed_; }
  const ParseQueue& queue() const { return queue_; }

 private:
  absl::Status ShareChunks();
  absl::StatusOr<Chunk*> NextChunk();
  absl::Status CheckBadRows(const BadRows& more);
  bool ShouldSealEarly(const ShuffleWindow& window) const;
  absl::Status FillWindow();
  absl::StatusOr<bool> FindRows();
  bool TakeFromWindow(BatchCapacity& limit);

  HostCommunicator& peers_;
  BlockSource& source_;
  const ReaderBuffers& buffers_;
  const Options options_;
  ParseQueue queue_;

  std::vector<std::deque<Chunk>> chunks_;  // By rank: known, and not yet in a window.
  int64_t epoch_;

  // The last is the present one. Earlier ones have rows in `slices_`.
  std::deque<ShuffleWindow> windows_;
  Position window_start_;
  double window_end_ = 0;  // As progress through the epoch.
  bool window_ends_epoch_ = false;
  uint64_t next_row_ = 0;
  uint64_t own_start_ = 0;  // In the ring: where this rank's rows of that window start and end.
  uint64_t own_end_ = 0;
  uint64_t released_ = 0;
  std::vector<Slice> slices_;

  BadRows bad_rows_;
  int64_t rows_parsed_ = 0;
};

}  // namespace tessera::engine
