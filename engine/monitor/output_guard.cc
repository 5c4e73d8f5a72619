#include "engine/monitor/output_guard.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/reason.h"
#include "engine/checkpoint/export_file.h"
#include "engine/io/byte_stream.h"
#include "engine/io/object_store.h"
#include "engine/io/side_by_side.h"
#include "engine/monitor/job_files.h"
#include "engine/spec/job_fields.h"

namespace tessera::engine {
namespace {

constexpr const char* kTrainingInput = "an input file of the model's training";

absl::Status Refuse(const std::string& out, const char* what) {
  return BadJob("%s (`PredictionOutput::path`) would replace %s; choose another name", out, what);
}

// What is damaged or missing needs no guard, but what could not be asked for may. Users often may not see the
// files that another's job was trained on.
absl::Status FaultOf(const absl::Status& status) {
  return absl::IsInternal(status) && ReasonOf(status) != Reason::kPermissionDenied ? status
                                                                                   : absl::OkStatus();
}

// Empty for a local path.
std::string BucketOf(const std::string& path) {
  return IsUrl(path) ? StoreUrl::Parse(path).value_or(StoreUrl()).Of("") : "";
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

// The names in its first line, if it is delimited text.
absl::StatusOr<std::set<std::string>> HeaderOf(FileSystem& file_system, const std::string& path) {
  std::string start(size_t{256} << 10, '\0');
  const auto stream = ByteStream::Open(file_system, path);
  const absl::StatusOr<size_t> size = stream.ok() ? (*stream)->Read(start) : stream.status();
  TESSERA_RETURN_IF_ERROR(FaultOf(size.status()));
  start.resize(size.value_or(0));
  start.resize(std::min(start.size(), start.find_first_of("\r\n")));
  std::set<std::string> names;
  for (const absl::string_view name :
       absl::StrSplit(absl::StripPrefix(start, "\xEF\xBB\xBF"), absl::ByAnyChar(",;|\t\"\x01")))
    names.emplace(absl::StripAsciiWhitespace(name));
  return names;
}

// The paths in a manifest may be relative to another working directory, so this also goes by names and
// contents.
absl::Status CheckIsNotTrainingData(FileSystem& file_system, const std::string& out, uint64_t size,
                                    const pb::Manifest& manifest) {
  TESSERA_ASSIGN_OR_RETURN(const std::set<std::string> header, HeaderOf(file_system, out));
  // A folder or a glob may have come to match an earlier result.
  if (size == 0 || header.contains("prediction")) return absl::OkStatus();
  const pb::Job& job = manifest.job();
  for (const auto* patterns : {&job.input().train_files(), &job.input().eval_files()}) {
    for (const std::string& pattern : *patterns) {
      if (BucketOf(pattern) != BucketOf(out)) continue;
      const auto paths = ExpandPaths(file_system, {&pattern, 1});
      TESSERA_RETURN_IF_ERROR(paths.ok() ? CheckIsNoneOf(file_system, out, *paths, kTrainingInput)
                                         : FaultOf(paths.status()));
    }
  }
  const auto is_it = [&](const pb::FileFingerprint& print) {
    return print.size() == size &&
           std::filesystem::path(print.path()).filename() == std::filesystem::path(out).filename();
  };
  if (std::ranges::any_of(manifest.training().files(), is_it)) return Refuse(out, kTrainingInput);
  if (header.size() > 1 && !job.label().column().empty() && header.contains(job.label().column()))
    return Refuse(out, "data with the model's label column");
  return absl::OkStatus();
}

absl::Status CheckIsNoJobFile(FileSystem& file_system, const std::string& out, uint64_t size) {
  constexpr uint64_t kLargest = 4 << 20;
  if (size > kLargest) return absl::OkStatus();
  const absl::StatusOr<std::string> text = ReadWholeFile(file_system, out);
  if (!text.ok()) return FaultOf(text.status());
  const absl::StatusOr<pb::Job> job = ParseJob(*text, out);
  return job.ok() && job->ByteSizeLong() > 0 ? Refuse(out, "a job file") : absl::OkStatus();
}

}  // namespace

absl::Status CheckIsNoModelFile(FileSystem& file_system, const std::string& out) {
  for (const std::string& path : {out, IsUrl(out) ? out : WithoutLinks(out)}) {
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    const std::string name = path.substr(folder.size());
    absl::Status fault;
    const auto has = [&](const std::string& file) {
      const absl::StatusOr<FileInfo> info = file_system.Stat(folder + file);
      fault.Update(info.status());
      return info.ok() && info->kind == FileInfo::Kind::kFile;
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
    TESSERA_RETURN_IF_ERROR(fault);
  }
  return absl::OkStatus();
}

absl::Status CheckIsNotOfModel(FileSystem& file_system, const std::string& out, const SavedModel& saved) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo replaced, file_system.Stat(out));
  if (replaced.kind != FileInfo::Kind::kFile) return absl::OkStatus();
  std::vector<std::string> parts = {saved.path};
  const absl::StatusOr<std::vector<std::string>> names = file_system.List(saved.directory);
  TESSERA_RETURN_IF_ERROR(FaultOf(names.status()));
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    if (IsCheckpointName(name)) parts.push_back(JoinPath(saved.directory, name));
  }
  TESSERA_RETURN_IF_ERROR(CheckIsNoneOf(file_system, out, parts, "a file of the model"));

  const pb::Job& job = saved.manifest.job();
  std::vector<std::string> sources;
  for (const auto* paths :
       {&job.input().train_files(), &job.input().eval_files(), &job.features().ip_ranges()})
    sources.insert(sources.end(), paths->begin(), paths->end());
  for (const pb::FileFingerprint& print : saved.manifest.training().files()) {
    if (print.size() == replaced.size) sources.push_back(print.path());
  }
  TESSERA_RETURN_IF_ERROR(CheckIsNoneOf(file_system, out, sources, kTrainingInput));
  TESSERA_RETURN_IF_ERROR(CheckIsNoJobFile(file_system, out, replaced.size));
  return CheckIsNotTrainingData(file_system, out, replaced.size, saved.manifest);
}

absl::Status CheckIsNoneOf(FileSystem& file_system, const std::string& out,
                           std::span<const std::string> paths, const char* what) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo replaced, file_system.Stat(out));
  if (replaced.identity.empty()) return absl::OkStatus();
  return AskSideBySide(paths.size(), IsUrl(out), [&](size_t i) {
    const std::string& path = paths[i];
    // A store that has nothing to do with the output is not asked.
    if (BucketOf(path) != BucketOf(out)) return absl::OkStatus();
    const absl::StatusOr<FileInfo> info = file_system.Stat(path == "-" ? "/dev/stdin" : path);
    if (!info.ok()) return FaultOf(info.status());
    return info->identity == replaced.identity ? Refuse(out, what) : absl::OkStatus();
  });
}

}  // namespace tessera::engine
