#pragma once

#include <cstdint>

namespace tessera::cpu {

inline constexpr int kLineFloats = 16;  // In a cache line.

// As __builtin_prefetch numbers them.
enum class Cache : uint8_t { kSecondLevel = 2, kFirstLevel = 3 };

// Asks for the cache lines of `count` values. Always inlined: GCC deletes calls to a function that only
// prefetches.
template <Cache Into = Cache::kFirstLevel, typename T>
[[gnu::always_inline]] inline void Prefetch(const T* first, int count) {
  constexpr int kPerLine = 64 / sizeof(T);
  for (int i = 0; i < count - 1; i += kPerLine) __builtin_prefetch(first + i, 0, static_cast<int>(Into));
  __builtin_prefetch(first + count - 1, 0, static_cast<int>(Into));
}

// For a function or a lambda that does nothing else. The empty statement is an effect, so its calls stay.
inline void PrefetchLine(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace tessera::cpu
