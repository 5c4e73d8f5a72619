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

constexpr size_t kStep = 64;
constexpr size_t kAhead = 2;

// Reads kAhead bytes beyond its step.
HWY_INLINE bool IsPlainStep(const char* text) {
  const hn::CappedTag<int8_t, kStep> d;
  auto marks = hn::FirstN(d, 0);
  for (size_t lane = 0; lane < kStep; lane += hn::MaxLanes(d)) {
    const auto load = [&](size_t ahead) HWY_ATTR {
      return hn::LoadU(d, reinterpret_cast<const int8_t*>(text) + lane + ahead);
    };
    const auto is = [&](size_t ahead, char c) HWY_ATTR { return hn::Eq(load(ahead), hn::Set(d, c)); };
    const auto is_letter = [&](size_t ahead, char c) HWY_ATTR {
      return hn::Eq(hn::Or(load(ahead), hn::Set(d, 0x20)), hn::Set(d, c));
    };
    const auto exponent = hn::And(is_letter(0, 'e'), hn::Or(is(1, '+'), is(1, '-')));
    const auto null = hn::And(is_letter(0, 'n'), hn::And(is_letter(1, 'u'), is_letter(2, 'l')));
    marks = hn::Or(hn::Or(marks, hn::Or(exponent, null)), hn::Or(is(0, '\\'), hn::Lt(load(0), hn::Zero(d))));
  }
  return hn::AllFalse(d, marks);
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
