#include "engine/tune/config_file.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/io/settings_file.h"
#include "engine/tune/parameter.h"

namespace tessera::engine {
namespace {

using Names = std::vector<std::string>;
template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

constexpr int kMostTrials = 10000;
constexpr int kMostMerges = 16;

// Google's APIs take both maxTrials and max_trials.
std::string Folded(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", ""}, {"-", ""}});
}

template <typename... Args>
absl::Status At(const YAML::Node& node, const absl::FormatSpec<Args...>& format, const Args&... args) {
  return BadJob("line %d: %s", std::max(0, node.Mark().line) + 1, absl::StrFormat(format, args...));
}

absl::StatusOr<std::string> TextOf(const YAML::Node& node, const std::string& key) {
  if (node.IsScalar()) return node.Scalar();
  return At(node, "%s takes a single value", key);
}

absl::StatusOr<double> NumberOf(const YAML::Node& node, const std::string& key) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, TextOf(node, key));
  double number = 0;
  if (absl::SimpleAtod(text, &number) && std::abs(number) < 1e300) return number;
  return At(node, "%s is %s, which is not a number such as 500, 0.1 or 1e-4", key, Quote(text));
}

// The entries of a mapping, under the spellings that the reader asks for. One with no value counts as absent.
class Mapping {
 public:
  // Adds to `ignored` those of its keys that are among `idle`.
  static absl::StatusOr<Mapping> Of(const YAML::Node& node, const std::string& name, Names known,
                                    const Names& idle, Names& ignored, int merges = 0) {
    if (!node.IsMap()) return At(node, "%s must hold keys, such as '%s:'", name, known[0]);
    known.insert(known.end(), idle.begin(), idle.end());
    Mapping mapping(node, name);
    std::set<std::string> seen;
    std::vector<YAML::Node> merged;
    for (const auto& entry : node) {
      const std::string key = entry.first.Scalar();
      if (key == "<<") {
        merged.push_back(entry.second);
        continue;
      }
      const auto found = std::ranges::find(known, Folded(key), Folded);
      if (found == known.end())
        return At(entry.first, "%s has no key %s%s", name, Quote(key), SuggestNearest(key, known));
      if (!seen.insert(*found).second) return At(entry.first, "%s is given twice in %s", *found, name);
      if (std::ranges::find(idle, *found) != idle.end()) {
        ignored.push_back(*found);
      } else if (!entry.second.IsNull()) {
        mapping.entries_.emplace(*found, entry.second);
      }
    }
    for (const YAML::Node& other : merged) {
      // Going only backwards rules out a cycle.
      if (other.Mark().pos >= node.Mark().pos)
        return At(node, "'<<' takes one earlier anchor, as in '<<: *a'");
      if (merged.size() > 1) return At(node, "'<<' is given twice in %s", name);
      if (merges == kMostMerges)
        return At(node, "'<<' leads through over %d anchors; use fewer", kMostMerges);
      TESSERA_ASSIGN_OR_RETURN(Mapping defaults, Of(other, name, known, idle, ignored, merges + 1));
      mapping.entries_.merge(defaults.entries_);
    }
    return mapping;
  }

  bool Has(const std::string& key) const { return entries_.contains(key); }
  // Where to point at for `key`.
  const YAML::Node& Place(const std::string& key) const { return Has(key) ? entries_.at(key) : node_; }

  absl::StatusOr<YAML::Node> Get(const std::string& key) const {
    if (Has(key)) return entries_.at(key);
    return At(node_, "%s needs %s", name_, key);
  }
  absl::StatusOr<std::string> Text(const std::string& key) const {
    TESSERA_ASSIGN_OR_RETURN(const YAML::Node node, Get(key));
    return TextOf(node, key);
  }
  absl::StatusOr<double> Number(const std::string& key) const {
    TESSERA_ASSIGN_OR_RETURN(const YAML::Node node, Get(key));
    return NumberOf(node, key);
  }
  absl::StatusOr<YAML::Node> List(const std::string& key) const {
    absl::StatusOr<YAML::Node> node = Get(key);
    if (!node.ok() || (node->IsSequence() && node->size() > 0)) return node;
    return At(*node, "%s must be a list of one or more entries, each after a '- '", key);
  }
  absl::StatusOr<int> Count(const std::string& key, int least, int otherwise) const {
    if (!Has(key)) return otherwise;
    TESSERA_ASSIGN_OR_RETURN(const double count, Number(key));
    if (count == std::trunc(count) && count >= least && count <= kMostTrials) return static_cast<int>(count);
    return At(Place(key), "%s is %g, and must be a whole number from %d to %d", key, count, least,
              kMostTrials);
  }
  template <typename Value>
  absl::StatusOr<Value> Choice(const std::string& key, const Choices<Value>& choices,
                               const std::optional<Value>& otherwise = std::nullopt) const {
    if (!Has(key) && otherwise) return *otherwise;
    TESSERA_ASSIGN_OR_RETURN(const std::string text, Text(key));
    Names names;
    for (const auto& [name, value] : choices) {
      if (Folded(name) == Folded(text)) return value;
      names.push_back(name);
    }
    return At(Place(key), "%s cannot be %s%s", key, Quote(text), SuggestNearest(text, names));
  }

