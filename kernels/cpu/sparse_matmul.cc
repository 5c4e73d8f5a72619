// A row of `c` stays in registers, and takes one row of `b` for each entry of `a` that is not zero. Every
// multiplication then needs a load, so the panel of `b` must fit the first-level cache.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sparse_matmul.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

// Widths are multiples of half of this.
using Tag = hn::CappedTag<float, 2 * kColumnMultiple>;
constexpr int kLanes = hn::MaxLanes(Tag());
constexpr bool kIsAvx512 = kLanes == 16;
constexpr int kMostVectors = kIsAvx512 ? 10 : 12;

// The depth goes in blocks of one word's bits. A pass over several keeps `c` in the second-level cache.
constexpr int kBlockDepth = 64;
constexpr int kDepthBlocksPerPass = 4;

// Columns [first, first + a.columns) of the first factor.
struct DepthBlock {
  Matrix<const float> a;
  const uint64_t* nonzero;  // For each row.
  int first;
  bool is_last;
};

// What is needed after a panel, and so is fetched during it.
using Ahead = std::array<Matrix<const float>, 2>;

HWY_INLINE uint64_t NonzeroBits(const float* values, int count) {
  const Tag d;
  uint64_t bits = 0;
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    uint64_t zeros = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::LoadU(d, values + i), hn::Zero(d)),
                      reinterpret_cast<uint8_t*>(&zeros));  // A NaN is not zero.
    bits |= zeros << i;
  }
  for (; i < count; ++i) bits |= static_cast<uint64_t>(values[i] == 0) << i;
  return ~bits & ~uint64_t{0} >> (kBlockDepth - count);
}

// If `width` is not whole vectors, the last one overlaps the
// one before it, and both give the same values there.
template <int Vectors>
void MultiplyPanel(const Product& product, const DepthBlock& block, int column, int width, const Ahead ahead,
                   float* panel) {
  constexpr Tag d;
  constexpr int kWidth = Vectors * kLanes;
  constexpr int kRowsAhead = 2;
  const Product p = product;  // Copies cannot alias `c`.
  const DepthBlock s = block;
  const ptrdiff_t last = kLanes > kColumnMultiple ? width - kLanes : kWidth - kLanes;
  const auto offset_of = [&](ptrdiff_t vector) { return vector == Vectors - 1 ? last : vector * kLanes; };
  PackVectors<Vectors, kLanes>(p, s.first, s.a.columns, column, panel);
  const bool is_gated = s.is_last && p.slope != kNoActivation;
  for (int row = 0, fetched = 0, due = 0; row < p.c.rows; ++row) {
    // Evenly, since a burst of fetches would stall.
    for (due += ahead[0].rows + ahead[1].rows; due > 0; due -= p.c.rows, ++fetched) {
      const bool is_second = fetched >= ahead[0].rows;
      Prefetch<Cache::kSecondLevel>(is_second ? ahead[1].Row(fetched - ahead[0].rows) : ahead[0].Row(fetched),
                                    is_second ? ahead[1].columns : ahead[0].columns);
    }
    float* c = p.c.Row(row) + column;
    const float* a = s.a.Row(row);
    const float* gate = is_gated && p.gate.data != nullptr ? p.gate.Row(row) + column : nullptr;
    Prefetch(c + kRowsAhead * p.c.pitch, kWidth);
    Prefetch(a + kRowsAhead * s.a.pitch, kBlockDepth);
    if (gate != nullptr) Prefetch(gate + kRowsAhead * p.gate.pitch, kWidth);

    hn::Vec<Tag> sums[Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops vector attributes.
    const float* start = s.first > 0 ? c : p.bias != nullptr ? p.bias + column : nullptr;
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < Vectors; ++i) {
      sums[i] = start == nullptr ? hn::Zero(d) : hn::LoadU(d, start + offset_of(i));
    }
    for (uint64_t left = s.nonzero[row]; left != 0; left &= left - 1) {
      const ptrdiff_t k = std::countr_zero(left);
      const auto factor = hn::Set(d, a[k]);
      const float* b = panel + k * kWidth;
#pragma GCC unroll 16
      for (ptrdiff_t i = 0; i < Vectors; ++i)
        sums[i] = hn::MulAdd(factor, hn::Load(d, b + i * kLanes), sums[i]);
    }
#pragma GCC unroll 16
    for (ptrdiff_t i = 0; i < Vectors; ++i) {
      if (is_gated) sums[i] = Gated(d, sums[i], gate == nullptr ? nullptr : gate + offset_of(i), p.slope);
      hn::StoreU(sums[i], d, c + offset_of(i));
    }
  }
}

template <int... Index>
constexpr auto PanelKernels(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&MultiplyPanel<Index + 1>...};
}

