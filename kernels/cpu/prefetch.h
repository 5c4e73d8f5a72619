#pragma once

namespace tessera::cpu {

// Asks for the cache lines of `count` floats. Always inlined: GCC deletes calls to a function that only
// prefetches.
[[gnu::always_inline]] inline void PrefetchFloats(const float* first, int count) {
  constexpr int kFloatsPerLine = 16;
  for (int i = 0; i < count - 1; i += kFloatsPerLine) __builtin_prefetch(first + i);
  __builtin_prefetch(first + count - 1);
}

}  // namespace tessera::cpu
