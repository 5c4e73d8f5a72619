#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <vector>

#include "engine/base/text.h"
#include "engine/io/decoders.h"

namespace tessera::engine {
namespace {

// A file that is read at any offset tells its size only by where it ends.
absl::StatusOr<uint64_t> SizeOf(const ReadableFile& file) {
  uint64_t size = 0;
  char last = 0;
  for (uint64_t step = uint64_t{1} << 44; step > 0; step /= 2) {
    TESSERA_ASSIGN_OR_RETURN(const size_t found, file.ReadAt(size + step - 1, {&last, 1}));
    size += found * step;
  }
  return size;
}

// Folders, and what macOS adds.
bool IsData(std::string_view name) {
  return !name.ends_with('/') && !name.starts_with("__MACOSX/") &&
         !name.substr(name.rfind('/') + 1).starts_with('.');
}

class ZipStream final : public ByteStream {
 public:
  ZipStream(std::shared_ptr<ReadableFile> file, std::string path, uint64_t size)
      : file_(std::move(file)), path_(std::move(path)), size_(size) {}
  ZipStream(const ZipStream&) = delete;
  ZipStream& operator=(const ZipStream&) = delete;
  ~ZipStream() override { unzClose(zip_); }

  absl::Status Open() {
    zlib_filefunc64_def access = Access();
    zip_ = unzOpen2_64(this, &access);
    if (zip_ == nullptr) return Damaged("its list of files is missing");
    std::vector<std::string> names;
    unz64_file_pos member{};
    constexpr int kMostMembers = 1000;
    int result = unzGoToFirstFile(zip_);
    for (int i = 0; result == UNZ_OK && i < kMostMembers; result = unzGoToNextFile(zip_), ++i) {
      std::array<char, 1024> name{};
      unzGetCurrentFileInfo64(zip_, nullptr, name.data(), name.size() - 1, nullptr, 0, nullptr, 0);
      if (!IsData(name.data())) continue;
      names.emplace_back(name.data());
      unzGetFilePos64(zip_, &member);
    }
    if (result != UNZ_OK && result != UNZ_END_OF_LIST_OF_FILE)
      return Damaged("its list of files cannot be read");
    if (std::ranges::count(names, "[Content_Types].xml") + std::ranges::count(names, "content.xml") > 0)
      return BadData("%s is a workbook; save it as CSV", path_);
    if (names.size() != 1 || result == UNZ_OK) {
      return BadData("%s is a zip archive of %s, and must hold one file; unpack it", path_,
                     names.empty() ? "no file" : QuoteSome(names));
    }
    unz_file_info64 info{};
    unzGoToFilePos64(zip_, &member);
    unzGetCurrentFileInfo64(zip_, &info, nullptr, 0, nullptr, 0, nullptr, 0);
    if ((info.flag & 1) != 0) return BadData("%s is an encrypted zip archive; unpack it", path_);
    if (info.compression_method != 0 && info.compression_method != Z_DEFLATED)
      return BadData("%s is a zip archive with another method than Deflate; unpack it", path_);
    left_ = info.uncompressed_size;
    return unzOpenCurrentFile(zip_) == UNZ_OK ? absl::OkStatus() : Damaged("its file has no header");
  }

  bool compressed() const override { return true; }
  uint64_t file_position() const override { return position_; }

  absl::StatusOr<size_t> Read(std::span<char> buffer) override {
    const size_t size = std::min<uint64_t>(buffer.size(), left_);
    if (size == 0) return 0;
    if (std::cmp_not_equal(unzReadCurrentFile(zip_, buffer.data(), static_cast<unsigned>(size)), size))
      return Damaged("it cannot be decoded");
    left_ -= size;
    position_ = offset_;
    if (left_ == 0 && unzCloseCurrentFile(zip_) != UNZ_OK) return Damaged("the checksum is wrong");
    return size;
  }

 private:
  zlib_filefunc64_def Access() {
    return {
        .zopen64_file = [](void* self, const void* /*name*/, int /*mode*/) { return self; },
        .zread_file = [](void* self, void* /*file*/, void* into, uLong bytes) -> uLong {
          auto& own = *static_cast<ZipStream*>(self);
          const absl::StatusOr<size_t> size =
              own.file_->ReadAt(own.offset_, {static_cast<char*>(into), bytes});
          own.failure_.Update(size.status());
          own.offset_ += size.value_or(0);
          return size.value_or(0);
        },
        .ztell64_file = [](void* self, void* /*file*/) -> ZPOS64_T {
          return static_cast<ZipStream*>(self)->offset_;
        },
        .zseek64_file = [](void* self, void* /*file*/, ZPOS64_T offset, int origin) -> long {
          auto& own = *static_cast<ZipStream*>(self);
          const uint64_t start = origin == ZLIB_FILEFUNC_SEEK_END   ? own.size_
                                 : origin == ZLIB_FILEFUNC_SEEK_CUR ? own.offset_
                                                                    : 0;
          own.offset_ = std::min<uint64_t>(start + offset, own.size_);
          return 0;
        },
        .zclose_file = [](void* /*self*/, void* /*file*/) { return 0; },
        .zerror_file = [](void* self,
                          void* /*file*/) { return static_cast<ZipStream*>(self)->failure_.ok() ? 0 : 1; },
        .opaque = this};
  }

  absl::Status Damaged(const char* cause) const {
    return failure_.ok() ? BadData("%s: the zip data is damaged or cut short: %s", path_, cause) : failure_;
  }

  std::shared_ptr<ReadableFile> file_;
  std::string path_;
  uint64_t size_;
  unzFile zip_ = nullptr;
  uint64_t offset_ = 0;
  uint64_t position_ = 0;
  uint64_t left_ = 0;  // Of the text.
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> OpenZip(std::shared_ptr<ReadableFile> file,
                                                    const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const uint64_t size, SizeOf(*file));
  auto stream = std::make_unique<ZipStream>(std::move(file), path, size);
  TESSERA_RETURN_IF_ERROR(stream->Open());
  return stream;
}

}  // namespace tessera::engine
