// A tile of `c` stays in registers while a packed panel of `b` and its rows of `a` go by.
#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
constexpr int kLanes = hn::MaxLanes(Tag());
// AVX-512 has twice the registers.
constexpr int kMostVectors = kLanes == 16 ? 5 : 2;
constexpr int kMostSums = kLanes == 16 ? 25 : 12;
constexpr size_t kPanelFloats = size_t{40} << 10;  // For all that are packed at once.

// A column of cache lines. A tile fetches one for each step of the depth; in a burst they would stall it.
struct Lines {
  const float* first;
  ptrdiff_t pitch;
};

// A part of a factor that is needed soon.
class Upcoming {
 public:
  Upcoming() = default;
  explicit Upcoming(Matrix<const float> part) : part_(part) {}

  bool is_empty() const { return part_.rows <= 0 || part_.columns == 0; }
  Lines Take(int count) {
    const Lines lines{part_.data + std::min(column_, part_.columns - 1), part_.pitch};
    // A row need not start where a line does, so its end is asked for too.
    const bool is_last = column_ >= part_.columns - 1;
    column_ = is_last ? 0 : column_ + kLineFloats;
    if (is_last) part_ = part_.Rows(count, part_.rows - count);
    return lines;
  }

 private:
  Matrix<const float> part_;
  int column_ = 0;
};

// One block of the depth.
struct Pass {
  int first;
  int depth;
  int next_depth;  // Of the pass after it, or 0.
  std::span<float> panels;
  Upcoming next_a;  // Only if it is transposed: plain rows are fetched just before their tile.
  Upcoming next_b;

  Lines TakeLines() {
    Upcoming& next = next_b.is_empty() ? next_a : next_b;
    return next.is_empty() ? Lines{panels.data(), 0} : next.Take(depth);
  }
};

// The tile of `c` at (row, column). The loops over it are unrolled so that it stays in registers. If the
// columns of `c` are not whole vectors, the last one overlaps the one before it, and both give the same
// values there.
template <class D, int Vectors, int Rows, bool TransposedA>
HWY_INLINE void MultiplyTile(const Product& p, Pass& pass, const float* panel, int row, int column) {
  constexpr D d;
  constexpr ptrdiff_t kStep = hn::MaxLanes(d);
  const float* a = TransposedA ? p.a.Row(pass.first) + row : p.a.Row(row) + pass.first;
  const ptrdiff_t a_pitch = TransposedA ? 1 : p.a.pitch;
  const ptrdiff_t a_step = TransposedA ? p.a.pitch : 1;
  float* c = p.c.Row(row) + column;
  const ptrdiff_t c_pitch = p.c.pitch;
  const ptrdiff_t last = std::min<ptrdiff_t>(Vectors * kStep, p.c.columns - column) - kStep;
  const auto offset_of = [&](int i) { return i % Vectors == Vectors - 1 ? last : i % Vectors * kStep; };

  hn::Vec<D> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops vector attributes.
#pragma GCC unroll 25
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = offset_of(i);
    auto& sum = sums[i / Vectors][i % Vectors];
    if (pass.first > 0) {
      sum = hn::LoadU(d, c + i / Vectors * c_pitch + offset);
    } else {
      sum = p.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, p.bias + column + offset);
    }
  }
#pragma GCC unroll 12
  for (int r = 0; r < Rows; ++r) {
    for (int i = 0; i < Vectors * kStep; i += kLineFloats) {
      Prefetch<Cache::kSecondLevel>(c + (Rows + r) * c_pitch + i, 1);  // The tile below.
    }
  }

  Lines lines = pass.TakeLines();
#pragma GCC unroll 4
  for (int k = pass.depth; k > 0; --k, a += a_step, panel += Vectors * kStep, lines.first += lines.pitch) {
    Prefetch<Cache::kSecondLevel>(lines.first, 1);
#pragma GCC unroll 25
    for (int i = 0; i < Rows * Vectors; ++i) {
      auto& sum = sums[i / Vectors][i % Vectors];
      sum = hn::MulAdd(hn::Set(d, a[i / Vectors * a_pitch]), hn::Load(d, panel + i % Vectors * kStep), sum);
    }
  }

  const bool is_gated = pass.next_depth == 0 && p.slope != kNoActivation;
  const Matrix<const float> gate = p.gate;
  const float slope = p.slope;
#pragma GCC unroll 25
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = offset_of(i);
    auto sum = sums[i / Vectors][i % Vectors];
    if (is_gated) {
      sum = Gated(d, sum, gate.data == nullptr ? nullptr : gate.Row(row + i / Vectors) + column + offset,
                  slope);
    }
    hn::StoreU(sum, d, c + i / Vectors * c_pitch + offset);
  }
}

