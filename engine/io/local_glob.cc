#include "engine/io/local_glob.h"

#include <dirent.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/match.h"
#include "engine/base/reason.h"

namespace tessera::engine {
namespace {

// glob passes over most failures, even with GLOB_ERR, so it is given calls that note them.
struct Failure {
  int error = 0;
  std::string path;
};
thread_local Failure first_failure;
thread_local std::string last_opened;

void Note(const char* path) {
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
  if (folder == nullptr) Note(path);
  return folder;
}

dirent* ReadFolder(void* folder) {
  errno = 0;
  dirent* const entry = readdir(static_cast<DIR*>(folder));  // NOLINT(concurrency-mt-unsafe): not shared.
  if (entry == nullptr) Note(last_opened.c_str());
  return entry;
}

template <auto Call>
int LookAt(const char* path, struct stat* status) {
  const int result = Call(path, status);
  if (result != 0) Note(path);
  return result;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> LocalGlob(const std::string& pattern) {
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

}  // namespace tessera::engine
