#pragma once

#include <algorithm>
#include <cstdint>

namespace tessera::engine::serve {

// What clients may take of a service.
struct Limits {
  // Of all large bodies that are arriving, waiting or being scored.
  uint64_t body_bytes() const { return std::max<uint64_t>(256 << 20, 2 * request_bytes); }

  int threads = 0;  // 0 for one on each core.
  int connections = 4096;
  int queue = 1024;  // Requests that have arrived, and wait to be scored.
  uint64_t request_bytes = 16 << 20;
  double seconds = 10;       // To send a request, and to take its answer.
  double idle_seconds = 75;  // Between requests. Longer than load balancers wait, so that they close first.
};

}  // namespace tessera::engine::serve
