#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <thread>

#include "engine/base/watchdog.h"
#include "engine/io/settings_file.h"
#include "engine/io/store_file_system.h"
#include "engine/spec/field_checks.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/job_flags.h"
#include "engine/spec/public_status.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"

namespace tessera::engine::cli {
namespace {

struct Request {
  Arguments arguments;
  pb::Job file;
  Job job;
  double timeout = pb::Machine().timeout();
};

absl::StatusOr<Request> ReadRequest(int argc, const char* const* argv, Console& console) {
  Request request;
  TESSERA_ASSIGN_OR_RETURN(request.arguments, ParseArguments(argc, argv));
  const Arguments& arguments = request.arguments;
  if (!arguments.help.empty()) return request;
  TESSERA_RETURN_IF_ERROR(console.SetVerbosity(arguments.Last("--verbosity", "info")));
  if ((arguments.command & (kPlan | kInit | kStatus | kExport)) == 0) CatchStopSignals();
  if ((arguments.command & kReadingCommands) == 0) return request;
  if (arguments.Has("JOB")) {
    TESSERA_ASSIGN_OR_RETURN(const std::string text,
                             ReadSettingsFile(*OpenFileSystem(), arguments.Last("JOB"), kMostJobBytes));
    TESSERA_ASSIGN_OR_RETURN(request.file, ParseJob(text, arguments.Last("JOB")));
  }
  TESSERA_ASSIGN_OR_RETURN(const pb::Job job, ApplyFlags(arguments, request.file));
  TESSERA_RETURN_IF_ERROR(ValidateRanks(job.machine()));
  TESSERA_ASSIGN_OR_RETURN(request.job, FromPublic(Job::Parse(PrintMessage(job))));
  request.timeout = job.machine().timeout();
  return request;
}

absl::Status Serve(const Request& request, Cluster& cluster, Console& console) {
  if (request.arguments.command != kTune) return RunCommand(request.arguments, request.job, cluster, console);
  if (cluster.size() > 1) {
    return BadJob(
        "tessera tune starts its trials itself. Run it alone, and give mpirun or srun as --launcher");
  }
  return RunTune(request.arguments, request.file, console);
}

int Tell(const absl::Status& status, Console& console) {
  if (!status.ok()) console.Error(std::string(status.message()));
  return ExitCode(status);
}

int Leave(const Status& status, double timeout, Cluster& cluster, Console& console) {
  // The rank that tells ends this one, unless it has died since.
  if (!cluster.should_tell_failure()) std::this_thread::sleep_for(std::chrono::seconds(10));
  const int code = Tell(FromPublic(status), console);
  if (cluster.size() == 1) return code;
  const double seconds_to_end = code == 0 ? timeout : 1;
  const Watchdog watchdog([&, ticks = 0]() mutable {
    if (++ticks * Watchdog::kSecondsPerTick >= seconds_to_end) std::_Exit(code);
  });
  return std::max(code, Tell(FromPublic(cluster.Leave(code)), console));
}

int Run(int argc, const char* const* argv, Console& console) try {
  const absl::StatusOr<Request> request = ReadRequest(argc, argv, console);
  const double timeout = request.ok() ? request->timeout : Request().timeout;
  // Also after a mistake, which the other ranks must hear of.
  const bool has_ranks =
      (!request.ok() || request->arguments.help.empty()) &&
      std::ranges::any_of(kCommands, [&](const CommandInfo& each) {
        return (each.command & kReadingCommands) != 0 && argc > 1 && std::string_view(argv[1]) == each.name;
      });
  StatusOr<Cluster> cluster =
      (has_ranks ? Cluster::Join : Cluster::JoinIfLaunchedDirectly)(timeout, console.Callbacks().on_hang);
  if (!cluster.ok()) return Tell(FromPublic(cluster.status()), console);
  // Every failure goes through the cluster, so that it is told once.
  Status status = cluster->Agree(ToPublic(request.status()));
  if (status.ok()) status = cluster->Agree(ToPublic(Serve(*request, *cluster, console)));
  return Leave(status, timeout, *cluster, console);
} catch (const std::exception& error) {
  return Tell(FailureOf(error), console);
}

}  // namespace
}  // namespace tessera::engine::cli

int main(int argc, char** argv) {
  tessera::engine::cli::TraceFatalSignals(argv[0]);
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, and says why.
  tessera::engine::cli::Console console;
  return tessera::engine::cli::Run(argc, argv, console);
}
