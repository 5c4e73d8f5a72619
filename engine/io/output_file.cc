#include "engine/io/output_file.h"

#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include <array>

#include "engine/io/pieces.h"

namespace tessera::engine {
namespace {

class GzipWriter final : public WritableFile {
 public:
  explicit GzipWriter(std::unique_ptr<WritableFile> file) : file_(std::move(file)) {
    constexpr int kGzipWindowBits = 16 + MAX_WBITS;
    deflateInit2(&state_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindowBits, MAX_MEM_LEVEL,
                 Z_DEFAULT_STRATEGY);  // A failure shows in deflate.
  }
  ~GzipWriter() override { deflateEnd(&state_); }

  absl::Status Append(std::string_view bytes) override { return Deflate(bytes, Z_NO_FLUSH); }
  absl::Status Commit() override {
    TESSERA_RETURN_IF_ERROR(Deflate({}, Z_FINISH));
    return file_->Commit();
  }

 private:
  absl::Status Deflate(std::string_view bytes, int flush) {
    state_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    state_.avail_in = static_cast<uInt>(bytes.size());
    for (bool more = true; more; more = state_.avail_out == 0) {
      state_.next_out = reinterpret_cast<Bytef*>(output_.data());
      state_.avail_out = static_cast<uInt>(output_.size());
      if (deflate(&state_, flush) == Z_STREAM_ERROR) return RunFailure("zlib could not start compressing");
      TESSERA_RETURN_IF_ERROR(file_->Append({output_.data(), output_.size() - state_.avail_out}));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<WritableFile> file_;
  z_stream state_{};
  std::array<char, 64 << 10> output_{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<WritableFile>> CreateOutput(FileSystem& file_system, const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file, CreateInPieces(file_system, path, true));
  if (path.ends_with(".gz")) return std::make_unique<GzipWriter>(std::move(file));
  return file;
}

void RemoveIfEmpty(const std::string& directory) {
  if (!IsUrl(directory)) rmdir(directory.c_str());
}

}  // namespace tessera::engine
