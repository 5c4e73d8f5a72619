#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/features/schema.h"
#include "kernels/dense_operands.h"
#include "kernels/formulas/optimizer.h"

namespace tessera::engine {

struct TrainingStep {
  int64_t number = 1;     // From 1.
  int examples = 0;       // On all ranks together.
  float rate_factor = 1;  // On every learning rate. Above 0.
  int first_example = 0;  // Of this rank's share.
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

// How the deep part makes its inputs interact, besides through its hidden layers.
struct InteractionSpec {
  enum class Kind : uint8_t { kNone, kDeepFm, kDcn, kDlrm };

  Kind kind = Kind::kNone;
  int cross_layers = 0;
  int cross_rank = 0;  // 0: full.
  bool is_cross_stacked = false;
  std::vector<int> bottom_hidden;
};

// All that decides a model's shape, its starting values and its arithmetic.
struct ModelSpec {
  FeatureSchema features;
  bool wide = true;
  bool deep = true;
  std::vector<int> hidden;
  float negative_slope = kRelu;
  LossKind loss = LossKind::kLogistic;

  uint64_t seed = 0;
  float embedding_init_range = 0;
  float layer_init_gain = 1;
  float initial_bias = 0;

  // Only the embedding's may be row-wise.
  OptimizerSpec wide_optimizer;
  OptimizerSpec embedding_optimizer;
  OptimizerSpec dense_optimizer;

  InteractionSpec interaction;
  float dropout = 0;
  bool has_bf16_layers = false;  // Where the device is a GPU.

  int outputs() const { return features.label.outputs(); }
  // The last so many columns of every embedding are its row's wide weights. With one output, rows have a
  // place of their own for that.
  int class_columns() const { return wide && outputs() > 1 ? outputs() : 0; }
};

struct ParameterCounts {
  uint64_t embedding = 0;
  uint64_t wide = 0;
  uint64_t dense = 0;
};

// Whether a model holds optimizer state and room for gradients.
enum class Use : uint8_t { kTraining, kScoring };

}  // namespace tessera::engine
