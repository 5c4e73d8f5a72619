#include "engine/data/text_encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace tessera::engine {
namespace {

class ConvertedStream final : public ByteStream {
 public:
  // Takes `converter` over.
  ConvertedStream(std::unique_ptr<ByteStream> bytes, iconv_t converter, const TextFile& file)
      : bytes_(std::move(bytes)), converter_(converter), path_(file.path), encoding_(file.encoding) {}
  ~ConvertedStream() override { iconv_close(converter_); }

  bool compressed() const override { return bytes_->compressed(); }
  size_t footprint() const override { return bytes_->footprint() + kFootprint; }
  uint64_t file_position() const override { return bytes_->file_position(); }

  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    size_t done = 0;
    while (done < buffer.size()) {
      while (ready_.empty() && !has_ended_) TESSERA_RETURN_IF_ERROR(Convert());
      if (ready_.empty()) break;
      const size_t size = ready_.copy(&buffer[done], buffer.size() - done);
      ready_.remove_prefix(size);
      done += size;
    }
    return done;
  }

 private:
  static constexpr size_t kInputBytes = 4 << 10;

  absl::Status Convert() {
    TESSERA_ASSIGN_OR_RETURN(const size_t size, bytes_->Read(std::span(input_).subspan(held_)));
    const bool is_last = held_ + size < input_.size();
    char* in = input_.data();
    char* out = output_.data();
    size_t left = output_.size();
    held_ += size;
    const int error = iconv(converter_, &in, &held_, &out, &left) == SIZE_MAX ? errno : 0;
    // Some encodings hold a letter back, in case an accent follows.
    has_ended_ = is_last && error == 0 && iconv(converter_, nullptr, nullptr, &out, &left) != SIZE_MAX;
    ready_ = {output_.data(), out};
    lines_ += CountLineFeeds(ready_);
    if (error == EILSEQ || (error == EINVAL && is_last)) {
      return BadData(
          "%s, line %d: the text has %s of %s; the file is damaged, or `input.encoding` must name another",
          path_, lines_ + 1, error == EILSEQ ? "bytes that are no character" : "half a character", encoding_);
    }
    std::memmove(input_.data(), in, held_);
    return absl::OkStatus();
  }

  std::unique_ptr<ByteStream> bytes_;
  iconv_t converter_;
  std::string path_;
  std::string encoding_;
  bool has_ended_ = false;
  std::array<char, kInputBytes> input_{};
  size_t held_ = 0;  // The start of a character that the last piece cut.
  std::array<char, 4 * kInputBytes> output_{};
  std::string_view ready_;
  uint64_t lines_ = 0;
};

// Turns each CR into a line feed.
class LineFeedStream final : public ByteStream {
 public:
  explicit LineFeedStream(std::unique_ptr<ByteStream> text) : text_(std::move(text)) {}

  bool compressed() const override { return text_->compressed(); }
  size_t footprint() const override { return text_->footprint(); }
  uint64_t file_position() const override { return text_->file_position(); }
  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    TESSERA_ASSIGN_OR_RETURN(const size_t size, text_->Read(buffer));
    std::replace(buffer.data(), buffer.data() + size, '\r', '\n');
    return size;
  }
  absl::StatusOr<std::unique_ptr<ByteStream>> Fork() override {
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ByteStream> fork, text_->Fork());
    return fork == nullptr ? nullptr : std::make_unique<LineFeedStream>(std::move(fork));
  }

 private:
  std::unique_ptr<ByteStream> text_;
};

}  // namespace

bool IsKnownEncoding(const std::string& name) {
  // Behind a slash, iconv takes options that drop characters.
  if (name.empty() || name.find('/') != std::string::npos) return false;
  iconv_t converter = iconv_open("UTF-8", name.c_str());
  return reinterpret_cast<intptr_t>(converter) != -1 && iconv_close(converter) == 0;
}

std::string EncodingOf(std::string_view head, const std::string& given) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kMarks = {{{"\xef\xbb\xbf", ""},
                                                                               {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                               {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                               {"\xff\xfe", "UTF-16LE"},
                                                                               {"\xfe\xff", "UTF-16BE"}}};
  for (const auto& [mark, encoding] : kMarks) {
    if (head.starts_with(mark)) return encoding;
  }
  return given;
}

// A stray CR among line feeds is padding. An editor may have added one last line feed to a file of CRs.
bool EndsLinesInCr(std::string_view head, bool quoting) {
  size_t returns = 0;
  size_t line_feeds = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < head.size() && line_feeds < 2; ++i) {
    is_quoted ^= quoting && head[i] == '"';
    if (is_quoted) continue;
    line_feeds += head[i] == '\n' ? 1 : 0;
    returns += head[i] == '\r' && i + 1 < head.size() && head[i + 1] != '\n' && head[i + 1] != '\r' ? 1 : 0;
  }
  return line_feeds < 2 && returns > line_feeds;
}

absl::StatusOr<std::unique_ptr<ByteStream>> DecodeText(std::unique_ptr<ByteStream> stream,
                                                       const TextFile& file) {
  if (!file.encoding.empty()) {
    iconv_t converter = iconv_open("UTF-8", file.encoding.c_str());
    if (reinterpret_cast<intptr_t>(converter) == -1)
      return RunFailure("%s is %s, which this system's iconv cannot convert; save it as UTF-8", file.path,
                        file.encoding);
    stream = std::make_unique<ConvertedStream>(std::move(stream), converter, file);
  }
  if (file.ends_lines_in_cr) stream = std::make_unique<LineFeedStream>(std::move(stream));
  return stream;
}

size_t CountLineFeeds(std::string_view text) {
  constexpr size_t kChunk = 128;  // Its count fits a byte, so the loop is vectorized.
  size_t count = 0;
  for (; text.size() >= kChunk; text.remove_prefix(kChunk)) {
    uint8_t few = 0;
    for (size_t i = 0; i < kChunk; ++i) few += text[i] == '\n' ? 1 : 0;
    count += few;
  }
  return count + std::count(text.begin(), text.end(), '\n');
}

}  // namespace tessera::engine
