// What the dense operations of a Backend work on. All pointers are to device memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/formulas/host_device.h"
#include "kernels/formulas/keyed_random.h"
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

// The upper half of a float.
struct Bf16 {
  uint16_t bits;
};

// A matrix of floats, or of Bf16, which only a GPU takes.
template <typename Void>
struct EitherMatrix {
  Void* data = nullptr;
  int rows = 0;
  int columns = 0;
  int64_t pitch = 0;
  bool is_bf16 = false;

  EitherMatrix() = default;
  template <typename T>
  EitherMatrix(Matrix<T> typed)  // NOLINT(google-explicit-constructor): as T* converts to void*.
      : data(typed.data),
        rows(typed.rows),
        columns(typed.columns),
        pitch(typed.pitch),
        is_bf16(std::is_same_v<const T, const Bf16>) {}
  template <typename Other>
  EitherMatrix(EitherMatrix<Other> other)  // NOLINT(google-explicit-constructor): adds const.
      : data(other.data),
        rows(other.rows),
        columns(other.columns),
        pitch(other.pitch),
        is_bf16(other.is_bf16) {}

  template <typename T>
  TESSERA_HOST_DEVICE Matrix<T> As() const {
    return {static_cast<T*>(data), rows, columns, pitch};
  }
  EitherMatrix Columns(int first, int count) const {
    using Float = std::conditional_t<std::is_const_v<Void>, const float, float>;
    using Short = std::conditional_t<std::is_const_v<Void>, const Bf16, Bf16>;
    return is_bf16 ? EitherMatrix(As<Short>().Columns(first, count)) : As<Float>().Columns(first, count);
  }
};
using LayerInput = EitherMatrix<const void>;
using LayerOutput = EitherMatrix<void>;

// An activation is the slope that it gives to negative values.
inline constexpr float kRelu = 0;
inline constexpr float kNoActivation = 1;

// In the three operations of a layer, all matrices that are read have the same type.

// A bit for each output, padded as cuBLAS wants it.
constexpr int SignFloats(int outputs) { return RoundUp(outputs, 128) / 32; }

// output = activation(input * weights + bias)
struct LayerForward {
  LayerInput input;             // [examples, inputs]
  LayerInput weights;           // [inputs, outputs]
  const float* bias = nullptr;  // [outputs], optional
  float negative_slope = kNoActivation;
  LayerOutput output;                  // [examples, outputs]
  const Bf16* rounded_bias = nullptr;  // Optional. May stand in for the bias where the output is Bf16.
  // Optional: SignFloats() for each example, in which a GPU may note where a ReLU's output is positive.
  float* signs = nullptr;
};

// The gradient by what `input` was before its activation, from that by the output before its own.
struct LayerInputGradient {
  LayerInput output_gradient;
  LayerInput weights;
  LayerInput input;  // Only its signs are read, and only with an activation. It has the result's type.
  float input_negative_slope = kNoActivation;
  LayerOutput input_gradient;
  float* input_signs = nullptr;  // Optional: those of the LayerForward that made `input`.
  // Optional: those of the next LayerWeightGradient, whose output gradient is this result, unchanged. A GPU
  // may sum it while it applies the activation.
  float* next_bias_gradient = nullptr;
  float* scratch = nullptr;
  // Optional, on a GPU and without an activation: added to the result, whose shape and type it has, and which
  // may take its place.
  const void* earlier = nullptr;
};

// Gradients of the weights and the bias, summed over the examples.
struct LayerWeightGradient {
  LayerInput input;
  LayerInput output_gradient;
  Matrix<float> weight_gradient;   // Packed: its pitch is its width.
  float* bias_gradient = nullptr;  // Optional.
  float* scratch = nullptr;        // [kWeightGradientScratchFloats]
};
inline constexpr int64_t kWeightGradientScratchFloats = 1 << 18;

// Sets a share of the values to 0, and scales the others to make up for it. The same operands drop the same
// entries, so it serves for a gradient too.
struct DropoutOperands {
  static constexpr int kColumnsPerDraw = 4;

  LayerOutput values;
  float share = 0;
  uint64_t seed = 0;
  int first_example = 0;  // In the batch of all ranks.
  // Optional, on a GPU: the step's number, with which `seed` is yet to be keyed. See UpdateRule::current.
  const uint32_t* step = nullptr;

