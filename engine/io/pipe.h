// Standard input and named pipes, whose bytes come once and in order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "engine/io/file_system.h"
#include "engine/io/local_file.h"

namespace tessera::engine {

// Whether `path` is "-", or names a pipe or a device.
absl::StatusOr<bool> IsPipe(FileSystem& file_system, const std::string& path);
// As messages call it.
std::string NameOfPipe(const std::string& path);

// Reads forward only, except that its start can be read again. One thread at a time.
class Pipe final : public ReadableFile {
 public:
  // Does not wait for a writer. While a read waits, it gives up once `should_stop` says so.
  static absl::StatusOr<std::shared_ptr<Pipe>> Open(const std::string& path,
                                                    std::function<bool()> should_stop);
  ~Pipe() override;

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override;
  // Waits only for a moment. Returns the bytes read, which are 0 at the end; or nothing, if none came.
  absl::StatusOr<std::optional<size_t>> ReadSome(uint64_t offset, std::span<char> buffer) const;
  // What has been read so far is kept, and what is read from now on is not.
  void EndStart() { keeps_ = false; }

 private:
  Pipe(int descriptor, std::string name, std::function<bool()> should_stop)
      : descriptor_(descriptor), name_(std::move(name)), should_stop_(std::move(should_stop)) {}

  int descriptor_;
  std::string name_;
  std::function<bool()> should_stop_;
  bool keeps_ = true;
  mutable std::string start_;
  mutable uint64_t position_ = 0;
};

// Unwritten pages count against a container's memory.
inline constexpr uint64_t kSyncCopiesEvery = 16 << 20;

// The folder for such copies: `spill_dir`, as the job gives it, or else one that suits `job_dir`.
absl::StatusOr<std::string> DirectoryForCopies(const std::string& spill_dir, const std::string& job_dir,
                                               const std::string& name);
// For a copy of the pipe `name`: in `directory`, or in the nearest above it that exists.
absl::StatusOr<std::shared_ptr<LocalFile>> CreatePipeCopy(const std::string& directory,
                                                          const std::string& name);
// The copy that another thread of this process holds under `descriptor`.
absl::StatusOr<std::shared_ptr<LocalFile>> SharePipeCopy(int descriptor, const std::string& name);

}  // namespace tessera::engine
