// The storage seam: the engine reaches users' files only through this.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"

namespace tessera::engine {

// Thread-safe.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  // Fills `buffer` unless the file ends first. Returns the bytes read.
  virtual absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const = 0;
};

// Appears under its name, whole and synced, at Commit. Without one, what was there before stays.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual absl::Status Append(std::string_view bytes) = 0;
  virtual absl::Status Commit() = 0;
  // The same, for a file that need not outlast the machine.
  virtual absl::Status Publish() { return Commit(); }
};

// Held until it is destroyed or its process ends, however that happens. In a store, some seconds longer.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

// The error for a write under a lock that has been lost.
absl::Status TakenOver(const std::string& lock);

struct FileInfo {
  enum class Kind : uint8_t { kMissing, kFile, kDirectory, kOther };
  Kind kind = Kind::kMissing;
  uint64_t size = 0;
  std::string identity;  // Of a file: the same for all paths that lead to it.
  int64_t modified = 0;  // In seconds since 1970.
};

// What a file system has had to do with object stores.
struct StoreUse {
  bool has_begun = false;
  bool has_written = false;
  bool is_waiting = false;  // For a slow or faulty store, with an end in sight. That is no hang.
};

class ParquetFile;

// Thread-safe. Every error names the path and the operation.
class FileSystem {
 public:
  virtual ~FileSystem() = default;
  virtual absl::StatusOr<FileInfo> Stat(const std::string& path) = 0;
  // The names in a directory, and the paths that match a pattern; both sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& directory) = 0;
  virtual absl::StatusOr<std::vector<std::string>> Glob(const std::string& pattern) = 0;
  // In a store, the file has the size that the last Stat of it gave.
  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) = 0;
  // A hint, for reads that are not in order. It does not wait.
  virtual void WillRead(const std::string& /*path*/, uint64_t /*offset*/, size_t /*bytes*/) {}
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  // Adds to an existing file, which others may read meanwhile. It needs no Commit.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Extend(const std::string& path) = 0;
  // Creates the file if need be. Null if another holds it, in this process or any other.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) = 0;
  virtual absl::StatusOr<bool> IsLocked(const std::string& path) = 0;
  virtual absl::Status CreateDirectories(const std::string& path) = 0;
  virtual absl::Status Remove(const std::string& path) = 0;
  virtual StoreUse UseOfStores() const { return {}; }
  // The caller's frame that goes by this name, if any.
  virtual std::shared_ptr<const ParquetFile> FrameAt(const std::string& /*path*/) const { return nullptr; }
};

// Takes a URL for a path. OpenFileSystem, in store_file_system.h, does not.
FileSystem& LocalFileSystem();

// Whether it starts like "s3://".
bool IsUrl(std::string_view path);

std::string JoinPath(const std::string& directory, const std::string& name);

// A draft has its file's name, then this, then a number.
inline constexpr const char* kDraftSuffix = ".partial-";

// The name of the file that `name` is, or was an unfinished draft of.
std::string WithoutDraftSuffix(const std::string& name);

// For small files only.
absl::StatusOr<std::string> ReadWholeFile(FileSystem& file_system, const std::string& path);
absl::Status WriteWholeFile(FileSystem& file_system, const std::string& path, std::string_view bytes);

// The files that paths, directories and globs stand for, in the order given. In directories, names that start
// with '.' or '_' are left out. A pattern that yields nothing is an error.
absl::StatusOr<std::vector<std::string>> ExpandPaths(FileSystem& file_system,
                                                     std::span<const std::string> patterns);

}  // namespace tessera::engine
