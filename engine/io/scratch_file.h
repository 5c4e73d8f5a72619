#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/io/local_file.h"

namespace tessera::engine {

// A temporary file on a local disk that bypasses the page cache, whose pages would count against a
// container's memory. Offsets, sizes and buffers are multiples of kBlock.
class ScratchFile {
 public:
  static constexpr size_t kBlock = 4096;
  static constexpr size_t kReadsAtOnce = 128;

  struct Extent {
    uint64_t offset = 0;
    std::span<std::byte> buffer;
  };

  // Whether `directory` is on a local disk, or would be once created: not in memory, over a network or in
  // FUSE.
  static bool IsOnLocalDisk(const std::string& directory);
  // A job's own directory if that is on a local disk, or else the first such of $TMPDIR, /var/tmp and /tmp
  // that may be written to. Empty for a job without any, or if none is.
  static std::string DirectoryFor(const std::string& job_directory);
  // For what is written and read in order, which may go over a network where nothing is local. Never empty.
  static std::string DirectoryForCopies(const std::string& job_directory);
  // Refuses a URL, and a directory that is held in memory, or would be.
  static absl::Status CheckDirectory(const std::string& directory);
  // Creates `directory` if need be.
  static absl::StatusOr<std::unique_ptr<ScratchFile>> Create(const std::string& directory);
  ~ScratchFile();

  absl::Status Write(const Extent& extent);
  absl::Status Read(const Extent& extent);
  // Keeps up to kReadsAtOnce reads under way, each in a lane. `next` describes one for a free lane, until it
  // returns false, and `done` hears when a lane's has arrived.
  absl::Status ReadMany(absl::FunctionRef<bool(size_t lane, Extent& extent)> next,
                        absl::FunctionRef<void(size_t lane)> done);

 private:
  explicit ScratchFile(std::string directory) : directory_(std::move(directory)) {}
  absl::Status Failure(const char* operation, int error) const;
  void DropCachedPages(const Extent& extent) const;

  std::string directory_;
  std::unique_ptr<LocalFile> file_;
  bool is_direct_ = false;
  uint64_t queue_ = 0;  // The kernel's, for reads; 0 if it gave none.
  uint64_t size_ = 0;
};

}  // namespace tessera::engine
