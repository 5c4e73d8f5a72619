#include "tools/cli/parameter_flags.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/base/text.h"
#include "engine/spec/job_flags.h"
#include "tools/tune/parameter.h"

namespace tessera::engine::cli {
namespace {

// Flags that the search itself reads.
constexpr std::array kReserved = {"--restart", "--json", "--verbosity"};

struct Target {
  const Flag* flag = nullptr;  // Without one, it goes through --set.
  std::string field;           // Empty for a flag that sets no one field.
};

bool Has(const std::string& path, pb::Trait trait) {
  const JobField* field = FindJobField(path);
  return field != nullptr && field->Has(trait);
}

bool AreRivals(const std::string& a, const std::string& b) {
  return FindJobField(a) != nullptr && FindJobField(b) != nullptr &&
         FindJobField(a)->IsRivalOf(*FindJobField(b));
}

bool Overlap(const std::string& a, const std::string& b) { return !a.empty() && (a == b || AreRivals(a, b)); }

std::string FieldOf(const Flag& flag) { return flag.field == nullptr ? "" : flag.field->path; }

// Enough to show any that its field cannot take.
std::vector<std::string> SomeValues(const pb::Parameter& parameter) {
  if (!parameter.values().empty()) return {parameter.values().begin(), parameter.values().end()};
  return {ValueAt(parameter, 0), ValueAt(parameter, 1), ValueAt(parameter, 0.3719),
          ValueAt(parameter, 0.6173)};
}

absl::StatusOr<Target> FindTarget(const std::string& name) {
  const std::string as_flag = "--" + absl::StrReplaceAll(absl::StripPrefix(name, "--"), {{"_", "-"}});
  std::vector<std::string> names;
  for (const Flag& flag : Flags()) {
    if ((flag.commands & kTrain) == 0 || flag.name[0] != '-') continue;
    // Only the flag clears what would override it from the job file.
    if (flag.name == as_flag || (!name.empty() && flag.takes_one_value() && FieldOf(flag) == name))
      return Target{&flag, FieldOf(flag)};
    names.push_back(flag.name.substr(2));
  }
  if (name.find('.') != std::string::npos || pb::Job::descriptor()->FindFieldByName(name) != nullptr)
    return Target{nullptr, name};
  return BadJob("it is not a flag of tessera train, nor the path of a job field%s",
                SuggestNearest(as_flag.substr(2), names));
}

absl::StatusOr<pb::Job> JobWith(std::span<const Target> targets, std::span<const std::string> values,
                                Arguments arguments, const pb::Job& file) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Target& target = targets[i];
    const std::string& value = values[i];
    if (target.flag == nullptr) {
      arguments.given["--set"].push_back(target.field + "=" + value);
    } else if (target.flag->arity == Arity::kNone) {
      bool is_given = false;
      if (!absl::SimpleAtob(value, &is_given)) return BadJob("%s is not true or false", Quote(value));
      if (is_given) arguments.given[target.flag->name] = {value};
    } else if (!value.empty()) {  // An empty value leaves the flag out.
      arguments.given[target.flag->name].push_back(value);
    }
  }
  return ApplyFlags(arguments, file);
}

// Takes the flags that the parameter replaces out of `arguments`.
absl::Status AddTarget(const pb::Parameter& parameter, const pb::Job& file, Arguments& arguments,
                       std::vector<Target>& targets, Reporter& reporter) {
  TESSERA_ASSIGN_OR_RETURN(const Target target, FindTarget(parameter.name()));
  if (Has(target.field, pb::OF_WHOLE_SEARCH) ||
      (target.flag != nullptr && std::ranges::count(kReserved, target.flag->name) > 0))
    return BadJob("it belongs to the search as a whole, so give it on the command line");
  if (Has(target.field, pb::DECIDES_SCORE))
    return BadJob("it changes what trials are scored on, so their metrics could not be compared");
  const bool adds = target.flag != nullptr && target.flag->arity == Arity::kRepeated;
  for (const Target& earlier : targets) {
    if (Overlap(target.field, earlier.field) || (target.flag != nullptr && target.flag == earlier.flag))
      return BadJob("an earlier parameter sets the same thing; keep one");
  }
  const auto drop = [&](const std::string& what) {
    reporter.Warn({"search_file", absl::StrFormat("%s has no effect, since the search sets %s", what,
                                                  Quote(parameter.name()))});
    return true;
  };
  for (const Flag& flag : Flags()) {
    const bool is_replaced = (&flag == target.flag && !adds) || AreRivals(FieldOf(flag), target.field);
    if (is_replaced && arguments.given.erase(flag.name) > 0) drop(flag.name);
  }
  std::erase_if(arguments.given["--set"], [&](const std::string& setting) {
    const std::string field = setting.substr(0, setting.find('='));
    return Overlap(field, target.field) && drop("--set " + field);
  });
  for (const std::string& value : SomeValues(parameter))
    TESSERA_RETURN_IF_ERROR(JobWith({&target, 1}, {&value, 1}, arguments, file).status());
  targets.push_back(target);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobMaker> BindParameters(Arguments arguments, const pb::Job& file,
                                        const pb::SearchSpace& space, const std::string& source,
                                        Reporter& reporter) {
  std::vector<Target> targets;
  for (const pb::Parameter& parameter : space.parameters()) {
    if (const absl::Status status = AddTarget(parameter, file, arguments, targets, reporter); !status.ok())
      return BadJob("%s, line %d: the parameter %s: %s", source, parameter.line(), Quote(parameter.name()),
                    status.message());
  }
  return JobMaker([arguments, file, targets](std::span<const std::string> values) {
    return JobWith(targets, values, arguments, file);
  });
}

}  // namespace tessera::engine::cli
