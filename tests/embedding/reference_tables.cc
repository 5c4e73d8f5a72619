#include "tests/embedding/reference_tables.h"

#include <cmath>

#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine::test {

void ReferenceOptimizer::Step(const OptimizerSpec& spec, const TrainingStep& step,
                              std::vector<double> gradient, double* weights) {
  const UpdateRule& rule = spec.rule;
  const double rate = double{rule.rate} * step.rate_factor;
  const double beta1 = rule.beta1;
  const double beta2 = rule.beta2;
  const auto number = static_cast<double>(step.number);
  first_.resize(gradient.size(), rule.kind == Rule::kAdam ? 0 : rule.initial_accumulator);
  second_.resize(gradient.size());

  double squares = 0;
  for (size_t i = 0; i < gradient.size(); ++i) {
    gradient[i] = gradient[i] / (spec.mean_loss ? step.examples : 1) + rule.penalty * weights[i];
    squares += gradient[i] * gradient[i];
  }
  const double clipped = rule.clip_norm > 0 ? std::min(1.0, rule.clip_norm / std::sqrt(squares)) : 1;
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double g = clipped * gradient[i];
    double& w = weights[i];
    double& a = first_[i];
    double& b = second_[i];
    w *= 1 - rate * rule.weight_decay;
    if (rule.kind == Rule::kSgd) {
      w -= rate * g;
    } else if (rule.kind == Rule::kAdam) {
      a = beta1 * a + (1 - beta1) * g;
      b = beta2 * b + (1 - beta2) * g * g;
      w -= rate * a / (1 - std::pow(beta1, number)) /
           (std::sqrt(b / (1 - std::pow(beta2, number))) + rule.epsilon);
    } else if (rule.kind == Rule::kFtrl) {
      // Its state is the one from which it would derive the weight, unless that is 0.
      if (w != 0) b = -w * (std::sqrt(a) / rule.rate + rule.l2) - std::copysign(rule.l1, w);
      b += step.rate_factor * g - (std::sqrt(a + g * g) - std::sqrt(a)) / rule.rate * w;
      a += g * g;
      w = std::abs(b) <= rule.l1 ? 0 : (std::copysign(rule.l1, b) - b) / (std::sqrt(a) / rule.rate + rule.l2);
    } else {
      const double mean_square = clipped * clipped * squares / static_cast<double>(gradient.size());
      a += rule.kind == Rule::kRowwiseAdagrad ? mean_square : g * g;
      w -= rate * g / (std::sqrt(a) + rule.epsilon);
    }
  }
}

std::vector<double> ReferenceTables::RowOf(int table, uint64_t key) const {
  if (const auto found = rows_.find({table, key}); found != rows_.end()) return found->second;
  Table shape = TableShapes(spec_, Use::kScoring)[table];
  shape.is_half = false;
  std::vector<double> row(shape.dim + 1);
  for (int c = 0; c < shape.dim; ++c) {
    const float value = InitialEmbedding(shape, key, c);
    row[c] = spec_.features.has_half_rows ? static_cast<float>(static_cast<_Float16>(value)) : value;
  }
  return row;
}

double ReferenceTables::ShareOf(const Lookups& example, int feature, size_t index) const {
  const Lookups::Feature& bag = example.sparse_features[feature];
  return bag.weights[index] /
         (spec_.features.sparse_features[feature].mean ? static_cast<double>(bag.keys.size()) : 1);
}

std::vector<double> ReferenceTables::Pool(const Lookups& example) const {
  std::vector<double> pooled;
  double wide = 0;
  for (int feature = 0; feature < std::ssize(example.sparse_features); ++feature) {
    const int table = spec_.features.sparse_features[feature].table;
    std::vector<double> sum(spec_.features.tables[table].dim);
    for (size_t i = 0; i < example.sparse_features[feature].keys.size(); ++i) {
      const std::vector<double> row = RowOf(table, example.sparse_features[feature].keys[i]);
      for (size_t c = 0; c < sum.size(); ++c) sum[c] += ShareOf(example, feature, i) * row[c];
      wide += ShareOf(example, feature, i) * row.back();
    }
    pooled.insert(pooled.end(), sum.begin(), sum.end());
  }
  pooled.push_back(wide);
  return pooled;
}

void ReferenceTables::Train(const std::vector<Lookups>& batch, const TrainingStep& step) {
  Rows gradients;
  for (const Lookups& example : batch) {
    for (int feature = 0; feature < std::ssize(example.sparse_features); ++feature) {
      const Lookups::Feature& bag = example.sparse_features[feature];
      for (size_t i = 0; i < bag.keys.size(); ++i) {
        std::vector<double>& sum = gradients[{spec_.features.sparse_features[feature].table, bag.keys[i]}];
        sum.resize(bag.gradient.size() + 1);
        for (size_t c = 0; c < bag.gradient.size(); ++c)
          sum[c] += ShareOf(example, feature, i) * bag.gradient[c];
        sum.back() += ShareOf(example, feature, i) * example.logit_gradient;
      }
    }
  }
  for (const auto& [name, gradient] : gradients) {
    std::vector<double> row = RowOf(name.first, name.second);
    auto& [embedding, wide] = optimizers_[name];
    embedding.Step(spec_.embedding_optimizer, step, {gradient.begin(), gradient.end() - 1}, row.data());
    if (spec_.features.tables[name.first].wide)
      wide.Step(spec_.wide_optimizer, step, {gradient.back()}, &row.back());
    rows_[name] = row;
  }
}

}  // namespace tessera::engine::test
