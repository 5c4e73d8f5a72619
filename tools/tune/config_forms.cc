#include "tools/tune/config_forms.h"

#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "tools/tune/parameter.h"

namespace tessera::engine::config {

void ReadGoal(const Mapping& keys, const std::string& metric_key, pb::SearchSpace& space, Names& warnings) {
  Choices<std::string> metrics;
  for (const std::string prefix : {"", "eval/", "val_"}) {  // As the metrics log and Keras name them.
    for (const char* name : {"auc", "accuracy", "log_loss", "rmse", "loss"})
      metrics.emplace_back(prefix + name, name);
  }
  metrics.emplace_back("average_loss", "loss");  // TensorFlow's estimators.
  const std::string metric = keys.Choice(metric_key, metrics, {space.metric()});
  const bool more_is_better = metric == "auc" || metric == "accuracy";
  const Choices<bool> goals = {
      {"MAXIMIZE", true}, {"MINIMIZE", false}, {"GOAL_TYPE_UNSPECIFIED", more_is_better}};
  const bool maximizes = keys.Choice("goal", goals, {more_is_better});
  if (maximizes && !keys.Has(metric_key))
    throw At(keys.Place("goal"), "say what to maximize, as in '%s: auc'", metric_key);
  if (maximizes != more_is_better) {
    warnings.push_back(absl::StrFormat("the goal is to %s %s, which finds the worst model",
                                       maximizes ? "maximize" : "minimize", metric));
  }
  space.set_metric(metric);
  space.set_maximizes(maximizes);
}

void ReadAlgorithm(const Mapping& keys, pb::SearchSpace& space) {
  const Choices<pb::SearchSpace::Algorithm> algorithms = {{"ALGORITHM_UNSPECIFIED", pb::SearchSpace::MODEL},
                                                          {"RANDOM_SEARCH", pb::SearchSpace::RANDOM},
                                                          {"GRID_SEARCH", pb::SearchSpace::GRID}};
  space.set_algorithm(keys.Choice("algorithm", algorithms, {space.algorithm()}));
}

pb::Parameter::Scale ReadScale(const Mapping& keys) {
  const Choices<pb::Parameter::Scale> scales = {{"UNIT_LINEAR_SCALE", pb::Parameter::LINEAR},
                                                {"UNIT_LOG_SCALE", pb::Parameter::LOG},
                                                {"UNIT_REVERSE_LOG_SCALE", pb::Parameter::REVERSE_LOG},
                                                {"NONE", pb::Parameter::LINEAR},
                                                {"SCALE_TYPE_UNSPECIFIED", pb::Parameter::LINEAR}};
  return keys.Choice("scaleType", scales, {pb::Parameter::LINEAR});
}

void ReadRange(const Mapping& keys, double min, pb::Parameter& parameter) {
  const double max = keys.Number("maxValue");
  if (min > max) throw At(keys.Place("minValue"), "minValue, %g, is above maxValue, %g", min, max);
  for (const auto& [key, end] : {std::pair{"minValue", min}, {"maxValue", max}}) {
    if (parameter.type() == pb::Parameter::INTEGER && (end != std::trunc(end) || std::abs(end) > 0x1p51))
      throw At(keys.Place(key), "%s is %g, but an INTEGER needs a whole number below 2^51", key, end);
  }
  if (parameter.scale() != pb::Parameter::LINEAR && min <= 0) {
    throw At(keys.Place("minValue"),
             "minValue is %g, but a log scale needs one above 0. Raise it, or use UNIT_LINEAR_SCALE", min);
  }
  parameter.set_min(min);
  parameter.set_max(max);
}

void ReadValues(const Mapping& keys, const std::string& key, pb::Parameter& parameter) {
  const YAML::Node list = keys.List(key);
  std::multimap<double, std::string> ordered;  // Equal keys keep their order.
  std::set<std::string> seen;
  for (const YAML::Node& item : list) {
    if (!item.IsScalar())
      throw At(list, "each of %s must be a single value; quote a list, as in '64,32'", key);
    std::string text = item.Scalar();
    double number = 0;
    if (parameter.type() == pb::Parameter::DISCRETE) {
      number = NumberOf(item, "one of " + key);
      text = PrintNumber(number);
    }
    if (!seen.insert(text).second) throw At(item, "%s has %s twice", key, Quote(text));
    ordered.emplace(number, text);
  }
  for (const auto& [number, text] : ordered) parameter.add_values(text);
}

void AddParameter(const YAML::Node& entry, pb::Parameter parameter, pb::SearchSpace& space) {
  if (space.algorithm() == pb::SearchSpace::GRID && !CountValues(parameter))
    throw At(entry, "GRID_SEARCH cannot list a DOUBLE; make %s DISCRETE", Quote(parameter.name()));
  parameter.set_line(entry.Mark().line + 1);
  *space.add_parameters() = std::move(parameter);
}

void WarnOfServiceKeys(const std::string& service, const Names& ignored, Names& warnings) {
  if (ignored.empty()) return;
  warnings.push_back(
      absl::StrFormat("ignoring %s's %s. The flags say what runs, and --device, --ranks and --launcher where",
                      service, absl::StrJoin(ignored, ", ")));
}

}  // namespace tessera::engine::config
