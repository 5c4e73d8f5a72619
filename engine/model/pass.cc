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

size_t GradientSum::BeforeBucket() const {
  constexpr size_t kLeastBucketFloats = 1 << 15;  // A smaller allreduce is all latency.
  size_t before = tensors_left_ - 1;
  while (before > 0 && unsummed_.size() - weights_.tensors()[before].offset < kLeastBucketFloats) --before;
  return before;
}

bool GradientSum::HasBucketFrom(const DenseWeights& weights, int64_t offset) const {
  return &weights == &weights_ && tensors_left_ > 0 && weights_.tensors()[BeforeBucket()].offset >= offset;
}

void GradientSum::AreReadyFrom(const DenseWeights& weights, int64_t offset) {
  while (HasBucketFrom(weights, offset)) {
    tensors_left_ = BeforeBucket();
    const int64_t first = tensors_left_ == 0 ? 0 : weights_.tensors()[tensors_left_].offset;
    devices_.AllReduce(unsummed_.subspan(first));
    unsummed_ = unsummed_.first(first);
  }
}

void Pass::Queue(absl::FunctionRef<void()> work) const {
  if (pieces == nullptr) return work();
  if (pieces->next == pieces->recordings.size()) pieces->recordings.emplace_back();
  backend.LaunchTogether(Stream::kCompute, pieces->recordings[pieces->next++], pieces->key, work);
}

}  // namespace tessera::engine
