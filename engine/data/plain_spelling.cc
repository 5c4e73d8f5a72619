#include "engine/data/plain_spelling.h"

#include <array>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/data/plain_spelling.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::engine::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kStep = 512;
constexpr size_t kAhead = 2;

// Reads kAhead bytes beyond its step. A pattern shows as a zero, which takes no comparison for each vector.
HWY_INLINE bool IsPlainStep(const char* text) {
  const hn::ScalableTag<uint8_t> d;
  auto least = hn::Set(d, 1);
  auto all_bits = hn::Zero(d);
  for (size_t lane = 0; lane < kStep; lane += hn::Lanes(d)) {
    const auto load = [&](size_t ahead) HWY_ATTR {
      return hn::LoadU(d, reinterpret_cast<const uint8_t*>(text) + lane + ahead);
    };
    const auto differs = [&](size_t ahead, uint8_t c, uint8_t free_bits) HWY_ATTR {
      return hn::Xor(hn::Or(load(ahead), hn::Set(d, free_bits)), hn::Set(d, c | free_bits));
    };
    constexpr uint8_t kCase = 'a' ^ 'A';
    const auto exponent = hn::Or(differs(0, 'e', kCase), differs(1, '+', '+' ^ '-'));
    const auto null = hn::Or(differs(0, 'n', kCase), hn::Or(differs(1, 'u', kCase), differs(2, 'l', kCase)));
    least = hn::Min(hn::Min(least, differs(0, '\\', 0)), hn::Min(exponent, null));
    all_bits = hn::Or(all_bits, load(0));
  }
  return hn::AllFalse(d, hn::Or(hn::Eq(least, hn::Zero(d)), hn::TestBit(all_bits, hn::Set(d, 0x80))));
}

bool IsPlainText(std::string_view text) {
  for (; text.size() >= kStep + kAhead; text.remove_prefix(kStep)) {
    if (!IsPlainStep(text.data())) return false;
  }
  std::array<char, 2 * kStep + kAhead> last{};
  text.copy(last.data(), text.size());
  return IsPlainStep(last.data()) && IsPlainStep(&last[kStep]);
}

}  // namespace
}  // namespace tessera::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::engine {

HWY_EXPORT(IsPlainText);

bool IsPlainlySpelled(std::string_view text) { return HWY_DYNAMIC_DISPATCH(IsPlainText)(text); }

}  // namespace tessera::engine
#endif
