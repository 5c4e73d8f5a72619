#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "engine/data/row_stream.h"
#include "engine/model/batch.h"

namespace tessera {

// Moves rows through a ring of batches: while the device runs one, the next is ready, and a pool thread
// fills, uploads and prepares the one after.
class BatchPipeline {
 public:
  static constexpr size_t kBatches = 3;

  struct Step {
    const Batch* batch = nullptr;
    int64_t number = 0;          // From 1.
    double epochs = 0;           // Read so far; an estimate.
    bool was_cut_short = false;  // By its bags, rather than by the end of an epoch.
  };

  // `prepare` queues a batch's keys-only work, from any thread. All references must outlive the pipeline.
  BatchPipeline(ThreadPool& pool, Backend& backend, std::deque<Batch>& batches, RowStream& rows,
                BatchCapacity limit, int64_t max_steps, std::function<void(const Batch&)> prepare);
  ~BatchPipeline();

  // Calls `queue` for each step until it returns false, and `retire`, a step later, once its results are on
  // the host.
  absl::Status Run(absl::FunctionRef<absl::StatusOr<bool>(const Step&)> queue,
                   absl::FunctionRef<absl::Status(const Step&)> retire);

  // From `queue`: waits until nothing runs ahead any more, so that the tables stand still.
  absl::Status Settle();

 private:
  struct Slot {
    Step step;
    std::unique_ptr<Event> prepared;
    std::unique_ptr<Event> finished;
  };

  void Schedule();
  void FillNext();
  absl::StatusOr<bool> Fill(Batch& batch, Step& step);

  ThreadPool& pool_;
  Backend& backend_;
  std::deque<Batch>& batches_;
  RowStream& rows_;
  const BatchCapacity limit_;
  const int64_t max_steps_;
  const std::function<void(const Batch&)> prepare_;
  std::array<Slot, kBatches> slots_;

  std::mutex mutex_;
  int64_t retired_ = 0;
  bool stopping_ = false;
  std::atomic<int64_t> filled_ = 0;
  std::atomic<bool> filling_ = false;
  std::atomic<bool> ended_ = false;
  // The filler's.
  absl::Status end_status_;
  bool epoch_has_rows_ = false;
};

}  // namespace tessera
