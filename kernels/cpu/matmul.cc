// A tile of `c` stays in registers while a packed panel of `b` and its rows of `a` go by.
#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <span>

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
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;  // AVX-512 has twice the registers.
constexpr size_t kPanelFloats = size_t{40} << 10;   // For all that are packed at once.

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

// The tile of `c` at (row, column). The loops over it are unrolled so that it stays in registers.
template <class D, int Vectors, int Rows, bool TransposedA>
HWY_INLINE void MultiplyTile(const Product& p, Pass& pass, const float* panel, int row, int column) {
  constexpr D d;
  constexpr ptrdiff_t kStep = hn::MaxLanes(d);
  const float* a = TransposedA ? p.a.Row(pass.first) + row : p.a.Row(row) + pass.first;
  const ptrdiff_t a_pitch = TransposedA ? 1 : p.a.pitch;
  const ptrdiff_t a_step = TransposedA ? p.a.pitch : 1;
  float* c = p.c.Row(row) + column;
  const ptrdiff_t c_pitch = p.c.pitch;

  hn::Vec<D> sums[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops vector attributes.
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = i % Vectors * kStep;
    auto& sum = sums[i / Vectors][i % Vectors];
    if (pass.first > 0) {
      sum = hn::LoadU(d, c + i / Vectors * c_pitch + offset);
    } else {
      sum = p.bias == nullptr ? hn::Zero(d) : hn::LoadU(d, p.bias + column + offset);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    for (int i = 0; i < Vectors * kStep; i += kLineFloats) {
      Prefetch<Cache::kSecondLevel>(c + (Rows + r) * c_pitch + i, 1);  // The tile below.
    }
  }

  Lines lines = pass.TakeLines();
#pragma GCC unroll 4
  for (int k = pass.depth; k > 0; --k, a += a_step, panel += Vectors * kStep, lines.first += lines.pitch) {
    Prefetch<Cache::kSecondLevel>(lines.first, 1);
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      auto& sum = sums[i / Vectors][i % Vectors];
      sum = hn::MulAdd(hn::Set(d, a[i / Vectors * a_pitch]), hn::Load(d, panel + i % Vectors * kStep), sum);
    }
  }

  const bool is_gated = pass.next_depth == 0 && p.slope != kNoActivation;
  const Matrix<const float> gate = p.gate;
  const float slope = p.slope;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    const ptrdiff_t offset = i % Vectors * kStep;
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

template <class D, int Vectors, bool TransposedA>
void MultiplyRows(const Product& p, Pass& pass, int column, int count) {
  int row = 0;
  for (; row + kTileRows <= p.c.rows; row += kTileRows) {
    MultiplyAcross<D, Vectors, kTileRows, TransposedA>(p, pass, row, column, count);
  }
  switch (p.c.rows - row) {
    case 1:
      return MultiplyAcross<D, Vectors, 1, TransposedA>(p, pass, row, column, count);
    case 2:
      return MultiplyAcross<D, Vectors, 2, TransposedA>(p, pass, row, column, count);
    case 3:
      return MultiplyAcross<D, Vectors, 3, TransposedA>(p, pass, row, column, count);
    case 4:
      return MultiplyAcross<D, Vectors, 4, TransposedA>(p, pass, row, column, count);
    case 5:
      return MultiplyAcross<D, Vectors, 5, TransposedA>(p, pass, row, column, count);
    default:
      return;
  }
}

// Does as many whole panels as fit from `column` on, and returns the first column that is left.
template <class D, int Vectors>
int MultiplyPanels(const Product& p, Pass& pass, int column) {
  constexpr int kWidth = Vectors * static_cast<int>(hn::MaxLanes(D()));
  const int most = static_cast<int>(pass.panels.size()) / (pass.depth * kWidth);
  for (int left = (p.c.columns - column) / kWidth; left > 0;) {
    const int count = CeilDiv(left, CeilDiv(left, most));
    for (int i = 0; i < count; ++i) {
      PackPanel<kWidth>(p, PanelSource(p, pass.first, pass.depth, column + i * kWidth, kWidth),
                        pass.panels.data() + ptrdiff_t{i} * pass.depth * kWidth);
    }
    const int end = column + count * kWidth;
    pass.next_b = Upcoming(
        end < p.c.columns
            ? PanelSource(p, pass.first, pass.depth, end, std::min(most * kWidth, p.c.columns - end))
            : PanelSource(p, pass.first + pass.depth, pass.next_depth, 0, std::min(most * kWidth, end)));
    (p.a_transposed ? MultiplyRows<D, Vectors, true> : MultiplyRows<D, Vectors, false>)(p, pass, column,
                                                                                        count);
    left -= count;
    column = end;
  }
  return column;
}

void MultiplyBlock(const Product& p) {
  // A panel, or the lines of a transposed `a` under a tile, should fit the first-level cache.
  const int most_depth = kTileVectors > 2 || p.a_transposed ? 128 : 256;
  alignas(64) std::array<float, kPanelFloats> panels;
  const int depth = p.depth();
  const int step = RoundUp(CeilDiv(depth, CeilDiv(depth, most_depth)), kColumnMultiple);
  for (int first = 0; first < depth; first += step) {
    Pass pass{first, std::min(step, depth - first), std::clamp(depth - first - step, 0, step), panels};
    if (p.a_transposed) pass.next_a = Upcoming(p.a.Rows(first + pass.depth, pass.next_depth));
    int column = MultiplyPanels<Tag, kTileVectors>(p, pass, 0);
    if constexpr (kTileVectors > 2) {
      column = MultiplyPanels<Tag, 2>(p, pass, column);
      column = MultiplyPanels<Tag, 1>(p, pass, column);
    }
    if constexpr (2 * kLanes > kColumnMultiple) {
      MultiplyPanels<hn::CappedTag<float, kColumnMultiple>, 1>(p, pass, column);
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
