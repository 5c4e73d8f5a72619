#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "engine/io/file_system.h"

namespace tessera::engine {

// An open file, which is read and written at offsets. Thread-safe.
class LocalFile final : public ReadableFile {
 public:
  // Makes the error for an operation, such as "write", and its errno.
  using Explain = std::function<absl::Status(const char* operation, int error)>;

  // One that has no name, so it is gone when the process is.
  static absl::StatusOr<std::unique_ptr<LocalFile>> CreateTemporary(const std::string& directory,
                                                                    Explain explain);
  // Takes over the descriptor.
  LocalFile(int descriptor, Explain explain) : descriptor_(descriptor), explain_(std::move(explain)) {}
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;
  ~LocalFile() override;

  int descriptor() const { return descriptor_; }
  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override;
  // Here it is an error if the file ends first.
  absl::Status Read(uint64_t offset, std::span<std::byte> buffer) const;
  absl::Status Write(uint64_t offset, std::span<const std::byte> bytes) const;
  absl::Status Sync() const;

 private:
  const int descriptor_;
  const Explain explain_;
};

}  // namespace tessera::engine
