// A panel of `b`, two vectors wide, is packed to stay in the first-level cache while the rows of `a` stream
// past it from the second.
#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kMaxDepth = 256;
constexpr int kPackedTileFloats = kMaxDepth * kTileRows + 16;  // With room for the last, overlong store.

// One stretch of the depth.
struct Pass {
  int first;
  int depth;
  bool is_last;
  const float* packed_a;  // Null unless `a` is transposed.
};

// With whole vectors, which memcpy does not use.
template <int Count>
HWY_INLINE void CopyFloats(const float* from, float* to) {
  const hn::CappedTag<float, Count> d;
  for (size_t i = 0; i < Count; i += hn::MaxLanes(d)) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
}

// Rearranges a transposed `a` into tiles of [depth, kTileRows].
void PackTransposedA(const Matrix<const float> a, float* packed) {
  constexpr int kCopied = 8;  // One vector, whose excess the next depth overwrites.
  constexpr int kLookAhead = 8;
  for (int k = 0; k < a.rows; ++k) {
    const float* from = a.Row(k);
    float* to = packed + static_cast<ptrdiff_t>(k) * kTileRows;
    if (k + kLookAhead < a.rows) PrefetchFloats(a.Row(k + kLookAhead), a.columns);
    int row = 0;
    for (; row + kCopied <= a.columns; row += kTileRows, to += kPackedTileFloats) {
      CopyFloats<kCopied>(from + row, to);
    }
    for (; row < a.columns; row += kTileRows, to += kPackedTileFloats) {
      for (int r = 0; r < kTileRows; ++r) to[r] = row + r < a.columns ? from[row + r] : 0;
    }
  }
}

template <int Width>
void PackPanel(const Product& p, const Pass& pass, int column, float* HWY_RESTRICT panel) {
  if (!p.b_transposed) {
    const Matrix<const float> b = p.b.Rows(pass.first, pass.depth).Columns(column, Width);
    for (ptrdiff_t k = 0; k < b.rows; ++k) CopyFloats<Width>(b.Row(k), panel + k * Width);
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  // The depth is a padded width here, so whole 4 x 4 blocks cover it.
  const hn::Full128<float> d;
  for (int j = 0; j < Width; j += 4) {
    const float* from = p.b.Row(column + j) + pass.first;
    for (ptrdiff_t k = 0; k < pass.depth; k += 4) {
      const auto r0 = hn::LoadU(d, from + k);
      const auto r1 = hn::LoadU(d, from + p.b.pitch + k);
      const auto r2 = hn::LoadU(d, from + 2 * p.b.pitch + k);
      const auto r3 = hn::LoadU(d, from + 3 * p.b.pitch + k);
      const auto low02 = hn::InterleaveLower(d, r0, r2);
      const auto low13 = hn::InterleaveLower(d, r1, r3);
      const auto high02 = hn::InterleaveUpper(d, r0, r2);
      const auto high13 = hn::InterleaveUpper(d, r1, r3);
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, panel + k * Width + j);
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, panel + (k + 1) * Width + j);
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, panel + (k + 2) * Width + j);
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, panel + (k + 3) * Width + j);
    }
  }
#else
  for (int j = 0; j < Width; ++j) {
    for (int k = 0; k < pass.depth; ++k) panel[k * Width + j] = p.b.Row(column + j)[pass.first + k];
  }
#endif
}

template <int Width>
void AddColumnSums(const Pass& pass, const float* HWY_RESTRICT panel, float* HWY_RESTRICT sums) {
  std::array<float, Width> lanes{};
  for (int k = 0; k < pass.depth; ++k) {
#pragma omp simd
    for (int j = 0; j < Width; ++j) lanes[j] += panel[k * Width + j];
  }
  for (int j = 0; j < Width; ++j) sums[j] = (pass.first == 0 ? 0 : sums[j]) + lanes[j];
}

// The tile of `c` at (row, column). The loops over it are unrolled so that it stays in registers.
template <class D, int Vectors, int Rows, bool PackedA>
HWY_INLINE void MultiplyTile(const Product& p, const Pass& pass, const float* panel, int row, int column) {
  constexpr D d;
  constexpr ptrdiff_t kLanes = hn::MaxLanes(d);
  const float* a = PackedA ? pass.packed_a + static_cast<ptrdiff_t>(row / kTileRows) * kPackedTileFloats
                           : p.a.Row(row) + pass.first;
  const ptrdiff_t a_pitch = PackedA ? 1 : p.a.pitch;
  float* c = p.c.Row(row) + column;
  const ptrdiff_t c_pitch = p.c.pitch;

  hn::Vec<D> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops vector attributes.
#pragma GCC unroll 16
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = i % Vectors * kLanes;
    auto& sum = sums[i / Vectors][i % Vectors];
    if (pass.first > 0) {
      sum = hn::LoadU(d, c + i / Vectors * c_pitch + offset);
    } else {
      sum = p.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, p.bias + column + offset);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) __builtin_prefetch(c + (Rows + r) * c_pitch);  // The next tile.

