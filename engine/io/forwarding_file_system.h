#pragma once

#include "engine/io/file_system.h"

namespace tessera::engine {

// Another file system, for those that change only a part of it.
class ForwardingFileSystem : public FileSystem {
 public:
  explicit ForwardingFileSystem(FileSystem& base) : base_(base) {}

  FileSystem& base() const { return base_; }

  absl::StatusOr<FileInfo> Stat(const std::string& path) override { return base_.Stat(path); }
  absl::StatusOr<std::vector<std::string>> List(const std::string& directory) override {
    return base_.List(directory);
  }
  absl::StatusOr<std::vector<std::string>> Glob(const std::string& pattern) override {
    return base_.Glob(pattern);
  }
  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    return base_.Open(path);
  }
  void WillRead(const std::string& path, uint64_t offset, size_t bytes) override {
    base_.WillRead(path, offset, bytes);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    return base_.Create(path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Extend(const std::string& path) override {
    return base_.Extend(path);
  }
  absl::StatusOr<std::unique_ptr<FileLock>> Lock(const std::string& path) override {
    return base_.Lock(path);
  }
  absl::StatusOr<bool> IsLocked(const std::string& path) override { return base_.IsLocked(path); }
  absl::Status CreateDirectories(const std::string& path) override { return base_.CreateDirectories(path); }
  absl::Status Remove(const std::string& path) override { return base_.Remove(path); }
  StoreUse UseOfStores() const override { return base_.UseOfStores(); }
  std::shared_ptr<const ParquetFile> FrameAt(const std::string& path) const override {
    return base_.FrameAt(path);
  }

 private:
  FileSystem& base_;
};

}  // namespace tessera::engine
