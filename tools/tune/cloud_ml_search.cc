// The hyperparameters of Cloud ML Engine's trainingInput.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "tools/tune/config_forms.h"

namespace tessera::engine::config {
namespace {

pb::Parameter ReadParameter(const YAML::Node& node, Names& ignored) {
  using Parameter = pb::Parameter;
  const Mapping keys(
      node, "a parameter",
      {"parameterName", "type", "minValue", "maxValue", "scaleType", "discreteValues", "categoricalValues"},
      {}, ignored);
  Parameter parameter;
  parameter.set_name(keys.Text("parameterName"));
  const Choices<Parameter::Type> types = {{"INTEGER", Parameter::INTEGER},
                                          {"DOUBLE", Parameter::DOUBLE},
                                          {"DISCRETE", Parameter::DISCRETE},
                                          {"CATEGORICAL", Parameter::CATEGORICAL}};
  const Parameter::Type type = keys.Choice("type", types);
  const Parameter::Scale scale = ReadScale(keys);
  parameter.set_type(type);
  const bool is_range = type == Parameter::INTEGER || type == Parameter::DOUBLE;
  const Names own = is_range ? Names{"minValue", "maxValue"}
                             : Names{type == Parameter::DISCRETE ? "discreteValues" : "categoricalValues"};
  for (const char* key : {"minValue", "maxValue", "discreteValues", "categoricalValues"}) {
    if (keys.Has(key) && std::ranges::find(own, key) == own.end()) {
      throw At(keys.Place(key), "the type %s takes %s, not %s", Parameter::Type_Name(type),
               absl::StrJoin(own, " and "), key);
    }
  }
  if (is_range) {
    parameter.set_scale(scale);
    ReadRange(keys, keys.Number("minValue"), parameter);
  } else {
    ReadValues(keys, own[0], parameter);
  }
  return parameter;
}

void ReadEffort(const Mapping& keys, pb::SearchSpace& space, Names& warnings) {
  const Choices<bool> truths = {{"true", true}, {"false", false}, {"yes", true},
                                {"no", false},  {"on", true},     {"off", false}};
  ReadAlgorithm(keys, space);
  space.set_stops_weak_trials(keys.Choice("enableTrialEarlyStopping", truths, {space.stops_weak_trials()}));
  space.set_max_trials(keys.Count("maxTrials", 1, space.max_trials()));
  space.set_max_parallel_trials(keys.Count("maxParallelTrials", 1, space.max_parallel_trials()));
  space.set_max_failed_trials(keys.Count("maxFailedTrials", 0, space.max_failed_trials()));
  if (!keys.Has("maxTrials")) warnings.emplace_back("there is no maxTrials, so the search has one trial");
}

// Under trainingInput, or at the top.
YAML::Node FindHyperparameters(const YAML::Node& root, Names& ignored) {
  const Mapping top(root, "the file", {"trainingInput", "hyperparameters", "studySpec"}, {"jobId", "labels"},
                    ignored);
  if (top.Has("hyperparameters")) {
    if (!top.Has("trainingInput")) return top.Get("hyperparameters");
    throw At(top.Place("hyperparameters"), "hyperparameters belongs under trainingInput; indent it");
  }
  Names idle = {"scaleTier",      "masterType",       "masterConfig",       "region",
                "runtimeVersion", "pythonVersion",    "pythonModule",       "packageUris",
                "args",           "jobDir",           "scheduling",         "network",
                "serviceAccount", "encryptionConfig", "useChiefInTfConfig", "enableWebAccess"};
  for (const std::string role : {"worker", "parameterServer", "evaluator"})
    idle.insert(idle.end(), {role + "Type", role + "Count", role + "Config"});
  return Mapping(top.Get("trainingInput"), "trainingInput", {"hyperparameters"}, idle, ignored)
      .Get("hyperparameters");
}

}  // namespace

pb::SearchSpace ReadCloudMlSearch(const YAML::Node& root, Names& warnings) {
  Names ignored;
  const Mapping keys(FindHyperparameters(root, ignored), "hyperparameters",
                     {"params", "goal", "hyperparameterMetricTag", "maxTrials", "maxParallelTrials",
                      "maxFailedTrials", "algorithm", "enableTrialEarlyStopping"},
                     {"resumePreviousJobId"}, ignored);
  WarnOfServiceKeys("Cloud ML", ignored, warnings);
  pb::SearchSpace space;
  ReadGoal(keys, "hyperparameterMetricTag", space, warnings);
  ReadEffort(keys, space, warnings);
  for (const YAML::Node& entry : keys.List("params"))
    AddParameter(entry, ReadParameter(entry, ignored), space);
  return space;
}

}  // namespace tessera::engine::config
