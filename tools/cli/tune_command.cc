#include <wordexp.h>

#include <csignal>
#include <filesystem>

#include "engine/base/printable.h"
#include "engine/base/text.h"
#include "engine/io/pipe.h"
#include "engine/io/settings_file.h"
#include "engine/io/store_file_system.h"
#include "engine/spec/settings.h"
#include "tools/cli/commands.h"
#include "tools/cli/parameter_flags.h"
#include "tools/tune/config_file.h"
#include "tools/tune/search.h"

namespace tessera::engine::cli {
namespace {

// As a shell would split it, but no shell runs.
absl::StatusOr<std::vector<std::string>> SplitLauncher(const std::string& line) {
  wordexp_t words{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets the environment.
  if (wordexp(line.c_str(), &words, WRDE_NOCMD | WRDE_UNDEF) != 0) {
    return BadJob(
        "--launcher %s is not one command with its arguments. Close its quotes, set its variables, and put "
        "pipes and the like in a script",
        Quote(line));
  }
  std::vector<std::string> result(words.we_wordv, words.we_wordv + words.we_wordc);
  wordfree(&words);
  return result;
}

// Without evaluation files, trials are scored on held-out rows.
absl::StatusOr<pb::Job> Scorable(absl::StatusOr<pb::Job> job) {
  if (!job.ok() || !job->input().eval_files().empty()) return job;
  if (!job->training().has_holdout()) job->mutable_training()->set_holdout(0.1);
  if (job->training().holdout() > 0) return job;
  return BadJob("trials need rows to be scored on; give --eval-files, or a --holdout above 0");
}

absl::Status CheckSearchable(const pb::Search& search) {
  const pb::Job& job = search.job();
  if (job.job_dir().empty()) return BadJob("a search needs a place for its trials; give --job-dir");
  if (IsUrl(job.job_dir()))
    return BadJob("a search's --job-dir must be on a local or shared file system, not in an object store");
  for (const auto* files : {&job.input().train_files(), &job.input().eval_files()}) {
    for (const std::string& path : *files) {
      if (IsPipe(LocalFileSystem(), path).value_or(false))
        return BadJob("every trial reads the input anew, so save %s to a file first", NameOfPipe(path));
    }
  }
  const pb::Machine& machine = job.machine();
  if (machine.has_host_memory() && !ParseBytes(machine.host_memory()))
    return BadJob("--host-memory: %s is not a size such as 512MiB", Quote(machine.host_memory()));
  if (machine.has_device_memory() && !ParseBytes(machine.device_memory()) &&
      !ParseFraction(machine.device_memory()))
    return BadJob("--device-memory: %s is not a size such as 16GiB, nor a fraction",
                  Quote(machine.device_memory()));
  for (const std::string& share : machine.beside()) {
    if (!ParseShares(share)) return BadJob("--beside: %s is not like 819MiB or 13x819MiB", Quote(share));
  }
  const std::string& metric = search.space().metric();
  if ((job.model().loss() == pb::Model::SQUARED && metric != "rmse" && metric != "loss") ||
      (job.model().loss() != pb::Model::LOGISTIC && metric == "auc") ||
      (job.model().loss() == pb::Model::SOFTMAX && metric == "rmse")) {
    return BadJob("a model with this loss has no %s; make 'loss' the hyperparameterMetricTag or metricId",
                  metric);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunTune(const Arguments& arguments, const pb::Job& file, Console& console) {
  WarningLog reporter(console);
  SearchOptions options{.restart = arguments.Has("--restart")};
  const std::string source = arguments.Last("--config");
  TESSERA_ASSIGN_OR_RETURN(const std::string text,
                           ReadSettingsFile(*OpenFileSystem(), source, kMostSearchBytes));
  TESSERA_ASSIGN_OR_RETURN(*options.search.mutable_space(), ParseSearchSpace(text, source, reporter));
  TESSERA_ASSIGN_OR_RETURN(const JobMaker job_with,
                           BindParameters(arguments, file, options.search.space(), source, reporter));
  options.job_with = [&](std::span<const std::string> values) { return Scorable(job_with(values)); };
  TESSERA_ASSIGN_OR_RETURN(*options.search.mutable_job(), options.job_with({}));
  TESSERA_RETURN_IF_ERROR(CheckSearchable(options.search));
  TESSERA_ASSIGN_OR_RETURN(options.launcher, SplitLauncher(arguments.Last("--launcher")));
  options.program = std::filesystem::read_symlink("/proc/self/exe");
  std::signal(SIGCHLD, SIG_DFL);  // A parent may have left it ignored, which would hide how children end.

  TESSERA_ASSIGN_OR_RETURN(const SearchOutcome outcome, RunSearch(options, reporter));
  TESSERA_RETURN_IF_ERROR(WriteStandardOutput(
      Printable(arguments.Has("--json") ? ToJson(outcome.results) : DescribeTrials(outcome.results))));
  return outcome.status;
}

}  // namespace tessera::engine::cli
