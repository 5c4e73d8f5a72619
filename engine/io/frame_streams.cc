// zstd, xz and bzip2: files of one or more frames, whose decoders hold a window of the text.
#define ZSTD_STATIC_LINKING_ONLY  // For a decoder in memory of our own.
#include <bzlib.h>
#include <lzma.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "engine/base/text.h"
#include "engine/io/decoders.h"
#include "kernels/host_memory.h"

namespace tessera::engine {
namespace {

class FrameStream : public ByteStream {
 public:
  FrameStream(std::shared_ptr<ReadableFile> file, std::string path, const char* name)
      : path_(std::move(path)), file_(std::move(file)), name_(name) {}
  FrameStream(const FrameStream&) = delete;
  FrameStream& operator=(const FrameStream&) = delete;

  bool compressed() const override { return true; }
  size_t footprint() const override { return HostFootprint(window_bytes_) + kFootprint; }
  uint64_t file_position() const override { return fetched_ - unread_.size(); }

  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    std::span<char> space = buffer;
    while (!space.empty()) {
      if (unread_.empty()) {
        TESSERA_ASSIGN_OR_RETURN(const size_t size, file_->ReadAt(fetched_, input_));
        if (size == 0 && is_between_frames_) break;
        fetched_ += size;
        unread_ = std::span(input_).first(size);
      }
      if (is_between_frames_ && unread_[0] == 0) {  // Padding.
        unread_ = unread_.subspan(1);
        continue;
      }
      const bool has_input = !unread_.empty();
      const size_t before = space.size();
      TESSERA_ASSIGN_OR_RETURN(is_between_frames_, Decode(is_between_frames_, unread_, space));
      if (!has_input && space.size() == before && !is_between_frames_)
        return BadData("%s: the %s data ends early, at byte %d; the file is cut short", path_, name_,
                       fetched_);
    }
    return buffer.size() - space.size();
  }

 protected:
  // Moves both spans on. Returns whether a frame has ended.
  virtual absl::StatusOr<bool> Decode(bool starts_frame, std::span<char>& in, std::span<char>& out) = 0;

  absl::Status Damaged(const char* cause) const {
    return BadData("%s: the %s data is damaged near byte %d: %s", path_, name_, file_position(), cause);
  }
  absl::Status NoMemory() const { return DoesNotFit("%s: the system refused memory for %s", path_, name_); }
  absl::Status WindowTooLarge(uint64_t limit, const char* option) const {
    return BadData(
        "%s: the %s frame near byte %d needs a window of over %s; compress the file again as a whole, "
        "without %s",
        path_, name_, file_position(), FormatBytes(limit), option);
  }

  // For the libraries, with the stream as `self`. The heap would keep a freed window resident.
  template <typename Size>
  static void* Allocate(void* self, Size count, Size size) {
    absl::StatusOr<Allocation> memory = AllocateHost(static_cast<size_t>(count) * size);
    return memory.ok() ? static_cast<FrameStream*>(self)->memory_.emplace_back(*std::move(memory)).get()
                       : nullptr;
  }
  static void Free(void* self, void* block) {
    std::erase_if(static_cast<FrameStream*>(self)->memory_,
                  [&](const auto& each) { return each.get() == block; });
  }
  void* self() { return this; }
  void set_window_bytes(size_t bytes) { window_bytes_ = bytes; }

 private:
  std::string path_;
  std::shared_ptr<ReadableFile> file_;
  const char* name_;
  std::vector<Allocation> memory_;
  size_t window_bytes_ = 0;
  uint64_t fetched_ = 0;
  bool is_between_frames_ = true;
  std::array<char, 64 << 10> input_{};
  std::span<char> unread_;
};

// Its window is memory, so the first frame fixes how large that of any frame may be.
class ZstdStream final : public FrameStream {
 public:
  ZstdStream(std::shared_ptr<ReadableFile> file, std::string path, std::string_view head)
      : FrameStream(std::move(file), std::move(path), "zstd"), window_bits_(WindowBitsFor(head)) {
    const size_t bytes = ZSTD_estimateDStreamSize(size_t{1} << window_bits_);
    set_window_bytes(bytes);
    if (void* const memory = Allocate<size_t>(self(), 1, bytes))
      state_ = ZSTD_initStaticDStream(memory, bytes);
    if (state_ != nullptr) ZSTD_DCtx_setParameter(state_, ZSTD_d_windowLogMax, window_bits_);
  }

 private:
  static constexpr int kLeastWindowBits = 23;  // Enough for levels 1 to 19.
  static constexpr int kMostWindowBits = 27;   // As far as zstd itself goes unasked.

