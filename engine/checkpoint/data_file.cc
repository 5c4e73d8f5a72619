#include "engine/checkpoint/data_file.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/io/object_store.h"

namespace tessera::engine {
namespace {

class PieceWriter final : public WritableFile {
 public:
  PieceWriter(FileSystem& file_system, std::string path, std::unique_ptr<WritableFile> first)
      : file_system_(file_system), path_(std::move(path)), file_(std::move(first)) {}

  absl::Status Append(std::string_view bytes) override {
    while (bytes.size() > bytes_left_) {
      TESSERA_RETURN_IF_ERROR(file_->Append(bytes.substr(0, bytes_left_)));
      TESSERA_RETURN_IF_ERROR(file_->Commit());
      bytes.remove_prefix(std::exchange(bytes_left_, LargestFile(path_)));
      TESSERA_ASSIGN_OR_RETURN(file_, file_system_.Create(PieceName(path_, ++piece_)));
    }
    bytes_left_ -= bytes.size();
    return file_->Append(bytes);
  }
  absl::Status Commit() override { return file_->Commit(); }

 private:
  FileSystem& file_system_;
  const std::string path_;
  std::unique_ptr<WritableFile> file_;
  int piece_ = 0;
  uint64_t bytes_left_ = LargestFile(path_);
};

class PieceReader final : public ReadableFile {
 public:
  explicit PieceReader(std::vector<DataFile> pieces) : pieces_(std::move(pieces)) {}

  absl::StatusOr<size_t> ReadAt(uint64_t offset, std::span<char> buffer) const override {
    size_t done = 0;
    for (const DataFile& piece : pieces_) {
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
  const std::vector<DataFile> pieces_;
};

uint64_t SizeOf(const std::string& name, const pb::Manifest& manifest) {
  uint64_t size = 0;
  const auto include = [&](const auto& sections, size_t key_bytes) {
    for (const pb::Section& section : sections) {
      if (section.file() != name) continue;
      size = std::max<uint64_t>(
          size, section.offset() + section.rows() * (key_bytes + section.row_floats() * sizeof(float)));
    }
  };
  for (const auto* sections : {&manifest.tables(), &manifest.increments(), &manifest.exact_keys()})
    include(*sections, sizeof(uint64_t));
  for (const auto* sections : {&manifest.tensors(), &manifest.ip_ranges()}) include(*sections, 0);
  return size;
}

}  // namespace

std::string PieceName(const std::string& name, int piece) {
  return piece == 0 ? name : absl::StrFormat("%s.%d.bin", name.substr(0, name.rfind(".bin")), piece);
}

absl::StatusOr<std::unique_ptr<WritableFile>> CreateDataFile(FileSystem& file_system,
                                                             const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> first, file_system.Create(path));
  return std::make_unique<PieceWriter>(file_system, path, std::move(first));
}

absl::StatusOr<DataFile> OpenDataFile(FileSystem& file_system, const std::string& directory,
                                      const pb::Manifest& manifest, const std::string& name) {
  const uint64_t needed = SizeOf(name, manifest);
  std::vector<DataFile> pieces;
  uint64_t size = 0;
  while (pieces.empty() || size < needed) {
    const std::string path = JoinPath(directory, PieceName(name, static_cast<int>(pieces.size())));
    TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
    if (info.kind != FileInfo::Kind::kFile) break;
    TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, file_system.Open(path));
    pieces.push_back({std::move(file), info.size});
    size += info.size;
  }
  if (pieces.size() <= 1) return pieces.empty() ? DataFile() : pieces[0];
  return DataFile{std::make_shared<PieceReader>(std::move(pieces)), size};
}

}  // namespace tessera::engine
