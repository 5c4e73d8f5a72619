#include "tools/tune/trial_folder.h"

#include <filesystem>
#include <set>

#include "engine/checkpoint/manifest.h"
#include "engine/monitor/job_directory.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/metrics_log.h"

namespace tessera::engine {
namespace {

absl::Status LinkFile(const std::string& from, const std::string& to) {
  const std::string draft = to + kDraftSuffix + "1";
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().Remove(draft));
  std::error_code error;
  std::filesystem::create_hard_link(from, draft, error);
  if (error) std::filesystem::copy_file(from, draft, error);
  if (!error) std::filesystem::rename(draft, to, error);
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().Remove(draft));  // Also if both were one file already.
  return error ? RunFailure("cannot copy %s to %s: %s", from, to, error.message()) : absl::OkStatus();
}

// Under generations that `to` has not used, so that no name ever stands for two files.
absl::Status CopyCheckpoints(const std::string& from, const std::string& to) {
  FileSystem& files = LocalFileSystem();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListManifests(files, from));
  if (paths.empty()) return RemoveCheckpoints(files, to);
  TESSERA_ASSIGN_OR_RETURN(const uint64_t first, NextGeneration(files, to));
  std::set<std::string> linked;
  for (auto path = paths.rbegin(); path != paths.rend(); ++path) {  // The newest has the last word.
    TESSERA_ASSIGN_OR_RETURN(SavedModel saved, OpenManifest(files, *path));
    pb::Manifest& manifest = saved.manifest;
    std::vector<std::string> names;  // Before, and then after.
    const auto list = [&](const pb::Section& section) { names.push_back(section.file()); };
    ForEachSection(manifest, list);
    Renumber(manifest, first - 1);
    ForEachSection(manifest, list);
    for (size_t i = 0, count = names.size() / 2; i < count; ++i) {
      if (IsCheckpointName(names[i]) && linked.insert(names[i]).second)
        TESSERA_RETURN_IF_ERROR(LinkFile(JoinPath(from, names[i]), JoinPath(to, names[count + i])));
    }
    TESSERA_RETURN_IF_ERROR(*path == paths[0] ? CommitManifest(files, to, manifest)
                                              : WriteWholeFile(files, ManifestPath(to, manifest.generation()),
                                                               PrintManifest(manifest)));
  }
  return absl::OkStatus();
}

absl::Status CopyRecords(const std::string& from, const std::string& to) {
  FileSystem& files = LocalFileSystem();
  TESSERA_RETURN_IF_ERROR(files.CreateDirectories(to));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(from));
  for (const std::string& name : names) {
    if (name == kBoardFolder || name == kHeartbeatFolder) {
      TESSERA_RETURN_IF_ERROR(CopyRecords(JoinPath(from, name), JoinPath(to, name)));
      continue;
    }
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, files.Stat(JoinPath(from, name)));
    if (info.kind == FileInfo::Kind::kFile && !IsCheckpointName(name) && name != kTrialName &&
        WithoutDraftSuffix(name) == name)
      TESSERA_RETURN_IF_ERROR(LinkFile(JoinPath(from, name), JoinPath(to, name)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CopyTrialFolder(const std::string& from, const std::string& to) {
  FileSystem& files = LocalFileSystem();
  TESSERA_RETURN_IF_ERROR(files.CreateDirectories(to));
  TESSERA_RETURN_IF_ERROR(files.Remove(JoinPath(to, kTrialName)));
  TESSERA_RETURN_IF_ERROR(CopyCheckpoints(from, to));
  TESSERA_RETURN_IF_ERROR(ForgetHeartbeats(files, to));
  TESSERA_RETURN_IF_ERROR(MetricsLog::Remove(files, to));
  TESSERA_RETURN_IF_ERROR(CopyRecords(from, to));
  return LinkFile(JoinPath(from, kTrialName), JoinPath(to, kTrialName));
}

absl::Status RemoveTrialFolder(const std::string& folder) {
  FileSystem& files = LocalFileSystem();
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, files.Stat(folder));
  if (info.kind != FileInfo::Kind::kDirectory) return absl::OkStatus();
  for (const char* name :
       {kTrialName, kTrialJobName, kTrialPlanName, kTrialOutputName, kTrialLogName, kLockName})
    TESSERA_RETURN_IF_ERROR(files.Remove(JoinPath(folder, name)));
  TESSERA_RETURN_IF_ERROR(RemoveCheckpoints(files, folder));
  return RemoveRecords(files, folder);
}

}  // namespace tessera::engine
