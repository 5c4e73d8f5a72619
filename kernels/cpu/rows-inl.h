// Arithmetic on rows of any width, compiled once for each Highway target.
#if defined(TESSERA_KERNELS_CPU_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_KERNELS_CPU_ROWS_INL_H_
#undef TESSERA_KERNELS_CPU_ROWS_INL_H_
#else
#define TESSERA_KERNELS_CPU_ROWS_INL_H_
#endif

#include "hwy/highway.h"
#include "kernels/formulas/optimizer.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Rows are short and bound by memory, so wider vectors would only leave longer tails.
using RowTag = hn::CappedTag<float, 8>;
inline constexpr int kRowLanes = static_cast<int>(hn::MaxLanes(RowTag()));

HWY_INLINE void SetScaled(const float* from, float scale, int width, float* to) {
  const RowTag d;
  int c = 0;
  for (; c + kRowLanes <= width; c += kRowLanes) {
    hn::StoreU(hn::Mul(hn::LoadU(d, from + c), hn::Set(d, scale)), d, to + c);
  }
  for (; c < width; ++c) to[c] = from[c] * scale;
}

HWY_INLINE void AddScaled(const float* from, float scale, int width, float* to) {
  const RowTag d;
  int c = 0;
  for (; c + kRowLanes <= width; c += kRowLanes) {
    hn::StoreU(hn::MulAdd(hn::LoadU(d, from + c), hn::Set(d, scale), hn::LoadU(d, to + c)), d, to + c);
  }
  for (; c < width; ++c) to[c] += from[c] * scale;
}

// Updates `count` of a run of `width` weights. The rules are shared with CUDA and so are scalar; the compiler
// vectorizes them for the target.
template <Rule Kind>
HWY_INLINE void UpdateWeights(const UpdateRule rule, const float* gradients, float* weights, float* state,
                              int64_t count, int64_t width) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) UpdateWeight<Kind>(rule, gradients[i], weights, state, i, width);
}

}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
