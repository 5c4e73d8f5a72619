// IEEE half precision, in integer arithmetic, so that every device rounds alike and loops vectorize. A value
// beyond the range saturates, and NaN stays NaN.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/formulas/host_device.h"

namespace tessera {

using HalfBits = uint16_t;

namespace half {

inline constexpr uint32_t kExtraBits = 13;                  // In the fraction of a float.
inline constexpr uint32_t kRebias = (127 - 15) << 23;       // Between the two exponents.
inline constexpr uint32_t kLeastNormal = (127 - 14) << 23;  // These three are the bits of floats.
inline constexpr uint32_t kLargest = 0x477FE000;            // 65504
inline constexpr uint32_t kInfinity = 0x7F800000;

// std::bit_cast is host-only.
template <typename To, typename From>
TESSERA_HOST_DEVICE To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

TESSERA_HOST_DEVICE uint32_t SaturatedMagnitude(float value) {
  const uint32_t bits = BitCast<uint32_t>(value) & 0x7FFFFFFF;
  return bits < kLargest ? bits : kLargest;
}

TESSERA_HOST_DEVICE HalfBits WithSignOf(float value, uint32_t magnitude) {
  const auto bits = BitCast<uint32_t>(value);
  return static_cast<HalfBits>((bits >> 16 & 0x8000) |
                               ((bits & 0x7FFFFFFF) > kInfinity ? 0x7FFF : magnitude));
}

}  // namespace half

TESSERA_HOST_DEVICE bool IsFiniteHalf(HalfBits bits) { return (bits & 0x7C00) != 0x7C00; }

TESSERA_HOST_DEVICE float FromHalf(HalfBits bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t normal = (magnitude << half::kExtraBits) + (IsFiniteHalf(bits) ? 1 : 2) * half::kRebias;
  const auto subnormal = half::BitCast<uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  return half::BitCast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000U) << 16);
}

// Ties go to the even one.
TESSERA_HOST_DEVICE HalfBits NearestHalf(float value) {
  const uint32_t bits = half::SaturatedMagnitude(value);
  // Beside 0.5, floats lie as far apart as subnormal halves.
  const uint32_t subnormal = half::BitCast<uint32_t>(half::BitCast<float>(bits) + 0.5F) & 0x7FF;
  const uint32_t normal = (bits - half::kRebias + 0xFFF + (bits >> half::kExtraBits & 1)) >> half::kExtraBits;
  return half::WithSignOf(value, bits < half::kLeastNormal ? subnormal : normal);
}

// One of the two neighbours of `value`, such that over uniform `noise` the mean is `value`.
TESSERA_HOST_DEVICE HalfBits RandomHalf(float value, uint32_t noise) {
  const uint32_t bits = half::SaturatedMagnitude(value);
  // The first normal halves lie as far apart as the subnormal ones.
  const uint32_t subnormal =
      half::BitCast<uint32_t>(half::BitCast<float>(bits) + 0x1p-14F) - half::kLeastNormal;
  const uint32_t fine = bits < half::kLeastNormal ? subnormal : bits - half::kRebias;
  return half::WithSignOf(value, (fine + (noise >> (32 - half::kExtraBits))) >> half::kExtraBits);
}

}  // namespace tessera
