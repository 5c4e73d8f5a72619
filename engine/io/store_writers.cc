#include "engine/io/store_writers.h"

#include <algorithm>
#include <optional>

#include "engine/base/watchdog.h"
#include "engine/io/store_pace.h"

namespace tessera::engine {
namespace {

constexpr size_t kLargestPut = 256 << 10;

class NewObject final : public WritableFile {
 public:
  explicit NewObject(StoreTarget target) : target_(std::move(target)) {}

  absl::Status Append(std::string_view bytes) override {
    if (upload_ == nullptr) {
      if (start_.size() + bytes.size() <= kLargestPut) {
        start_ += bytes;
        return absl::OkStatus();
      }
      TESSERA_ASSIGN_OR_RETURN(upload_, target_.bucket.Upload(target_.key));
      TESSERA_RETURN_IF_ERROR(upload_->Append(std::exchange(start_, {})));
    }
    return upload_->Append(bytes);
  }

  absl::Status Commit() override {
    if (upload_ == nullptr) return target_.bucket.Put(target_.key, start_, target_.guard);
    TESSERA_RETURN_IF_ERROR(target_.guard());
    return upload_->Commit();
  }

 private:
  const StoreTarget target_;
  std::string start_;  // All of it, until it is too large to be put.
  std::unique_ptr<WritableFile> upload_;
};

class GrowingObject final : public WritableFile {
 public:
  GrowingObject(StoreTarget target, uint64_t size, std::mutex& turn)
      : target_(std::move(target)), turn_(turn), size_(size) {
    watchdog_.emplace([this] { Tick(); });
  }
  ~GrowingObject() override {
    watchdog_.reset();
    Flush();
  }

  absl::Status Append(std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    if (status_.ok()) pending_ += bytes;
    return status_;
  }
  absl::Status Commit() override { return absl::OkStatus(); }

 private:
  void Tick() {
    if (pace_.TakeTurn(static_cast<double>(++ticks_) * Watchdog::kSecondsPerTick, size_)) Flush();
  }

  void Flush() {
    std::unique_lock lock(mutex_);
    const std::string more = std::exchange(pending_, {});
    if (more.empty() || !status_.ok()) return;
    lock.unlock();
    const absl::Status status = Rewrite(more);
    lock.lock();
    status_ = status;
  }

  absl::Status Rewrite(const std::string& more) {
    const std::lock_guard lock(turn_);
    NewObject file(target_);
    const StoredObject old{target_.key, size_, Bucket::RandomNumber()};
    std::string piece;
    for (uint64_t offset = 0; offset < size_; offset += piece.size()) {
      piece.resize(std::min<uint64_t>(kLargestPut, size_ - offset));
      TESSERA_RETURN_IF_ERROR(target_.bucket.Read(old, offset, piece));
      TESSERA_RETURN_IF_ERROR(file.Append(piece));
    }
    TESSERA_RETURN_IF_ERROR(file.Append(more));
    size_ += more.size();
    return file.Commit();
  }

  const StoreTarget target_;
  std::mutex& turn_;
  std::mutex mutex_;
  std::string pending_;
  absl::Status status_;
  // The watchdog's.
  uint64_t size_;
  int64_t ticks_ = 0;
  RewritePace pace_;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

std::unique_ptr<WritableFile> CreateObject(StoreTarget target) {
  return std::make_unique<NewObject>(std::move(target));
}

absl::StatusOr<std::unique_ptr<WritableFile>> ExtendObject(StoreTarget target, std::mutex& turn) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, target.bucket.Stat(target.key));
  if (info.kind != FileInfo::Kind::kFile) {
    return RunFailure("cannot open %s: there is no such object", target.bucket.UrlOf(target.key));
  }
  return std::make_unique<GrowingObject>(std::move(target), info.size, turn);
}

}  // namespace tessera::engine
