#include "engine/io/pipe.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "engine/io/scratch_file.h"

namespace tessera::engine {
namespace {

absl::Status Failure(const char* operation, const std::string& name) {
  return RunFailure("cannot %s %s: %s", operation, name, std::generic_category().message(errno));
}

LocalFile::Explain ExplainForCopy(const std::string& name) {
  return [name](std::string_view operation, int error) {
    return RunFailure("cannot %s the copy of %s: %s%s", std::string(operation), name,
                      std::generic_category().message(error),
                      operation == "read" ? "" : "; give `machine.spill_dir` a folder with room for it");
  };
}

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

absl::StatusOr<std::string> DirectoryForCopies(const std::string& spill_dir, const std::string& job_dir,
                                               const std::string& name) {
  if (spill_dir == "none") {
    return BadJob(
        "%s must be copied to a disk, which `machine.spill_dir=none` forbids; give a folder, or a file as "
        "input",
        name);
  }
  return spill_dir.empty() ? ScratchFile::DirectoryForCopies(job_dir) : spill_dir;
}

absl::StatusOr<std::shared_ptr<LocalFile>> CreatePipeCopy(const std::string& directory,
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
  return LocalFile::CreateTemporary(folder, ExplainForCopy(name + " in " + folder.string()));
}

absl::StatusOr<std::shared_ptr<LocalFile>> SharePipeCopy(int descriptor, const std::string& name) {
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) return Failure("open the copy of", name);
  return std::make_shared<LocalFile>(own, ExplainForCopy(name));
}

}  // namespace tessera::engine
