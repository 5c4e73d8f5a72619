#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "engine/data/block_parser.h"
#include "engine/data/block_source.h"
#include "engine/data/shuffle_window.h"
#include "engine/plan/memory_plan.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera {

// The memory of a RowStream. One stream after another may use it.
struct ReaderBuffers {
  // A block on its way from text to rows.
  struct Lane {
    std::span<char> text;
    std::span<std::string_view> cells;
    std::span<uint64_t> rows;
  };

  // There are enough lanes for `threads`, as far as `host_limit` leaves room; so plan these last.
  ReaderBuffers(MemoryPlan& plan, BlockSizes sizes, uint64_t window_bytes, const RowFormat& format,
                int columns, int threads, uint64_t host_limit);

  BlockSizes sizes;
  std::deque<Lane> lanes;
  std::array<std::span<uint64_t>, 2> windows;
};

// The encoded rows of a set of files, epoch after epoch.
//
// The pool's threads parse blocks side by side, and pour their rows into one window while the caller drains
// the other. Blocks are poured in the source's order, so the order of the rows owes nothing to the threads.
class RowStream {
 public:
  struct Options {
    int64_t epochs = 1;
    int64_t max_bad_rows = 0;
    bool keep_every_row = false;  // See BlockParser.
  };

  // Starts reading. All arguments must outlive the stream.
  RowStream(ThreadPool& pool, const ReaderBuffers& buffers, BlockSource& source, const RowEncoder& encoder,
            Options options);
  ~RowStream();

  // The rest takes one caller at a time.

  // The next row, which stays valid until the next call; null at the end of an epoch.
  absl::StatusOr<EncodedRow*> Peek();
  void Pop() { ++next_row_; }
  // After the end of an epoch, moves on to the next, if there is one.
  bool NextEpoch();

  // In epochs; an estimate.
  double progress() const;
  // Of the first epoch, so far.
  const BadRows& bad_rows() const { return bad_rows_; }

 private:
  struct Lane {
    ReaderBuffers::Lane buffers;
    BlockParser parser;
    std::span<uint64_t> rows;  // Parsed and not yet poured.
    BadRows bad_rows;
    absl::Status status;
    bool ends_epoch = false;
    double progress = 0;
    bool ready = false;  // Guarded by mutex_; the rest belongs to whoever works on the lane.
  };
  struct Window {
    ShuffleWindow rows;
    BadRows bad_rows;
    absl::Status status;
    bool ends_epoch = false;
    double progress = 0;  // At its end.
    std::atomic<bool> sealed = false;
  };

  void Submit(std::function<void()> task);
  void Schedule();
  void Fetch(Lane& lane);
  void Parse(Lane& lane);
  void PourReadyLanes();
  bool ShouldSealEarly(const Lane& lane, const Window& window) const;
  void Pour(Lane& lane, Window& window);
  absl::Status TakeNextWindow();

  ThreadPool& pool_;
  const ReaderBuffers& buffers_;
  BlockSource& source_;
  const RowEncoder& encoder_;
  const Options options_;
  std::vector<Lane> lanes_;
  std::array<Window, 2> windows_;
  std::atomic<int> tasks_ = 0;

  std::mutex mutex_;
  uint64_t lanes_fetched_ = 0;
  uint64_t lanes_poured_ = 0;
  bool fetching_ = false;
  bool pouring_ = false;
  bool source_ended_ = false;
  bool stopping_ = false;

  // The fetcher's.
  int64_t fetch_epoch_ = 0;
  bool epoch_begun_ = false;
  // The pourer's.
  uint64_t windows_sealed_ = 0;
  double sealed_progress_ = 0;
  // The caller's.
  uint64_t windows_taken_ = 0;
  Window* current_ = nullptr;
  size_t next_row_ = 0;
  int64_t epoch_ = 0;
  double progress_before_ = 0;
  BadRows bad_rows_;
};

}  // namespace tessera
