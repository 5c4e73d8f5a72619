#pragma once

#include <cstdint>
#include <vector>

#include "engine/embedding/tables/embedding_spec.h"
#include "kernels/dense_operands.h"
#include "proto/job.pb.h"

namespace tessera::engine {

inline LossKind LossOf(const LabelSpec& label) {
  return !label.is_class       ? LossKind::kSquared
         : label.outputs() > 1 ? LossKind::kSoftmax
                               : LossKind::kLogistic;
}

// All that decides a model's shape, its starting values and its arithmetic.
struct ModelSpec : EmbeddingSpec {
  bool wide = true;
  bool deep = true;
  std::vector<int> hidden;
  float negative_slope = kRelu;

  float layer_init_gain = 1;
  float initial_bias = 0;

  OptimizerSpec dense_optimizer;

  pb::Model architecture;  // Read for the type, and for the settings that only some types have.
  float dropout = 0;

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

}  // namespace tessera::engine
