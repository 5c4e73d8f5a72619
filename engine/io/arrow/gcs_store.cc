#include <arrow/io/interfaces.h>
#include <arrow/util/key_value_metadata.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "engine/io/arrow/arrow_store.h"
#include "engine/io/local_file.h"

namespace tessera::engine {
namespace {

// GCS decompresses an object with `Content-Encoding: gzip` as it sends it, whole whatever the range, and
// tells only the compressed size. Arrow cannot ask for the stored bytes, so each such object is downloaded
// once.
class LocalCopies {
 public:
  explicit LocalCopies(std::string directory) : directory_(std::move(directory)) {}

  // Returns the size of the copy.
  absl::StatusOr<uint64_t> Fetch(const std::string& key, const std::string& generation,
                                 arrow::io::RandomAccessFile& file) {
    const std::lock_guard turn(fetching_);
    if (const Copy copy = Find(key); copy.generation == generation) return copy.size;
    if (file_ == nullptr) {
      TESSERA_ASSIGN_OR_RETURN(
          file_, LocalFile::CreateTemporary(
                     directory_, [this](const char* /*operation*/, int error) { return Failure(error); }));
    }
    Copy copy{generation, end_};
    for (std::vector<std::byte> piece(256 << 10);;) {
      const arrow::Result<int64_t> size = file.Read(std::ssize(piece), piece.data());
      TESSERA_RETURN_IF_ERROR(Translate(size.status()));
      if (*size == 0) break;
      TESSERA_RETURN_IF_ERROR(file_->Write(end_ + copy.size, std::span(piece).first(*size)));
      copy.size += *size;
    }
    end_ += copy.size;
    const std::lock_guard lock(mutex_);
    copies_[key] = copy;
    return copy.size;
  }

  void Forget(const std::string& key) {
    const std::lock_guard lock(mutex_);
    copies_.erase(key);
  }
  bool Has(const std::string& key) const { return !Find(key).generation.empty(); }

  absl::StatusOr<size_t> Read(const StoredObject& object, uint64_t offset, std::span<char> buffer) const {
    const Copy copy = Find(object.key);
    if (copy.size != object.size) return 0;
    return file_->ReadAt(copy.offset + offset, buffer);
  }

 private:
  struct Copy {
    std::string generation;
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  Copy Find(const std::string& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = copies_.find(key);
    return found == copies_.end() ? Copy() : found->second;
  }
  absl::Status Failure(int error) const {
    return absl::UnknownError(absl::StrFormat(
        "it has Content-Encoding: gzip, so it is copied to %s, which failed: %s. Set TMPDIR to a disk with "
        "room, or give the object Cache-Control: no-transform",
        directory_, std::generic_category().message(error)));
  }

  const std::string directory_;
  std::mutex fetching_;
  std::unique_ptr<LocalFile> file_;
  uint64_t end_ = 0;
  mutable std::mutex mutex_;
  std::map<std::string, Copy> copies_;
};

// Arrow's own look at a path takes a failed list for an empty one, and does not tell an object's encoding.
class GcsStore final : public ArrowStore {
 public:
  explicit GcsStore(std::string scratch_directory) : copies_(std::move(scratch_directory)) {}

