// Random numbers as pure functions of what they are for, so that no result depends on the thread, slot or
// device that computes it. Saved models omit untouched rows, so these functions are part of the format.
#pragma once

#include <cstdint>

#include "kernels/formulas/host_device.h"

namespace tessera {

// Number `index` of the SplitMix64 sequence that starts from `seed`.
TESSERA_HOST_DEVICE uint64_t KeyedRandom(uint64_t seed, uint64_t index) {
  uint64_t x = seed + (index + 1) * 0x9E3779B97F4A7C15ULL;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// Uniform in [-1, 1). Exact in single precision, so every device gets the same bits.
TESSERA_HOST_DEVICE float KeyedUniform(uint64_t seed, uint64_t index) {
  return static_cast<float>(static_cast<int32_t>(KeyedRandom(seed, index) >> 40) - (1 << 23)) * 0x1p-23F;
}

// Cheaper than KeyedRandom, since vector units multiply 32 bits. The mixer is MurmurHash3's.
TESSERA_HOST_DEVICE uint32_t KeyedNoise(uint32_t seed, uint32_t index) {
  uint32_t x = seed + index * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

}  // namespace tessera
