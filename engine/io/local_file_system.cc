#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/reason.h"
#include "engine/io/file_system.h"
#include "engine/io/local_file.h"
#include "engine/io/local_lock.h"

namespace tessera::engine {
namespace {

absl::Status IoError(const char* operation, const std::string& path, int error = errno) {
  const char* const remedy = error == ENOSPC || error == EDQUOT ? "; free some space, or write elsewhere"
                             : error == EFBIG ? "; raise `ulimit -f`, or write to another file system"
                                              : "";
  return WithReason(
      error == EACCES ? Reason::kPermissionDenied : Reason::kOther,
      RunFailure("cannot %s %s: %s%s", operation, path, std::generic_category().message(error), remedy));
}

constexpr const char* kOwnDescriptors = "/proc/self/fd";

// Where a name leads. /dev/stdout and its like lead to a file that is already open.
struct Destination {
  std::string path;
  std::optional<int> descriptor;
};

Destination FollowLinks(const std::string& name) {
  constexpr int kMostLinks = 40;
  std::filesystem::path path = name;
  std::error_code error;
  for (int i = 0; i < kMostLinks && std::filesystem::is_symlink(path, error); ++i) {
    const std::filesystem::path folder = std::filesystem::canonical(path.parent_path() / ".", error);
    if (int number = 0;
        folder.string().starts_with("/proc/") && absl::SimpleAtoi(path.filename().string(), &number)) {
      const bool is_own = folder == std::filesystem::canonical(kOwnDescriptors, error);
      return {path, is_own ? std::optional(number) : std::nullopt};
    }
    path = path.parent_path() / std::filesystem::read_symlink(path, error);
  }
  return {path};
}

std::string FolderOf(const std::string& path) { return std::filesystem::path(path).parent_path() / "."; }

// As far as this process may. Where it cannot keep the group, no other group gets that one's rights.
void CopyPermissions(const std::string& path, const struct stat& status, int descriptor) {
  const bool keeps_group = fchown(descriptor, status.st_uid, status.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), status.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(4096, '\0');
  if (const ssize_t size = getxattr(path.c_str(), kAccessList, list.data(), list.size()); size > 0) {
    fsetxattr(descriptor, kAccessList, list.data(), size, 0);
  } else {
    fremovexattr(descriptor, kAccessList);
  }
  fchmod(descriptor, status.st_mode & (keeps_group ? 0777 : 0707));
}

// Writes to `draft`, and renames that to `path`. Without a draft, it writes in place. Where the file system
// allows, a draft gets its name only once it is whole, so that no kill leaves a part of it.
class LocalWritableFile final : public WritableFile {
 public:
  LocalWritableFile(int descriptor, std::string path, std::string draft = "", bool is_named = true)
      : descriptor_(descriptor), path_(std::move(path)), draft_(std::move(draft)), is_named_(is_named) {
    if (!draft_.empty()) getrlimit(RLIMIT_FSIZE, &size_limit_);
  }
  ~LocalWritableFile() override {
    close(descriptor_);
    if (!draft_.empty() && is_named_) unlink(draft_.c_str());
  }

  absl::Status Append(std::string_view bytes) override {
    // The system would answer with a signal, which kills a program that has not thought of it.
    if (size_ + bytes.size() > size_limit_.rlim_cur) return IoError("write", path_, EFBIG);
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return IoError("write", path_);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
      size_ += std::max<ssize_t>(written, 0);
    }
    return draft_.empty() ? absl::OkStatus() : LimitDirtyPages();
  }

  absl::Status Commit() override {
    if (draft_.empty()) return absl::OkStatus();
    if (fdatasync(descriptor_) != 0) return IoError("sync", path_);
    TESSERA_RETURN_IF_ERROR(Publish());
    // The new name is durable once its directory is. Not every file system can sync one.
    const int directory = open(FolderOf(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) return absl::OkStatus();
    const int error = fsync(directory) == 0 || errno == EINVAL ? 0 : errno;
    close(directory);
    return error == 0 ? absl::OkStatus() : IoError("sync the directory of", path_, error);
  }

  absl::Status Publish() override {
    if (draft_.empty()) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(CheckLocalLocks(path_));
    if (!is_named_) {
      const std::string open_file = absl::StrFormat("%s/%d", kOwnDescriptors, descriptor_);
      unlink(draft_.c_str());
      if (linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0)
        return IoError("create", path_);
      is_named_ = true;
    }
    if (rename(draft_.c_str(), path_.c_str()) != 0) return IoError("replace", path_);
    draft_.clear();
    return absl::OkStatus();
  }

 private:
  // Unwritten pages count against a container's memory. One range goes to the disk while the next is
  // filled.
  absl::Status LimitDirtyPages() {
    constexpr off_t kWritebackBytes = 8 << 20;
    for (; size_ - flushing_ >= kWritebackBytes; flushing_ += kWritebackBytes) {
      sync_file_range(descriptor_, flushing_, kWritebackBytes, SYNC_FILE_RANGE_WRITE);
      if (flushing_ == 0) continue;
      constexpr unsigned kWait =
          SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
      // An error is reported once, so the last sync would not repeat it.
      if (sync_file_range(descriptor_, flushing_ - kWritebackBytes, kWritebackBytes, kWait) != 0 &&
          errno != ENOSYS && errno != EINVAL) {
        return IoError("write", path_);
      }
      posix_fadvise(descriptor_, flushing_ - kWritebackBytes, kWritebackBytes, POSIX_FADV_DONTNEED);
    }
    return absl::OkStatus();
  }

  int descriptor_;
  std::string path_;
  std::string draft_;
  bool is_named_;
  rlimit size_limit_{RLIM_INFINITY, RLIM_INFINITY};
  off_t size_ = 0;
  off_t flushing_ = 0;
};

// glob passes over most failures, even with GLOB_ERR, so it is given calls that note them.
struct GlobFailure {
  int error = 0;
  std::string path;
};
thread_local GlobFailure first_failure;
thread_local std::string last_opened;

void NoteForGlob(const char* path) {
  const int error = errno;
  const bool is_absent = error == 0 || error == ENOENT || error == ENOTDIR || error == ELOOP;
  // A disk's top has this folder, which is only root's.
  if (is_absent || (error == EACCES && absl::StrContains(path, "lost+found"))) return;
  if (first_failure.error == 0) first_failure = {error, path};
  errno = error;
}

void* OpenFolder(const char* path) {
  last_opened = path;
  DIR* const folder = opendir(path);
  if (folder == nullptr) NoteForGlob(path);
  return folder;
}

dirent* ReadFolder(void* folder) {
  errno = 0;
  dirent* const entry = readdir(static_cast<DIR*>(folder));  // NOLINT(concurrency-mt-unsafe): not shared.
  if (entry == nullptr) NoteForGlob(last_opened.c_str());
  return entry;
}

template <auto Call>
int LookAt(const char* path, struct stat* status) {
  const int result = Call(path, status);
  if (result != 0) NoteForGlob(path);
  return result;
}

class Local final : public FileSystem {
 public:
  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return FileInfo{};
      return IoError("look at", path);
    }
    if (S_ISREG(status.st_mode)) {
      return FileInfo{FileInfo::Kind::kFile, static_cast<uint64_t>(status.st_size),
                      absl::StrFormat("%d:%d", status.st_dev, status.st_ino), status.st_mtime};
    }
    return FileInfo{S_ISDIR(status.st_mode) ? FileInfo::Kind::kDirectory : FileInfo::Kind::kOther};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return IoError("list", directory, error.value());
    std::sort(names.begin(), names.end());
    return names;
  }

