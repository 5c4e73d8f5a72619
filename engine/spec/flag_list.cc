#include "engine/spec/flag_list.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace tessera::engine {
namespace {

using enum JobFlag::Use;

std::vector<JobFlag> FlagsOfNoOneField() {
  // clang-format off
  return {
    {"--numeric", "COLS", Arity::kRepeated, kTraining, "Columns", "Names or globs, separated by commas. Other columns are inferred"},
    {"--categorical", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of one category each"},
    {"--multi", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of several categories each"},
    {"--ip", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of IPv4 or IPv6 addresses"},
    {"--time", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of dates or times"},
    {"--vector", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of so many numbers each"},
    {"--text", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of free text"},
    {"--weighted", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns of categories with weights, such as a:0.5 b:1"},
    {"--ignore", "COLS", Arity::kRepeated, kTraining, "Columns", "Columns to leave out"},
    {"--exact", "COLS", Arity::kRepeated, kTraining, "Features", "Columns or crosses whose values each get a row of their own"},
    {"--shared-table", "COLS", Arity::kRepeated, kTraining, "Features", "Columns that look their values up in one table; give it once for each table"},
    {"--cross", "a:b", Arity::kRepeated, kTraining, "Features", "Learn the combinations of these columns"},
    {"--extrapolate", "COLS", Arity::kRepeated, kTraining, "Features", "Numbers, or the label, that may leave the range that was trained on"},
    {"--set", "PATH=VALUE", Arity::kRepeated, kScoring, "Job", "Any job field, such as model.loss=SQUARED or columns.age.bins=8"},
  };
  // clang-format on
}

JobFlag FlagOf(const JobField& field) {
  const std::map<std::string, std::string> groups = {
      {"input", "Files"},     {"label", "Columns"},     {"features", "Features"}, {"model", "Model"},
      {"precision", "Model"}, {"training", "Training"}, {"machine", "Machine"}};
  const auto group = groups.find(field.path.substr(0, field.path.find('.')));
  const pb::Flag& declared = *field.Flag();
  const Arity arity = !declared.has_value()                           ? Arity::kNone
                      : declared.values() == pb::Flag::ONE            ? Arity::kOne
                      : declared.values() == pb::Flag::MANY_EACH_TIME ? Arity::kMany
                                                                      : Arity::kRepeated;
  const JobFlag::Use use = !field.Has(pb::FOR_SCORING) ? kTraining
                           : declared.needs_labels()   ? kEvaluation
                                                       : kScoring;
  const std::string usual =
      declared.has_usual() || arity == Arity::kNone ? declared.usual() : DefaultOf(*field.descriptor);
  return {declared.name(),
          declared.value(),
          arity,
          use,
          group == groups.end() ? "Job" : group->second,
          declared.help() + (usual.empty() ? "" : " [" + usual + "]"),
          &field};
}

}  // namespace

const std::vector<JobFlag>& JobFlags() {
  static const std::vector<JobFlag> flags = [] {
    std::vector<JobFlag> all;
    for (const JobField* field : JobFields()) {
      if (field->Flag() != nullptr) all.push_back(FlagOf(*field));
    }
    for (JobFlag& flag : FlagsOfNoOneField()) all.push_back(std::move(flag));
    return all;
  }();
  return flags;
}

std::string KeywordOf(const std::string& flag) { return absl::StrReplaceAll(flag, {{"--", ""}, {"-", "_"}}); }

std::vector<std::string> FlagValues::List(const std::string& flag) const {
  std::vector<std::string> items;
  for (const std::string& value : All(flag)) {
    for (const absl::string_view item : absl::StrSplit(value, ',', absl::SkipWhitespace())) {
      items.emplace_back(absl::StripAsciiWhitespace(item));
    }
  }
  return items;
}

}  // namespace tessera::engine
