#include "tests/model/reference_model.h"

#include <algorithm>
#include <cmath>

#include "tests/model/reference_logits.h"

namespace tessera::engine::test {
namespace {

double Sign(double x) { return x == 0 ? 0 : std::copysign(1, x); }

std::vector<double>& Sized(Weights& weights, const std::string& name, size_t size) {
  return weights.try_emplace(name, size).first->second;
}

}  // namespace

std::string EmbeddingName(size_t table, uint64_t key) {
  return "embedding " + std::to_string(table) + " " + std::to_string(key);
}
std::string WideName(size_t table, uint64_t key) {
  return "wide " + std::to_string(table) + " " + std::to_string(key);
}

std::vector<double> ReferenceModel::Probabilities(const std::vector<double>& logits) const {
  if (LossOf(spec_.features.label) == LossKind::kSquared) return logits;
  if (LossOf(spec_.features.label) == LossKind::kLogistic) return {1 / (1 + std::exp(-logits[0]))};
  std::vector<double> shares = logits;
  double sum = 0;
  for (double& share : shares) sum += share = std::exp(share);
  for (double& share : shares) share /= sum;
  return shares;
}

std::vector<double> ReferenceModel::Logits(const Example& example, std::optional<int> place) const {
  Tape tape(weights_);
  return ReferenceLogits(tape, spec_, example, {steps_ + 1, place})->values;
}

double ReferenceModel::DistanceToKinks(const Example& example) const {
  Tape tape(weights_);
  ReferenceLogits(tape, spec_, example, {});
  return tape.distance_to_kinks;
}

double ReferenceModel::Predict(const Example& example, std::optional<int> place) const {
  const std::vector<double> p = Probabilities(Logits(example, place));
  return p.size() == 1 ? p[0] : static_cast<double>(std::max_element(p.begin(), p.end()) - p.begin());
}

double ReferenceModel::Loss(const Example& example, std::optional<int> place) const {
  const std::vector<double> z = Logits(example, place);
  const double y = example.label;
  if (LossOf(spec_.features.label) == LossKind::kSoftmax)
    return -std::log(Probabilities(z).at(static_cast<size_t>(y)));
  if (LossOf(spec_.features.label) == LossKind::kSquared) return (z[0] - y) * (z[0] - y) / 2;
  return y * std::log1p(std::exp(-z[0])) + (1 - y) * std::log1p(std::exp(z[0]));
}

void ReferenceModel::ClipTensors(Weights& gradients, size_t examples) const {
  for (const bool wide : {false, true}) {
    const OptimizerSpec& optimizer = wide ? spec_.wide_optimizer : spec_.dense_optimizer;
    std::vector<double*> entries;
    double squares = 0;
    for (auto& [name, gradient] : gradients) {
      if (optimizer.rule.clip_norm == 0 || name.find('/') == std::string::npos ||
          name.starts_with("wide") != wide)
        continue;
      for (double& g : gradient) squares += *entries.emplace_back(&g) * g;
    }
    const double length = std::sqrt(squares) / (optimizer.mean_loss ? static_cast<double>(examples) : 1);
    for (double* g : entries) *g *= std::min(1.0, optimizer.rule.clip_norm / length);
  }
}

void ReferenceModel::Update(const std::string& name, std::vector<double> gradient, size_t examples) {
  const OptimizerSpec& optimizer = name.starts_with("wide")        ? spec_.wide_optimizer
                                   : name.starts_with("embedding") ? spec_.embedding_optimizer
                                                                   : spec_.dense_optimizer;
  const UpdateRule& rule = optimizer.rule;
  const double rate = rule.rate;
  const double beta1 = rule.beta1;
  const double beta2 = rule.beta2;
  std::vector<double>& w = weights_.at(name);
  const bool is_new = !first_state_.contains(name);
  std::vector<double>& a = Sized(first_state_, name, w.size());
  std::vector<double>& b = Sized(second_state_, name, w.size());
  double mean_square = 0;
  for (double& g : gradient) {
    g /= optimizer.mean_loss ? static_cast<double>(examples) : 1;
    mean_square += g * g / static_cast<double>(w.size());
  }
  for (size_t i = 0; i < w.size(); ++i) {
    const double g = gradient[i];
    if (is_new && rule.kind != Rule::kAdam) a[i] = rule.initial_accumulator;
    if (rule.kind == Rule::kSgd) {
      w[i] -= rate * g;
    } else if (rule.kind == Rule::kAdam) {
      a[i] = beta1 * a[i] + (1 - beta1) * g;
      b[i] = beta2 * b[i] + (1 - beta2) * g * g;
      w[i] -= rate * (a[i] / (1 - std::pow(beta1, steps_))) /
              (std::sqrt(b[i] / (1 - std::pow(beta2, steps_))) + rule.epsilon);
    } else if (rule.kind == Rule::kFtrl) {
      if (is_new) b[i] = -w[i] * (std::sqrt(a[i]) / rate + rule.l2) - Sign(w[i]) * rule.l1;
      b[i] += g - (std::sqrt(a[i] + g * g) - std::sqrt(a[i])) / rate * w[i];
      a[i] += g * g;
      w[i] =
          std::abs(b[i]) <= rule.l1 ? 0 : -(b[i] - Sign(b[i]) * rule.l1) / (std::sqrt(a[i]) / rate + rule.l2);
    } else {
      a[i] += rule.kind == Rule::kRowwiseAdagrad ? mean_square : g * g;
      w[i] -= rate * g / (std::sqrt(a[i]) + rule.epsilon);
    }
  }
}

void ReferenceModel::Train(const std::vector<Example>& batch) {
  Weights gradients;
  ++steps_;
  for (int place = 0; const Example& example : batch) {
    Tape tape(weights_);
    const Tape::Value logits = ReferenceLogits(tape, spec_, example, {steps_, place++});
    std::vector<double> errors = Probabilities(logits->values);
    const bool has_classes = errors.size() > 1;
    errors.at(has_classes ? static_cast<size_t>(example.label) : 0) -= has_classes ? 1 : example.label;
    for (double& error : errors) error *= example.weight;
    tape.Backward(logits, errors, gradients);
  }
  ClipTensors(gradients, batch.size());
  for (const auto& [name, gradient] : gradients) Update(name, gradient, batch.size());
}

}  // namespace tessera::engine::test
