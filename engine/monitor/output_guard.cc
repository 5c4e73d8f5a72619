#include "engine/monitor/output_guard.h"

#include <filesystem>
#include <set>

#include "engine/checkpoint/export_file.h"
#include "engine/monitor/job_files.h"

namespace tessera::engine {
namespace {

absl::Status Refuse(const std::string& out, const char* what) {
  return BadJob("--out %s would replace %s; choose another name", out, what);
}

// Also where a link leads to no file yet.
std::string WithoutLinks(const std::string& name) {
  constexpr int kMostLinks = 40;
  std::filesystem::path path = name;
  std::error_code error;
  for (int i = 0; i < kMostLinks && std::filesystem::is_symlink(path, error); ++i)
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  return path;
}

}  // namespace

absl::Status CheckIsNoModelFile(FileSystem& file_system, const std::string& out) {
  for (const std::string& path : {out, IsUrl(out) ? out : WithoutLinks(out)}) {
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    const std::string name = path.substr(folder.size());
    const auto has = [&](const std::string& file) {
      return file_system.Stat(folder + file).value_or(FileInfo()).kind == FileInfo::Kind::kFile;
    };
    const auto has_checkpoint = [&] { return has(kNewestManifestName); };
    const auto has_job = [&] { return has_checkpoint() || has(kLockName); };
    const bool is_of_export = name == kExportWeightsName || name == kExportFeaturesName;
    if ((IsCheckpointName(name) && (has(name) || has_job() || has(kExportWeightsName))) ||
        (is_of_export && has(kExportWeightsName))) {
      return Refuse(out, "a file of a model");
    }
    const std::set<std::string> records = {kSummaryName, kReportName,     kMetricsName, kLockName,
                                           kSearchName,  kTrialsLockName, kBestJobName, kTrialName};
    if (records.contains(name) && has_job()) return Refuse(out, "a file of a job");
  }
  return absl::OkStatus();
}

absl::Status CheckIsNotOfModel(FileSystem& file_system, const std::string& out, const SavedModel& saved) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo replaced, file_system.Stat(out));
  if (replaced.kind != FileInfo::Kind::kFile) return absl::OkStatus();
  std::vector<std::string> parts = {saved.path};
  for (const std::string& name : file_system.List(saved.directory).value_or(std::vector<std::string>())) {
    if (IsCheckpointName(name)) parts.push_back(JoinPath(saved.directory, name));
  }
  TESSERA_RETURN_IF_ERROR(CheckIsNoneOf(file_system, out, parts, "a file of the model"));

  // Globs are left out, since they may have come to match an earlier result.
  const pb::Job& job = saved.manifest.job();
  std::vector<std::string> sources;
  for (const auto* paths :
       {&job.input().train_files(), &job.input().eval_files(), &job.features().ip_ranges()})
    sources.insert(sources.end(), paths->begin(), paths->end());
  for (const pb::FileFingerprint& print : saved.manifest.training().files()) {
    if (print.size() == replaced.size) sources.push_back(print.path());
  }
  return CheckIsNoneOf(file_system, out, sources, "an input file of the model's training");
}

absl::Status CheckIsNoneOf(FileSystem& file_system, const std::string& out,
                           std::span<const std::string> paths, const char* what) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo replaced, file_system.Stat(out));
  if (replaced.identity.empty()) return absl::OkStatus();
  for (const std::string& path : paths) {
    // A store that has nothing to do with the output is not asked.
    if (IsUrl(path) != IsUrl(out)) continue;
    const FileInfo info = file_system.Stat(path == "-" ? "/dev/stdin" : path).value_or(FileInfo());
    if (info.identity == replaced.identity) return Refuse(out, what);
  }
  return absl::OkStatus();
}

}  // namespace tessera::engine
