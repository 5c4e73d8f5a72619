// The update rules. docs/training.md states them as equations.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/formulas/host_device.h"

namespace tessera {

enum class Rule : uint8_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kFtrl };

struct UpdateRule {
  Rule kind = Rule::kSgd;
  float rate = 0;
  float initial_accumulator = 0;
  float epsilon = 0;
  float beta1 = 0;
  float beta2 = 0;
  float l1 = 0;
  float l2 = 0;
  float penalty = 0;  // Times a weight, added to its gradient.
  float weight_decay = 0;
  float clip_norm = 0;  // 0: no limit.
  // These change from step to step.
  float gradient_scale = 1;     // 1 / examples when the loss is a mean.
  float mean_correction = 1;    // Adam: 1 / (1 - beta1^step).
  float spread_correction = 1;  // Adam: 1 / sqrt(1 - beta2^step).
  float ftrl_factor = 1;        // See ScaleRate.
  uint32_t step = 0;            // Keys the rounding of 16-bit rows.
  // Optional, on a GPU: the rule of the step that is running. A graph keeps the arguments that it was
  // recorded with, so its kernels call Refresh.
  const UpdateRule* current = nullptr;

  TESSERA_HOST_DEVICE void Refresh() {
    if (current == nullptr) return;
    rate = current->rate;
    gradient_scale = current->gradient_scale;
    mean_correction = current->mean_correction;
    spread_correction = current->spread_correction;
    ftrl_factor = current->ftrl_factor;
    step = current->step;
  }

  // FTRL derives a weight from its state and its rate, so another rate would rescale all that it has learned.
  // It weighs the step's gradient by the factor instead, which moves the weight as far as that rate would.
  void ScaleRate(float factor) { (kind == Rule::kFtrl ? ftrl_factor : rate) *= factor; }
  TESSERA_HOST_DEVICE bool Regularizes() const { return penalty != 0 || weight_decay != 0; }
};

// State values for each weight. Row-wise Adagrad has one for a whole row instead.
TESSERA_HOST_DEVICE constexpr int StatePlanes(Rule kind) {
  if (kind == Rule::kAdam || kind == Rule::kFtrl) return 2;
  return kind == Rule::kAdagrad ? 1 : 0;
}

// Floats of state for a row of `width` weights, stored plane after plane.
TESSERA_HOST_DEVICE constexpr int StateFloats(Rule kind, int width) {
  return kind == Rule::kRowwiseAdagrad && width > 0 ? 1 : StatePlanes(kind) * width;
}

// Sets the state of weight `i` of `width`, whose starting value is `weight`.
TESSERA_HOST_DEVICE void InitializeState(const UpdateRule& rule, float weight, float* state, int64_t i,
                                         int64_t width) {
  if (rule.kind == Rule::kAdagrad || (rule.kind == Rule::kRowwiseAdagrad && i == 0)) {
    state[i] = rule.initial_accumulator;
  } else if (rule.kind == Rule::kAdam) {
    state[i] = 0;
    state[width + i] = 0;
  } else if (rule.kind == Rule::kFtrl) {
    // FTRL derives the weight from its state. A state of zero would erase a random start at the first step.
    const float curvature = sqrtf(rule.initial_accumulator) / rule.rate + rule.l2;
    state[i] = rule.initial_accumulator;
    state[width + i] = weight == 0 ? 0.0F : -weight * curvature - copysignf(rule.l1, weight);
  }
}

// The rule proper, on a gradient that is final: returns weight `i` of `width`, and updates its state. The
// rule is a template argument so that loops over `i` vectorize.
template <Rule Kind>
TESSERA_HOST_DEVICE float NextWeight(const UpdateRule& rule, float g, float weight, float* state, int64_t i,
                                     int64_t width) {
  static_assert(Kind != Rule::kRowwiseAdagrad, "see RowwiseAdagradRate");
  if constexpr (Kind == Rule::kSgd) {
    return weight - rule.rate * g;
  } else if constexpr (Kind == Rule::kAdagrad) {
    const float squares = state[i] + g * g;
    state[i] = squares;
    return weight - rule.rate * g / (sqrtf(squares) + rule.epsilon);
  } else if constexpr (Kind == Rule::kAdam) {
    const float mean = rule.beta1 * state[i] + (1 - rule.beta1) * g;
    const float square = rule.beta2 * state[width + i] + (1 - rule.beta2) * g * g;
    state[i] = mean;
    state[width + i] = square;
    return weight -
           rule.rate * rule.mean_correction * mean / (sqrtf(square) * rule.spread_correction + rule.epsilon);
  } else {
    const float squares = state[i] + g * g;
    const float root = sqrtf(squares);
    const float linear =
        state[width + i] + rule.ftrl_factor * g - (root - sqrtf(state[i])) / rule.rate * weight;
    state[i] = squares;
    state[width + i] = linear;
    const float shrunk = (copysignf(rule.l1, linear) - linear) / (root / rule.rate + rule.l2);
    return fabsf(linear) <= rule.l1 ? 0.0F : shrunk;
  }
}

