#include "engine/io/pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "engine/io/scratch_file.h"

namespace tessera::engine {
namespace {

absl::Status Failure(const char* operation, const std::string& name, const char* remedy = "") {
  return RunFailure("cannot %s %s: %s%s", operation, name, std::generic_category().message(errno), remedy);
}

constexpr const char* kCopyRemedy = "; give `machine.spill_dir` a folder with room for it";

}  // namespace

absl::StatusOr<bool> IsPipe(FileSystem& file_system, const std::string& path) {
  if (path == "-") return true;
  if (IsUrl(path)) return false;
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  return info.kind == FileInfo::Kind::kOther;
}

std::string NameOfPipe(const std::string& path) { return path == "-" ? "standard input" : path; }

absl::StatusOr<std::shared_ptr<Pipe>> Pipe::Open(const std::string& path, std::function<bool()> should_stop) {
  // A socket cannot be opened again as /dev/stdin.
  const int descriptor = path == "-" || path == "/dev/stdin"
                             ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                             : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return Failure("open", NameOfPipe(path));
  std::shared_ptr<Pipe> pipe(new Pipe(descriptor, NameOfPipe(path), std::move(should_stop)));
  if (isatty(descriptor) != 0)
    return BadJob("%s is a terminal; pipe the rows in, or name a file", pipe->name_);
  return pipe;
}

Pipe::~Pipe() { close(descriptor_); }

absl::StatusOr<std::optional<size_t>> Pipe::ReadSome(uint64_t offset, std::span<char> buffer) const {
  if (offset < start_.size()) return start_.copy(buffer.data(), buffer.size(), offset);
  if (offset != position_) return RunFailure("%s cannot be read twice", name_);
  if (should_stop_()) return absl::CancelledError("interrupted while reading " + name_);
  constexpr int kMilliseconds = 200;
  pollfd wanted{descriptor_, POLLIN};
  const int ready = poll(&wanted, 1, kMilliseconds);
  const ssize_t size = ready > 0 ? read(descriptor_, buffer.data(), buffer.size()) : -1;
  if (size < 0 && (ready == 0 || errno == EINTR || errno == EAGAIN)) return std::nullopt;
  if (size < 0) return Failure("read", name_);
  if (keeps_) start_.append(buffer.data(), size);
  position_ += size;
  return size;
}

absl::StatusOr<size_t> Pipe::ReadAt(uint64_t offset, std::span<char> buffer) const {
  size_t done = 0;
  while (done < buffer.size()) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<size_t> size, ReadSome(offset + done, buffer.subspan(done)));
    if (size == 0) break;
    done += size.value_or(0);
  }
  return done;
}

absl::StatusOr<std::shared_ptr<PipeCopy>> PipeCopy::Create(const std::string& directory,
                                                           const std::string& name) {
  if (!ScratchFile::CheckDirectory(directory).ok()) {
    return BadJob(
        "%s must be copied to a disk, but %s is held in memory (tmpfs); give `machine.spill_dir` a folder on "
        "one",
        name, directory);
  }
  // A job that is refused must not have created its directory.
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::absolute(directory, ignored);
  while (!std::filesystem::exists(folder, ignored) && folder.has_relative_path())
    folder = folder.parent_path();
  const std::string what = absl::StrFormat("the copy of %s in %s", name, folder.string());
  std::string path = folder / ".tessera-pipe-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return Failure("create", what, kCopyRemedy);
  unlink(path.c_str());
  return std::shared_ptr<PipeCopy>(new PipeCopy(descriptor, what));
}

absl::StatusOr<std::shared_ptr<PipeCopy>> PipeCopy::Share(int descriptor, const std::string& name) {
  const std::string what = "the copy of " + name;
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) return Failure("open", what);
  return std::shared_ptr<PipeCopy>(new PipeCopy(own, what));
}

PipeCopy::~PipeCopy() { close(descriptor_); }

absl::Status PipeCopy::Append(std::string_view bytes) {
  unsynced_bytes_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return Failure("write", name_, kCopyRemedy);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  // Unwritten pages count against a container's memory.
  constexpr size_t kMostUnsyncedBytes = 16 << 20;
  if (unsynced_bytes_ < kMostUnsyncedBytes) return absl::OkStatus();
  unsynced_bytes_ = 0;
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : Failure("write", name_, kCopyRemedy);
}

absl::StatusOr<size_t> PipeCopy::ReadAt(uint64_t offset, std::span<char> buffer) const {
  size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t size =
        pread(descriptor_, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    if (size == 0) break;
    if (size < 0 && errno != EINTR) return Failure("read", name_);
    done += std::max<ssize_t>(size, 0);
  }
  return done;
}

}  // namespace tessera::engine