// `a` is the first factor's columns from `first` on. `later` is fetched meanwhile.
void MultiplyPass(const Product& p, const Matrix<const float> a, int first, const Matrix<const float> later) {
  static constexpr auto kKernels = PanelKernels(std::make_integer_sequence<int, kMostVectors>());
  alignas(64) std::array<float, size_t{kBlockDepth} * kMostVectors * kLanes> panel;
  std::array<std::array<uint64_t, kMaxSparseRows>, kDepthBlocksPerPass> nonzero;
  const int blocks = CeilDiv(a.columns, kBlockDepth);
  const auto depth_of = [&](int block) { return std::min(kBlockDepth, a.columns - block * kBlockDepth); };
  for (int row = 0; row < a.rows; ++row) {
    for (int i = 0; i < blocks; ++i) {
      const float* values = a.Row(row) + ptrdiff_t{i} * kBlockDepth;
      nonzero[i][row] =
          depth_of(i) == kBlockDepth ? NonzeroBits(values, kBlockDepth) : NonzeroBits(values, depth_of(i));
    }
  }

  // Panels of even width, since a narrow one would wait for its few sums.
  const int vectors = CeilDiv(p.c.columns, kLanes);
  const int panels = CeilDiv(vectors, kMostVectors);
  const auto column_of = [&](int index) { return std::min(vectors * index / panels * kLanes, p.c.columns); };
  const auto width_of = [&](int index) { return column_of(index + 1) - column_of(index); };
  const auto source_of = [&](int index, int from) {
    return PanelSource(p, from, std::min(kBlockDepth, p.depth() - from), column_of(index), width_of(index));
  };
  for (int index = 0; index < panels; ++index) {
    for (int i = 0; i < blocks; ++i) {
      const int from = first + i * kBlockDepth;
      const int end = from + depth_of(i);
      const Matrix<const float> ahead = i + 1 < blocks       ? source_of(index, end)
                                        : index + 1 < panels ? source_of(index + 1, first)
                                        : end < p.depth()    ? source_of(0, end)
                                                             : Matrix<const float>();
      const int turn = index * blocks + i;
      const int fetched = later.rows * turn / (panels * blocks);
      const int to_fetch = later.rows * (turn + 1) / (panels * blocks) - fetched;
      kKernels[CeilDiv(width_of(index), kLanes) - 1](
          p, {a.Columns(i * kBlockDepth, depth_of(i)), nonzero[i].data(), from, end == p.depth()},
          column_of(index), width_of(index), {ahead, later.Rows(fetched, to_fetch)}, panel.data());
    }
  }
}

// `afterwards` is fetched during the last pass.
void MultiplyTransposed(const Product& p, const Matrix<const float> afterwards) {
  alignas(64) std::array<float, size_t{kMaxSparseTransposedRows} * kBlockDepth> turned;
  for (int first = 0; first < p.depth(); first += kBlockDepth) {
    const int depth = std::min(kBlockDepth, p.depth() - first);
    const int next_depth = std::min(kBlockDepth, p.depth() - first - depth);
    Transpose(p.a.Rows(first, depth), turned.data(), kBlockDepth);
    MultiplyPass(p, {turned.data(), p.c.rows, depth, kBlockDepth}, first,
                 next_depth > 0 ? p.a.Rows(first + depth, next_depth) : afterwards);
  }
}

void SkipZerosOfA(const Product& p) {
  if (p.c.columns < kLanes) return Multiply(p);
  if (p.a_transposed) return MultiplyTransposed(p, {});
  for (int first = 0; first < p.depth(); first += kBlockDepth * kDepthBlocksPerPass) {
    MultiplyPass(p, p.a.Columns(first, std::min(kBlockDepth * kDepthBlocksPerPass, p.depth() - first)), first,
                 {});
  }
}

void SkipZerosOfB(const Product& p) {
  if (p.c.rows < kLanes) return Multiply(p);
  alignas(64) std::array<float, kMaxTurnedEntries> scratch;
  const Matrix<float> turned{scratch.data(), p.c.columns, p.c.rows, p.c.rows};
  MultiplyTransposed({.a = p.b, .a_transposed = true, .b = p.a, .c = turned}, p.c);
  Transpose(turned, p.c.data, p.c.pitch);
}

int MostColumns() { return RoundUp(kMostVectors * kLanes, kLineFloats); }

float EstimateTime(const Matrix<const float> factor, int width) {
  constexpr int kSampledRows = 4;
  constexpr int kMostSampledColumns = 1024;
  const int rows = std::min(factor.rows, kSampledRows);
  const int columns = std::min(factor.columns, kMostSampledColumns);
  int nonzero = 0;
  for (int i = 0; i < rows; ++i) {
    const float* row = factor.Row(int64_t{i} * factor.rows / rows);
    for (int c = 0; c < columns; ++c) nonzero += static_cast<int>(row[c] != 0);
  }
  // Measured, in multiplications of one vector. With fewer sums than these, each waits for its latency.
  constexpr float kFewestVectors = kIsAvx512 ? 6 : 8;
  constexpr float kForAnEntry = kIsAvx512 ? 1.7F : 1.2F;
  constexpr float kForAnyRow = kIsAvx512 ? 0.2F : 0.15F;
  const float vectors = static_cast<float>(width) / kLanes;
  const float share = static_cast<float>(nonzero) / static_cast<float>(rows * columns);
  const float dense = static_cast<float>(CeilDiv<int>(width, hn::MaxLanes(hn::ScalableTag<float>())));
  return (share * kForAnEntry + kForAnyRow) * std::max(vectors, kFewestVectors) / dense;
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(SkipZerosOfA);
HWY_EXPORT(SkipZerosOfB);
HWY_EXPORT(MostColumns);
HWY_EXPORT(EstimateTime);

int SparseColumns() { return HWY_DYNAMIC_DISPATCH(MostColumns)(); }

void MultiplySkippingZerosOfA(const Product& product) { HWY_DYNAMIC_DISPATCH(SkipZerosOfA)(product); }
void MultiplySkippingZerosOfB(const Product& product) { HWY_DYNAMIC_DISPATCH(SkipZerosOfB)(product); }

float TimeSkippingZeros(Matrix<const float> factor, int width) {
  return HWY_DYNAMIC_DISPATCH(EstimateTime)(factor, width);
}

}  // namespace tessera::cpu
#endif
