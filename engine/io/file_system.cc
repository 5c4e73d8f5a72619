#include "engine/io/file_system.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"

namespace tessera::engine {
namespace {

constexpr const char* kWildcards = "*?[{";

// What jobs, searches and exports write. None is in a format that rows come in, so no data goes with them.
constexpr std::array kOwnFiles = {"*.txtpb",           "model-*.rank*.bin", "job.lock*",
                                  "trials.lock",       "summary.json",      "report.html",
                                  "metrics.jsonl",     "rank*.json",        "events.out.tfevents.*",
                                  "model.safetensors", "features.json"};
// These names may be a user's too, unless the search's lock lies beside them.
constexpr std::array kSearchFolders = {"trials", "trials[.-]*", "best", "best[.-]*"};

bool MatchesAny(std::span<const char* const> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return MatchesGlob(pattern, name); });
}

// It goes by the name first, since a running job may have removed the file by now.
absl::StatusOr<bool> IsOwn(FileSystem& file_system, const std::string& path) {
  const size_t start = path.rfind('/') + 1;
  const std::string name = path.substr(start);
  if (MatchesAny(kOwnFiles, WithoutDraftSuffix(name))) return true;
  if (!MatchesAny(kSearchFolders, name)) return false;
  TESSERA_ASSIGN_OR_RETURN(const FileInfo lock, file_system.Stat(path.substr(0, start) + "trials.lock"));
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  return lock.kind == FileInfo::Kind::kFile && info.kind != FileInfo::Kind::kFile;
}

// A glob may reach into a search's folders.
absl::StatusOr<std::vector<std::string>> MatchOthers(FileSystem& file_system, const std::string& pattern) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> matches, file_system.Glob(pattern));
  std::vector<std::string> others;
  for (std::string& path : matches) {
    bool is_own = false;
    for (size_t end = pattern.find_first_of(kWildcards); !is_own && end != std::string::npos;) {
      end = path.find('/', end + 1);
      TESSERA_ASSIGN_OR_RETURN(is_own, IsOwn(file_system, path.substr(0, end)));
    }
    if (!is_own) others.push_back(std::move(path));
  }
  return others;
}

absl::Status AddFiles(FileSystem& file_system, const std::string& path, std::vector<std::string>& files) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  switch (info.kind) {
    case FileInfo::Kind::kMissing:
      return BadJob("%s: no such file or directory", path);
    case FileInfo::Kind::kOther:
      return BadJob("%s is a pipe or a device; input is read more than once, so save it to a file first",
                    path);
    case FileInfo::Kind::kFile:
      files.push_back(path);
      return absl::OkStatus();
    case FileInfo::Kind::kDirectory:
      break;
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(path));
  for (const std::string& name : names) {
    if (name[0] == '.' || name[0] == '_') continue;
    const std::string entry = JoinPath(path, name);
    TESSERA_ASSIGN_OR_RETURN(const bool is_own, IsOwn(file_system, entry));
    if (!is_own) TESSERA_RETURN_IF_ERROR(AddFiles(file_system, entry, files));
  }
  return absl::OkStatus();
}

}  // namespace

bool IsUrl(std::string_view path) {
  const size_t colon = path.find("://");
  return colon != std::string_view::npos && colon > 0 &&
         std::ranges::all_of(path.substr(0, colon), absl::ascii_isalnum);
}

std::string WithoutDraftSuffix(const std::string& name) {
  const size_t suffix = name.rfind(kDraftSuffix);
  if (suffix == std::string::npos) return name;
  const std::string number = name.substr(suffix + std::strlen(kDraftSuffix));
  return !number.empty() && std::ranges::all_of(number, absl::ascii_isdigit) ? name.substr(0, suffix) : name;
}

std::string JoinPath(const std::string& directory, const std::string& name) {
  return directory + (directory.ends_with('/') ? "" : "/") + name;
}

absl::StatusOr<std::string> ReadWholeFile(FileSystem& file_system, const std::string& path) {
  constexpr uint64_t kLargest = uint64_t{256} << 20;
  constexpr int kMostAttempts = 5;
  TESSERA_ASSIGN_OR_RETURN(FileInfo info, file_system.Stat(path));
  for (int attempt = 1;; ++attempt) {
    if (info.kind == FileInfo::Kind::kMissing) return BadJob("%s: no such file", path);
    if (info.kind != FileInfo::Kind::kFile) return BadJob("%s is not a regular file", path);
    if (info.size > kLargest) {
      return BadJob("%s has %d bytes, too many for a job or a manifest", path, info.size);
    }
    TESSERA_ASSIGN_OR_RETURN(const auto file, file_system.Open(path));
    std::string bytes(info.size, '\0');
    const absl::StatusOr<size_t> size = file->ReadAt(0, bytes);
    // A running job may have replaced it since its size was asked for.
    TESSERA_ASSIGN_OR_RETURN(info, file_system.Stat(path));
    if (info.size != bytes.size() && attempt < kMostAttempts) continue;
    TESSERA_RETURN_IF_ERROR(size.status());
    bytes.resize(*size);
    return bytes;
  }
}

absl::Status WriteWholeFile(FileSystem& file_system, const std::string& path, std::string_view bytes) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, file_system.Create(path));
  TESSERA_RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::StatusOr<std::vector<std::string>> ExpandPaths(FileSystem& file_system,
                                                     std::span<const std::string> patterns) {
  std::vector<std::string> files;
  for (const std::string& pattern : patterns) {
    const size_t before = files.size();
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(pattern));
    std::vector<std::string> paths = {pattern};
    if (info.kind == FileInfo::Kind::kMissing && pattern.find_first_of(kWildcards) != std::string::npos) {
      TESSERA_ASSIGN_OR_RETURN(paths, MatchOthers(file_system, pattern));
    }
    for (const std::string& path : paths) TESSERA_RETURN_IF_ERROR(AddFiles(file_system, path, files));
    if (files.size() == before) return BadJob("%s matches no file", pattern);
  }
  return files;
}

}  // namespace tessera::engine
