#include "engine/comm/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <ranges>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "engine/base/status.h"
#include "engine/base/watchdog.h"
#include "kernels/plugin.h"

namespace tessera::engine {
namespace {

// Empty if it is not set.
std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets the environment.
  return value != nullptr ? value : "";
}

int64_t NumberIn(const char* name, int64_t otherwise) {
  int64_t number = 0;
  return absl::SimpleAtoi(Variable(name), &number) ? number : otherwise;
}

// The entries of a process's "cmdline" or "environ"; none where they may not be read.
std::vector<std::string> ListOf(int64_t process, const char* name) {
  std::vector<std::string> entries;
  std::ifstream file(absl::StrFormat("/proc/%d/%s", process, name));
  for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
  return entries;
}

// 0 if it has none in sight.
int64_t ParentOf(int64_t process) {
  std::ifstream file(absl::StrFormat("/proc/%d/status", process));
  int64_t parent = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("PPid:") && absl::SimpleAtoi(line.substr(5), &parent)) return parent;
  }
  return 0;
}

// The process that Slurm started, if it is this one or an ancestor; otherwise 0.
int64_t SlurmTask() {
  const int64_t task = NumberIn("SLURM_TASK_PID", 0);
  int64_t process = getpid();
  while (process != 0 && process != task) process = ParentOf(process);
  return process;
}

// The script has a fixed name. Once it has replaced itself, only the title of its slurmstepd tells.
bool IsBatchScript(int64_t task) {
  return std::ranges::any_of(ListOf(task, "cmdline"),
                             [](const std::string& word) { return word.ends_with("/slurm_script"); }) ||
         std::ranges::any_of(ListOf(ParentOf(task), "cmdline"), [](const std::string& word) {
           return word.starts_with("slurmstepd") && absl::StrContains(word, ".batch");
         });
}

// Whether someone at the task's terminal started this process, so that the other tasks run nothing like it.
bool IsTypedAt(int64_t task) {
  std::error_code ignored;
  const std::filesystem::path input =
      std::filesystem::read_symlink(absl::StrFormat("/proc/%d/fd/0", task), ignored);
  if (task == getpid() || input.parent_path() != "/dev/pts") return false;
  // A script is named among its interpreter's arguments, and keeps its commands in its own process group.
  const std::vector<std::string> words = ListOf(task, "cmdline");
  const bool is_script = std::ranges::any_of(words | std::views::drop(1),
                                             [](const std::string& word) { return !word.starts_with('-'); });
  return !is_script || getpgid(static_cast<pid_t>(task)) != getpgrp();
}

// Where the task is no ancestor. Below tmux it is still in sight. A container hides it, and one that was
// started from the prompt has its terminal.
bool HasLeftItsTask() {
  std::error_code ignored;
  return std::filesystem::exists("/proc/" + Variable("SLURM_TASK_PID"), ignored) ||
         std::ifstream("/dev/tty").is_open();
}

// A step's variables are inherited by all that starts from it: commands at its prompt, batch scripts, and
// other steps, which get new values for all but SLURM_PTY_PORT.
bool HasOnlyInheritedAStep() {
  constexpr int64_t kFirstSpecialStep = 0xFFFFFFF0;  // Such as the shell of salloc.
  if (NumberIn("SLURM_STEP_ID", 0) >= kFirstSpecialStep) return true;
  if (NumberIn("SLURM_PROCID", 0) != 0) return false;
  const int64_t task = SlurmTask();
  if (task != 0 && IsBatchScript(task)) return true;
  return !Variable("SLURM_PTY_PORT").empty() && (task == 0 ? HasLeftItsTask() : IsTypedAt(task));
}

struct Launch {
  int processes = 1;
  const char* variable = "";
};

// Open MPI's, MPICH's or srun's. A batch script has SLURM_NTASKS too, which says only what it may start.
Launch FindLaunch() {
  const auto told_by = [](const char* name) { return Launch{static_cast<int>(NumberIn(name, 0)), name}; };
  if (const Launch launch = told_by("OMPI_COMM_WORLD_SIZE"); launch.processes > 0) return launch;
  // srun --mpi=pmi2 sets PMI_SIZE too, but only MPICH's mpirun sets this.
  if (Variable("MPI_LOCALRANKID").empty() && HasOnlyInheritedAStep()) return {};
  for (const char* name : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const Launch launch = told_by(name); launch.processes > 0) return launch;
  }
  return {};
}

// torchrun and its like start processes that only PyTorch can join. Scripts for srun and mpirun often export
// the same variables, which does no harm.
absl::Status RefuseTorchrun(int launched) {
  const int64_t world = NumberIn("WORLD_SIZE", 1);
  const bool is_torchrun = !Variable("TORCHELASTIC_RUN_ID").empty();
  const bool is_like_it = launched == 1 && !(Variable("RANK") + Variable("LOCAL_RANK")).empty();
  if (world <= 1 || world == launched || !(is_torchrun || is_like_it)) return absl::OkStatus();
  return BadJob(
      "torchrun, or a launcher like it, started %d processes (WORLD_SIZE), each of which would run the whole "
      "job alone. Start several with mpirun or srun, or one with `machine.ranks=%d`. For a job of its own in "
      "this process, set WORLD_SIZE=1",
      world, world);
}

}  // namespace

bool IsLaunchedItself() {
  const Launch launch = FindLaunch();
  return launch.processes > 1 &&
         std::ranges::count(ListOf(getppid(), "environ"),
                            absl::StrFormat("%s=%d", launch.variable, launch.processes)) == 0;
}

absl::StatusOr<std::unique_ptr<ProcessLink>> JoinLaunchedProcesses(double timeout_seconds,
                                                                   Reporter& reporter) {
  const int launched = FindLaunch().processes;
  TESSERA_RETURN_IF_ERROR(RefuseTorchrun(launched));
  if (launched <= 1) return nullptr;
  const auto start = LoadPlugin<decltype(TesseraStartMpi)>(kMpiPlugin, "TesseraStartMpi");
  if (!start.ok()) {
    return RunFailure("a launcher started %d processes, but %s", launched, start.status().message());
  }

  constexpr double kLeastSeconds = 10;  // Starting takes seconds on a busy host.
  const double seconds = std::max(timeout_seconds, kLeastSeconds);
  absl::StatusOr<std::unique_ptr<ProcessLink>> link;
  {
    const Watchdog watchdog([&, ticks = 0]() mutable {
      if (++ticks * Watchdog::kSecondsPerTick < seconds) return;
      reporter.GiveUp(
          RunFailure("MPI has not started after %g s (`machine.timeout`): one of the %d processes is missing "
                     "or out of reach",
                     seconds, launched));
    });
    (*start)(&link);
  }
  if (link.ok() && (*link)->ranks() != launched) {
    return RunFailure(
        "a launcher started %d processes, but MPI joins %d. Use the mpirun of the MPI that Tessera was built "
        "with, or give srun the matching --mpi, such as --mpi=pmix. For a job of its own in this process, "
        "set OMPI_COMM_WORLD_SIZE=1",
        launched, (*link)->ranks());
  }
  return link;
}

}  // namespace tessera::engine
