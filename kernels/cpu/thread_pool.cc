#include "kernels/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "kernels/formulas/host_device.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace tessera {
namespace {

// Longer than the gaps within a step, so that threads sleep only when the job waits for something else.
constexpr std::chrono::microseconds kSpinTime{200};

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

struct ThreadPool::Loop {
  absl::FunctionRef<void(int64_t)> body;
  int64_t count;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;

  void Work() {
    [[maybe_unused]] const FlushDenormals flush;
    for (int64_t i = next++; i < count; i = next++) body(i);
  }
};

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) {
    workers_.emplace_back([this] { HelpUntil([this] { return stopping_.load(); }); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  AnnounceChange(Lock(mutex_));
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  Loop loop{body, count};
  if (count <= 1 || workers_.empty()) {
    loop.Work();
    return;
  }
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
  tasks_.insert(priority == Priority::kUrgent ? tasks_.begin() : tasks_.end(), std::move(task));
  AnnounceChange(std::move(lock));
}

void ThreadPool::HelpUntil(absl::FunctionRef<bool()> done) {
  for (uint64_t seen = changes_; !done(); seen = changes_) {
    if (!RunSomething()) AwaitChange(seen);
  }
}

bool ThreadPool::RunSomething() {
  std::unique_lock lock = Lock(mutex_);
  if (!tasks_.empty()) {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    AnnounceChange(Lock(mutex_));
    return true;
  }
  for (Loop* loop : loops_) {
    if (loop->next >= loop->count) continue;
    ++loop->helpers;
    lock.unlock();
    loop->Work();
    --loop->helpers;
    return true;
  }
  return false;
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