 private:
  Mapping(const YAML::Node& node, std::string name) : node_(node), name_(std::move(name)) {}

  YAML::Node node_;
  std::string name_;
  std::map<std::string, YAML::Node> entries_;
};

absl::Status ReadRange(const Mapping& keys, pb::Parameter& parameter) {
  TESSERA_ASSIGN_OR_RETURN(const double min, keys.Number("minValue"));
  TESSERA_ASSIGN_OR_RETURN(const double max, keys.Number("maxValue"));
  if (min > max) return At(keys.Place("minValue"), "minValue, %g, is above maxValue, %g", min, max);
  for (const auto& [key, end] : {std::pair{"minValue", min}, {"maxValue", max}}) {
    if (parameter.type() == pb::Parameter::INTEGER && (end != std::trunc(end) || std::abs(end) > 0x1p51))
      return At(keys.Place(key), "%s is %g, but an INTEGER needs a whole number below 2^51", key, end);
  }
  if (parameter.scale() != pb::Parameter::LINEAR && min <= 0) {
    return At(keys.Place("minValue"),
              "minValue is %g, but a log scale needs one above 0. Raise it, or use UNIT_LINEAR_SCALE", min);
  }
  parameter.set_min(min);
  parameter.set_max(max);
  return absl::OkStatus();
}

absl::Status ReadValues(const Mapping& keys, const std::string& key, pb::Parameter& parameter) {
  TESSERA_ASSIGN_OR_RETURN(const YAML::Node list, keys.List(key));
  std::multimap<double, std::string> ordered;  // Equal keys keep their order.
  std::set<std::string> seen;
  for (const YAML::Node& item : list) {
    if (!item.IsScalar())
      return At(list, "each of %s must be a single value; quote a list, as in '64,32'", key);
    std::string text = item.Scalar();
    double number = 0;
    if (parameter.type() == pb::Parameter::DISCRETE) {
      TESSERA_ASSIGN_OR_RETURN(number, NumberOf(item, "one of " + key));
      text = PrintNumber(number);
    }
    if (!seen.insert(text).second) return At(item, "%s has %s twice", key, Quote(text));
    ordered.emplace(number, text);
  }
  for (const auto& [number, text] : ordered) parameter.add_values(text);
  return absl::OkStatus();
}

absl::StatusOr<pb::Parameter> ReadParameter(const YAML::Node& node, Names& ignored) {
  using Parameter = pb::Parameter;
  TESSERA_ASSIGN_OR_RETURN(const Mapping keys,
                           Mapping::Of(node, "a parameter",
                                       {"parameterName", "type", "minValue", "maxValue", "scaleType",
                                        "discreteValues", "categoricalValues"},
                                       {}, ignored));
  Parameter parameter;
  parameter.set_line(node.Mark().line + 1);
  TESSERA_ASSIGN_OR_RETURN(*parameter.mutable_name(), keys.Text("parameterName"));
  const Choices<Parameter::Type> types = {{"INTEGER", Parameter::INTEGER},
                                          {"DOUBLE", Parameter::DOUBLE},
                                          {"DISCRETE", Parameter::DISCRETE},
                                          {"CATEGORICAL", Parameter::CATEGORICAL}};
  const Choices<Parameter::Scale> scales = {{"UNIT_LINEAR_SCALE", Parameter::LINEAR},
                                            {"UNIT_LOG_SCALE", Parameter::LOG},
                                            {"UNIT_REVERSE_LOG_SCALE", Parameter::REVERSE_LOG},
                                            {"NONE", Parameter::LINEAR}};
  TESSERA_ASSIGN_OR_RETURN(const Parameter::Type type, keys.Choice("type", types));
  TESSERA_ASSIGN_OR_RETURN(const Parameter::Scale scale,
                           keys.Choice("scaleType", scales, {Parameter::LINEAR}));
  parameter.set_type(type);
  const bool is_range = type == Parameter::INTEGER || type == Parameter::DOUBLE;
  const Names own = is_range ? Names{"minValue", "maxValue"}
                             : Names{type == Parameter::DISCRETE ? "discreteValues" : "categoricalValues"};
  for (const char* key : {"minValue", "maxValue", "discreteValues", "categoricalValues"}) {
    if (keys.Has(key) && std::ranges::find(own, key) == own.end()) {
      return At(keys.Place(key), "the type %s takes %s, not %s", Parameter::Type_Name(type),
                absl::StrJoin(own, " and "), key);
    }
  }
  if (is_range) parameter.set_scale(scale);
  TESSERA_RETURN_IF_ERROR(is_range ? ReadRange(keys, parameter) : ReadValues(keys, own[0], parameter));
  return parameter;
}

