#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/base/reporter.h"
#include "engine/io/file_system.h"
#include "tessera/model.h"

namespace tessera::engine::serve {

// The model at a path, and each that takes its place there. Thread-safe.
class ServedModel {
 public:
  // Returns once it is loaded and checked. `reporter` must outlive it, and hears from one thread at a time.
  static absl::StatusOr<std::unique_ptr<ServedModel>> Open(const std::string& path,
                                                           const ModelOptions& options, Reporter& reporter);

  // Swaps in what the path holds now. After a failure, the old model stays.
  absl::Status Reload();
  // The same, if the path has changed or a failure is due another try. Cheap enough to call ten times a
  // second.
  void ReloadIfChanged();

  const Model& model() const { return model_; }
  // Of the first model, for the fields that no reload changes.
  const ModelInfo& contract() const { return contract_; }
  // Among the contract's columns, or -1.
  int PlaceOf(std::string_view column) const {
    const auto found = places_.find(column);
    return found == places_.end() ? -1 : found->second;
  }

  int64_t step() const { return step_; }
  bool reads_from_disk() const { return reads_from_disk_; }
  uint64_t reloads() const { return reloads_; }
  uint64_t failed_reloads() const { return failed_reloads_; }

 private:
  using Clock = std::chrono::steady_clock;

  ServedModel(std::string path, std::unique_ptr<FileSystem> file_system, std::string stamp, Model model,
              Reporter& reporter);
  // These two require the mutex, or the constructor.
  absl::Status Swap(std::string stamp);
  void TakeInfo();

  const std::string path_;
  const std::unique_ptr<FileSystem> file_system_;
  Reporter& reporter_;
  Model model_;
  const ModelInfo contract_;
  absl::flat_hash_map<std::string_view, int> places_;

  std::atomic<int64_t> step_ = 0;
  std::atomic<bool> reads_from_disk_ = false;
  std::atomic<uint64_t> reloads_ = 0;
  std::atomic<uint64_t> failed_reloads_ = 0;

  std::mutex mutex_;
  std::string stamp_;     // Of the path, just before it was last read.
  absl::Status failure_;  // Of that read.
  std::chrono::seconds pause_{0};
  Clock::time_point next_try_;
  Clock::time_point next_look_;
};

}  // namespace tessera::engine::serve
