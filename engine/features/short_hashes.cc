// XXH3 with its default secret, for up to eight bytes. Its library hashes one text at a time.
#include "engine/features/short_hashes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/features/short_hashes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::engine::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

bool HashAll(const uint64_t* bytes, const uint64_t* lengths, int count, uint64_t* hashes) {
  constexpr hn::CappedTag<uint64_t, kShortTextsAtOnce> d;
  const auto all = [&](uint64_t value) HWY_ATTR { return hn::Set(d, value); };
  auto left = hn::Zero(d);
  for (int i = 0; i < count; i += hn::MaxLanes(d)) {
    const auto word = hn::LoadU(d, bytes + i);
    const auto length = hn::LoadU(d, lengths + i);
    const auto from_byte = [&](auto index)
                               HWY_ATTR { return hn::Shr(word, hn::And(hn::ShiftLeft<3>(index), all(63))); };
    // With its last byte at the top.
    const auto ending = hn::Shl(word, hn::And(hn::ShiftLeft<3>(hn::Sub(all(8), length)), all(63)));

    auto tiny = hn::Or(hn::Or(hn::ShiftLeft<16>(hn::And(word, all(0xFF))),
                              hn::ShiftLeft<24>(hn::And(from_byte(hn::ShiftRight<1>(length)), all(0xFF)))),
                       hn::Or(hn::ShiftRight<56>(ending), hn::ShiftLeft<8>(length)));
    tiny = hn::Xor(tiny, all(0x87275A9B));
    auto small =
        hn::Xor(hn::Or(hn::ShiftLeft<32>(word), hn::ShiftRight<32>(ending)), all(0xC73AB174C5ECD5A2));
    small = hn::Xor(small, hn::Xor(hn::RotateRight<15>(small), hn::RotateRight<40>(small)));

    // Texts of under four bytes have other constants, but share the two multiplications.
    const auto is_tiny = hn::Eq(hn::ShiftRight<2>(length), hn::Zero(d));
    const auto either = [&](auto for_tiny, auto for_small)
                            HWY_ATTR { return hn::IfThenElse(is_tiny, for_tiny, for_small); };
    auto hash = hn::Mul(either(tiny, small), either(all(0xC2B2AE3D27D4EB4F), all(0x9FB21C651E98DF25)));
    hash = hn::Xor(hash, either(hn::ShiftRight<29>(hash), hn::Add(hn::ShiftRight<35>(hash), length)));
    hash = hn::Mul(hash, either(all(0x165667B19E3779F9), all(0x9FB21C651E98DF25)));
    hash = hn::Xor(hash, either(hn::ShiftRight<32>(hash), hn::ShiftRight<28>(hash)));

    const auto is_whole = hn::Eq(hn::ShiftRight<3>(hn::Sub(length, all(1))), hn::Zero(d));
    const auto has_zero_fraction = hn::Eq(hn::ShiftRight<48>(ending), all('0' << 8 | '.'));
    hash = hn::IfThenElseZero(hn::AndNot(has_zero_fraction, is_whole), hash);
    hash = hn::IfThenElse(hn::Eq(length, hn::Zero(d)), all(0x2D06800538D394C2), hash);
    left = hn::Or(left, hn::VecFromMask(d, hn::Eq(hash, hn::Zero(d))));
    hn::StoreU(hash, d, hashes + i);
  }
  return !hn::AllFalse(d, hn::MaskFromVec(left));
}

}  // namespace
}  // namespace tessera::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::engine {

HWY_EXPORT(HashAll);

bool HashShortTexts(const uint64_t* bytes, const uint64_t* lengths, int count, uint64_t* hashes) {
  return HWY_DYNAMIC_DISPATCH(HashAll)(bytes, lengths, count, hashes);
}

}  // namespace tessera::engine
#endif
