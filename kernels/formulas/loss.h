#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/formulas/host_device.h"

namespace tessera {

enum class LossKind : uint8_t { kLogistic, kSquared, kSoftmax };

inline constexpr int kMaxClasses = 1024;

struct LossValue {
  float prediction;
  float loss;
  float gradient;  // Of the loss by the logit.
};

// For the losses with one logit.
TESSERA_HOST_DEVICE LossValue EvaluateLoss(LossKind kind, float logit, float label) {
  if (kind == LossKind::kSquared) {
    const float error = logit - label;
    return {logit, 0.5F * error * error, error};
  }
  const float tail = expf(-fabsf(logit));  // Cannot overflow.
  const float probability = (logit < 0 ? tail : 1.0F) / (1.0F + tail);
  return {probability, (logit < 0 ? 0.0F : logit) - logit * label + log1pf(tail), probability - label};
}

}  // namespace tessera
