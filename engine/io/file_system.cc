#include "engine/io/file_system.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "engine/io/input_paths.h"
#include "engine/io/side_by_side.h"

namespace tessera::engine {

absl::Status TakenOver(const std::string& lock) {
  return RunFailure(
      "another job has taken over %s while this one was paused or cut off from it, so this one writes no "
      "more there. `tessera status` tells of the other",
      lock);
}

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
  std::vector<std::vector<FoundFile>> found(patterns.size());
  TESSERA_RETURN_IF_ERROR(
      AskSideBySide(patterns.size(), std::ranges::any_of(patterns, IsUrl), [&](size_t i) -> absl::Status {
        TESSERA_ASSIGN_OR_RETURN(found[i], ExpandPath(file_system, patterns[i], patterns.size() > 1));
        return absl::OkStatus();
      }));
  std::vector<std::string> files;
  for (std::vector<FoundFile>& some : found) {
    for (FoundFile& file : some) files.push_back(std::move(file.path));
  }
  if (files.empty() && !patterns.empty()) return NoFileMatches(patterns[0]);
  return files;
}

}  // namespace tessera::engine
