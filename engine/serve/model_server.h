#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "engine/io/file_system.h"
#include "tessera/model.h"

namespace tessera::engine {

class FrameData;
struct SavedModel;

// Scores on any number of threads, while one model gives way to the next; tessera/model.h has the contract.
//
// A call takes a slot, which has buffers and its own reference to the model. So calls on different cores
// write to no memory that they share.
class ModelServer {
 public:
  static absl::StatusOr<std::unique_ptr<ModelServer>> Open(std::unique_ptr<FileSystem> file_system,
                                                           const std::string& path, ModelOptions options);
  ~ModelServer();

  absl::Status WaitUntilLoaded() const;
  absl::Status Reload(const std::string& path);
  absl::Status Score(const Examples& examples, std::span<Prediction> predictions,
                     std::span<float> probabilities);
  absl::Status Score(const FrameData& frame, std::span<Prediction> predictions,
                     std::span<float> probabilities);
  absl::StatusOr<std::vector<float>> Embedding(std::string_view column, const Value& value);
  ModelInfo Info() const;
  std::vector<ColumnCounts> Counts();
  const std::vector<std::string>& classes() const { return classes_; }

 private:
  class Version;
  struct Slot;

  ModelServer(std::unique_ptr<FileSystem> file_system, ModelOptions options);
  absl::StatusOr<std::shared_ptr<Version>> OpenVersion(const std::string& path) const;
  absl::StatusOr<std::shared_ptr<Version>> LoadVersion(const SavedModel& saved) const;
  std::shared_ptr<Version> Current() const;
  Slot& LockSlot(std::unique_lock<std::mutex>& lock);
  absl::Status MakeReady(Slot& slot) const;

  const std::unique_ptr<FileSystem> file_system_;
  const ModelOptions options_;
  // Of the first model.
  ModelInfo contract_;
  std::vector<std::string> classes_;
  std::mutex reload_mutex_;
  mutable std::mutex current_mutex_;
  std::shared_ptr<Version> current_;
  std::atomic<const Version*> newest_ = nullptr;  // The same, to compare without the lock.
  std::vector<Slot> slots_;
};

}  // namespace tessera::engine
