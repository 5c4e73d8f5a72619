#include "engine/io/arrow/arrow_store.h"

#include <arrow/io/interfaces.h>
#include <unistd.h>

#include <arrow/util/io_util.h>
#include <algorithm>
#include <cerrno>
#include <chrono>
#include <forward_list>
#include <system_error>

#include "absl/strings/ascii.h"
#include "engine/io/arrow/plugin.h"

namespace tessera::engine {

bool Mentions(const arrow::Status& status, std::initializer_list<const char*> phrases) {
  return std::ranges::any_of(
      phrases, [&](const char* phrase) { return status.message().find(phrase) != std::string::npos; });
}

// Arrow calls them all I/O errors, and keeps the kind only in the words of each store's SDK.
absl::Status Translate(const arrow::Status& status) {
  if (status.ok()) return absl::OkStatus();
  // What comes before repeats the key.
  const size_t start =
      std::min(status.message().find("AWS Error "), status.message().find("google::cloud::Status"));
  std::string cause = status.message().substr(start == std::string::npos ? 0 : start, 400);
  cause = cause.substr(0, cause.find(" error_info="));
  std::ranges::replace_if(cause, [](char c) { return !absl::ascii_isprint(c); }, ' ');
  while (cause.ends_with('.') || cause.ends_with(' ')) cause.pop_back();
  const arrow::Status said = status.WithMessage(cause);
  // libhdfs has only an errno: this one for any exception that it does not know, such as a lost connection,
  // and EROFS while the name node starts.
  constexpr int kJavaException = 255;
  const int error = start == std::string::npos ? arrow::internal::ErrnoFromStatus(status) : 0;
  if (error == kJavaException || error == EIO || error == EROFS) return absl::UnavailableError(cause);
  if (error != 0 && error != EACCES) cause += ": " + std::generic_category().message(error);
  if (Mentions(said, {"Error ACCESS_DENIED", "Error INVALID_ACCESS_KEY_ID", "Error SIGNATURE_DOES_NOT_MATCH",
                      "status 401", "status 403", "(PERMISSION_DENIED", "(UNAUTHENTICATED"}) ||
      error == EACCES) {
    return absl::PermissionDeniedError(cause);
  }
  if (Mentions(said, {"Error NETWORK_CONNECTION", "Error INTERNAL_FAILURE", "Error SERVICE_UNAVAILABLE",
                      "Error SLOW_DOWN", "Error THROTTLING", "Error REQUEST_TIMEOUT", "status 5",
                      "status 408", "status 409", "status 429", "(UNAVAILABLE", "(DEADLINE_EXCEEDED",
                      "(INTERNAL", "(RESOURCE_EXHAUSTED", "(ABORTED"})) {
    return absl::UnavailableError(cause);
  }
  // All that a file on GCS says when its download could not begin.
  if (status.IsInvalid() && Mentions(said, {" closed file"}))
    return absl::UnavailableError("the download failed");
  return absl::UnknownError(cause);
}

namespace {

// HDFS shows a file while it is written, so there it takes its name afterwards.
class ArrowUpload final : public WritableFile {
 public:
  static absl::StatusOr<std::unique_ptr<WritableFile>> Start(arrow::fs::FileSystem& client,
                                                             const std::string& path) {
    const std::string draft =
        client.type_name() == "hdfs" ? absl::StrFormat("%s%s%d", path, kDraftSuffix, getpid()) : path;
    const arrow::Result<std::shared_ptr<arrow::io::OutputStream>> stream = client.OpenOutputStream(draft);
    TESSERA_RETURN_IF_ERROR(Translate(stream.status()));
    return std::make_unique<ArrowUpload>(client, path, draft, *stream);
  }

  ArrowUpload(arrow::fs::FileSystem& client, std::string path, std::string draft,
              std::shared_ptr<arrow::io::OutputStream> stream)
      : client_(client), path_(std::move(path)), draft_(std::move(draft)), stream_(std::move(stream)) {}

