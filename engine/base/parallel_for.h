#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tessera::engine {

// Runs body(0) to body(count - 1), perhaps on several threads, and returns when all have run.
using ParallelFor = absl::FunctionRef<void(int64_t count, absl::FunctionRef<void(int64_t)> body)>;

inline void OnThisThread(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  for (int64_t i = 0; i < count; ++i) body(i);
}

}  // namespace tessera::engine
