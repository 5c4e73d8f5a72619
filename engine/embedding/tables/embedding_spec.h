#pragma once

#include <cmath>
#include <cstdint>

#include "engine/features/schema.h"
#include "kernels/formulas/optimizer.h"

namespace tessera::engine {

struct TrainingStep {
  int64_t number = 1;                        // From 1.
  int examples = 0;                          // On all ranks together.
  float rate_factor = 1;                     // On every learning rate. Above 0.
  int first_example = 0;                     // Of this rank's share.
  const uint32_t* current_number = nullptr;  // See UpdateRule::current.
};

struct OptimizerSpec {
  UpdateRule rule;
  bool mean_loss = false;

  UpdateRule For(const TrainingStep& step) const {
    UpdateRule result = rule;
    result.ScaleRate(step.rate_factor);
    result.step = static_cast<uint32_t>(step.number);
    if (mean_loss) result.gradient_scale = 1.0F / static_cast<float>(step.examples);
    if (rule.kind == Rule::kAdam) {
      const auto power = static_cast<double>(step.number);
      result.mean_correction = static_cast<float>(1 / (1 - std::pow(double{rule.beta1}, power)));
      result.spread_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(double{rule.beta2}, power)));
    }
    return result;
  }
};

// Whether a model holds optimizer state and room for gradients.
enum class Use : uint8_t { kTraining, kScoring };

// All that decides the tables' shapes, their starting values and their arithmetic.
struct EmbeddingSpec {
  FeatureSchema features;
  uint64_t seed = 0;
  float embedding_init_range = 0;
  // Only the embedding's may be row-wise.
  OptimizerSpec wide_optimizer;
  OptimizerSpec embedding_optimizer;
  bool is_bf16 = false;  // On GPUs: the layers, and the embeddings that travel.
};

}  // namespace tessera::engine
