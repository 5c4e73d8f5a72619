#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tessera {

// One set of threads for both the kernels' loops and the reader's tasks, so that cores are never
// oversubscribed and never idle while either has work. Thread-safe.
class ThreadPool {
 public:
  enum class Priority : uint8_t { kNormal, kUrgent };

  // `threads` counts the caller, which works whenever it waits. All tasks must end before destruction.
  // Throws std::system_error if the system refuses a thread.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Runs body(0) to body(count - 1) on the caller and on any thread that is free, and returns when all have
  // run. Denormal floats count as zero inside: decaying optimizer state would otherwise slow a step tenfold.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);

  // Calls body(begin, end) on pieces of [0, count) that are `grain` long, but for the last.
  void ParallelRanges(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body);

  // Queues a task. Free threads prefer tasks to loops, since a loop's caller can finish it alone; but
  // the loops of an urgent task come first.
  void Submit(std::function<void()> task, Priority priority = Priority::kNormal);

  // Works until `done` holds. It is checked whenever a task ends, so only a task may make it true.
  void HelpUntil(absl::FunctionRef<bool()> done);

 private:
  struct Loop;
  struct Task {
    std::function<void()> work;
    Priority priority;
  };

  void Stop();
  bool RunSomething();
  void AnnounceChange(std::unique_lock<std::mutex> lock);
  void AwaitChange(uint64_t seen);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::vector<Loop*> loops_;
  int sleepers_ = 0;
  alignas(64) std::atomic<uint64_t> changes_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace tessera
