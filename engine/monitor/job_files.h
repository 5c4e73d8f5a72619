// The names of what a job keeps beside its checkpoints, and how to find them.
#pragma once

#include "absl/strings/str_format.h"
#include "engine/io/file_system.h"

namespace tessera::engine {

inline constexpr const char* kLockName = "job.lock";
inline constexpr const char* kSummaryName = "summary.json";
inline constexpr const char* kReportName = "report.html";
inline constexpr const char* kMetricsName = "metrics.jsonl";
inline constexpr const char* kBoardFolder = "tensorboard";
inline constexpr const char* kHeartbeatFolder = "heartbeats";
// Keeps room for the summary on a disk that fills up, from the start of a run to its end.
inline constexpr const char* kReserveName = "summary.json.partial-0";
// Takes the records of a run that has not replaced the directory's model, so that those of that model stay.
inline constexpr const char* kRestartFolder = "_restart";
// Of a search, whose directory is not a job's.
inline constexpr const char* kSearchName = "search.txtpb";
inline constexpr const char* kTrialsLockName = "trials.lock";
inline constexpr const char* kBestJobName = "best.txtpb";
inline constexpr const char* kTrialName = "trial.txtpb";

inline std::string HeartbeatName(int rank) { return absl::StrFormat("rank%d.json", rank); }
inline std::string HeartbeatPath(const std::string& directory, int rank) {
  return JoinPath(JoinPath(directory, kHeartbeatFolder), HeartbeatName(rank));
}

// No names only if the folder is known not to be there.
inline absl::StatusOr<std::vector<std::string>> ListIfThere(FileSystem& file_system,
                                                            const std::string& folder) {
  absl::StatusOr<std::vector<std::string>> names = file_system.List(folder);
  if (names.ok()) return names;
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(folder));
  return info.kind == FileInfo::Kind::kDirectory ? names : std::vector<std::string>();
}

}  // namespace tessera::engine
