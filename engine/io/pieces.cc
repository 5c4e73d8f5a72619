#include "engine/io/pieces.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/io/object_store.h"

namespace tessera::engine {
namespace {

// A full piece ends with a whole part, so its upload holds no memory while it waits.
class PieceWriter final : public WritableFile {
 public:
  PieceWriter(FileSystem& file_system, std::string path, uint64_t largest, bool must_be_joined)
      : file_system_(file_system),
        path_(std::move(path)),
        largest_(largest),
        must_be_joined_(must_be_joined) {}

  absl::Status AddPiece() {
    const std::string name = PieceName(path_, static_cast<int>(pieces_.size()));
    TESSERA_ASSIGN_OR_RETURN(pieces_.emplace_back(), file_system_.Create(name));
    if (name != path_) further_.push_back(name);
    bytes_left_ = largest_;
    return absl::OkStatus();
  }

  absl::Status Append(std::string_view bytes) override {
    while (bytes.size() > bytes_left_) {
      TESSERA_RETURN_IF_ERROR(pieces_.back()->Append(bytes.substr(0, bytes_left_)));
      bytes.remove_prefix(bytes_left_);
      TESSERA_RETURN_IF_ERROR(AddPiece());
    }
    bytes_left_ -= bytes.size();
    return pieces_.back()->Append(bytes);
  }

  absl::Status Commit() override {
    for (size_t i = pieces_.size(); i-- > 0;) TESSERA_RETURN_IF_ERROR(pieces_[i]->Commit());
    if (further_.empty() || !must_be_joined_) return absl::OkStatus();
    return RunFailure(
        "all of %s has been written, but it is too large for one object, and goes on in %s. Join them in "
        "that order before it is read",
        path_, absl::StrJoin(further_, ", "));
  }

 private:
  FileSystem& file_system_;
  const std::string path_;
  const uint64_t largest_;
  const bool must_be_joined_;
  std::vector<std::unique_ptr<WritableFile>> pieces_;
  std::vector<std::string> further_;
  uint64_t bytes_left_ = 0;
};

class PieceReader final : public ReadableFile {
 public:
  explicit PieceReader(std::vector<SizedFile> pieces) : pieces_(std::move(pieces)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
    size_t done = 0;
    for (const SizedFile& piece : pieces_) {
      if (offset < piece.size && done < buffer.size()) {
        const size_t wanted = std::min<uint64_t>(buffer.size() - done, piece.size - offset);
        TESSERA_ASSIGN_OR_RETURN(const size_t size, piece.file->ReadAt(offset, buffer.subspan(done, wanted)));
        done += size;
        if (size < wanted) break;
      }
      offset -= std::min(offset, piece.size);
    }
    return done;
  }

 private:
  const std::vector<SizedFile> pieces_;
};

}  // namespace

std::string PieceName(const std::string& name, int piece) {
  if (piece == 0) return name;
  return name.ends_with(".bin") ? absl::StrFormat("%s.%d.bin", name.substr(0, name.rfind('.')), piece)
                                : absl::StrFormat("%s.piece-%d", name, piece);
}

absl::StatusOr<std::unique_ptr<WritableFile>> CreateInPieces(FileSystem& file_system, const std::string& path,
                                                             bool must_be_joined) {
  TESSERA_ASSIGN_OR_RETURN(const uint64_t largest, LargestFile(path));
  auto writer = std::make_unique<PieceWriter>(file_system, path, largest, must_be_joined);
  TESSERA_RETURN_IF_ERROR(writer->AddPiece());
  return writer;
}

absl::StatusOr<SizedFile> OpenPieces(FileSystem& file_system, const std::string& path) {
  std::vector<SizedFile> pieces;
  uint64_t size = 0;
  while (size % kS3PartBytes == 0) {  // Nearly every file thus takes one look.
    const std::string name = PieceName(path, static_cast<int>(pieces.size()));
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(name));
    if (info.kind != FileInfo::Kind::kFile) break;
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, file_system.Open(name));
    pieces.push_back({std::move(file), info.size});
    size += info.size;
  }
  if (pieces.size() <= 1) return pieces.empty() ? SizedFile() : pieces[0];
  return SizedFile{std::make_shared<PieceReader>(std::move(pieces)), size};
}

}  // namespace tessera::engine
