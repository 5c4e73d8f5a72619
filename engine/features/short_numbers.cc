// A number's bytes are the digits of one word, the first lowest.
#include "engine/features/short_numbers.h"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/features/short_numbers.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::engine::HWY_NAMESPACE {
namespace {

static_assert(std::endian::native == std::endian::little);

namespace hn = hwy::HWY_NAMESPACE;

constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kTopBits = 0x80 * kEachByte;

template <class D>
HWY_INLINE auto ValueOf(D d, hn::Vec<D> digits) {
  const hn::Rebind<double, D> doubles;
  const auto times_ten = [](auto x) HWY_ATTR { return hn::Add(hn::ShiftLeft<3>(x), hn::ShiftLeft<1>(x)); };
  const auto pairs =
      hn::And(hn::Add(times_ten(digits), hn::ShiftRight<8>(digits)), hn::Set(d, 0x00FF00FF00FF00FF));
  const auto fours = hn::Add(times_ten(times_ten(pairs)), hn::ShiftRight<16>(pairs));
  // A small integer is the end of the mantissa of 2^52.
  const auto as_double = [&](auto x) HWY_ATTR {
    const auto base = hn::Set(doubles, 0x1p52);
    return hn::Sub(hn::Or(hn::BitCast(doubles, hn::And(x, hn::Set(d, 0xFFFF))), base), base);
  };
  return hn::MulAdd(as_double(fours), hn::Set(doubles, 10000), as_double(hn::ShiftRight<32>(fours)));
}

template <class D>
HWY_INLINE void ParseSome(D d, const uint64_t* words, const uint64_t* lengths, double* values) {
  const hn::Rebind<double, D> doubles;
  const auto all = [&](uint64_t value) HWY_ATTR { return hn::Set(d, value); };
  const auto is_zero = [&](auto x) HWY_ATTR { return hn::Eq(x, hn::Zero(d)); };
  const auto non_digits = [&](auto x) HWY_ATTR {
    return hn::And(hn::Or(hn::Add(x, all(0x76 * kEachByte)), x), all(kTopBits));
  };

  const auto whole_length = hn::LoadU(d, lengths);
  auto digits = hn::Xor(hn::LoadU(d, words), all('0' * kEachByte));
  const auto is_negative = hn::Eq(hn::And(digits, all(0xFF)), all('-' ^ '0'));
  digits = hn::IfThenElse(is_negative, hn::ShiftRight<8>(digits), digits);
  const auto length = hn::Add(whole_length, hn::VecFromMask(d, is_negative));
  auto faults = hn::Or(hn::And(non_digits(digits), all(0x80)),
                       hn::ShiftRight<3>(hn::Or(hn::Sub(length, all(1)), hn::Sub(whole_length, all(1)))));

  // The last digit goes to the top, which drops what follows the cell and brings leading zeros.
  digits = hn::Shl(digits, hn::And(hn::ShiftLeft<3>(hn::Sub(all(8), length)), all(63)));
  const auto unlike_points = hn::Xor(digits, all(('.' ^ '0') * kEachByte));
  const auto points =
      hn::And(hn::AndNot(unlike_points, hn::Sub(unlike_points, all(kEachByte))), all(kTopBits));
  // A 1 in place of the first point, which read as a number is the divisor.
  const auto point = hn::ShiftRight<7>(hn::And(points, hn::Sub(hn::Zero(d), points)));
  const auto whole = hn::And(digits, hn::Sub(point, all(1)));
  const auto fraction = hn::AndNot(hn::Sub(hn::ShiftLeft<8>(point), all(1)), digits);
  digits = hn::IfThenElse(is_zero(point), digits, hn::Or(hn::ShiftLeft<8>(whole), fraction));
  faults = hn::Or(faults, non_digits(digits));

  const auto size = hn::Div(ValueOf(d, digits), hn::Max(ValueOf(d, point), hn::Set(doubles, 1)));
  const auto value =
      hn::IfThenElse(hn::RebindMask(doubles, is_negative), hn::Sub(hn::Zero(doubles), size), size);
  const auto checked = hn::IfThenElse(hn::RebindMask(doubles, is_zero(faults)), value,
                                      hn::Set(doubles, std::numeric_limits<double>::quiet_NaN()));
  hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(doubles, is_zero(whole_length)), checked), doubles, values);
}

void ParseAll(const uint64_t* bytes, const uint64_t* lengths, int count, double* values) {
  constexpr hn::CappedTag<uint64_t, kShortTextsAtOnce> d;
  for (int i = 0; i < count; i += hn::MaxLanes(d)) ParseSome(d, bytes + i, lengths + i, values + i);
}

}  // namespace
}  // namespace tessera::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::engine {

HWY_EXPORT(ParseAll);

void ParseShortNumbers(const uint64_t* bytes, const uint64_t* lengths, int count, double* values) {
  HWY_DYNAMIC_DISPATCH(ParseAll)(bytes, lengths, count, values);
}

}  // namespace tessera::engine
#endif