#pragma GCC unroll 4
  for (int k = pass.depth; k > 0; --k, a += PackedA ? kTileRows : 1, panel += Vectors * kLanes) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Vectors; ++i) {
      auto& sum = sums[i / Vectors][i % Vectors];
      sum = hn::MulAdd(hn::Set(d, a[i / Vectors * a_pitch]), hn::Load(d, panel + i % Vectors * kLanes), sum);
    }
  }

  const bool gated = pass.is_last && p.slope != kNoActivation;
  const auto slope = hn::Set(d, p.slope);
  const Matrix<const float> gate = p.gate;
#pragma GCC unroll 16
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = i % Vectors * kLanes;
    auto sum = sums[i / Vectors][i % Vectors];
    if (gated) {
      const auto sign =
          gate.data == nullptr ? sum : hn::LoadU(d, gate.Row(row + i / Vectors) + column + offset);
      sum = hn::IfThenElse(hn::Gt(sign, hn::Zero(d)), sum, hn::Mul(sum, slope));  // Keeps a NaN, unlike max.
    }
    hn::StoreU(sum, d, c + i / Vectors * c_pitch + offset);
  }
}

template <class D, int Vectors, bool PackedA>
void MultiplyRows(const Product& p, const Pass& pass, const float* panel, int column) {
  int row = 0;
  for (; row + kTileRows <= p.c.rows; row += kTileRows) {
    MultiplyTile<D, Vectors, kTileRows, PackedA>(p, pass, panel, row, column);
  }
  switch (p.c.rows - row) {
    case 1:
      return MultiplyTile<D, Vectors, 1, PackedA>(p, pass, panel, row, column);
    case 2:
      return MultiplyTile<D, Vectors, 2, PackedA>(p, pass, panel, row, column);
    case 3:
      return MultiplyTile<D, Vectors, 3, PackedA>(p, pass, panel, row, column);
    case 4:
      return MultiplyTile<D, Vectors, 4, PackedA>(p, pass, panel, row, column);
    case 5:
      return MultiplyTile<D, Vectors, 5, PackedA>(p, pass, panel, row, column);
    default:
      return;
  }
}

// Does as many whole panels as fit from `column` on, and returns the first column that is left.
template <class D, int Vectors>
int MultiplyPanels(const Product& p, const Pass& pass, int column) {
  constexpr int kWidth = Vectors * static_cast<int>(hn::MaxLanes(D()));
  alignas(64) std::array<float, static_cast<size_t>(kMaxDepth) * kWidth> panel;
  for (; column + kWidth <= p.c.columns; column += kWidth) {
    PackPanel<kWidth>(p, pass, column, panel.data());
    if (p.b_column_sums != nullptr) AddColumnSums<kWidth>(pass, panel.data(), p.b_column_sums + column);
    if (pass.packed_a != nullptr) {
      MultiplyRows<D, Vectors, true>(p, pass, panel.data(), column);
    } else {
      MultiplyRows<D, Vectors, false>(p, pass, panel.data(), column);
    }
  }
  return column;
}

void MultiplyBlock(const Product& p) {
  using Narrow = hn::CappedTag<float, kColumnMultiple>;
  alignas(64) std::array<float, static_cast<size_t>(kMaxTransposedRows / kTileRows) * kPackedTileFloats>
      packed_a;
  const int depth = p.a_transposed ? p.a.rows : p.a.columns;
  const int step = RoundUp(CeilDiv(depth, CeilDiv(depth, kMaxDepth)), kColumnMultiple);
  for (int first = 0; first < depth; first += step) {
    const Pass pass{first, std::min(step, depth - first), first + step >= depth,
                    p.a_transposed ? packed_a.data() : nullptr};
    if (p.a_transposed) PackTransposedA(p.a.Rows(first, pass.depth), packed_a.data());
    const int column = MultiplyPanels<hn::ScalableTag<float>, 2>(p, pass, 0);
    if constexpr (2 * hn::MaxLanes(hn::ScalableTag<float>()) > kColumnMultiple) {
      MultiplyPanels<Narrow, 1>(p, pass, column);
    }
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(MultiplyBlock);

void Multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyBlock)(product); }

}  // namespace tessera::cpu
#endif
