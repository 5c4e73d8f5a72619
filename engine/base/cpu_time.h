#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>

namespace tessera::engine {

// The time that threads have spent running some stage's work, without their waits. Thread-safe.
class CpuTime {
 public:
  template <typename Work>
  auto Measure(const Work& work) {
    const Scope scope{*this};
    return work();
  }
  double seconds() const { return static_cast<double>(nanoseconds_) * 1e-9; }

 private:
  struct Scope {
    ~Scope() { time.nanoseconds_ += Now() - start; }

    CpuTime& time;
    int64_t start = Now();
  };

  static int64_t Now() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
  }

  std::atomic<int64_t> nanoseconds_ = 0;
};

}  // namespace tessera::engine
