// WithFrames.
#include <algorithm>

#include "engine/io/forwarding_file_system.h"
#include "engine/io/frame/frame_data.h"

namespace tessera::engine {
namespace {

// Its bytes are a frame's digest, over and over. So whatever tells files apart also tells frames apart.
class DigestFile final : public ReadableFile {
 public:
  explicit DigestFile(std::shared_ptr<const FrameData> frame) : frame_(std::move(frame)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
    buffer =
        buffer.first(std::min<uint64_t>(buffer.size(), frame_->bytes() - std::min(offset, frame_->bytes())));
    const uint64_t digest = frame_->Digest();
    for (char& byte : buffer) byte = static_cast<char>(digest >> offset++ % sizeof(digest) * 8);
    return buffer.size();
  }

 private:
  const std::shared_ptr<const FrameData> frame_;
};

class FrameFileSystem final : public ForwardingFileSystem {
 public:
  FrameFileSystem(FileSystem& base, Frames frames) : ForwardingFileSystem(base), frames_(std::move(frames)) {}

  absl::StatusOr<FileInfo> Stat(const std::string& path) override {
    const auto found = frames_.find(path);
    if (found == frames_.end()) return base().Stat(path);
    return FileInfo{FileInfo::Kind::kFile, found->second->bytes(),
                    absl::StrFormat("frame %p", found->second.get())};
  }
  absl::StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    if (!frames_.contains(path)) return base().Open(path);
    return std::make_unique<DigestFile>(frames_.at(path));
  }
  std::shared_ptr<const ParquetFile> FrameAt(const std::string& path) const override {
    return frames_.contains(path) ? frames_.at(path) : nullptr;
  }

 private:
  const Frames frames_;
};

}  // namespace

std::unique_ptr<FileSystem> WithFrames(FileSystem& base, Frames frames) {
  return std::make_unique<FrameFileSystem>(base, std::move(frames));
}

}  // namespace tessera::engine
