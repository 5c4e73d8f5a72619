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

// Updates weight `i` of `width`. The rule is a template argument so that loops over `i` vectorize.
template <Rule Kind>
TESSERA_HOST_DEVICE void UpdateWeight(const UpdateRule& rule, float gradient, float* weights, float* state,
                                      int64_t i, int64_t width) {
  static_assert(Kind != Rule::kRowwiseAdagrad, "see RowwiseAdagradRate");
  const float g = gradient * rule.gradient_scale;
  if constexpr (Kind == Rule::kSgd) {
    weights[i] -= rule.rate * g;
  } else if constexpr (Kind == Rule::kAdagrad) {
    const float squares = state[i] + g * g;
    state[i] = squares;
    weights[i] -= rule.rate * g / (sqrtf(squares) + rule.epsilon);
  } else if constexpr (Kind == Rule::kAdam) {
    const float mean = rule.beta1 * state[i] + (1 - rule.beta1) * g;
    const float square = rule.beta2 * state[width + i] + (1 - rule.beta2) * g * g;
    state[i] = mean;
    state[width + i] = square;
    weights[i] -=
        rule.rate * rule.mean_correction * mean / (sqrtf(square) * rule.spread_correction + rule.epsilon);
  } else {
    const float squares = state[i] + g * g;
    const float root = sqrtf(squares);
    const float linear = state[width + i] + g - (root - sqrtf(state[i])) / rule.rate * weights[i];
    state[i] = squares;
    state[width + i] = linear;
    const float shrunk = (copysignf(rule.l1, linear) - linear) / (root / rule.rate + rule.l2);
    weights[i] = fabsf(linear) <= rule.l1 ? 0.0F : shrunk;
  }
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
