#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>

namespace tessera::engine {

// Calls `check` on a thread of its own, every kSecondsPerTick, for as long as it lives. Counting ticks rather
// than reading a clock leaves out the time for which the process was stopped.
class Watchdog {
 public:
  static constexpr double kSecondsPerTick = 0.1;

  explicit Watchdog(std::function<void()> check)
      : thread_([ended = ending_.get_future(), check = std::move(check)] {
          const std::chrono::duration<double> tick(kSecondsPerTick);
          while (ended.wait_for(tick) == std::future_status::timeout) check();
        }) {}
  ~Watchdog() { ending_.set_value(); }

 private:
  std::promise<void> ending_;
  std::jthread thread_;
};

}  // namespace tessera::engine
