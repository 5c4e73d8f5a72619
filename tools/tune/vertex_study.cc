// The studySpec of a Vertex AI HyperparameterTuningJob or Study.
#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "tools/tune/config_forms.h"

namespace tessera::engine::config {
namespace {

void ReadMetric(const Mapping& study, pb::SearchSpace& space, Names& warnings, Names& ignored) {
  const YAML::Node metrics = study.List("metrics");
  if (metrics.size() > 1)
    throw At(metrics[1], "metrics has %d entries, but a search goes by one; keep that", metrics.size());
  const Mapping keys(metrics[0], "a metric", {"metricId", "goal", "safetyConfig"}, {}, ignored);
  if (keys.Has("safetyConfig"))
    throw At(keys.Place("safetyConfig"), "a search cannot keep to a safetyConfig; remove it");
  keys.Get("metricId");  // Unlike Cloud ML's tag, it has no default.
  ReadGoal(keys, "metricId", space, warnings);
}

void ReadValueSpec(const YAML::Node& node, const std::string& name, pb::Parameter::Scale scale,
                   pb::Parameter& parameter, Names& ignored) {
  const bool is_range =
      parameter.type() == pb::Parameter::INTEGER || parameter.type() == pb::Parameter::DOUBLE;
  const Mapping keys(node, name, is_range ? Names{"minValue", "maxValue"} : Names{"values"}, {"defaultValue"},
                     ignored);
  if (!is_range) return ReadValues(keys, "values", parameter);
  parameter.set_scale(scale);
  // Vertex AI leaves a zero out of what it prints.
  ReadRange(keys, keys.Has("minValue") ? keys.Number("minValue") : 0, parameter);
}

pb::Parameter ReadParameterSpec(const YAML::Node& node, Names& ignored) {
  const Choices<pb::Parameter::Type> types = {{"doubleValueSpec", pb::Parameter::DOUBLE},
                                              {"integerValueSpec", pb::Parameter::INTEGER},
                                              {"discreteValueSpec", pb::Parameter::DISCRETE},
                                              {"categoricalValueSpec", pb::Parameter::CATEGORICAL}};
  Names known = {"parameterId", "scaleType", "conditionalParameterSpecs"};
  for (const auto& [name, type] : types) known.push_back(name);
  const Mapping keys(node, "a parameter", known, {}, ignored);
  pb::Parameter parameter;
  parameter.set_name(keys.Text("parameterId"));
  if (const YAML::Node& others = keys.Place("conditionalParameterSpecs");
      keys.Has("conditionalParameterSpecs") && !(others.IsSequence() && others.size() == 0)) {
    throw At(
        others,
        "a search has no conditionalParameterSpecs; list them under parameters, or run one search for each "
        "value of %s",
        Quote(parameter.name()));
  }
  const pb::Parameter::Scale scale = ReadScale(keys);
  for (const auto& [name, type] : types) {
    if (!keys.Has(name)) continue;
    if (parameter.has_type())
      throw At(keys.Place(name), "%s has %s beside another kind of values; keep one", Quote(parameter.name()),
               name);
    parameter.set_type(type);
    ReadValueSpec(keys.Place(name), name, scale, parameter, ignored);
  }
  if (parameter.has_type()) return parameter;
  throw At(node, "%s needs doubleValueSpec, integerValueSpec, discreteValueSpec or categoricalValueSpec",
           Quote(parameter.name()));
}

// As in Vertex AI, no trial is stopped unless a rule is named.
void ReadStopping(const Mapping& study, pb::SearchSpace& space, Names& warnings, Names& ignored) {
  const std::string median = "medianAutomatedStoppingSpec";
  space.set_stops_weak_trials(study.Has(median));
  if (study.Has(median)) {
    const Mapping keys(study.Place(median), median, {"useElapsedDuration"}, {}, ignored);
    if (keys.Has("useElapsedDuration") && Folded(keys.Place("useElapsedDuration").Scalar()) != "false")
      ignored.emplace_back("useElapsedDuration");
  }
  for (const char* rule : {"decayCurveStoppingSpec", "convexAutomatedStoppingSpec"}) {
    if (!study.Has(rule)) continue;
    space.set_stops_weak_trials(true);
    warnings.push_back(absl::StrFormat("weak trials are stopped by the median rule, in place of %s", rule));
  }
}

void ReadCounts(const Mapping& top, const Mapping& study, pb::SearchSpace& space, Names& warnings,
                Names& ignored) {
  constexpr int kNotGiven = kMostTrials + 1;
  int trials = top.Count("maxTrialCount", 1, kNotGiven);
  if (study.Has("studyStoppingConfig")) {
    const Mapping keys(study.Place("studyStoppingConfig"), "studyStoppingConfig", {"maxNumTrials"},
                       {"shouldStopAsap", "minimumRuntimeConstraint", "maximumRuntimeConstraint",
                        "minNumTrials", "maxNumTrialsNoProgress", "maxDurationNoProgress"},
                       ignored);
    trials = std::min(trials, keys.Count("maxNumTrials", 1, kNotGiven));
  }
  space.set_max_parallel_trials(top.Count("parallelTrialCount", 1, space.max_parallel_trials()));
  space.set_max_failed_trials(top.Count("maxFailedTrialCount", 0, space.max_failed_trials()));
  if (trials == kNotGiven)
    warnings.emplace_back("there is no maxTrialCount beside studySpec, so the search has one trial");
  space.set_max_trials(trials == kNotGiven ? 1 : trials);
}

}  // namespace

bool HasStudySpec(const YAML::Node& root) {
  if (!root.IsMap()) return false;
  return std::any_of(root.begin(), root.end(),
                     [](const auto& entry) { return Folded(entry.first.Scalar()) == Folded("studySpec"); });
}

pb::SearchSpace ReadVertexStudy(const YAML::Node& root, Names& warnings) {
  Names of_service;
  const Mapping top(
      root, "a file with studySpec",
      {"studySpec", "maxTrialCount", "parallelTrialCount", "maxFailedTrialCount"},
      {"trialJobSpec", "displayName", "labels", "encryptionSpec", "name", "state", "trials", "error",
       "createTime", "startTime", "endTime", "updateTime", "inactiveReason", "satisfiesPzs", "satisfiesPzi"},
      of_service);
  WarnOfServiceKeys("Vertex AI", of_service, warnings);
  Names ignored;
  const Mapping study(top.Get("studySpec"), "studySpec",
                      {"metrics", "parameters", "algorithm", "medianAutomatedStoppingSpec",
                       "decayCurveStoppingSpec", "convexAutomatedStoppingSpec", "studyStoppingConfig"},
                      {"observationNoise", "measurementSelectionType", "transferLearningConfig"}, ignored);
  pb::SearchSpace space;
  ReadMetric(study, space, warnings, ignored);
  ReadAlgorithm(study, space);
  ReadStopping(study, space, warnings, ignored);
  ReadCounts(top, study, space, warnings, ignored);
  for (const YAML::Node& entry : study.List("parameters"))
    AddParameter(entry, ReadParameterSpec(entry, ignored), space);
  if (!ignored.empty()) {
    warnings.push_back(absl::StrFormat("ignoring %s, for which a search has no setting",
                                       absl::StrJoin(std::set(ignored.begin(), ignored.end()), ", ")));
  }
  return space;
}

}  // namespace tessera::engine::config
