// Lookups and updates as docs/training.md states them, written plainly in double precision. It shares no
// arithmetic with the engine, only the starting weights.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "engine/model/model_spec.h"

namespace tessera::engine::test {

// An example's part in a step, without the layers.
struct Lookups {
  struct Feature {
    std::vector<uint64_t> keys;
    std::vector<float> weights;   // One for each key.
    std::vector<float> gradient;  // By the pooled embedding.
  };

  std::vector<Feature> sparse_features;
  float logit_gradient = 0;
};

// By table and key: the embedding, and then the wide weight.
using Rows = std::map<std::pair<int, uint64_t>, std::vector<double>>;

// Some weights that are clipped together, and their optimizer.
class ReferenceOptimizer {
 public:
  void Step(const OptimizerSpec& spec, const TrainingStep& step, std::vector<double> gradient,
            double* weights);

 private:
  std::vector<double> first_;
  std::vector<double> second_;
};

class ReferenceTables {
 public:
  explicit ReferenceTables(ModelSpec spec) : spec_(std::move(spec)) {}

  // Those that a step has used.
  Rows& rows() { return rows_; }
  // Each feature's embedding, and then the sum of the wide weights.
  std::vector<double> Pool(const Lookups& example) const;
  void Train(const std::vector<Lookups>& batch, const TrainingStep& step);

 private:
  std::vector<double> RowOf(int table, uint64_t key) const;
  double ShareOf(const Lookups& example, int feature, size_t index) const;

  ModelSpec spec_;
  Rows rows_;
  std::map<Rows::key_type, std::pair<ReferenceOptimizer, ReferenceOptimizer>> optimizers_;
};

}  // namespace tessera::engine::test
