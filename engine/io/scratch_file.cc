// Linux's own asynchronous reads, since containers often forbid io_uring.
#include "engine/io/scratch_file.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <system_error>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/io/file_system.h"

namespace tessera::engine {
namespace {

// That of the nearest ancestor that exists.
uint32_t FileSystemType(const std::string& directory) {
  struct statfs system{};
  std::error_code ignored;
  std::filesystem::path path = std::filesystem::absolute(directory, ignored);
  while (statfs(path.c_str(), &system) != 0 && path.has_relative_path()) path = path.parent_path();
  return static_cast<uint32_t>(system.f_type);
}

bool IsInMemory(uint32_t type) { return type == TMPFS_MAGIC || type == RAMFS_MAGIC; }

// Such a disk is slow to seek, is often under a quota, and may report a failed write only later.
bool IsRemote(uint32_t type) {
  constexpr auto kTypes = std::to_array<uint32_t>({
      NFS_SUPER_MAGIC,
      0x65735546,  // FUSE
      0xFF534D42,  // CIFS
      0xFE534D42,  // SMB 2
      0x00C36400,  // Ceph
      0x0BD00BD0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0xAAD7AAEA,  // PanFS
      0x20030528,  // OrangeFS
      0x18031977,  // Weka
      0x01161970,  // GFS2
      OCFS2_SUPER_MAGIC,
      AFS_SUPER_MAGIC,
      AFS_FS_MAGIC,
  });
  return std::ranges::count(kTypes, type) > 0;
}

bool IsOnADisk(const std::string& directory) {
  return !directory.empty() && !IsUrl(directory) && !IsInMemory(FileSystemType(directory));
}

std::string FirstDirectory(const std::string& job_directory, bool (*suits)(const std::string&)) {
  if (suits(job_directory)) return job_directory;
  const char* const given = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): Tessera sets none.
  for (const char* directory : {given != nullptr ? given : "", "/var/tmp", "/tmp"}) {
    if (suits(directory) && access(directory, W_OK | X_OK) == 0) return directory;
  }
  return "";
}

}  // namespace

bool ScratchFile::IsOnLocalDisk(const std::string& directory) {
  return IsOnADisk(directory) && !IsRemote(FileSystemType(directory));
}

std::string ScratchFile::DirectoryFor(const std::string& job_directory) {
  return job_directory.empty() ? "" : FirstDirectory(job_directory, IsOnLocalDisk);
}

std::string ScratchFile::DirectoryForCopies(const std::string& job_directory) {
  for (const auto suits : {IsOnLocalDisk, IsOnADisk}) {
    if (std::string directory = FirstDirectory(job_directory, suits); !directory.empty()) return directory;
  }
  return "/var/tmp";
}

absl::Status ScratchFile::CheckDirectory(const std::string& directory) {
  if (IsUrl(directory))
    return BadJob("`machine.spill_dir` is %s, but it must be a folder on a local disk", directory);
  if (!IsInMemory(FileSystemType(directory))) return absl::OkStatus();
  return BadJob(
      "the tables must spill to a disk, but %s is held in memory (tmpfs); give `machine.spill_dir` a folder "
      "on one",
      directory);
}

absl::StatusOr<std::unique_ptr<ScratchFile>> ScratchFile::Create(const std::string& directory) {
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().CreateDirectories(directory));
  std::unique_ptr<ScratchFile> file(new ScratchFile(directory));
  TESSERA_ASSIGN_OR_RETURN(
      file->file_, LocalFile::CreateTemporary(directory, std::bind_front(&ScratchFile::Failure, file.get())));
  file->is_direct_ = fcntl(file->file_->descriptor(), F_SETFL, O_DIRECT) == 0;
  if (file->is_direct_ && syscall(SYS_io_setup, kReadsAtOnce, &file->queue_) != 0) file->queue_ = 0;
  return file;
}

ScratchFile::~ScratchFile() {
  if (queue_ != 0) syscall(SYS_io_destroy, queue_);  // Waits for the reads that a failure has left.
}

absl::Status ScratchFile::Failure(const char* operation, int error) const {
  const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return RunFailure(
      "cannot %s the spill file in %s, which has %s: %s. %s", operation, directory_, FormatBytes(size_),
      std::generic_category().message(error),
      is_full ? "Free some space there, give another `machine.spill_dir`, or raise `machine.host_memory`"
              : "Give another `machine.spill_dir`");
}

void ScratchFile::DropCachedPages(const Extent& extent) const {
  if (is_direct_) return;
  posix_fadvise(file_->descriptor(), static_cast<off_t>(extent.offset), std::ssize(extent.buffer),
                POSIX_FADV_DONTNEED);
}

absl::Status ScratchFile::Write(const Extent& extent) {
  TESSERA_RETURN_IF_ERROR(file_->Write(extent.offset, extent.buffer));
  if (!is_direct_) TESSERA_RETURN_IF_ERROR(file_->Sync());
  DropCachedPages(extent);
  size_ = std::max(size_, extent.offset + extent.buffer.size());
  return absl::OkStatus();
}

absl::Status ScratchFile::Read(const Extent& extent) {
  TESSERA_RETURN_IF_ERROR(file_->Read(extent.offset, extent.buffer));
  DropCachedPages(extent);
  return absl::OkStatus();
}

absl::Status ScratchFile::ReadMany(absl::FunctionRef<bool(size_t, Extent&)> next,
                                   absl::FunctionRef<void(size_t)> done) {
  if (queue_ == 0) {
    for (Extent extent; next(0, extent); done(0)) TESSERA_RETURN_IF_ERROR(Read(extent));
    return absl::OkStatus();
  }
  std::array<iocb, kReadsAtOnce> requests{};
  std::array<io_event, kReadsAtOnce> events{};
  std::vector<iocb*> unsent;
  std::vector<size_t> free_lanes(kReadsAtOnce);
  std::iota(free_lanes.begin(), free_lanes.end(), 0);
  while (true) {
    for (Extent extent; !free_lanes.empty() && next(free_lanes.back(), extent); free_lanes.pop_back()) {
      iocb& request = requests[free_lanes.back()] = {};
      request.aio_data = free_lanes.back();
      request.aio_lio_opcode = IOCB_CMD_PREAD;
      request.aio_fildes = file_->descriptor();
      request.aio_buf = reinterpret_cast<uintptr_t>(extent.buffer.data());
      request.aio_nbytes = extent.buffer.size();
      request.aio_offset = static_cast<int64_t>(extent.offset);
      unsent.push_back(&request);
    }
    if (free_lanes.size() == kReadsAtOnce) return absl::OkStatus();
    while (!unsent.empty()) {
      const int64_t sent = syscall(SYS_io_submit, queue_, unsent.size(), unsent.data());
      if (sent <= 0) return Failure("read", errno);
      unsent.erase(unsent.begin(), unsent.begin() + sent);
    }
    // Waiting for half keeps the disk busy, and the calls few.
    const size_t least = (kReadsAtOnce - free_lanes.size() + 1) / 2;
    const int64_t arrived = syscall(SYS_io_getevents, queue_, least, events.size(), events.data(), nullptr);
    if (arrived < 0 && errno != EINTR) return Failure("read", errno);
    for (const io_event& event : std::span(events).first(std::max<int64_t>(arrived, 0))) {
      if (std::cmp_not_equal(event.res, requests[event.data].aio_nbytes)) {
        return Failure("read", event.res < 0 ? static_cast<int>(-event.res) : EIO);
      }
      done(event.data);
      free_lanes.push_back(event.data);
    }
  }
}

}  // namespace tessera::engine