absl::Status ReadGoal(const Mapping& keys, pb::SearchSpace& space, Names& warnings) {
  Choices<std::string> metrics;
  for (const std::string prefix : {"", "eval/", "val_"}) {  // As the metrics log and Keras name them.
    for (const char* name : {"auc", "accuracy", "log_loss", "rmse", "loss"})
      metrics.emplace_back(prefix + name, name);
  }
  metrics.emplace_back("average_loss", "loss");  // TensorFlow's estimators.
  TESSERA_ASSIGN_OR_RETURN(const std::string metric,
                           keys.Choice("hyperparameterMetricTag", metrics, {space.metric()}));
  const bool more_is_better = metric == "auc" || metric == "accuracy";
  const Choices<bool> goals = {
      {"MAXIMIZE", true}, {"MINIMIZE", false}, {"GOAL_TYPE_UNSPECIFIED", more_is_better}};
  TESSERA_ASSIGN_OR_RETURN(const bool maximizes, keys.Choice("goal", goals, {more_is_better}));
  if (maximizes && !keys.Has("hyperparameterMetricTag"))
    return At(keys.Place("goal"), "say what to maximize, as in 'hyperparameterMetricTag: auc'");
  if (maximizes != more_is_better) {
    warnings.push_back(absl::StrFormat("the goal is to %s %s, which finds the worst model",
                                       maximizes ? "maximize" : "minimize", metric));
  }
  space.set_metric(metric);
  space.set_maximizes(maximizes);
  return absl::OkStatus();
}

absl::Status ReadEffort(const Mapping& keys, pb::SearchSpace& space, Names& warnings) {
  const Choices<pb::SearchSpace::Algorithm> algorithms = {{"ALGORITHM_UNSPECIFIED", pb::SearchSpace::MODEL},
                                                          {"RANDOM_SEARCH", pb::SearchSpace::RANDOM},
                                                          {"GRID_SEARCH", pb::SearchSpace::GRID}};
  const Choices<bool> truths = {{"true", true}, {"false", false}, {"yes", true},
                                {"no", false},  {"on", true},     {"off", false}};
  TESSERA_ASSIGN_OR_RETURN(const auto algorithm, keys.Choice("algorithm", algorithms, {space.algorithm()}));
  TESSERA_ASSIGN_OR_RETURN(const bool stops,
                           keys.Choice("enableTrialEarlyStopping", truths, {space.stops_weak_trials()}));
  TESSERA_ASSIGN_OR_RETURN(const int trials, keys.Count("maxTrials", 1, space.max_trials()));
  TESSERA_ASSIGN_OR_RETURN(const int parallel,
                           keys.Count("maxParallelTrials", 1, space.max_parallel_trials()));
  TESSERA_ASSIGN_OR_RETURN(const int failed, keys.Count("maxFailedTrials", 0, space.max_failed_trials()));
  if (!keys.Has("maxTrials")) warnings.emplace_back("there is no maxTrials, so the search has one trial");
  space.set_algorithm(algorithm);
  space.set_stops_weak_trials(stops);
  space.set_max_trials(trials);
  space.set_max_parallel_trials(parallel);
  space.set_max_failed_trials(failed);
  return absl::OkStatus();
}

// Under trainingInput, or at the top.
absl::StatusOr<YAML::Node> FindHyperparameters(const YAML::Node& root, Names& ignored) {
  TESSERA_ASSIGN_OR_RETURN(
      const Mapping top,
      Mapping::Of(root, "the file", {"trainingInput", "hyperparameters"}, {"jobId", "labels"}, ignored));
  if (top.Has("hyperparameters")) {
    if (!top.Has("trainingInput")) return top.Get("hyperparameters");
    return At(top.Place("hyperparameters"), "hyperparameters belongs under trainingInput; indent it");
  }
  const Names machine_keys = {"scaleTier",
                              "masterType",
                              "masterConfig",
                              "workerType",
                              "workerCount",
                              "workerConfig",
                              "parameterServerType",
                              "parameterServerCount",
                              "parameterServerConfig",
                              "evaluatorType",
                              "evaluatorCount",
                              "evaluatorConfig",
                              "region",
                              "runtimeVersion",
                              "pythonVersion",
                              "pythonModule",
                              "packageUris",
                              "args",
                              "jobDir",
                              "scheduling",
                              "network",
                              "serviceAccount",
                              "encryptionConfig",
                              "useChiefInTfConfig",
                              "enableWebAccess"};
  TESSERA_ASSIGN_OR_RETURN(const YAML::Node node, top.Get("trainingInput"));
  TESSERA_ASSIGN_OR_RETURN(const Mapping input,
                           Mapping::Of(node, "trainingInput", {"hyperparameters"}, machine_keys, ignored));
  return input.Get("hyperparameters");
}

