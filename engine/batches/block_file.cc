#include "engine/batches/block_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <tuple>

#include "engine/base/status.h"
#include "engine/io/scratch_file.h"

namespace tessera::engine {
namespace {

uint64_t FreeBytes(const struct statfs& system) { return uint64_t{system.f_bavail} * system.f_frsize; }

}  // namespace

bool BlockFile::Open() {
  if (!ScratchFile::IsOnLocalDisk(offer_.directory)) return false;
  std::error_code ignored;
  std::filesystem::create_directories(offer_.directory, ignored);
  struct statfs system{};
  if (statfs(offer_.directory.c_str(), &system) != 0 || FreeBytes(system) <= offer_.reserved_bytes) {
    return false;
  }
  least_free_bytes_ = offer_.reserved_bytes + (FreeBytes(system) - offer_.reserved_bytes) / 2;
  // A write beyond this limit would raise a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0) most_size_ = limit.rlim_cur;
  // Only a failure to read is told.
  auto created = LocalFile::CreateTemporary(offer_.directory, [this](const char* /*operation*/, int error) {
    return RunFailure("cannot read back the rows kept in %s: %s. Give another `machine.spill_dir`",
                      offer_.directory, std::generic_category().message(error));
  });
  if (!created.ok()) return false;
  file_ = *std::move(created);
  posix_fadvise(file_->descriptor(), 0, 0,
                POSIX_FADV_RANDOM);  // A block's neighbour may be another epoch away.
  return true;
}

// The free space is measured each time, since other ranks and programs write too.
std::optional<uint64_t> BlockFile::Claim(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  struct statfs system{};
  is_full_ = is_full_ || (file_ == nullptr && !Open()) || size_ + bytes > most_size_ ||
             fstatfs(file_->descriptor(), &system) != 0 || FreeBytes(system) < least_free_bytes_ + bytes;
  if (is_full_) return std::nullopt;
  size_ += bytes;
  return size_ - bytes;
}

bool BlockFile::Write(uint64_t offset, std::span<const std::byte> bytes) const {
  if (!file_->Write(offset, bytes).ok()) return false;
  // Unwritten pages count against a container's memory. One range goes to the disk while the next is
  // filled.
  constexpr off_t kWritebackBytes = 8 << 20;
  const off_t filled = static_cast<off_t>(offset + bytes.size()) / kWritebackBytes * kWritebackBytes;
  if (filled <= static_cast<off_t>(offset)) return true;
  sync_file_range(file_->descriptor(), 0, filled, SYNC_FILE_RANGE_WRITE);
  return filled == kWritebackBytes ||
         sync_file_range(file_->descriptor(), 0, filled - kWritebackBytes, SYNC_FILE_RANGE_WAIT_BEFORE) ==
             0 ||
         errno == ENOSYS || errno == EINVAL;
}

void BlockFile::GiveBack() {
  const std::lock_guard lock(mutex_);
  is_full_ = true;
  size_ = settled_size_;
  std::ignore = ftruncate(file_->descriptor(), static_cast<off_t>(size_));
}

std::optional<uint64_t> BlockFile::Append(std::span<const std::byte> bytes) {
  const std::optional<uint64_t> offset = Claim(bytes.size());
  if (!offset || Write(*offset, bytes)) return offset;
  GiveBack();
  return std::nullopt;
}

void BlockFile::Settle() {
  if (size_ > settled_size_ && !file_->Sync().ok()) GiveBack();
  const std::lock_guard lock(mutex_);
  settled_size_ = size_;
}

bool BlockFile::Holds(uint64_t offset) const {
  const std::lock_guard lock(mutex_);
  return offset < size_;
}

}  // namespace tessera::engine