TESSERA_HOST_DEVICE float PenalizedGradient(const UpdateRule& rule, float gradient, float weight) {
  return gradient * rule.gradient_scale + rule.penalty * weight;
}

// The rule that is left to apply to PenalizedGradient()s whose length is `length`.
TESSERA_HOST_DEVICE UpdateRule ClippingRule(UpdateRule rule, float length) {
  rule.gradient_scale = rule.clip_norm > 0 && length > rule.clip_norm ? rule.clip_norm / length : 1;
  rule.penalty = 0;
  return rule;
}

// What weight decay takes off a weight.
TESSERA_HOST_DEVICE float DecayOf(const UpdateRule& rule, float weight) {
  return rule.rate * rule.ftrl_factor * rule.weight_decay * weight;
}

// NextWeight for the gradient of the loss: with its scale and, if `Regularizes`, the penalty and weight
// decay.
template <Rule Kind, bool Regularizes>
TESSERA_HOST_DEVICE float UpdatedWeight(const UpdateRule& rule, float gradient, float weight, float* state,
                                        int64_t i, int64_t width) {
  if constexpr (Regularizes) {
    const float decay = DecayOf(rule, weight);
    // Otherwise FTRL would derive the undecayed weight from its state again.
    if constexpr (Kind == Rule::kFtrl) state[width + i] += decay * (sqrtf(state[i]) / rule.rate + rule.l2);
    return NextWeight<Kind>(rule, PenalizedGradient(rule, gradient, weight), weight - decay, state, i, width);
  } else {
    return NextWeight<Kind>(rule, gradient * rule.gradient_scale, weight, state, i, width);
  }
}

// The same in place, for any rule. It ignores clip_norm, which is about many weights together.
template <Rule Kind>
TESSERA_HOST_DEVICE void UpdateWeight(const UpdateRule& rule, float gradient, float* weights, float* state,
                                      int64_t i, int64_t width) {
  weights[i] = rule.Regularizes() ? UpdatedWeight<Kind, true>(rule, gradient, weights[i], state, i, width)
                                  : UpdatedWeight<Kind, false>(rule, gradient, weights[i], state, i, width);
}

// A row's accumulator after a gradient whose squares add up to `squares`.
TESSERA_HOST_DEVICE float RowwiseAdagradAccumulate(const UpdateRule& rule, float accumulator, float squares,
                                                   int width) {
  return accumulator + squares * rule.gradient_scale * rule.gradient_scale / static_cast<float>(width);
}

// What to multiply a row's gradient by before subtracting it.
TESSERA_HOST_DEVICE float RowwiseAdagradRate(const UpdateRule& rule, float accumulator) {
  return rule.rate * rule.gradient_scale / (sqrtf(accumulator) + rule.epsilon);
}

// Calls `body` with `kind` as a compile-time constant. On a single weight, row-wise Adagrad is Adagrad.
template <typename Body>
TESSERA_HOST_DEVICE void WithElementwiseRule(Rule kind, const Body& body) {
  switch (kind) {
    case Rule::kSgd:
      return body(std::integral_constant<Rule, Rule::kSgd>());
    case Rule::kAdagrad:
    case Rule::kRowwiseAdagrad:
      return body(std::integral_constant<Rule, Rule::kAdagrad>());
    case Rule::kAdam:
      return body(std::integral_constant<Rule, Rule::kAdam>());
    case Rule::kFtrl:
      return body(std::integral_constant<Rule, Rule::kFtrl>());
  }
}

}  // namespace tessera
