#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "engine/io/local_file.h"

namespace tessera::engine {

// Where a BlockFile may go, and what others will need of that disk.
struct DiskOffer {
  std::string directory;  // Empty if nowhere.
  uint64_t reserved_bytes = 0;
};

// A file without a name, for data that can be made again. It is created at the first append, only on a local
// disk, and takes at most half of what is free beyond the reserve. Thread-safe.
//
// Unlike a ScratchFile it goes through the page cache, as the text that it stands in for does: otherwise a
// read would often take longer than parsing.
class BlockFile {
 public:
  explicit BlockFile(DiskOffer offer) : offer_(std::move(offer)) {}

  // Returns the offset, or nothing if there is no room. A write that fails may have filled a quota that
  // others need, so it gives back all that was appended since Settle, and is the last.
  std::optional<uint64_t> Append(std::span<const std::byte> bytes);
  // What it holds now stays. No append may be under way.
  void Settle();
  // Whether what was appended at `offset` is still there.
  bool Holds(uint64_t offset) const;
  absl::Status Read(uint64_t offset, std::span<std::byte> bytes) const { return file_->Read(offset, bytes); }

 private:
  bool Open();
  std::optional<uint64_t> Claim(uint64_t bytes);
  bool Write(uint64_t offset, std::span<const std::byte> bytes) const;
  void GiveBack();

  const DiskOffer offer_;
  mutable std::mutex mutex_;
  std::unique_ptr<LocalFile> file_;
  bool is_full_ = false;
  uint64_t size_ = 0;
  uint64_t settled_size_ = 0;
  uint64_t most_size_ = UINT64_MAX;
  uint64_t least_free_bytes_ = 0;
};

}  // namespace tessera::engine
