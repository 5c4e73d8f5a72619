#include "tools/cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <functional>
#include <span>

#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "tessera/version.h"

namespace tessera::engine::cli {
namespace {

bool LooksLikeFlag(const std::string& word) { return word.size() > 2 && word.starts_with("--"); }

void AddFlag(const Flag& flag, CLI::App& command) {
  if (flag.arity == Arity::kNone) {
    command.add_flag(flag.name)->description(flag.help)->group(flag.group);
    return;
  }
  CLI::Option* option =
      command.add_option(flag.name)->description(flag.help)->group(flag.group)->type_name(flag.value);
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->required(flag.arity == Arity::kRequired);
  if (flag.arity == Arity::kMany) option->expected(1, -1)->allow_extra_args();
}

// CLI11 would report the unknown flag's value, or a missing flag, and suggests nothing.
absl::Status CheckFlagsAreKnown(const CommandInfo& command, std::span<const char* const> words) {
  std::vector<std::string> known = {"--help"};
  for (const Flag& flag : Flags()) {
    if ((flag.commands & command.command) != 0 && flag.name[0] == '-') known.emplace_back(flag.name);
  }
  for (const std::string word : words) {
    const std::string name = word.substr(0, word.find('='));
    if (LooksLikeFlag(name) && std::ranges::find(known, name) == known.end()) {
      return BadJob("tessera %s has no flag %s%s", command.name, Quote(name), SuggestNearest(name, known));
    }
  }
  return absl::OkStatus();
}

std::string DescribeBuild() {
  const BuildInfo info = GetBuildInfo();
  return absl::StrFormat("tessera %s\nback ends: %s\ntransports: %s\nextras: %s\n", info.version,
                         absl::StrJoin(info.backends, ", "), absl::StrJoin(info.transports, ", "),
                         info.extras.empty() ? "none" : absl::StrJoin(info.extras, ", "));
}

Arguments Showing(std::string help) {
  Arguments arguments;
  arguments.help = std::move(help);
  return arguments;
}

}  // namespace

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv) {
  CLI::App app("Trains wide-and-deep models from raw files, within a stated memory limit.", "tessera");
  app.set_version_flag("--version", DescribeBuild, "Print the version, the back ends and the transports");
  app.get_formatter()->column_width(34);
  std::vector<std::string> names;
  for (const CommandInfo& info : kCommands) {
    names.emplace_back(info.name);
    CLI::App& command = *app.add_subcommand(info.name, info.help);
    for (const Flag& flag : Flags()) {
      if ((flag.commands & info.command) != 0) AddFlag(flag, command);
    }
  }
  app.require_subcommand(1);
  if (argc < 2) return BadJob("give a command\n%s", app.help());

  const std::string first = argv[1];
  const auto* const chosen = std::ranges::find(kCommands, first, &CommandInfo::name);
  if (chosen != kCommands.end()) {
    TESSERA_RETURN_IF_ERROR(CheckFlagsAreKnown(*chosen, {argv + 2, argv + argc}));
  } else if (first == "--help" || first == "-h" || first == "help") {
    return Showing(app.help());
  } else if (first == "--version") {
    return Showing(DescribeBuild());
  } else {
    return BadJob("there is no command %s%s", Quote(first), SuggestNearest(first, names));
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Showing(app.get_subcommand(first)->help("tessera"));
  } catch (const CLI::ParseError& error) {
    return BadJob("%s; see tessera %s --help", error.what(), first);
  }
  Arguments arguments;
  arguments.command = chosen->command;
  for (const Flag& flag : Flags()) {
    if ((flag.commands & chosen->command) == 0) continue;
    const CLI::Option& option = *app.get_subcommand(first)->get_option(flag.name);
    if (option.count() > 0) arguments.given[flag.name] = option.results();
    if (std::ranges::any_of(option.results(), LooksLikeFlag)) {
      return BadJob("%s needs a value: %s", flag.name, flag.value);
    }
    const auto change = std::ranges::adjacent_find(option.results(), std::not_equal_to());
    if (flag.takes_one_value() && change != option.results().end()) {
      return BadJob("%s takes one value, but is given %s and %s; keep one", flag.name, Quote(change[0]),
                    Quote(change[1]));
    }
  }
  return arguments;
}

}  // namespace tessera::engine::cli
