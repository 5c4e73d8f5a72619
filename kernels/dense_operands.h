// What the dense operations of a Backend work on. All pointers are to device memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/formulas/host_device.h"
#include "kernels/formulas/loss.h"

namespace tessera {

// Matrix widths and pitches are multiples of this, padded with zeros: whole vectors on a CPU, tensor cores
// on a GPU.
inline constexpr int kColumnMultiple = 8;

// A row-major view.
template <typename T>
struct Matrix {
  T* data = nullptr;
  int rows = 0;
  int columns = 0;
  int64_t pitch = 0;

  TESSERA_HOST_DEVICE T* Row(int64_t row) const { return data + row * pitch; }
  Matrix Rows(int first, int count) const { return {Row(first), count, columns, pitch}; }
  Matrix Columns(int first, int count) const { return {data + first, rows, count, pitch}; }

  template <typename U, typename = std::enable_if_t<std::is_same_v<U, const T>>>
  operator Matrix<U>() const {  // NOLINT(google-explicit-constructor): as T* converts to const T*.
    return {data, rows, columns, pitch};
  }
};

// An activation is the slope that it gives to negative values.
inline constexpr float kRelu = 0;
inline constexpr float kNoActivation = 1;

// output = activation(input * weights + bias)
struct LayerForward {
  Matrix<const float> input;    // [examples, inputs]
  Matrix<const float> weights;  // [inputs, outputs]
  const float* bias = nullptr;  // [outputs], optional
  float negative_slope = kNoActivation;
  Matrix<float> output;  // [examples, outputs]
};

// The gradient by what `input` was before its activation, from that by the output before its own.
struct LayerInputGradient {
  Matrix<const float> output_gradient;
  Matrix<const float> weights;
  Matrix<const float> input;  // Only its signs are read, and only with an activation.
  float input_negative_slope = kNoActivation;
  Matrix<float> input_gradient;
};

// Gradients of the weights and the bias, summed over the examples.
struct LayerWeightGradient {
  Matrix<const float> input;
  Matrix<const float> output_gradient;
  Matrix<float> weight_gradient;   // Packed: its pitch is its width.
  float* bias_gradient = nullptr;  // Optional.
  float* scratch = nullptr;        // [kWeightGradientScratchFloats]
};
inline constexpr int64_t kWeightGradientScratchFloats = 1 << 18;

inline constexpr int kMaxBlendParts = 8;

// Makes one embedding of several, which lie side by side in the same row: a + b + ..., or a * (1 + b) * ...
struct Blend {
  int column = 0;
  int parts_column = 0;
  int dim = 0;
  int parts = 0;
  bool is_product = false;
};

struct BlendOperands {
  const Blend* blends = nullptr;
  int count = 0;
  int max_dim = 0;
  Matrix<float> input;
  // Backward, a blend's columns hold its gradient, and the parts are replaced by theirs.
  bool is_backward = false;
};

// For column `c` of the blend.
TESSERA_HOST_DEVICE void ApplyBlend(const Blend& blend, bool is_backward, float* row, int c) {
  float* parts = row + blend.parts_column + c;
  const auto part = [&](int i) -> float& { return parts[static_cast<int64_t>(i) * blend.dim]; };
  float& blended = row[blend.column + c];
  if (!is_backward) {
    float value = part(0);
    for (int i = 1; i < blend.parts; ++i) value = blend.is_product ? value * (1 + part(i)) : value + part(i);
    blended = value;
    return;
  }
  // Each factor's gradient takes those before it as they were, and those behind it before they are replaced.
  float before = blended;
  for (int i = 0; i < blend.parts; ++i) {
    float gradient = before;
    if (blend.is_product) {
      for (int later = i + 1; later < blend.parts; ++later) gradient *= 1 + part(later);
      before *= i == 0 ? part(i) : 1 + part(i);
    }
    part(i) = gradient;
  }
}

// Adds up each example's logit and applies the loss. A part that the model lacks has no data.
struct LossOperands {
  LossKind kind = LossKind::kLogistic;
  int examples = 0;
  Matrix<const float> deep;        // Column 0 counts.
  Matrix<const float> linear;      // Column 0 counts.
  Matrix<const float> wide_terms;  // [examples, tables]
  const float* labels = nullptr;
  const float* weights = nullptr;
  float* predictions = nullptr;
  float* losses = nullptr;       // Not weighted.
  Matrix<float> logit_gradient;  // Column 0 is written, weighted. Optional.
};

TESSERA_HOST_DEVICE void ApplyLoss(const LossOperands& op, int example) {
  float logit = 0;
  for (int table = 0; table < op.wide_terms.columns; ++table) logit += op.wide_terms.Row(example)[table];
  if (op.linear.data != nullptr) logit += *op.linear.Row(example);
  if (op.deep.data != nullptr) logit += *op.deep.Row(example);
  const LossValue value = EvaluateLoss(op.kind, logit, op.labels[example]);
  op.predictions[example] = value.prediction;
  op.losses[example] = value.loss;
  if (op.logit_gradient.data != nullptr) {
    *op.logit_gradient.Row(example) = value.gradient * op.weights[example];
  }
}

// A run of dense parameters that share an optimizer.
struct DenseParameters {
  float* weights = nullptr;
  float* state = nullptr;  // StatePlanes() planes of `count`.
  const float* gradients = nullptr;
  int64_t count = 0;
};

}  // namespace tessera
