#include "engine/model/dense_weights.h"

#include <algorithm>

#include "engine/features/cell.h"

namespace tessera::engine {

int64_t DenseWeights::Add(Tensor tensor, int padded_rows) {
  const int64_t offset = count_;
  tensor.offset = offset;
  count_ += static_cast<int64_t>(padded_rows) * tensor.pitch();
  if (tensor.rows > 0) tensors_.push_back(std::move(tensor));
  return offset;
}

void DenseWeights::Plan(MemoryPlan& plan) {
  constexpr MemoryPlan::Purpose kLayers{
      "layers: weights, gradients and optimizer state",
      "use smaller `model.hidden` layers or a lower `features.embedding_dim`"};
  plan.OnBoth(kLayers, count_ * planes(), values_);
  if (multiplies_in_bf16_) plan.OnDevice(kLayers, count_, rounded_);
  if (use_ != Use::kTraining) return;
  plan.OnDevice(kLayers, count_, gradients_,
                MemoryPlan::Contents::kZero);  // Not every step sets the padding.
  if (optimizer_.rule.clip_norm > 0) plan.OnDevice(kLayers, LengthLimit::kPieces, clipping_scratch_);
}

void DenseWeights::Upload(Backend& backend) const {
  values_.Upload(backend, Stream::kCompute, values_.host.size());
  RoundWeights(backend);
}

void DenseWeights::RoundWeights(Backend& backend) const {
  if (rounded_.empty()) return;
  const auto rows = static_cast<int>(count_ / kColumnMultiple);
  backend.Convert(Matrix<float>{values_.device.data(), rows, kColumnMultiple, kColumnMultiple},
                  Matrix<Bf16>{rounded_.data(), rows, kColumnMultiple, kColumnMultiple});
}

LayerInput DenseWeights::DeviceMatrix(int64_t offset, int rows, int columns) const {
  if (multiplies_in_bf16_) return Matrix<const Bf16>{RoundedWeights(offset), rows, columns, columns};
  return Matrix<const float>{DeviceWeights(offset), rows, columns, columns};
}

void DenseWeights::Initialize(uint64_t seed) const {
  const std::span<float> weights = values_.host.first(count_);
  std::fill(weights.begin(), weights.end(), 0.0F);
  for (const Tensor& tensor : tensors_) {
    const uint64_t tensor_seed = KeyedRandom(~seed, HashBytes(tensor.name));
    const Matrix<float> view = HostView(tensor, 0);
    for (int64_t row = 0; row < tensor.rows; ++row) {
      for (int column = 0; column < tensor.columns; ++column) {
        view.Row(row)[column] =
            tensor.center + tensor.range * KeyedUniform(tensor_seed, row * tensor.columns + column);
      }
    }
  }
  ResetState();
}

void DenseWeights::ResetState() const {
  if (planes() == 1) return;
  for (int64_t i = 0; i < count_; ++i) {
    InitializeState(optimizer_.rule, values_.host[i], &values_.host[count_], i, count_);
  }
}

void DenseWeights::Update(Backend& backend, const UpdateRule& rule) const {
  if (count_ == 0) return;
  if (rule.clip_norm > 0) {
    backend.LimitLength(
        {gradients_.data(), count_, rule.clip_norm / rule.gradient_scale, clipping_scratch_.data()});
  }
  float* weights = values_.device.data();
  backend.UpdateDense(rule, {weights, weights + count_, gradients_.data(), count_});
  RoundWeights(backend);
}

int64_t DenseWeights::ParameterCount() const {
  int64_t count = 0;
  for (const Tensor& tensor : tensors_) count += static_cast<int64_t>(tensor.rows) * tensor.columns;
  return count;
}

}  // namespace tessera::engine