  absl::StatusOr<FileInfo> Stat(const std::string& key) override {
    if (key.empty()) {  // Those who may use a bucket's objects are often not let look at the bucket.
      const absl::StatusOr<FileInfo> bucket = ArrowStore::Stat(key);
      return absl::IsPermissionDenied(bucket.status()) ? FileInfo{FileInfo::Kind::kDirectory} : bucket;
    }
    const arrow::Result<File> file = client().OpenInputFile(PathOf(key));
    if (file.ok()) {
      absl::StatusOr<FileInfo> info = Describe(key, *file);
      if (absl::StrContains(info.status().message(), kNotFound))
        return absl::UnavailableError("it was replaced meanwhile");
      return info;
    }
    if (!Mentions(file.status(), {kNotFound})) return Translate(file.status());
    // It reads one page, and its yes can be trusted.
    if (const absl::StatusOr<FileInfo> info = ArrowStore::Stat(key);
        info.ok() && info->kind == FileInfo::Kind::kDirectory)
      return info;
    const arrow::Status listed = ListAll(key).status();
    if (listed.ok()) return FileInfo{FileInfo::Kind::kDirectory};
    if (Mentions(listed, {kIsFile})) return absl::UnavailableError("it was written meanwhile");
    if (IsNoFolder(listed)) return FileInfo();
    return Translate(listed);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& key) override {
    const arrow::Result<std::vector<std::string>> names = ListAll(key);
    if (!names.ok() && !IsNoFolder(names.status())) return Translate(names.status());
    return names.ok() ? *names : std::vector<std::string>();
  }

  absl::StatusOr<size_t> Read(const StoredObject& object, uint64_t offset, std::span<char> buffer) override {
    return copies_.Has(object.key) ? copies_.Read(object, offset, buffer)
                                   : ArrowStore::Read(object, offset, buffer);
  }

 private:
  static constexpr const char* kNotFound = "(NOT_FOUND";
  static constexpr const char* kIsFile = "Cannot use file '";

  // Otherwise Arrow leaves out the folders that have no marker object, which is most.
  arrow::Result<std::vector<std::string>> ListAll(const std::string& key) const {
    return ListFolder(key, true);
  }
  // Arrow's own words, which follow only a list that came whole and empty.
  static bool IsNoFolder(const arrow::Status& failure) {
    return failure.message().starts_with("No such file or directory '") ||
           failure.message().starts_with(kIsFile);
  }

  absl::StatusOr<FileInfo> Describe(const std::string& key, const File& file) {
    const int64_t size = file->GetSize().ValueOr(0);
    const auto metadata = file->ReadMetadata();
    TESSERA_RETURN_IF_ERROR(Translate(metadata.status()));
    const auto field = [&](const char* name) { return (*metadata)->Get(name).ValueOr(""); };
    absl::Time created = absl::UnixEpoch();
    absl::ParseTime(absl::RFC3339_full, field("timeCreated"), &created, nullptr);
    FileInfo info{FileInfo::Kind::kFile, static_cast<uint64_t>(size), "", absl::ToUnixSeconds(created)};
    if (absl::EqualsIgnoreCase(field("Content-Encoding"), "gzip") &&
        !absl::StrContains(field("Cache-Control"), "no-transform")) {
      TESSERA_ASSIGN_OR_RETURN(info.size, copies_.Fetch(key, field("generation"), *file));
      return info;
    }
    copies_.Forget(key);
    constexpr size_t kMostFiles = 32;
    const std::lock_guard lock(mutex_);
    if (described_.size() == kMostFiles) described_.clear();
    described_[key] = file;
    return info;
  }

  arrow::Result<File> Open(const StoredObject& object) override {
    const auto size = static_cast<int64_t>(object.size);
    std::unique_lock lock(mutex_);
    const auto kept = described_.extract(object.key);
    lock.unlock();
    const bool is_kept = !kept.empty() && kept.mapped()->GetSize().ValueOr(0) == size;
    ARROW_ASSIGN_OR_RAISE(File file, is_kept ? kept.mapped() : ArrowStore::Open(object));
    // Beside its ranges, a file keeps a download going from its position.
    ARROW_RETURN_NOT_OK(file->Seek(size - 1));
    return file;
  }

  LocalCopies copies_;
  std::mutex mutex_;
  std::map<std::string, File> described_;  // The last few, which saves their first read a request.
};

}  // namespace

std::unique_ptr<ArrowStore> NewGcsStore(std::string scratch_directory) {
  return std::make_unique<GcsStore>(std::move(scratch_directory));
}

}  // namespace tessera::engine
