#include "engine/data/table_folders.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

#include "engine/base/reason.h"
#include "engine/base/text.h"
#include "engine/io/side_by_side.h"

namespace tessera::engine {
namespace {

// Empty for a folder that is no table's top.
absl::StatusOr<std::string> KindOfTable(FileSystem& file_system, const std::string& folder) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo delta, file_system.Stat(JoinPath(folder, "_delta_log")));
  if (delta.kind == FileInfo::Kind::kDirectory) return "a Delta";
  TESSERA_ASSIGN_OR_RETURN(const FileInfo hudi,
                           file_system.Stat(JoinPath(folder, ".hoodie/hoodie.properties")));
  if (hudi.kind == FileInfo::Kind::kFile) return "a Hudi";
  TESSERA_ASSIGN_OR_RETURN(const FileInfo iceberg, file_system.Stat(JoinPath(folder, "metadata")));
  if (iceberg.kind != FileInfo::Kind::kDirectory) return "";
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           file_system.List(JoinPath(folder, "metadata")));
  const auto is_a_version = [](const std::string& name) {
    return MatchesGlob("v[0-9]*.metadata.json*", name) || MatchesGlob("[0-9]*.metadata.json*", name);
  };
  return std::ranges::any_of(names, is_a_version) ? "an Iceberg" : "";
}

// Without links and dots, so that its start spells the folders above it.
std::string RealFolder(const std::string& folder) {
  std::error_code ignored;
  return IsUrl(folder) ? folder : std::filesystem::canonical(folder.empty() ? "." : folder, ignored).string();
}

// The file itself, unless it is a link.
std::string LinkTarget(const std::string& file) {
  std::error_code error;
  if (IsUrl(file) || !std::filesystem::is_symlink(file, error)) return file;
  const std::string target = std::filesystem::canonical(file, error);
  return error ? file : target;
}

// Empty above the root or a bucket.
std::string FolderAbove(const std::string& folder) {
  const size_t last = folder.find_last_not_of('/');
  if (last == std::string::npos) return "";
  const std::string above = folder.substr(0, folder.rfind('/', last) + 1);
  return above.ends_with("://") ? "" : above;
}

}  // namespace

absl::Status RefuseTables(FileSystem& file_system, std::span<const std::string> files) {
  std::set<std::string> spellings;
  std::set<std::string> checked;
  std::vector<std::pair<std::string, const std::string*>> folders;  // Each with a file below it.
  for (const std::string& file : files) {
    const std::string target = LinkTarget(file);
    const auto [spelling, is_new] = spellings.insert(target.substr(0, target.rfind('/') + 1));
    if (!is_new) continue;
    for (std::string folder = RealFolder(*spelling);
         !folder.empty() && checked.insert(JoinPath(folder, "")).second; folder = FolderAbove(folder)) {
      folders.emplace_back(folder, &file);
    }
  }
  return AskSideBySide(folders.size(), std::ranges::any_of(files, IsUrl), [&](size_t i) {
    const auto& [folder, file] = folders[i];
    const absl::StatusOr<std::string> kind = KindOfTable(file_system, folder);
    // Users often may see nothing above their own folder.
    if (ReasonOf(kind.status()) == Reason::kPermissionDenied) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(kind.status());
    if (kind->empty()) return absl::OkStatus();
    return BadData(
        "%s is %s table, whose files, such as %s, also hold deleted rows; save its rows elsewhere as plain "
        "Parquet",
        folder, *kind, *file);
  });
}

}  // namespace tessera::engine
