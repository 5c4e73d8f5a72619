// Applies an optimizer to dense parameters.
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

}  // namespace tessera::cpu
#endif