class IgnoreEvents final : public YAML::EventHandler {
  using Mark = YAML::Mark;
  using Style = YAML::EmitterStyle::value;
  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnAlias(const Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {}
  void OnSequenceStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       Style /*style*/) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  Style /*style*/) override {}
  void OnMapEnd() override {}
};

// At a stray comma, such as starts a CSV file from pandas, yaml-cpp finds empty documents for ever.
bool HasEndlessDocuments(const std::string& text) {
  constexpr int kMostDocuments = 100;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  IgnoreEvents handler;
  for (int i = 0; i < kMostDocuments; ++i) {
    if (!parser.HandleNextDocument(handler)) return false;
  }
  return true;
}

absl::StatusOr<pb::SearchSpace> ReadSpace(const std::string& text, Names& warnings) try {
  if (HasEndlessDocuments(text))
    return BadJob("line 1: this is not one YAML document; look for a stray comma");
  std::vector<YAML::Node> documents;
  std::ranges::copy_if(YAML::LoadAll(text), std::back_inserter(documents),
                       [](const YAML::Node& each) { return !each.IsNull(); });
  if (documents.empty()) return BadJob("line 1: the file is empty; it needs trainingInput");
  if (documents.size() > 1) return At(documents[1], "a second document starts here; give one");
  Names ignored;
  TESSERA_ASSIGN_OR_RETURN(const YAML::Node node, FindHyperparameters(documents[0], ignored));
  TESSERA_ASSIGN_OR_RETURN(
      const Mapping keys,
      Mapping::Of(node, "hyperparameters",
                  {"params", "goal", "hyperparameterMetricTag", "maxTrials", "maxParallelTrials",
                   "maxFailedTrials", "algorithm", "enableTrialEarlyStopping"},
                  {"resumePreviousJobId"}, ignored));
  if (!ignored.empty()) {
    warnings.push_back(absl::StrFormat(
        "ignoring Cloud ML's %s. The flags say what runs, and --device, --ranks and --launcher where",
        absl::StrJoin(ignored, ", ")));
  }
  pb::SearchSpace space;
  TESSERA_RETURN_IF_ERROR(ReadGoal(keys, space, warnings));
  TESSERA_RETURN_IF_ERROR(ReadEffort(keys, space, warnings));
  TESSERA_ASSIGN_OR_RETURN(const YAML::Node parameters, keys.List("params"));
  for (const YAML::Node& entry : parameters) {
    TESSERA_ASSIGN_OR_RETURN(const pb::Parameter parameter, ReadParameter(entry, ignored));
    if (space.algorithm() == pb::SearchSpace::GRID && !CountValues(parameter))
      return At(entry, "GRID_SEARCH cannot list a DOUBLE; make %s DISCRETE", Quote(parameter.name()));
    *space.add_parameters() = parameter;
  }
  return space;
} catch (const YAML::DeepRecursion& error) {
  return BadJob("line %d: hundreds of lists or mappings are open, which no search needs; close them",
                error.mark.line + 1);
} catch (const YAML::Exception& error) {
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  const std::string& line = lines[std::clamp<int64_t>(error.mark.line, 0, std::ssize(lines) - 1)];
  const bool has_odd_spaces = absl::StrContains(text, "\n\t") || absl::StrContains(text, "\u00a0");
  return BadJob("line %d: this is not YAML: %s, at %s%s", error.mark.line + 1, error.msg, Quote(line),
                has_odd_spaces ? ". Use plain spaces in place of the file's tabs or no-break spaces" : "");
}

}  // namespace

absl::StatusOr<pb::SearchSpace> ParseSearchSpace(const std::string& text, const std::string& source,
                                                 Reporter& reporter) {
  TESSERA_RETURN_IF_ERROR(CheckSettingsSize(source, text.size(), kMostSearchBytes));
  Names warnings;
  // YAML ends a line at a lone CR too, but yaml-cpp does not.
  absl::StatusOr<pb::SearchSpace> space =
      ReadSpace(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), warnings);
  if (!space.ok()) return BadJob("%s, %s", source, space.status().message());
  for (const std::string& warning : warnings) reporter.Warn(absl::StrFormat("%s: %s", source, warning));
  return space;
}

}  // namespace tessera::engine
