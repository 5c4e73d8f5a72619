#include "tools/tune/results.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/base/text.h"
#include "engine/spec/settings.h"
#include "tools/tune/search_directory.h"
#include "tools/tune/trial_output.h"

namespace tessera::engine {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

// Quoted only where that helps.
std::string Shown(const std::string& text) {
  return !text.empty() && text.size() <= 60 && std::ranges::all_of(text, absl::ascii_isgraph) ? text
                                                                                              : Quote(text);
}

std::string Align(const std::vector<Row>& rows) {
  std::vector<int> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      absl::StrAppendFormat(&text, "%s%*s", i == 0 ? "" : "  ", widths[i], row[i]);
    text += "\n";
  }
  return text;
}

template <typename Value>
Json OrNull(bool is_known, const Value& value) {
  return is_known ? Json(value) : Json();
}

Json JsonOf(const pb::Trial::Memory& memory) {
  return {{"limit", memory.limit()},
          {"planned", memory.planned()},
          {"peak", OrNull(memory.has_peak(), memory.peak())}};
}

Json JsonOf(const pb::SearchSpace& space, const pb::Trial& trial) {
  Json parameters = Json::object();
  for (int i = 0; i < space.parameters_size(); ++i) {
    const bool is_text = space.parameters(i).type() == pb::Parameter::CATEGORICAL;
    const Json number = is_text ? Json() : Json::parse(trial.values(i), nullptr, false);
    parameters[space.parameters(i).name()] = number.is_number() ? number : Json(trial.values(i));
  }
  return {{"trial", trial.number()},
          {"parameters", parameters},
          {"status", StatusName(trial)},
          {"metric", OrNull(trial.has_metric(), trial.metric())},
          {"explanation", OrNull(trial.has_explanation(), trial.explanation())},
          {"directory", TrialFolder(trial.number())},
          {"steps", OrNull(trial.has_steps(), trial.steps())},
          {"started", OrNull(trial.has_started(), trial.started())},
          {"ended", OrNull(trial.has_ended(), trial.ended())},
          {"seconds_waited", trial.seconds_waited()},
          {"memory", {{"host", JsonOf(trial.host())}, {"device", JsonOf(trial.device())}}},
          {"gpus", OrNull(!trial.gpus().empty(), trial.gpus())}};
}

}  // namespace

std::string DescribeValues(const pb::SearchSpace& space, const pb::Trial& trial) {
  std::vector<std::string> parts;
  parts.reserve(space.parameters_size());
  for (int i = 0; i < space.parameters_size(); ++i)
    parts.push_back(Shown(space.parameters(i).name()) + "=" + Shown(trial.values(i)));
  return absl::StrJoin(parts, ", ");
}

std::string CountTrials(const Trials& trials) {
  std::map<std::string, int> counts;
  for (const pb::Trial& trial : trials) ++counts[absl::StrReplaceAll(StatusName(trial), {{"_", " "}})];
  std::string text = absl::StrFormat("%d trial%s", trials.size(), trials.size() == 1 ? "" : "s");
  const char* separator = ":";
  for (const auto& [name, count] : counts)
    absl::StrAppendFormat(&text, "%s %d %s", std::exchange(separator, ","), count, name);
  return text;
}

std::string DescribeTrials(const SearchResults& results) {
  if (results.trials.empty()) return "";
  const pb::SearchSpace& space = results.search.space();
  std::vector<Row> rows = {{"rank", "trial", "status", space.metric()}};
  for (const pb::Parameter& parameter : space.parameters()) rows[0].push_back(Shown(parameter.name()));
  std::string failures;
  for (const pb::Trial* trial : RankTrials(space, results.trials)) {
    Row row = {trial->has_metric() ? std::to_string(rows.size()) : "-", std::to_string(trial->number()),
               StatusName(*trial), trial->has_metric() ? absl::StrFormat("%#.5g", trial->metric()) : "-"};
    for (const std::string& value : trial->values()) row.push_back(Shown(value));
    rows.push_back(row);
    if (!HasFailed(*trial)) continue;
    absl::StrAppendFormat(&failures, "\nTrial %d, %s: %s\n", trial->number(), StatusName(*trial),
                          absl::StrReplaceAll(trial->explanation(), {{"\n", "\n  "}}));
  }
  std::string text = Align(rows) + failures;
  if (const pb::Trial* best = BestTrial(space, results.trials)) {
    const bool saves = SavesModel(results.search.job());
    absl::StrAppendFormat(&text, "\nBest: trial %d, with %s %#.5g. Its job is %s, and its %s in %s\n",
                          best->number(), space.metric(), best->metric(),
                          JoinPath(results.directory, kBestJobName), saves ? "model is" : "summary is",
                          JoinPath(results.directory, kBestFolder));
  }
  return text;
}

std::string ToJson(const SearchResults& results) {
  const pb::SearchSpace& space = results.search.space();
  const pb::Trial* best = BestTrial(space, results.trials);
  Json json = {{"status", results.status},
               {"warnings", results.warnings},
               {"metric", space.metric()},
               {"goal", space.maximizes() ? "maximize" : "minimize"},
               {"scored_on", ScoredOn(results.search.job())},
               {"algorithm", absl::AsciiStrToLower(pb::SearchSpace::Algorithm_Name(space.algorithm()))},
               {"max_trials", space.max_trials()},
               {"best", best == nullptr ? Json() : JsonOf(space, *best)}};
  if (results.memory.coordinator_peak > 0) {
    json["memory"] = {
        {"host", {{"limit", results.memory.limit}, {"planned", results.memory.planned}}},
        {"coordinator",
         {{"planned", results.memory.coordinator_planned}, {"peak", results.memory.coordinator_peak}}}};
  }
  if (!results.error.empty()) json["error"] = results.error;
  // A trial at a time, since a tree of thousands would take ten times its text.
  const auto print = [](const Json& value, int indent) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
  };
  std::string text = print(json, 2);
  text.replace(text.rfind("\n}"), 2, ",\n  \"trials\": [");
  for (const pb::Trial& trial : results.trials)
    text += (trial.number() == 1 ? "\n    " : ",\n    ") + print(JsonOf(space, trial), -1);
  return text + "\n  ]\n}\n";
}

}  // namespace tessera::engine
