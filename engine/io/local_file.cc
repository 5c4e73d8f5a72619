#include "engine/io/local_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

namespace tessera::engine {

absl::StatusOr<std::unique_ptr<LocalFile>> LocalFile::CreateTemporary(const std::string& directory,
                                                                      Explain explain) {
  std::string path = directory + "/.tessera-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return explain("create", errno);
  unlink(path.c_str());
  return std::make_unique<LocalFile>(descriptor, std::move(explain));
}

LocalFile::~LocalFile() { close(descriptor_); }

absl::StatusOr<size_t> LocalFile::ReadAt(uint64_t offset, std::span<char> buffer) const {
  size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t got =
        pread(descriptor_, &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) return explain_("read", errno);
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

absl::Status LocalFile::Read(uint64_t offset, std::span<std::byte> buffer) const {
  TESSERA_ASSIGN_OR_RETURN(const size_t size,
                           ReadAt(offset, {reinterpret_cast<char*>(buffer.data()), buffer.size()}));
  return size == buffer.size() ? absl::OkStatus() : explain_("read", EIO);
}

absl::Status LocalFile::Write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) return explain_("write", errno);
    done += std::max<ssize_t>(written, 0);
  }
  return absl::OkStatus();
}

absl::Status LocalFile::Sync() const {
  return fdatasync(descriptor_) == 0 ? absl::OkStatus() : explain_("write", errno);
}

}  // namespace tessera::engine
