#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/memory/memory_plan.h"
#include "engine/model/model_spec.h"

namespace tessera::engine {

// A matrix of weights. It is stored padded with zeros, which no update ever changes.
struct Tensor {
  std::string name;
  int rows = 0;
  int columns = 0;
  // Weights start uniform in center - range to center + range.
  float center = 0;
  float range = 0;
  int64_t offset = 0;

  int pitch() const { return RoundUp(columns, kColumnMultiple); }
};

// The tensors that one optimizer trains, in one flat buffer: all weights, then each plane of their state.
class DenseWeights {
 public:
  // With `multiplies_in_bf16`, the device also keeps a rounded copy of the weights.
  DenseWeights(OptimizerSpec optimizer, Use use, bool multiplies_in_bf16)
      : optimizer_(optimizer), use_(use), multiplies_in_bf16_(multiplies_in_bf16) {}

  // Adds a tensor that is stored as `padded_rows` rows, directly after the last. Returns its offset.
  int64_t Add(Tensor tensor, int padded_rows);
  // Once, after the last Add.
  void Plan(MemoryPlan& plan);

  // Sets the host copy to the starting values.
  void Initialize(uint64_t seed) const;
  // Sets only its optimizer state, to go with the weights that it has.
  void ResetState() const;
  void Upload(Backend& backend) const;
  void Download(Backend& backend) const { values_.Download(backend, Stream::kCompute, values_.host.size()); }
  const OptimizerSpec& optimizer() const { return optimizer_; }
  void Update(Backend& backend, const UpdateRule& rule) const;

  const std::vector<Tensor>& tensors() const { return tensors_; }
  int64_t padded_count() const { return count_; }
  // Without padding.
  int64_t ParameterCount() const;
  // Plane 0 is the weights.
  int trained_planes() const { return 1 + StatePlanes(optimizer_.rule.kind); }
  int planes() const { return use_ == Use::kTraining ? trained_planes() : 1; }
  Matrix<float> HostView(const Tensor& tensor, int plane) const {
    return {&values_.host[plane * count_ + tensor.offset], tensor.rows, tensor.columns, tensor.pitch()};
  }

  const float* DeviceWeights(int64_t offset) const { return &values_.device[offset]; }
  // As the layers multiply by them.
  LayerInput DeviceMatrix(int64_t offset, int rows, int columns) const;
  const Bf16* RoundedWeights(int64_t offset) const {
    return multiplies_in_bf16_ ? &rounded_[offset] : nullptr;
  }
  bool multiplies_in_bf16() const { return multiplies_in_bf16_; }
  float* DeviceGradients(int64_t offset) const { return &gradients_[offset]; }
  std::span<float> DeviceGradients() const { return gradients_; }

 private:
  void RoundWeights(Backend& backend) const;

  OptimizerSpec optimizer_;
  Use use_;
  bool multiplies_in_bf16_;
  std::vector<Tensor> tensors_;
  int64_t count_ = 0;
  Mirrored<float> values_;
  std::span<Bf16> rounded_;
  std::span<float> gradients_;
  std::span<double> clipping_scratch_;
};

}  // namespace tessera::engine
