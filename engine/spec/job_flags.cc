#include "engine/spec/job_flags.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Clears what the job file says in other words about the things that flags set.
void ClearOverriddenFields(const FlagValues& arguments, pb::Job& job) {
  for (pb::Column& column : *job.mutable_columns()) {  // What is cleared may have implied the type.
    if (arguments.Has("--hash-buckets") && column.has_hash_buckets()) {
      if (!column.has_type() && !column.has_pooling()) column.set_type(pb::Column::CATEGORICAL);
      column.clear_vocabulary_size();
      column.clear_vocabulary();
    }
    if (arguments.Has("--ip-encoding") && column.has_ip_encoding() && !column.has_type())
      column.set_type(pb::Column::IP);
  }
  // A job that refits says how to find a length.
  double holdout = 0;
  const bool holds_none = absl::SimpleAtod(arguments.Last("--holdout"), &holdout) && holdout == 0;
  if (job.training().refit() && (arguments.Has("--epochs") || arguments.Has("--train-steps") ||
                                 arguments.Has("--warm-start") || holds_none)) {
    ClearFields(job, pb::FINDS_LENGTH);
    if (!job.training().has_eval_every() && job.training().best_metric() == pb::Training::LOSS)
      job.mutable_training()->clear_best_metric();
  }
  if (arguments.Has("--weight") && arguments.Last("--weight") != job.label().weight_column())
    job.mutable_label()->clear_weight_scale();
  for (const JobFlag& flag : JobFlags()) {
    if (flag.field == nullptr || !arguments.Has(flag.name)) continue;
    ClearFields(job, [&](const JobField& other) {
      return other.IsRivalOf(*flag.field) ||
             std::ranges::count(flag.field->Flag()->overrides(), other.path) > 0;
    });
  }
}

absl::Status ApplyFlag(const FlagValues& arguments, const JobFlag& flag, pb::Job& job) {
  const std::string& path = flag.field->path;
  if (flag.arity == Arity::kNone) return SetField(job, path, "false");
  if (flag.arity == Arity::kOne) return SetField(job, path, arguments.Last(flag.name));
  // A path or a label may hold commas.
  const bool has_lists = flag.field->Flag()->values() == pb::Flag::LIST_EACH_TIME;
  google::protobuf::Message& group =
      *pb::Job::GetReflection()->MutableMessage(&job, flag.field->group->descriptor);
  group.GetReflection()->ClearField(&group, flag.field->descriptor);
  for (const std::string& value : has_lists ? arguments.List(flag.name) : arguments.All(flag.name))
    group.GetReflection()->AddString(&group, flag.field->descriptor, value);
  return absl::OkStatus();
}

absl::Status ApplyColumnTypes(const FlagValues& arguments, pb::Job& job) {
  std::map<std::string, pb::Column::Type> types;  // A type's flag, if it has one, is its name.
  for (int number = pb::Column::Type_MIN; number <= pb::Column::Type_MAX; ++number)
    types["--" + absl::AsciiStrToLower(pb::Column::Type_Name(number))] =
        static_cast<pb::Column::Type>(number);
  std::map<std::string, std::string> flag_of;
  for (const auto& [flag, type] : types) {
    for (const std::string& name : arguments.List(flag)) {
      const std::string& earlier = flag_of.emplace(name, flag).first->second;
      if (earlier != flag)
        return BadJob("%s is given to both %s and %s", Quote(name), arguments.NameOf(earlier),
                      arguments.NameOf(flag));
      // A glob on the command line overrides the names in the file.
      for (pb::Column& column : *job.mutable_columns()) {
        if (MatchesGlob(name, column.name())) column.clear_type();
      }
    }
  }
  for (const auto& [name, flag] : flag_of) ColumnEntry(job, name).set_type(types.at(flag));
  return absl::OkStatus();
}

void ApplyCrosses(const FlagValues& arguments, pb::Job& job) {
  for (const std::string& name : arguments.List("--cross")) {
    const auto is_it = [&](const pb::Cross& cross) { return CrossName(cross) == name; };
    if (std::any_of(job.crosses().begin(), job.crosses().end(), is_it)) continue;
    const std::vector<std::string> columns = absl::StrSplit(name, ':');
    job.add_crosses()->mutable_columns()->Assign(columns.begin(), columns.end());
  }
}

void ApplyExact(const FlagValues& arguments, pb::Job& job) {
  for (const std::string& name : arguments.List("--exact")) {
    auto& crosses = *job.mutable_crosses();
    const auto cross = std::find_if(crosses.begin(), crosses.end(),
                                    [&](const pb::Cross& each) { return CrossName(each) == name; });
    if (cross != crosses.end()) {
      cross->set_encoding(pb::EXACT);
    } else {
      ColumnEntry(job, name).set_encoding(pb::EXACT);
    }
  }
}

absl::Status ApplySharedTables(const FlagValues& arguments, pb::Job& job) {
  std::map<std::string, std::string> list_of;
  for (const std::string& list : arguments.All("--shared-table")) {
    const std::vector<std::string> names = absl::StrSplit(list, ',', absl::SkipEmpty());
    for (const std::string& name : names) {
      if (list_of.emplace(name, list).first->second != list) {
        return BadJob("%s is given to %s twice; list all columns of a table together", Quote(name),
                      arguments.NameOf("--shared-table"));
      }
      ColumnEntry(job, name).set_shared_table(absl::StrJoin(names, "+"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<pb::Job> ApplyFlags(const FlagValues& arguments, pb::Job job) {
  if (arguments.Has("--epochs") && arguments.Has("--train-steps")) {
    return BadJob("%s and %s contradict each other; give one", arguments.NameOf("--epochs"),
                  arguments.NameOf("--train-steps"));
  }
  if (job.ByteSizeLong() > 0) ClearOverriddenFields(arguments, job);
  for (const JobFlag& flag : JobFlags()) {
    if (flag.field == nullptr || !arguments.Has(flag.name)) continue;
    const absl::Status status = ApplyFlag(arguments, flag, job);
    if (!status.ok()) return BadJob("%s: %s", arguments.NameOf(flag.name), status.message());
  }
  TESSERA_RETURN_IF_ERROR(ApplyColumnTypes(arguments, job));
  ApplyCrosses(arguments, job);
  ApplyExact(arguments, job);
  TESSERA_RETURN_IF_ERROR(ApplySharedTables(arguments, job));
  for (const std::string& setting : arguments.All("--set")) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos) {
      return BadJob("%s %s: write it as path.to.field=value", arguments.NameOf("--set"), Quote(setting));
    }
    const absl::Status status = SetField(job, setting.substr(0, equals), setting.substr(equals + 1));
    if (!status.ok())
      return BadJob("%s %s: %s", arguments.NameOf("--set"), setting.substr(0, equals), status.message());
  }
  for (const std::string& name : arguments.List("--extrapolate")) {
    if (FoldName(name) == FoldName(job.label().column())) {
      job.mutable_label()->set_extrapolate(true);
    } else {
      ColumnEntry(job, name).set_extrapolate(true);
    }
  }
  return job;
}

}  // namespace tessera::engine
