// The few things that Tessera asks of a store of objects. None of them renames, appends or locks.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/io/file_system.h"

namespace tessera::engine {

// s3://bucket/some/key
struct StoreUrl {
  std::string scheme;  // "s3", "gs" or "hdfs".
  std::string bucket;  // For HDFS, the host and the port.
  std::string key;     // Without a slash at either end.

  static absl::StatusOr<StoreUrl> Parse(const std::string& url);
  std::string Of(const std::string& other_key) const { return scheme + "://" + bucket + "/" + other_key; }
};

// Arrow's writer sends parts of this size, and has no setting for it.
inline constexpr uint64_t kS3PartBytes = 10 << 20;
// The most bytes that can be written to a path or a URL: in a store, a multiple of that.
absl::StatusOr<uint64_t> LargestFile(const std::string& path);

// An object as one look at it found it.
struct StoredObject {
  std::string key;
  uint64_t size = 0;
  uint64_t look = 0;  // Differs from one to the next.
};

// One bucket. Thread-safe. What has been written or removed shows in every later read and list.
//
// Each call is one attempt, and its error gives only the cause: Unavailable for a fault that may pass, and
// PermissionDenied for a refusal. Nothing is missing or empty unless the store has said so.
class ObjectStore {
 public:
  // What an upload holds.
  static constexpr uint64_t kUploadBytes = kS3PartBytes + (1 << 20);

  virtual ~ObjectStore() = default;
  virtual absl::StatusOr<FileInfo> Stat(const std::string& key) = 0;
  // The names directly under a key, if any, in any order.
  virtual absl::StatusOr<std::vector<std::string>> List(const std::string& key) = 0;
  // The range lies within the object's size. Returns the bytes read, which are fewer if it has shrunk or
  // gone.
  virtual absl::StatusOr<size_t> Read(const StoredObject& object, uint64_t offset,
                                      std::span<char> buffer) = 0;
  virtual absl::Status Put(const std::string& key, std::string_view bytes) = 0;
  // For an object too large to be put again from its start. So the file does its own retrying.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Upload(const std::string& key) = 0;
  // Of an object that may be missing.
  virtual absl::Status Remove(const std::string& key) = 0;
};

// Of the JVM behind HDFS.
inline constexpr uint64_t kJavaHeapBytes = 256 << 20;
bool HasStartedJava();

// `patience` is how many seconds an upload may go on retrying.
using StoreConnector =
    std::function<absl::StatusOr<std::unique_ptr<ObjectStore>>(const StoreUrl& url, double patience)>;

// Through Arrow, with the endpoint and the credentials that the environment names.
absl::StatusOr<std::unique_ptr<ObjectStore>> ConnectToStore(const StoreUrl& url, double patience);

}  // namespace tessera::engine