  TESSERA_HOST_DEVICE uint64_t Draw(int64_t row, int column) const {
    return KeyedRandom(seed, static_cast<uint64_t>(first_example + row) << 32 | column / kColumnsPerDraw);
  }
  TESSERA_HOST_DEVICE float Factor(uint64_t draw, int column) const {
    const auto bits = static_cast<uint16_t>(draw >> 16 * (column % kColumnsPerDraw));
    return static_cast<float>(bits) < share * 65536 ? 0 : 1 / (1 - share);
  }
};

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

// Adds up each example's logits and applies the loss.
struct LossOperands {
  static constexpr int kMostTerms = 4;

  LossKind kind = LossKind::kLogistic;
  int examples = 0;
  int outputs = 1;  // Logits of an example: for the softmax loss, one for each class.
  // All of an example's entries in these two count for its only logit.
  Matrix<const float> wide_terms;  // [any, examples]
  Matrix<const float> pair_terms;  // [examples, any]
  // Column i counts for logit i.
  Matrix<const float> terms[kMostTerms];  // NOLINT(modernize-avoid-c-arrays): std::array is host-only.
  int term_count = 0;
  const float* labels = nullptr;
  const float* weights = nullptr;
  float* predictions = nullptr;    // For the softmax loss, the likeliest class.
  float* probabilities = nullptr;  // For the softmax loss: [examples, outputs].
  float* losses = nullptr;         // Not weighted.
  Matrix<float> logit_gradient;    // Weighted. Optional.

  void AddTerm(Matrix<const float> term) { terms[term_count++] = term; }
  TESSERA_HOST_DEVICE float Logit(int example, int output, float wide_sum) const {
    float logit = wide_sum;
    for (int i = 0; i < pair_terms.columns; ++i) logit += pair_terms.Row(example)[i];
    for (int i = 0; i < term_count; ++i) logit += terms[i].Row(example)[output];
    return logit;
  }
};

TESSERA_HOST_DEVICE void ApplySoftmaxLoss(const LossOperands& op, int example, float wide_sum) {
  float* shares = op.probabilities + int64_t{example} * op.outputs;
  int likeliest = 0;
  for (int i = 0; i < op.outputs; ++i) {
    shares[i] = op.Logit(example, i, wide_sum);
    if (shares[i] > shares[likeliest]) likeliest = i;
  }
  const auto label = static_cast<int>(op.labels[example]);
  const float largest = shares[likeliest];
  const float shortfall = largest - shares[label];
  float sum = 0;
  for (int i = 0; i < op.outputs; ++i) sum += shares[i] = expf(shares[i] - largest);
  for (int i = 0; i < op.outputs; ++i) shares[i] /= sum;
  op.predictions[example] = sum >= 1 ? static_cast<float>(likeliest) : sum;  // Passes on a NaN.
  op.losses[example] = shortfall + logf(sum);
  for (int i = 0; op.logit_gradient.data != nullptr && i < op.outputs; ++i) {
    op.logit_gradient.Row(example)[i] = (shares[i] - (i == label ? 1.0F : 0.0F)) * op.weights[example];
  }
}

// `wide_sum` is that of the example's wide terms, in their order.
TESSERA_HOST_DEVICE void ApplyLoss(const LossOperands& op, int example, float wide_sum) {
  if (op.kind == LossKind::kSoftmax) return ApplySoftmaxLoss(op, example, wide_sum);
  const LossValue value = EvaluateLoss(op.kind, op.Logit(example, 0, wide_sum), op.labels[example]);
  op.predictions[example] = value.prediction;
  op.losses[example] = value.loss;
  if (op.logit_gradient.data != nullptr) {
    *op.logit_gradient.Row(example) = value.gradient * op.weights[example];
  }
}

// Scales `values` down to the length `limit`, if they are longer.
struct LengthLimit {
  static constexpr int kPieces = 256;  // Their squares are summed in these, on every machine.

  float* values = nullptr;
  int64_t count = 0;
  float limit = 0;
  double* scratch = nullptr;  // [kPieces]

  TESSERA_HOST_DEVICE int64_t PieceStart(int64_t piece) const { return count * piece / kPieces; }
  TESSERA_HOST_DEVICE float Factor(double squares) const {
    return squares > double{limit} * limit ? static_cast<float>(limit / sqrt(squares)) : 1;
  }
};

// A run of dense parameters that share an optimizer.
struct DenseParameters {
  float* weights = nullptr;
  float* state = nullptr;  // StatePlanes() planes of `count`.
  const float* gradients = nullptr;
  int64_t count = 0;
};

}  // namespace tessera
