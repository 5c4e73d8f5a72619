#include "engine/io/bucket.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <random>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "engine/base/reason.h"

namespace tessera::engine {
namespace {

constexpr double kFirstPause = 0.05;
constexpr double kLongestPause = 4;
// A store that has never answered is more likely to be the wrong one than to be down.
constexpr double kPatienceWithStrangers = 10;
// An attempt gives up by itself within this.
constexpr double kLongestAttempt = 60;

}  // namespace

double SecondsSinceBoot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

class Bucket::UploadedFile final : public WritableFile {
 public:
  UploadedFile(Bucket& bucket, std::string key, std::unique_ptr<WritableFile> file)
      : bucket_(bucket), key_(std::move(key)), file_(std::move(file)) {}

  absl::Status Append(std::string_view bytes) override {
    return Await([&] { return file_->Append(bytes); });
  }
  absl::Status Commit() override {
    return Await([&] { return file_->Commit(); });
  }

 private:
  absl::Status Await(absl::FunctionRef<absl::Status()> work) {
    const double start = SecondsSinceBoot();
    const absl::Status status = bucket_.Await(work);
    if (absl::IsUnavailable(status)) bucket_.PatienceLeft(true, start);
    return bucket_.Explain("write", key_, status);
  }

  Bucket& bucket_;
  const std::string key_;
  const std::unique_ptr<WritableFile> file_;
};

uint64_t Bucket::RandomNumber() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

absl::Status Bucket::Await(absl::FunctionRef<absl::Status()> work) {
  std::unique_lock lock(mutex_);
  const auto entry = waiting_since_.insert(SecondsSinceBoot());
  lock.unlock();
  const absl::Cleanup forget = [&] {
    lock.lock();
    waiting_since_.erase(entry);
  };
  return work();
}

bool Bucket::IsAwaited() const {
  // Longer than a heartbeat's write usually takes, which must not hide a rank that hangs.
  const double moment = std::min(2.0, patience_ / 8);
  const double now = SecondsSinceBoot();
  const std::lock_guard lock(mutex_);
  const auto oldest = waiting_since_.lower_bound(now - patience_ - kLongestAttempt);
  return oldest != waiting_since_.end() && now - *oldest > moment;
}

absl::StatusOr<ObjectStore*> Bucket::Connect() {
  const std::lock_guard lock(connecting_);
  if (store_ == nullptr) {
    TESSERA_ASSIGN_OR_RETURN(store_, connect_(url_, patience_));
  }
  return store_.get();
}

absl::Status Bucket::Explain(const char* operation, const std::string& key, const absl::Status& cause) const {
  if (cause.ok() || absl::IsInternal(cause)) return cause;  // A guard's failure is already explained.
  const char* remedy = "";
  if (absl::IsPermissionDenied(cause)) remedy = ". Check the credentials, and what they are allowed there";
  if (absl::IsUnavailable(cause)) {
    const std::lock_guard lock(mutex_);
    remedy = has_answered_ ? ". Retrying did not help; to wait longer for the store, raise `machine.timeout`"
                           : ". The store has never answered; check its endpoint and the network";
  }
  return WithReason(
      absl::IsPermissionDenied(cause) ? Reason::kPermissionDenied : Reason::kOther,
      RunFailure("cannot %s %s: %s%s%s", operation, UrlOf(key),
                 absl::IsPermissionDenied(cause) ? "permission denied: " : "", cause.message(), remedy));
}

// All calls share the patience with one outage, so that a job which has given up does not wait as long again
// for each file that it tries to leave behind.
double Bucket::PatienceLeft(bool is_fault, double start) {
  const double now = SecondsSinceBoot();
  const std::lock_guard lock(mutex_);
  if (!is_fault) {
    has_answered_ = true;
    down_since_.reset();
    return 0;
  }
  if (!down_since_ || start - last_fault_ > kLongestAttempt) down_since_ = start;
  last_fault_ = now;
  return (has_answered_ ? patience_ : std::min(patience_, kPatienceWithStrangers)) -
         (now - std::min(start, *down_since_));
}

absl::Status Bucket::Retry(const char* operation, const std::string& key,
                           absl::FunctionRef<absl::Status(ObjectStore&)> attempt) {
  const absl::Status status = Await([&] {
    double faulty_since = 0;
    for (double pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
      const absl::StatusOr<ObjectStore*> store = Connect();
      absl::Status outcome = store.ok() ? attempt(**store) : store.status();
      if (absl::IsInternal(outcome)) return outcome;
      // From the first fault, not from the call: the process may have been stopped meanwhile.
      if (faulty_since == 0) faulty_since = SecondsSinceBoot();
      const double left = PatienceLeft(absl::IsUnavailable(outcome), faulty_since);
      if (left <= 0) return outcome;
      // At random, so that many ranks do not come back at once.
      const double share = 0.5 + static_cast<double>(RandomNumber() % 512) / 1024;
      std::this_thread::sleep_for(std::chrono::duration<double>(std::min(left, share * pause)));
    }
  });
  return Explain(operation, key, status);
}

template <typename Result>
absl::StatusOr<Result> Bucket::RetryFor(const char* operation, const std::string& key,
                                        absl::FunctionRef<absl::StatusOr<Result>(ObjectStore&)> attempt) {
  absl::StatusOr<Result> result;
  TESSERA_RETURN_IF_ERROR(Retry(operation, key, [&](ObjectStore& store) {
    result = attempt(store);
    return result.status();
  }));
  return result;
}

absl::StatusOr<FileInfo> Bucket::Stat(const std::string& key) {
  return RetryFor<FileInfo>("look at", key, [&](ObjectStore& store) { return store.Stat(key); });
}

absl::StatusOr<std::vector<std::string>> Bucket::List(const std::string& key) {
  TESSERA_ASSIGN_OR_RETURN(
      std::vector<std::string> names,
      RetryFor<std::vector<std::string>>("list", key, [&](ObjectStore& store) { return store.List(key); }));
  // Hadoop marks a folder with an empty object beside it.
  std::erase_if(names, [](const std::string& name) { return name.empty() || name.ends_with("_$folder$"); });
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

absl::Status Bucket::Read(const StoredObject& object, uint64_t offset, std::span<char> buffer) {
  return Retry("read", object.key, [&](ObjectStore& store) -> absl::Status {
    TESSERA_ASSIGN_OR_RETURN(const size_t size, store.Read(object, offset, buffer));
    if (size == buffer.size()) return absl::OkStatus();
    TESSERA_ASSIGN_OR_RETURN(const FileInfo now, store.Stat(object.key));
    if (now.kind != FileInfo::Kind::kFile) return absl::NotFoundError("it has been removed");
    if (now.size != object.size) return absl::FailedPreconditionError("it has been replaced meanwhile");
    return absl::UnavailableError("the answer was cut short");
  });
}

absl::Status Bucket::Put(const std::string& key, std::string_view bytes, Guard guard) {
  return Retry("write", key, [&](ObjectStore& store) {
    TESSERA_RETURN_IF_ERROR(guard());
    return store.Put(key, bytes);
  });
}

absl::StatusOr<std::unique_ptr<WritableFile>> Bucket::Upload(const std::string& key) {
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<WritableFile> file,
                           RetryFor<std::unique_ptr<WritableFile>>(
                               "write", key, [&](ObjectStore& store) { return store.Upload(key); }));
  return std::make_unique<UploadedFile>(*this, key, std::move(file));
}

absl::Status Bucket::Remove(const std::string& key, Guard guard) {
  return Retry("remove", key, [&](ObjectStore& store) {
    TESSERA_RETURN_IF_ERROR(guard());
    return store.Remove(key);
  });
}

}  // namespace tessera::engine
