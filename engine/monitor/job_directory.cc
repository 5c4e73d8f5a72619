#include "engine/monitor/job_directory.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "engine/base/status.h"
#include "engine/base/stopwatch.h"
#include "engine/checkpoint/export_file.h"
#include "engine/checkpoint/manifest.h"
#include "engine/io/output_file.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/job_status.h"
#include "engine/monitor/metrics_log.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Those of `whole`, and the drafts of those and of `drafts`.
absl::Status RemoveNamed(FileSystem& file_system, const std::string& directory,
                         const std::set<std::string>& whole, const std::set<std::string>& drafts) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(directory));
  if (info.kind != FileInfo::Kind::kDirectory) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  for (const std::string& name : names) {
    const std::string finished = WithoutDraftSuffix(name);
    if (whole.contains(finished) || (finished != name && drafts.contains(finished))) {
      TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, name)));
    }
  }
  return absl::OkStatus();
}

// Where no job has been, a file with one of a job's names is the user's.
absl::Status CheckNothingIsInTheWay(const std::string& directory, const std::vector<std::string>& names) {
  const auto is_from_a_job = [](const std::string& name) {
    return name == kLockName || (name.starts_with("model-") && name.ends_with(".rank0.bin"));
  };
  if (std::any_of(names.begin(), names.end(), is_from_a_job)) return absl::OkStatus();
  for (const std::string& name : names) {
    const std::string path = JoinPath(directory, name);
    if (name == kSummaryName || name == kReportName || name == kMetricsName || name == kExportWeightsName ||
        path == ManifestPath(directory) || path == BestManifestPath(directory)) {
      return BadJob("%s is not a job's, and this one would replace it. Move it, or use another `job_dir`",
                    path);
    }
  }
  return absl::OkStatus();
}

// Of a job whose lock does not show. Watches for a change, since it may just have been killed.
bool HasLiveHeartbeat(FileSystem& file_system, const std::string& directory) {
  if (IsUrl(directory) || !HasHeartbeatElsewhere(file_system, directory)) return false;
  const std::string path = HeartbeatPath(directory, 0);
  const absl::StatusOr<std::string> first = ReadWholeFile(file_system, path);
  const auto is_running = [&](const std::string& folder) {
    return file_system.Stat(JoinPath(folder, kReserveName)).value_or(FileInfo()).kind ==
           FileInfo::Kind::kFile;
  };
  if (!first.ok() || !(is_running(directory) || is_running(JoinPath(directory, kRestartFolder))))
    return false;
  constexpr double kSecondsToWatch = 3;
  for (const Stopwatch watch; watch.seconds() < kSecondsToWatch;
       std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    if (ReadWholeFile(file_system, path) != first) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> LockJobDirectory(FileSystem& file_system,
                                                           const std::string& directory, Reporter& reporter) {
  TESSERA_RETURN_IF_ERROR(file_system.CreateDirectories(directory));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  TESSERA_RETURN_IF_ERROR(CheckNothingIsInTheWay(directory, names));
  const auto is_claim = [](const std::string& name) {
    return name.starts_with(std::string(kLockName) + ".");
  };
  if (IsUrl(directory) && std::ranges::any_of(names, is_claim)) {
    reporter.Note({"waiting", "Waiting up to half a minute, to see whether the last job in " + directory +
                                  " is still alive"});
  }
  if (!HasLiveHeartbeat(file_system, directory)) {
    absl::StatusOr<std::unique_ptr<FileLock>> lock = file_system.Lock(JoinPath(directory, kLockName));
    if (!lock.ok() || *lock != nullptr) return lock;
  }
  return BadJob(
      "another job is running in %s, and `tessera status` says where. Stop it, or use another `job_dir`",
      directory);
}

absl::Status ForgetHeartbeats(FileSystem& file_system, const std::string& directory) {
  std::set<std::string> names;
  for (int rank = 0; rank < kMaxRanks; ++rank) names.insert(HeartbeatName(rank));
  return RemoveNamed(file_system, JoinPath(directory, kHeartbeatFolder), names, {});
}

absl::Status ForgetOutcome(FileSystem& file_system, const std::string& directory) {
  return RemoveNamed(file_system, directory, {kSummaryName, kReportName}, {kMetricsName});
}

absl::Status RemoveRecords(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(directory));
  if (info.kind != FileInfo::Kind::kDirectory) return absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(ForgetOutcome(file_system, directory));
  TESSERA_RETURN_IF_ERROR(ForgetHeartbeats(file_system, directory));
  TESSERA_RETURN_IF_ERROR(MetricsLog::Remove(file_system, directory));
  RemoveIfEmpty(JoinPath(directory, kHeartbeatFolder));
  RemoveIfEmpty(directory);
  return absl::OkStatus();
}

}  // namespace tessera::engine
