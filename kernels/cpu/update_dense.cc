// Applies an optimizer to dense parameters.
#include <numeric>

#include "kernels/cpu/operations.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update_dense.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

void UpdateDenseRange(const UpdateRule& rule, const DenseParameters& parameters, int64_t begin, int64_t end) {
  float* state = StatePlanes(rule.kind) > 0 ? parameters.state + begin : nullptr;
  UpdateWeights(rule, parameters.gradients + begin, parameters.weights + begin, state, end - begin,
                parameters.count);
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(UpdateDenseRange);

void UpdateDense(ThreadPool& pool, const UpdateRule& rule, const DenseParameters& parameters) {
  constexpr int64_t kWeightsPerTask = 1 << 14;
  pool.ParallelRanges(parameters.count, kWeightsPerTask, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(UpdateDenseRange)(rule, parameters, begin, end);
  });
}

void LimitLength(ThreadPool& pool, const LengthLimit& op) {
  constexpr int64_t kWeightsPerTask = 1 << 16;
  const int64_t pieces_per_task = 1 + kWeightsPerTask * LengthLimit::kPieces / (op.count + 1);
  pool.ParallelRanges(LengthLimit::kPieces, pieces_per_task, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t last = op.PieceStart(piece + 1);
      double squares = 0;
#pragma omp simd reduction(+ : squares)
      for (int64_t i = op.PieceStart(piece); i < last; ++i) squares += double{op.values[i]} * op.values[i];
      op.scratch[piece] = squares;
    }
  });
  const float factor = op.Factor(std::accumulate(op.scratch, op.scratch + LengthLimit::kPieces, 0.0));
  if (factor == 1) return;
  pool.ParallelRanges(op.count, kWeightsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) op.values[i] *= factor;
  });
}

}  // namespace tessera::cpu
#endif
