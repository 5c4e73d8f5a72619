#pragma once

#include <malloc.h>

#include <mutex>

namespace tessera::engine {

// Gives the heap's free pages back to the system.
inline void TrimHeap() {
  // Under another allocator this is the first use of glibc's, which two threads must not set up at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  malloc_trim(0);
}

}  // namespace tessera::engine
