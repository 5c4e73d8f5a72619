#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/io/bucket.h"

namespace tessera::engine {

// Turns small reads of objects into few requests, in a fixed amount of memory however many files are open. A
// read that goes on where an earlier one ended fetches twice as much as that did. Thread-safe.
class ReadCache {
 public:
  static constexpr size_t kBytes = 16 << 20;
  // A request mostly waits, so there are more of these than cores.
  static constexpr int kThreads = 16;

  ~ReadCache();

  // Fills `buffer` unless the object ends first. Returns the bytes read.
  absl::StatusOr<size_t> Read(Bucket& bucket, const StoredObject& object, uint64_t offset,
                              std::span<char> buffer);
  // Fetches a range in the background, if there is room.
  void Prefetch(Bucket& bucket, const StoredObject& object, uint64_t offset, size_t bytes);

 private:
  struct Extent {
    Bucket* bucket = nullptr;
    StoredObject object;
    uint64_t offset = 0;
    size_t size = 0;
    uint64_t place = 0;  // In the ring, counting all its rounds.
    bool is_ready = false;
  };

  // These need the lock.
  Extent* Find(const StoredObject& object, uint64_t offset);
  // Null if the room is still being filled.
  Extent* Reserve(Bucket& bucket, const StoredObject& object, uint64_t offset, size_t bytes);
  // Moves it to the newest place, if it might otherwise be dropped before it is read.
  void KeepLonger(const Extent& extent);
  // Lets go of the lock meanwhile. A failure leaves the extent empty.
  absl::Status Fetch(Extent& extent, std::unique_lock<std::mutex>& lock);
  char* BytesOf(const Extent& extent) const { return &ring_[extent.place % kBytes]; }

  void Work();

  std::mutex mutex_;
  std::condition_variable fetched_;
  std::condition_variable wished_;
  std::unique_ptr<char[]> ring_;  // NOLINT(modernize-avoid-c-arrays): a vector would touch it all.
  uint64_t end_ = 0;
  std::deque<Extent> extents_;  // Oldest first.
  std::deque<Extent*> wishes_;
  bool is_ending_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tessera::engine
