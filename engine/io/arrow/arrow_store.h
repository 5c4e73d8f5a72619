#pragma once

#include <arrow/filesystem/filesystem.h>

#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/io/arrow/bounded_pool.h"
#include "engine/io/object_store.h"

namespace tessera::engine {

struct StoreClients {
  std::shared_ptr<arrow::fs::FileSystem> hasty;    // Tries a request once.
  std::shared_ptr<arrow::fs::FileSystem> patient;  // Retries it for `patience` seconds.
};

// Arrow's clients for a bucket, set up from the environment. `pool` must outlive them.
arrow::Result<StoreClients> CreateStoreClients(const StoreUrl& url, double patience, arrow::MemoryPool& pool);

// A bucket through Arrow's client. That is all it takes for S3. The clients of GCS and HDFS answer "not
// found" after some faults, so their stores ask in other ways.
class ArrowStore : public ObjectStore {
 public:
  absl::Status Connect(const StoreUrl& url, double patience);

  absl::StatusOr<FileInfo> Stat(const std::string& key) override;
  absl::StatusOr<std::vector<std::string>> List(const std::string& key) override;
  absl::StatusOr<size_t> Read(const StoredObject& object, uint64_t offset, std::span<char> buffer) override;
  absl::Status Put(const std::string& key, std::string_view bytes) override;
  absl::StatusOr<std::unique_ptr<WritableFile>> Upload(const std::string& key) override;
  absl::Status Remove(const std::string& key) override;

 protected:
  using File = std::shared_ptr<arrow::io::RandomAccessFile>;

  arrow::fs::FileSystem& client() const { return *client_; }
  std::string PathOf(const std::string& key) const;
  // An error if there is no such folder, unless it `may_be_missing`.
  arrow::Result<std::vector<std::string>> ListFolder(const std::string& key, bool is_recursive,
                                                     bool may_be_missing = false) const;
  virtual arrow::Result<File> Open(const StoredObject& object);

 private:
  arrow::fs::FileInfo InfoOf(const StoredObject& object) const;
  arrow::Result<File> KeepOpen(const StoredObject& object);

  BoundedPool pool_;
  std::string root_;
  std::shared_ptr<arrow::fs::FileSystem> client_;
  std::shared_ptr<arrow::fs::FileSystem> patient_client_;
  std::mutex mutex_;
  std::map<uint64_t, File> files_;
};

// Objects that GCS decompresses as it sends them are copied to a file without a name in `scratch_directory`.
std::unique_ptr<ArrowStore> NewGcsStore(std::string scratch_directory);
std::unique_ptr<ArrowStore> NewHdfsStore();

bool Mentions(const arrow::Status& status, std::initializer_list<const char*> phrases);
// To the kinds of error that an ObjectStore has.
absl::Status Translate(const arrow::Status& status);

}  // namespace tessera::engine
