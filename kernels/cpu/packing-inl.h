// What the matrix kernels share, compiled once for each Highway target.
#if defined(TESSERA_KERNELS_CPU_PACKING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_KERNELS_CPU_PACKING_INL_H_
#undef TESSERA_KERNELS_CPU_PACKING_INL_H_
#else
#define TESSERA_KERNELS_CPU_PACKING_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/cpu/matmul.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// With whole vectors, which memcpy does not use.
template <int Count>
HWY_INLINE void CopyFloats(const float* from, float* to) {
  const hn::CappedTag<float, Count % 16 == 0 ? 16 : Count % 8 == 0 ? 8 : Count % 4 == 0 ? 4 : 1> d;
#pragma GCC unroll 16
  for (size_t i = 0; i < Count; i += hn::MaxLanes(d)) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
}

// `from` has a multiple of four columns.
inline void Transpose(const Matrix<const float> from, float* to, const ptrdiff_t pitch) {
  int row = 0;
#if HWY_TARGET != HWY_SCALAR
  // Each 128 bits of a vector hold a block of 4 x 4.
  constexpr hn::CappedTag<float, 8> d;
  constexpr int kLanes = hn::MaxLanes(d);
  for (; row + kLanes <= from.rows; row += kLanes) {
    for (ptrdiff_t column = 0; column < from.columns; column += 4) {
      const auto load = [&](int r) HWY_ATTR {
        const float* first = from.Row(row + r) + column;
#if HWY_MAX_BYTES >= 32
        const hn::Full128<float> half;
        return hn::Combine(d, hn::LoadU(half, first + 4 * from.pitch), hn::LoadU(half, first));
#else
        return hn::LoadU(d, first);
#endif
      };
      const auto r0 = load(0);
      const auto r1 = load(1);
      const auto r2 = load(2);
      const auto r3 = load(3);
      const auto low02 = hn::InterleaveLower(d, r0, r2);
      const auto low13 = hn::InterleaveLower(d, r1, r3);
      const auto high02 = hn::InterleaveUpper(d, r0, r2);
      const auto high13 = hn::InterleaveUpper(d, r1, r3);
      float* out = to + column * pitch + row;
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, out);
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, out + pitch);
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, out + 2 * pitch);
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, out + 3 * pitch);
    }
  }
#endif
  for (; row < from.rows; ++row) {
    for (int column = 0; column < from.columns; ++column) to[column * pitch + row] = from.Row(row)[column];
  }
}

// Where `b` holds `width` columns of the product's second factor, over `depth` of its rows.
inline Matrix<const float> PanelSource(const Product& p, int first, int depth, int column, int width) {
  return p.b_transposed ? p.b.Rows(column, width).Columns(first, depth)
                        : p.b.Rows(first, depth).Columns(column, width);
}

// Fills `Width` columns of `panel`, which is [depth, Pitch]. The depth of a transposed `b` is a padded width.
template <int Width, int Pitch = Width>
void PackPanel(const Product& p, const Matrix<const float> source, float* HWY_RESTRICT panel) {
  if (p.b_transposed) return Transpose(source, panel, Pitch);
  for (ptrdiff_t k = 0; k < source.rows; ++k) CopyFloats<Width>(source.Row(k), panel + k * Pitch);
}

// A panel of whole vectors. One that would end beyond `c` has its last vector overlap the one before it.
template <int Vectors, int Lanes>
void PackVectors(const Product& p, int first, int depth, int column, float* panel) {
  constexpr int kWidth = Vectors * Lanes;
  if (column + kWidth <= p.c.columns) {
    PackPanel<kWidth>(p, PanelSource(p, first, depth, column, kWidth), panel);
  } else if constexpr (Lanes > kColumnMultiple) {
    PackPanel<kWidth - Lanes, kWidth>(p, PanelSource(p, first, depth, column, kWidth - Lanes), panel);
    PackPanel<Lanes, kWidth>(p, PanelSource(p, first, depth, p.c.columns - Lanes, Lanes),
                             panel + kWidth - Lanes);
  }
}

// `gate` is null if each value is its own.
template <class D>
HWY_INLINE hn::Vec<D> Gated(D d, hn::Vec<D> values, const float* gate, float slope) {
  const auto sign = gate == nullptr ? values : hn::LoadU(d, gate);
  // Keeps a NaN, unlike max.
  return hn::IfThenElse(hn::Gt(sign, hn::Zero(d)), values, hn::Mul(values, hn::Set(d, slope)));
}

}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
