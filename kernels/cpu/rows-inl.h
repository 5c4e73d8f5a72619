// Arithmetic on rows of any width, compiled once for each Highway target.
#if defined(TESSERA_KERNELS_CPU_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_KERNELS_CPU_ROWS_INL_H_
#undef TESSERA_KERNELS_CPU_ROWS_INL_H_
#else
#define TESSERA_KERNELS_CPU_ROWS_INL_H_
#endif

#include <utility>

#include "hwy/highway.h"
#include "kernels/sparse_operands.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Rows are short, so wider vectors alone would leave long tails.
using RowTag = hn::CappedTag<float, 8>;
inline constexpr int kRowLanes = static_cast<int>(hn::MaxLanes(RowTag()));

inline constexpr int kAnyWidth = -1;

// Calls `body` with the width that all tables have, as a compile-time constant, if it is a usual one. Short
// rows spend most of their time on loop control otherwise.
template <typename Body>
HWY_INLINE void WithCommonWidth(const TableSet& tables, const Body& body) {
  switch (tables.min_dim == tables.max_dim ? tables.max_dim : kAnyWidth) {
    case 0:
      return body(std::integral_constant<int, 0>());
    case 8:
      return body(std::integral_constant<int, 8>());
    case 16:
      return body(std::integral_constant<int, 16>());
    case 32:
      return body(std::integral_constant<int, 32>());
    default:
      return body(std::integral_constant<int, kAnyWidth>());
  }
}

// Calls body(tag, column) for all of a row. It starts with the widest vectors, as the compiler's loops do: a
// load must wait for two narrower stores to finish.
template <typename Body>
HWY_INLINE void ForEachVector(int width, const Body& body) {
  constexpr hn::CappedTag<float, 16> kWidest;
  constexpr int kMostLanes = hn::MaxLanes(kWidest);
  int c = 0;
  for (; c + kMostLanes <= width; c += kMostLanes) body(kWidest, c);
  if (kMostLanes > kRowLanes && c + kRowLanes <= width) body(RowTag(), std::exchange(c, c + kRowLanes));
  for (; c < width; ++c) body(hn::CappedTag<float, 1>(), c);
}

HWY_INLINE void SetZero(int width, float* to) {
  ForEachVector(width, [&](auto d, int c) HWY_ATTR { hn::StoreU(hn::Zero(d), d, to + c); });
}

HWY_INLINE void Copy(const float* from, int width, float* to) {
  ForEachVector(width, [&](auto d, int c) HWY_ATTR { hn::StoreU(hn::LoadU(d, from + c), d, to + c); });
}

HWY_INLINE void AddScaled(const float* from, float scale, int width, float* to) {
  ForEachVector(width, [&](auto d, int c) HWY_ATTR {
    hn::StoreU(hn::MulAdd(hn::LoadU(d, from + c), hn::Set(d, scale), hn::LoadU(d, to + c)), d, to + c);
  });
}

HWY_INLINE void AddScaled(const HalfBits* from, float scale, int width, float* to) {
  const RowTag d;
  const hn::Rebind<hwy::float16_t, RowTag> halves;
  int c = 0;
  for (; c + kRowLanes <= width; c += kRowLanes) {
    const auto values =
        hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from + c)));
    hn::StoreU(hn::MulAdd(values, hn::Set(d, scale), hn::LoadU(d, to + c)), d, to + c);
  }
  for (; c < width; ++c) {  // It rounds as a row of floats does, such as one that does not exist yet.
    const float value = FromHalf(from[c]);
    AddScaled(&value, scale, 1, to + c);
  }
}

// Updates `count` of a run of `width` weights. The rules are shared with CUDA and so are scalar; the compiler
// vectorizes them for the target.
template <Rule Kind, bool Regularizes>
HWY_INLINE void UpdateWeightsBy(const UpdateRule rule, const float* gradients, float* weights, float* state,
                                int64_t count, int64_t width) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    weights[i] = UpdatedWeight<Kind, Regularizes>(rule, gradients[i], weights[i], state, i, width);
  }
}

// Not through WithElementwiseRule, which is compiled for no particular target and so cannot take these
// inline.
template <bool Regularizes>
HWY_INLINE void UpdateWeights(const UpdateRule& rule, const float* gradients, float* weights, float* state,
                              int64_t count, int64_t width) {
  if (rule.kind == Rule::kSgd) {
    UpdateWeightsBy<Rule::kSgd, Regularizes>(rule, gradients, weights, state, count, width);
  } else if (rule.kind == Rule::kAdam) {
    UpdateWeightsBy<Rule::kAdam, Regularizes>(rule, gradients, weights, state, count, width);
  } else if (rule.kind == Rule::kFtrl) {
    UpdateWeightsBy<Rule::kFtrl, Regularizes>(rule, gradients, weights, state, count, width);
  } else {
    UpdateWeightsBy<Rule::kAdagrad, Regularizes>(rule, gradients, weights, state, count, width);
  }
}

HWY_INLINE void UpdateWeights(const UpdateRule& rule, const float* gradients, float* weights, float* state,
                              int64_t count, int64_t width) {
  if (rule.Regularizes()) return UpdateWeights<true>(rule, gradients, weights, state, count, width);
  UpdateWeights<false>(rule, gradients, weights, state, count, width);
}

}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