  // Arrow's streams finish their object when they are destroyed, and only S3's can be told not to.
  ~ArrowUpload() override {
    if (stream_ == nullptr) return;
    if (draft_ != path_) {
      ARROW_UNUSED(stream_->Close());
      ARROW_UNUSED(client_.DeleteFile(draft_));
    } else if (!stream_->closed() && (client_.type_name() != "s3" || is_cut_off_ || !stream_->Abort().ok())) {
      KeepForever(std::move(stream_));
    }
  }

  absl::Status Append(std::string_view bytes) override { return Note(stream_->Write(bytes)); }
  absl::Status Commit() override {
    TESSERA_RETURN_IF_ERROR(Note(stream_->Close()));
    stream_.reset();  // Even if the move fails, the draft stays: the old file may be gone by then.
    return draft_ == path_ ? absl::OkStatus() : Translate(client_.Move(draft_, path_));
  }

 private:
  absl::Status Note(const arrow::Status& outcome) {
    absl::Status status = Translate(outcome);
    is_cut_off_ = absl::IsUnavailable(status);
    return status;
  }

  static void KeepForever(std::shared_ptr<arrow::io::OutputStream> stream) {
    static std::mutex mutex;
    static auto& kept = *new std::forward_list<std::shared_ptr<arrow::io::OutputStream>>();
    const std::lock_guard lock(mutex);
    kept.push_front(std::move(stream));
  }

  arrow::fs::FileSystem& client_;
  const std::string path_;
  const std::string draft_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  bool is_cut_off_ = false;  // An abort would then wait for the store as long again.
};

}  // namespace

absl::Status ArrowStore::Connect(const StoreUrl& url, double patience) {
  root_ = url.scheme == "hdfs" ? "" : url.bucket;
  const arrow::Result<StoreClients> clients = CreateStoreClients(url, patience, pool_);
  TESSERA_RETURN_IF_ERROR(Translate(clients.status()));
  client_ = clients->hasty;
  patient_client_ = clients->patient;
  return absl::OkStatus();
}

absl::StatusOr<FileInfo> ArrowStore::Stat(const std::string& key) {
  const arrow::Result<arrow::fs::FileInfo> info = client_->GetFileInfo(PathOf(key));
  TESSERA_RETURN_IF_ERROR(Translate(info.status()));
  if (!info->IsFile())
    return FileInfo{info->IsDirectory() ? FileInfo::Kind::kDirectory : FileInfo::Kind::kMissing};
  return FileInfo{FileInfo::Kind::kFile, static_cast<uint64_t>(info->size()), "",
                  std::chrono::duration_cast<std::chrono::seconds>(info->mtime().time_since_epoch()).count()};
}

arrow::Result<std::vector<std::string>> ArrowStore::ListFolder(const std::string& key, bool is_recursive,
                                                               bool may_be_missing) const {
  arrow::fs::FileSelector selector;
  selector.base_dir = PathOf(key);
  selector.allow_not_found = may_be_missing;
  selector.recursive = is_recursive;
  ARROW_ASSIGN_OR_RAISE(const std::vector<arrow::fs::FileInfo> entries, client_->GetFileInfo(selector));
  std::vector<std::string> names;
  const size_t start = selector.base_dir.size() + (selector.base_dir.ends_with('/') ? 0 : 1);
  for (const arrow::fs::FileInfo& entry : entries) {
    const std::string& path = entry.path();
    if (path.size() > start) names.push_back(path.substr(start, path.find('/', start) - start));
  }
  return names;
}

absl::StatusOr<std::vector<std::string>> ArrowStore::List(const std::string& key) {
  const arrow::Result<std::vector<std::string>> names = ListFolder(key, false, true);
  if (names.ok()) return *names;
  // Some servers refuse to list under a file.
  absl::Status failure = Translate(names.status());
  if (!absl::IsUnknown(failure) || Stat(key).value_or(FileInfo()).kind != FileInfo::Kind::kFile)
    return failure;
  return std::vector<std::string>();
}

absl::StatusOr<size_t> ArrowStore::Read(const StoredObject& object, uint64_t offset, std::span<char> buffer) {
  const arrow::Result<int64_t> size = [&]() -> arrow::Result<int64_t> {
    if (buffer.size() == object.size) {
      ARROW_ASSIGN_OR_RAISE(const auto stream, client_->OpenInputStream(InfoOf(object)));
      return stream->Read(std::ssize(buffer), buffer.data());
    }
    ARROW_ASSIGN_OR_RAISE(const File file, KeepOpen(object));
    return file->ReadAt(static_cast<int64_t>(offset), std::ssize(buffer), buffer.data());
  }();
  if (size.ok() && *size == std::ssize(buffer)) return buffer.size();
  {
    const std::lock_guard lock(mutex_);
    files_.erase(object.look);  // GCS ties it to one version of the object.
  }
  if (size.ok()) return static_cast<size_t>(*size);
  if (Mentions(size.status(), {"NO_SUCH_KEY", "status 416", "(NOT_FOUND", "(OUT_OF_RANGE"}) ||
      arrow::internal::ErrnoFromStatus(size.status()) == ENOENT) {
    return 0;
  }
  return Translate(size.status());
}

absl::Status ArrowStore::Put(const std::string& key, std::string_view bytes) {
  TESSERA_ASSIGN_OR_RETURN(const auto file, ArrowUpload::Start(*client_, PathOf(key)));
  TESSERA_RETURN_IF_ERROR(file->Append(bytes));
  return file->Commit();
}

absl::StatusOr<std::unique_ptr<WritableFile>> ArrowStore::Upload(const std::string& key) {
  return ArrowUpload::Start(*patient_client_, PathOf(key));
}

absl::Status ArrowStore::Remove(const std::string& key) {
  absl::Status status = Translate(client_->DeleteFile(PathOf(key)));
  // HDFS fails alike for a missing file and after a fault.
  if (status.ok() || (!absl::IsUnknown(status) && client_->type_name() != "hdfs")) return status;
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, Stat(key));
  return info.kind == FileInfo::Kind::kMissing ? absl::OkStatus() : status;
}

