#include "engine/io/byte_stream.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "engine/io/decoders.h"

namespace tessera::engine {
namespace {

class PlainStream final : public ByteStream {
 public:
  explicit PlainStream(std::shared_ptr<ReadableFile> file) : file_(std::move(file)) {}

  bool compressed() const override { return false; }
  uint64_t file_position() const override { return position_; }
  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    TESSERA_ASSIGN_OR_RETURN(const size_t size, file_->ReadAt(position_, buffer));
    position_ += size;
    return size;
  }
  absl::StatusOr<std::unique_ptr<ByteStream>> Fork() override { return std::make_unique<PlainStream>(*this); }

 private:
  std::shared_ptr<ReadableFile> file_;
  uint64_t position_ = 0;
};

class GzipStream final : public ByteStream {
 public:
  GzipStream(std::shared_ptr<ReadableFile> file, std::string path)
      : file_(std::move(file)), path_(std::move(path)) {
    static_assert(sizeof(GzipStream) <= kFootprint);
    isal_inflate_init(&state_);
    isal_gzip_header_init(&header_);
  }

  bool compressed() const override { return true; }
  // Streams take turns by it, so it is too coarse to show where one processor's code stops and where
  // another's.
  uint64_t file_position() const override { return position_ / 256 * 256; }
  absl::StatusOr<std::unique_ptr<ByteStream>> Fork() override {
    auto fork = std::make_unique<GzipStream>(*this);
    if (state_.avail_in > 0) fork->state_.next_in = &fork->input_[state_.next_in - input_.data()];
    return fork;
  }

  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    state_.next_out = reinterpret_cast<uint8_t*>(buffer.data());
    state_.avail_out = static_cast<uint32_t>(buffer.size());
    while (state_.avail_out > 0) {
      if (state_.avail_in == 0) {
        TESSERA_ASSIGN_OR_RETURN(
            const size_t size,
            file_->ReadAt(fetched_, {reinterpret_cast<char*>(input_.data()), input_.size()}));
        if (size == 0 && phase_ == Phase::kBetweenMembers) break;
        fetched_ += size;
        state_.next_in = input_.data();
        state_.avail_in = static_cast<uint32_t>(size);
      }
      if (phase_ == Phase::kBetweenMembers && *state_.next_in != 0x1F) {
        if (*state_.next_in != 0) {
          return BadData("%s: the gzip data ends at byte %d, and something else follows it", path_,
                         fetched_ - state_.avail_in);
        }
        ++state_.next_in;  // Tapes and some archivers pad a file with zeros.
        --state_.avail_in;
        continue;
      }
      const bool has_input = state_.avail_in > 0;
      const uint32_t space = state_.avail_out;
      if (const int result = Inflate(); result < 0) {
        return BadData("%s: the gzip data is damaged near byte %d: %s", path_, fetched_ - state_.avail_in,
                       result == ISAL_INCORRECT_CHECKSUM ? "the checksum is wrong"
                       : phase_ == Phase::kHeader        ? "no gzip header starts there"
                                                         : "it cannot be decoded");
      }
      if (!has_input && state_.avail_out == space && phase_ != Phase::kBetweenMembers)
        return BadData("%s: the gzip data ends early, at byte %d; the file is cut short", path_, fetched_);
    }
    const size_t size = buffer.size() - state_.avail_out;
    MovePosition(size);
    return size;
  }

 private:
  enum class Phase : uint8_t { kBetweenMembers, kHeader, kData };

  // Files joined with cat have several members. isal_inflate would lose a header that spans two inputs.
  int Inflate() {
    if (phase_ != Phase::kData) {
      phase_ = Phase::kHeader;
      if (const int result = isal_read_gzip_header(&state_, &header_); result != ISAL_DECOMP_OK)
        return result;
      phase_ = Phase::kData;
      state_.crc_flag = ISAL_GZIP_NO_HDR_VER;
    }
    const int result = isal_inflate(&state_);
    if (result < 0 || state_.block_state != ISAL_BLOCK_FINISH) return result;
    isal_inflate_reset(&state_);
    isal_gzip_header_init(&header_);
    phase_ = Phase::kBetweenMembers;
    return result;
  }

  // The library decodes ahead, so only a share of the input that it has used counts.
  void MovePosition(size_t given) {
    const uint64_t decoded = given + (state_.tmp_out_valid - state_.tmp_out_processed);
    const uint64_t used = fetched_ - state_.avail_in - std::max(state_.read_in_length, 0) / 8;
    if (used > position_ && given > 0) position_ += ((used - position_) * given + decoded / 2) / decoded;
  }

  std::shared_ptr<ReadableFile> file_;
  std::string path_;
  inflate_state state_{};
  isal_gzip_header header_{};
  Phase phase_ = Phase::kHeader;
  uint64_t fetched_ = 0;
  uint64_t position_ = 0;
  std::array<uint8_t, 16 << 10> input_{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> ByteStream::Open(FileSystem& file_system,
                                                             const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(std::shared_ptr<ReadableFile> file, file_system.Open(path));
  return Open(std::move(file), path);
}

absl::StatusOr<std::unique_ptr<ByteStream>> ByteStream::Open(std::shared_ptr<ReadableFile> file,
                                                             const std::string& path) {
  std::array<char, 18> bytes{};  // The longest header of a zstd frame.
  TESSERA_RETURN_IF_ERROR(file->ReadAt(0, bytes).status());
  const std::string_view head(bytes.data(), bytes.size());
  if (head.starts_with("\x1f\x8b")) return std::make_unique<GzipStream>(std::move(file), path);
  if (head.starts_with(kZipMark)) return OpenZip(std::move(file), path);
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ByteStream> frames, OpenFrames(file, path, head));
  if (frames != nullptr) return frames;
  return std::make_unique<PlainStream>(std::move(file));
}

}  // namespace tessera::engine