  // A folder that cannot be searched is an error, since it may hold matches.
  absl::StatusOr<std::vector<std::string>> Glob(const std::string& pattern) override {
    glob_t matches{};
    matches.gl_opendir = OpenFolder;
    matches.gl_readdir = ReadFolder;
    matches.gl_closedir = [](void* folder) { closedir(static_cast<DIR*>(folder)); };
    matches.gl_stat = LookAt<stat>;
    matches.gl_lstat = LookAt<lstat>;
    first_failure = {};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only expanding '~' is unsafe, and that is off.
    const int result = glob(pattern.c_str(), GLOB_ALTDIRFUNC | GLOB_BRACE | GLOB_NOSORT, nullptr, &matches);
    std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    globfree(&matches);
    if (first_failure.error != 0) {
      return WithReason(
          first_failure.error == EACCES ? Reason::kPermissionDenied : Reason::kOther,
          RunFailure("cannot expand %s: %s: %s; make that readable, or write a pattern that leaves it out",
                     pattern, first_failure.path, std::generic_category().message(first_failure.error)));
    }
    if (result != 0 && result != GLOB_NOMATCH) return DoesNotFit("cannot expand %s: out of memory", pattern);
    std::sort(paths.begin(), paths.end());  // By bytes, whatever the locale.
    return paths;
  }

  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return IoError("open", path);
    return std::make_unique<LocalFile>(
        descriptor, [path](const char* operation, int error) { return IoError(operation, path, error); });
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& name) override {
    // Renaming over a link, a pipe or a device would replace it rather than write to it.
    const auto [path, open_as] = FollowLinks(name);
    struct stat old{};
    const bool exists = lstat(path.c_str(), &old) == 0;
    if (!exists && !open_as && errno != ENOENT) return IoError("create", path);
    if (open_as || (exists && !S_ISREG(old.st_mode))) {
      const int descriptor =
          open_as ? fcntl(*open_as, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
      if (descriptor < 0) return IoError("create", name);
      return std::make_unique<LocalWritableFile>(descriptor, name);
    }
    const std::string draft = absl::StrFormat("%s%s%d%03d", path, kDraftSuffix, getpid(), ++drafts_ % 1000);
    const mode_t mode = exists ? 0600 : 0666;
    int descriptor = access(kOwnDescriptors, X_OK) == 0
                         ? open(FolderOf(path).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)
                         : -1;
    const bool is_named = descriptor < 0;
    if (is_named) descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    if (descriptor < 0) return IoError("create", path);
    if (exists) CopyPermissions(path, old, descriptor);
    return std::make_unique<LocalWritableFile>(descriptor, path, draft, is_named);
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Extend(const std::string& path) override {
    const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor < 0) return IoError("open", path);
    return std::make_unique<LocalWritableFile>(descriptor, path);
  }

  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override {
    return LockLocalFile(path);
  }
  absl::StatusOr<bool> IsLocked(const std::string& path) override { return IsLocalFileLocked(path); }

  absl::Status CreateDirectories(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    return error ? IoError("create the directory", path, error.value()) : absl::OkStatus();
  }

  absl::Status Remove(const std::string& path) override {
    TESSERA_RETURN_IF_ERROR(CheckLocalLocks(path));
    return unlink(path.c_str()) == 0 || errno == ENOENT ? absl::OkStatus() : IoError("remove", path);
  }

 private:
  std::atomic<uint32_t> drafts_ = 0;  // Keeps those of two threads apart.
};

}  // namespace

FileSystem& LocalFileSystem() {
  static Local local;
  return local;
}

}  // namespace tessera::engine
