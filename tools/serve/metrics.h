#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tools/serve/messages.h"
#include "tools/serve/served_model.h"

namespace tessera::engine::serve {

// What a service has done and is doing. Thread-safe.
class Metrics {
 public:
  // Threads that record often should each have a shard, so that they share no memory.
  explicit Metrics(int shards) : shards_(shards) {}

  void Record(int shard, Route route, int code, double seconds);
  // In Prometheus's text format. It waits for calls that are scoring.
  Response Report(const ServedModel& served);

  std::atomic<int> connections = 0;
  std::atomic<int> queued = 0;
  std::atomic<uint64_t> bad_examples = 0;
  std::atomic<bool> is_draining = false;

 private:
  static constexpr std::array kBucketSeconds = {25e-6, 50e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01,
                                                0.025, 0.05,  0.1,  0.25,  0.5,  1.0,  2.5,   10.0};

  struct RouteCounts {
    std::map<int, uint64_t> by_code;
    std::array<uint64_t, kBucketSeconds.size() + 1> buckets{};  // Not cumulative.
    double seconds = 0;
  };
  using Counts = std::array<RouteCounts, kRouteNames.size()>;
  struct alignas(128) Shard {
    std::mutex mutex;
    Counts counts;
  };

  Counts Sum();
  void AppendRequests(std::string& text);

  std::vector<Shard> shards_;
};

}  // namespace tessera::engine::serve
