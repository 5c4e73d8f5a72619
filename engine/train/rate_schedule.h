#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "proto/job.pb.h"

namespace tessera::engine {

// What warm-up and decay make of every rate in a step, counted from 1. `training` is resolved.
inline double ScheduledFactor(const pb::Training& training, int64_t step) {
  const int64_t warmup = training.warmup_steps();
  if (step <= warmup) return static_cast<double>(step) / static_cast<double>(warmup);
  if (training.decay() == pb::Training::NONE) return 1;
  const double done =
      std::min(1.0, static_cast<double>(step - warmup - 1) / static_cast<double>(training.decay_steps()));
  const double left =
      training.decay() == pb::Training::LINEAR ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return training.decay_floor() + (1 - training.decay_floor()) * left;
}

}  // namespace tessera::engine
