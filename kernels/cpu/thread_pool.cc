#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <utility>

#include "kernels/formulas/host_device.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tessera {
namespace {

// Longer than the gaps within a step, so that threads sleep only when the job waits for something else.
constexpr std::chrono::microseconds kSpinTime{200};

// In its pool; 0 for a thread that no pool has started.
thread_local int thread_number = 0;
thread_local ThreadPool::Priority running_priority = ThreadPool::Priority::kNormal;

#ifdef __x86_64__
class FlushDenormals {
 public:
  FlushDenormals() { _mm_setcsr(saved_ | kFlushToZero | kDenormalsAreZero); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushToZero = 0x8000;
  static constexpr unsigned kDenormalsAreZero = 0x40;
  unsigned saved_ = _mm_getcsr();
};

void Pause() { _mm_pause(); }
#else
struct FlushDenormals {};  // Other processors handle denormals at full speed.
void Pause() {}
#endif

// Spins briefly, then offers the core to others. Returns whether `done` holds.
bool SpinOnce(absl::FunctionRef<bool()> done) {
  for (int i = 0; i < 64; ++i) {
    if (done()) return true;
    Pause();
  }
  std::this_thread::yield();
  return false;
}

// The pool's lock is held for nanoseconds, far less than it takes to sleep on it.
std::unique_lock<std::mutex> Lock(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  if (!SpinOnce([&] { return lock.try_lock(); })) lock.lock();
  return lock;
}

}  // namespace

// Each thread starts on its own part of the indices, and then takes from the ends of the others. One loop
// after another thus finds its data in the same core's cache.
struct ThreadPool::Loop {
  static constexpr int kMostParts = 16;

  struct alignas(8) Range {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(64) Part {
    std::atomic<Range> left;

    std::optional<uint32_t> Take(bool from_end) {
      Range range = left.load(std::memory_order_relaxed);
      while (range.begin < range.end) {
        const Range rest = from_end ? Range{range.begin, range.end - 1} : Range{range.begin + 1, range.end};
        if (left.compare_exchange_weak(range, rest, std::memory_order_relaxed))
          return from_end ? rest.end : range.begin;
      }
      return std::nullopt;
    }
  };

  Loop(absl::FunctionRef<void(int64_t)> function, int64_t count, int threads)
      : body(function), part_count(static_cast<int>(std::min<int64_t>({count, threads, kMostParts}))) {
    for (int i = 0; i < part_count; ++i) {
      parts[i].left.store({static_cast<uint32_t>(CeilDiv<int64_t>(count * i, part_count)),
                           static_cast<uint32_t>(CeilDiv<int64_t>(count * (i + 1), part_count))},
                          std::memory_order_relaxed);
    }
  }

  void Work() {
    [[maybe_unused]] const FlushDenormals flush;
    for (int i = 0; i < part_count; ++i) {
      Part& part = parts[(thread_number + i) % part_count];
      while (const std::optional<uint32_t> index = part.Take(i > 0)) body(*index);
    }
    is_dealt_out.store(true, std::memory_order_relaxed);
  }

  absl::FunctionRef<void(int64_t)> body;
  int part_count;
  const Priority priority = running_priority;
  std::atomic<bool> is_dealt_out = false;
  std::atomic<int> helpers = 0;
  std::array<Part, kMostParts> parts;
};

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i) {
      workers_.emplace_back([this, i] {
        thread_number = i;
        HelpUntil([this] { return stopping_.load(); });
      });
    }
  } catch (...) {
    Stop();  // No destructor runs, and a thread that is not joined ends the process.
    throw;
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  AnnounceChange(Lock(mutex_));
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  if (count <= 1 || workers_.empty()) {
    [[maybe_unused]] const FlushDenormals flush;
    for (int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  Loop loop(body, count, threads());
  std::unique_lock lock = Lock(mutex_);
  loops_.push_back(&loop);
  AnnounceChange(std::move(lock));
  loop.Work();
  {
    const std::unique_lock relock = Lock(mutex_);
    std::erase(loops_, &loop);
  }
  while (!SpinOnce([&] { return loop.helpers == 0; })) {
  }
}

void ThreadPool::ParallelRanges(int64_t count, int64_t grain,
                                absl::FunctionRef<void(int64_t, int64_t)> body) {
  ParallelFor(CeilDiv(count, grain), [&](int64_t i) { body(i * grain, std::min(count, (i + 1) * grain)); });
}

void ThreadPool::Submit(std::function<void()> task, Priority priority) {
  std::unique_lock lock = Lock(mutex_);
  tasks_.insert(priority == Priority::kUrgent ? tasks_.begin() : tasks_.end(), {std::move(task), priority});
  AnnounceChange(std::move(lock));
}

void ThreadPool::HelpUntil(absl::FunctionRef<bool()> done) {
  for (uint64_t seen = changes_; !done(); seen = changes_) {
    if (!RunSomething()) AwaitChange(seen);
  }
}

bool ThreadPool::RunSomething() {
  std::unique_lock lock = Lock(mutex_);
  for (Loop* loop : loops_) {
    const bool must_wait = !tasks_.empty() && loop->priority != Priority::kUrgent;
    if (must_wait || loop->is_dealt_out.load(std::memory_order_relaxed)) continue;
    ++loop->helpers;
    lock.unlock();
    loop->Work();
    --loop->helpers;
    return true;
  }
  if (tasks_.empty()) return false;
  const Task task = std::move(tasks_.front());
  tasks_.pop_front();
  lock.unlock();
  const Priority outer = std::exchange(running_priority, task.priority);
  task.work();
  running_priority = outer;
  AnnounceChange(Lock(mutex_));
  return true;
}

void ThreadPool::AnnounceChange(std::unique_lock<std::mutex> lock) {
  ++changes_;
  const bool wake = sleepers_ > 0;
  lock.unlock();
  if (wake) changed_.notify_all();
}

void ThreadPool::AwaitChange(uint64_t seen) {
  const auto changed = [&] { return changes_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (SpinOnce(changed)) return;
  }
  std::unique_lock lock = Lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, changed);
  --sleepers_;
}

}  // namespace tessera
