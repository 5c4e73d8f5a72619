#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "absl/functional/function_ref.h"
#include "engine/io/object_store.h"

namespace tessera::engine {

// Seconds on a clock that never goes back, and runs on while the machine sleeps.
double SecondsSinceBoot();

// An ObjectStore whose passing faults are retried, and whose errors name the operation and the URL.
// Thread-safe.
class Bucket {
 public:
  // Is asked before each attempt to change something, which its failure forbids.
  using Guard = absl::FunctionRef<absl::Status()>;

  // A fault that lasts `patience` seconds is an error. Connects when it is first used.
  Bucket(StoreUrl url, double patience, StoreConnector connect)
      : url_(std::move(url)), patience_(patience), connect_(std::move(connect)) {}

  std::string UrlOf(const std::string& key) const { return url_.Of(key); }

  absl::StatusOr<FileInfo> Stat(const std::string& key);
  // Sorted.
  absl::StatusOr<std::vector<std::string>> List(const std::string& key);
  // Fills `buffer`. It is an error if the object has shrunk since.
  absl::Status Read(const StoredObject& object, uint64_t offset, std::span<char> buffer);
  absl::Status Put(const std::string& key, std::string_view bytes, Guard guard = absl::OkStatus);
  absl::StatusOr<std::unique_ptr<WritableFile>> Upload(const std::string& key);
  absl::Status Remove(const std::string& key, Guard guard = absl::OkStatus);

  // A new value for StoredObject::look.
  static uint64_t RandomNumber();

  // Runs `work`, during which the bucket counts as waited for.
  absl::Status Await(absl::FunctionRef<absl::Status()> work);
  // Whether something has been waiting for the bucket for a moment, but not yet for so long that it hangs.
  bool IsAwaited() const;

 private:
  class UploadedFile;

  absl::Status Retry(const char* operation, const std::string& key,
                     absl::FunctionRef<absl::Status(ObjectStore&)> attempt);
  template <typename Result>
  absl::StatusOr<Result> RetryFor(const char* operation, const std::string& key,
                                  absl::FunctionRef<absl::StatusOr<Result>(ObjectStore&)> attempt);
  absl::StatusOr<ObjectStore*> Connect();
  absl::Status Explain(const char* operation, const std::string& key, const absl::Status& cause) const;
  // Notes how an attempt ended. Returns the seconds of patience that are left for a call begun at `start`.
  double PatienceLeft(bool is_fault, double start);

  const StoreUrl url_;
  const double patience_;
  const StoreConnector connect_;
  std::mutex connecting_;
  std::unique_ptr<ObjectStore> store_;

  mutable std::mutex mutex_;
  std::multiset<double> waiting_since_;
  bool has_answered_ = false;
  std::optional<double> down_since_;
  double last_fault_ = 0;
};

}  // namespace tessera::engine
