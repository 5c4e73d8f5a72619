#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/base/cpu_time.h"
#include "engine/batches/block_source.h"
#include "engine/batches/reader_buffers.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera::engine {

// One rank's blocks of a source, parsed.
//
// The pool's threads read, parse and shuffle blocks side by side, and copy their rows into a ring. Only the
// places in the ring are given out in order, so the order of the rows owes nothing to the threads.
class ParseQueue {
 public:
  struct Options {
    int rank = 0;
    int ranks = 1;
    int64_t epochs = 1;
    bool keep_every_row = false;  // See BlockParser.
    Position start;               // Earlier chunks are left out.
    BlockCache* cache = nullptr;  // It has only served this source and encoder.
  };

  // Starts reading. All arguments must outlive the queue.
  ParseQueue(ThreadPool& pool, const ReaderBuffers& buffers, BlockSource& source, const RowEncoder& encoder,
             Options options);
  ~ParseQueue();

  const CpuTime& reading_time() const { return reading_time_; }
  const CpuTime& parsing_time() const { return parsing_time_; }

  // The rest takes one caller at a time.

  // Waits for the next chunk. Nothing if the ring has no space for it, or after a chunk that has failed or
  // ended the last epoch.
  std::optional<Chunk> Take();
  uint64_t* RowsAt(uint64_t position) const { return &buffers_.ring[position % buffers_.ring.size()]; }
  // The rows before `position` are no longer needed.
  void Release(uint64_t position);

 private:
  struct Entry {
    Chunk chunk;
    bool is_skipped = false;
    bool is_poured = false;
  };
  struct Slot {
    ReaderBuffers::Slot buffers;
    int64_t epoch = 0;
    BlockSource::Ticket ticket;
    BlockParser parser;
    uint32_t chunks = 0;  // Of the block, so far.
    bool ends_block = true;
    Entry parsed;
    // Guarded by mutex_; the rest belongs to whoever works on the slot.
    bool is_parsed = false;
    Entry* entry = nullptr;  // Of the chunk that is being poured.
  };

  // With the lock held.
  void Submit(std::function<void()> task, ThreadPool::Priority priority = ThreadPool::Priority::kNormal);
  Slot& TakeSlot();
  void QueueWithoutRows(Slot& slot, Turn turn, absl::Status status);
  void StartReads();
  bool Reserve(Chunk& chunk);
  bool Advance(const Slot* own = nullptr);

  void BeginEpoch(Slot& slot);
  bool IsBeforeStart(const Slot& slot, uint32_t chunk) const;
  void ReadInParallel(int64_t count, absl::FunctionRef<void(int64_t)> body);
  void Read(Slot& slot);
  void Encode(Slot& slot) const;
  void Arrange(Slot& slot) const;
  bool Parse(Slot& slot);
  bool Pour(Slot& slot);

  ThreadPool& pool_;
  const ReaderBuffers& buffers_;
  BlockSource& source_;
  const RowEncoder& encoder_;
  const Options options_;
  std::vector<Slot> slots_;
  CpuTime reading_time_;
  CpuTime parsing_time_;
  std::atomic<int> tasks_ = 0;
  std::atomic<bool> has_answer_ = false;  // For Take.

  std::mutex mutex_;  // It also guards the source.
  std::vector<Slot*> free_;
  std::deque<Slot*> waiting_;  // For places in the ring, in the order of their turns.
  std::deque<Entry> entries_;  // Those that have one.
  uint64_t released_ = 0;      // Positions in the ring count on for ever.
  uint64_t reserved_ = 0;
  int64_t epoch_ = options_.start.epoch;
  enum class Phase : uint8_t { kBetweenEpochs, kBeginning, kReading, kEnded } phase_ = Phase::kBetweenEpochs;
  bool stopping_ = false;
};

}  // namespace tessera::engine