std::string ArrowStore::PathOf(const std::string& key) const {
  return key.empty() && !root_.empty() ? root_ : root_ + "/" + key;
}

// With this, Arrow need not ask for the size.
arrow::fs::FileInfo ArrowStore::InfoOf(const StoredObject& object) const {
  arrow::fs::FileInfo info(PathOf(object.key), arrow::fs::FileType::File);
  info.set_size(static_cast<int64_t>(object.size));
  return info;
}

arrow::Result<ArrowStore::File> ArrowStore::Open(const StoredObject& object) {
  return client_->OpenInputFile(InfoOf(object));
}

// On GCS and HDFS opening takes a request, so the last few stay open.
arrow::Result<ArrowStore::File> ArrowStore::KeepOpen(const StoredObject& object) {
  constexpr size_t kMostFiles = 64;
  std::unique_lock lock(mutex_);
  if (const auto found = files_.find(object.look); found != files_.end()) return found->second;
  lock.unlock();
  ARROW_ASSIGN_OR_RAISE(const File file, Open(object));
  lock.lock();
  if (files_.size() == kMostFiles) files_.clear();
  return files_[object.look] = file;
}

void TesseraConnectToStore(const StoreUrl* url, double patience, const std::string* scratch_directory,
                           absl::StatusOr<std::unique_ptr<ObjectStore>>* result) {
  std::unique_ptr<ArrowStore> store = url->scheme == "gs"     ? NewGcsStore(*scratch_directory)
                                      : url->scheme == "hdfs" ? NewHdfsStore()
                                                              : std::make_unique<ArrowStore>();
  if (const absl::Status status = store->Connect(*url, patience); status.ok()) {
    *result = std::move(store);
  } else {
    *result = status;
  }
}

}  // namespace tessera::engine
