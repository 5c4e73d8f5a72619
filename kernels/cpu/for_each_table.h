#pragma once

#include <cstdint>

#include "kernels/cpu/thread_pool.h"
#include "kernels/formulas/host_device.h"

namespace tessera {

// Calls body(table) for each of `tables`, in parallel as far as their `keys` together repay it.
template <typename Body>
void ForEachTable(ThreadPool& pool, int64_t tables, int64_t keys, const Body& body) {
  constexpr int64_t kKeysPerTask = 4096;
  pool.ParallelRanges(tables, 1 + kKeysPerTask * tables / (keys + 1), [&](int64_t begin, int64_t end) {
    for (auto table = static_cast<int>(begin); table < end; ++table) body(table);
  });
}

}  // namespace tessera