// Takes some rows through the `count` packed panels, which start at `column`.
template <class D, int Vectors, int Rows, bool TransposedA>
HWY_INLINE void MultiplyAcross(const Product& p, Pass& pass, int row, int column, int count) {
  constexpr int kWidth = Vectors * static_cast<int>(hn::MaxLanes(D()));
  const int fetched_per_panel = CeilDiv(Rows, count);
  for (int i = 0, fetched = 0; i < count; ++i) {
    for (const int end = std::min(fetched + fetched_per_panel, Rows); !TransposedA && fetched < end;
         ++fetched) {
      Prefetch<Cache::kSecondLevel>(p.a.Row(row + Rows + fetched) + pass.first, pass.depth);
    }
    MultiplyTile<D, Vectors, Rows, TransposedA>(
        p, pass, pass.panels.data() + ptrdiff_t{i} * pass.depth * kWidth, row, column + i * kWidth);
  }
}

// From `row` on. What tiles of this height leave goes to lower ones.
template <class D, int Vectors, bool TransposedA, int Rows = std::min(kMostSums / Vectors, 12)>
void MultiplyRows(const Product& p, Pass& pass, int column, int count, int row = 0) {
  for (; row + Rows <= p.c.rows; row += Rows)
    MultiplyAcross<D, Vectors, Rows, TransposedA>(p, pass, row, column, count);
  if constexpr (Rows > 1)
    MultiplyRows<D, Vectors, TransposedA, std::bit_floor(Rows - 1U)>(p, pass, column, count, row);
}

// Does `left` panels from `column` on, and returns the first column that is left.
template <class D, int Vectors>
int MultiplyPanels(const Product& p, Pass& pass, int column, int left) {
  constexpr int kStep = hn::MaxLanes(D());
  constexpr int kWidth = Vectors * kStep;
  const int most = static_cast<int>(pass.panels.size()) / (pass.depth * kWidth);
  while (left > 0) {
    const int count = CeilDiv(left, CeilDiv(left, most));
    for (int i = 0; i < count; ++i) {
      PackVectors<Vectors, kStep>(p, pass.first, pass.depth, column + i * kWidth,
                                  pass.panels.data() + ptrdiff_t{i} * pass.depth * kWidth);
    }
    const int end = std::min(column + count * kWidth, p.c.columns);
    pass.next_b = Upcoming(
        end < p.c.columns
            ? PanelSource(p, pass.first, pass.depth, end, std::min(most * kWidth, p.c.columns - end))
            : PanelSource(p, pass.first + pass.depth, pass.next_depth, 0, std::min(most * kWidth, end)));
    p.a_transposed ? MultiplyRows<D, Vectors, true>(p, pass, column, count)
                   : MultiplyRows<D, Vectors, false>(p, pass, column, count);
    left -= count;
    column = end;
  }
  return column;
}

template <int... Index>
constexpr auto PanelKernels(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{&MultiplyPanels<Tag, Index + 1>...};
}

void MultiplyBlock(const Product& p) {
  static constexpr auto kKernels = PanelKernels(std::make_integer_sequence<int, kMostVectors>());
  // A panel, or the lines of a transposed `a` under a tile, should fit the first-level cache. But processors
  // with AVX-512 stream them from the second fast enough, which spares passes over `c`.
  const int most_depth = kLanes == 16 ? 512 : p.a_transposed ? 128 : 256;
  alignas(64) std::array<float, kPanelFloats> panels;
  const int depth = p.depth();
  const int step = RoundUp(CeilDiv(depth, CeilDiv(depth, most_depth)), kColumnMultiple);
  // Panels of even width, since a narrow one needs more loads for each sum.
  const int vectors = CeilDiv(p.c.columns, kLanes);
  const int count = CeilDiv(vectors, kMostVectors);
  const int wider = vectors % count;
  for (int first = 0; first < depth; first += step) {
    Pass pass{first, std::min(step, depth - first), std::clamp(depth - first - step, 0, step), panels};
    if (p.a_transposed) pass.next_a = Upcoming(p.a.Rows(first + pass.depth, pass.next_depth));
    if constexpr (kLanes > kColumnMultiple) {
      if (p.c.columns < kLanes) {
        MultiplyPanels<hn::CappedTag<float, kColumnMultiple>, 1>(p, pass, 0, 1);
        continue;
      }
    }
    const int column = wider == 0 ? 0 : kKernels[vectors / count](p, pass, 0, wider);
    kKernels[vectors / count - 1](p, pass, column, count - wider);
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