  // See RFC 8878, section 3.1.1.1.
  static int WindowBitsFor(std::string_view head) {
    if (head[0] != '\x28') return kLeastWindowBits;
    const bool is_single_segment = (head[4] & 0x20) != 0;
    const auto descriptor = static_cast<uint8_t>(head[5]);
    const uint64_t window = is_single_segment ? ZSTD_getFrameContentSize(head.data(), head.size())
                                              : (uint64_t{8} + descriptor % 8) << (7 + descriptor / 8);
    return std::clamp(static_cast<int>(std::bit_width(std::max<uint64_t>(window, 1) - 1)), kLeastWindowBits,
                      kMostWindowBits);
  }

  absl::StatusOr<bool> Decode(bool /*starts_frame*/, std::span<char>& in, std::span<char>& out) override {
    if (state_ == nullptr) return NoMemory();
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(state_, &to, &from);
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    if (ZSTD_isError(result) == 0) return result == 0;
    return ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge
               ? WindowTooLarge(uint64_t{1} << window_bits_, "--long")
               : Damaged(ZSTD_getErrorName(result));
  }

  int window_bits_;
  ZSTD_DStream* state_ = nullptr;
};

// Here the first block fixes it.
class XzStream final : public FrameStream {
 public:
  XzStream(std::shared_ptr<ReadableFile> file, std::string path)
      : FrameStream(std::move(file), std::move(path), "xz") {
    state_.allocator = &allocator_;
  }
  ~XzStream() override { lzma_end(&state_); }

 private:
  // For the dictionaries of level 6 and of twice level 9, with the decoder.
  static constexpr uint64_t kLeastBytes = 9 << 20;
  static constexpr uint64_t kMostBytes = 129 << 20;

  absl::StatusOr<bool> Decode(bool starts_frame, std::span<char>& in, std::span<char>& out) override {
    if (starts_frame && lzma_stream_decoder(&state_, std::max<uint64_t>(limit_, 1), 0) != LZMA_OK)
      return NoMemory();
    state_.next_in = reinterpret_cast<uint8_t*>(in.data());
    state_.avail_in = in.size();
    state_.next_out = reinterpret_cast<uint8_t*>(out.data());
    state_.avail_out = out.size();
    lzma_ret result = lzma_code(&state_, LZMA_RUN);
    if (result == LZMA_MEMLIMIT_ERROR && limit_ == 0) {
      set_window_bytes(limit_ = std::clamp(lzma_memusage(&state_), kLeastBytes, kMostBytes));
      result = lzma_memlimit_set(&state_, limit_);
    }
    in = in.last(state_.avail_in);
    out = out.last(state_.avail_out);
    if (result == LZMA_OK || result == LZMA_BUF_ERROR || result == LZMA_STREAM_END)
      return result == LZMA_STREAM_END;
    if (result == LZMA_MEMLIMIT_ERROR) return WindowTooLarge(limit_ - (1 << 20), "a larger dictionary");
    return result == LZMA_MEM_ERROR ? NoMemory() : Damaged("it cannot be decoded");
  }

  const lzma_allocator allocator_{Allocate<size_t>, Free, self()};
  lzma_stream state_{};
  uint64_t limit_ = 0;
};

class Bzip2Stream final : public FrameStream {
 public:
  Bzip2Stream(std::shared_ptr<ReadableFile> file, std::string path)
      : FrameStream(std::move(file), std::move(path), "bzip2") {
    set_window_bytes(3'700'000);  // For its largest blocks.
  }

 private:
  absl::StatusOr<bool> Decode(bool starts_frame, std::span<char>& in, std::span<char>& out) override {
    if (starts_frame) {
      BZ2_bzDecompressEnd(&state_);
      if (BZ2_bzDecompressInit(&state_, 0, 0) != BZ_OK) return NoMemory();
    }
    state_.next_in = in.data();
    state_.avail_in = static_cast<unsigned>(in.size());
    state_.next_out = out.data();
    state_.avail_out = static_cast<unsigned>(out.size());
    const int result = BZ2_bzDecompress(&state_);
    in = in.last(state_.avail_in);
    out = out.last(state_.avail_out);
    if (result == BZ_OK || result == BZ_STREAM_END) return result == BZ_STREAM_END;
    return result == BZ_MEM_ERROR ? NoMemory() : Damaged("it cannot be decoded");
  }

  bz_stream state_{.bzalloc = Allocate<int>, .bzfree = Free, .opaque = self()};
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> OpenFrames(std::shared_ptr<ReadableFile> file,
                                                       const std::string& path, std::string_view head) {
  // Parallel compressors put a skippable frame first.
  if (head.starts_with("\x28\xb5\x2f\xfd") ||
      ((head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18"))
    return std::make_unique<ZstdStream>(std::move(file), path, head);
  if (head.starts_with("\xfd\x37zXZ")) return std::make_unique<XzStream>(std::move(file), path);
  // A block follows, or the end.
  if (head.starts_with("BZh") && (head.substr(4, 6) == "1AY&SY" || head.substr(4, 6) == "\x17rE8P\x90"))
    return std::make_unique<Bzip2Stream>(std::move(file), path);
  return nullptr;
}

}  // namespace tessera::engine
