#include "engine/model/pass.h"

#include "engine/embedding/routing/group_buffers.h"

namespace tessera::engine {

Activation ActivationLayout::AddWithPitch(int columns, int64_t pitch, bool is_bf16) {
  floats_per_example_.push_back(is_bf16 ? pitch / 2 : pitch);
  return {static_cast<int>(floats_per_example_.size()) - 1, columns, pitch, is_bf16};
}

void ActivationLayout::Plan(MemoryPlan& plan, uint64_t examples, Activations& activations) const {
  constexpr MemoryPlan::Purpose kActivations{
      "activations", "lower `training.train_batch_size` and `training.eval_batch_size`"};
  activations.buffers.resize(floats_per_example_.size());
  for (size_t i = 0; i < floats_per_example_.size(); ++i) {
    plan.OnDevice(kActivations, examples * floats_per_example_[i], activations.buffers[i],
                  MemoryPlan::Contents::kZero);
  }
  if (use_ == Use::kTraining)
    plan.OnDevice(kScratchPurpose, kWeightGradientScratchFloats, activations.gradient_scratch);
}

void GradientSum::AreReadyFrom(const DenseWeights& weights, int64_t offset) {
  if (&weights != &weights_) return;
  constexpr size_t kLeastBucketFloats = 1 << 15;  // A smaller allreduce is all latency.
  for (; tensors_left_ > 0 && weights_.tensors()[tensors_left_ - 1].offset >= offset; --tensors_left_) {
    const int64_t first = tensors_left_ == 1 ? 0 : weights_.tensors()[tensors_left_ - 1].offset;
    if (first > 0 && unsummed_.size() - first < kLeastBucketFloats) continue;
    devices_.AllReduce(unsummed_.subspan(first));
    unsummed_ = unsummed_.first(first);
  }
}

}  // namespace tessera::engine
