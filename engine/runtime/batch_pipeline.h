#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "engine/runtime/batch_source.h"
#include "engine/runtime/workspace.h"

namespace tessera::engine {

// Moves rows through a ring of batches: while the device runs one, the next is ready, and the one after is
// filled, uploaded and prepared.
//
// A lone rank reads files on a pool thread. Several ranks fill on the thread that runs the steps, since they
// must all talk in one order; a GPU is then busy with the step that was queued before.
class BatchPipeline {
 public:
  using Step = BatchSource::Step;
  using Queue = absl::FunctionRef<absl::StatusOr<bool>(const Step&)>;
  using Retire = absl::FunctionRef<absl::Status(const Step&)>;

  // All references must outlive the pipeline. Once it is gone, nothing runs ahead any more, and another can
  // go on with the next row.
  BatchPipeline(const Worker& worker, Workspace& workspace, BatchSource& source, Use use, int64_t max_steps)
      : worker_(worker), workspace_(workspace), source_(source), use_(use), max_steps_(max_steps) {}
  ~BatchPipeline();

  // Calls `queue` for each step. Once it returns false, only the batches that are already prepared follow.
  // Calls `retire`, a step later, once its totals are on the host. All ranks stop or cancel at the same
  // step; any other failure ends the job.
  absl::Status Run(Queue queue, Retire retire);

  // The time that steps have waited for their batches, by what held those up.
  double SecondsForInput() const {
    return waiting_seconds_ * input_seconds_ / (input_seconds_ + key_seconds_ + 1e-9);
  }
  double SecondsForKeys() const { return waiting_seconds_ - SecondsForInput(); }

 private:
  struct Slot {
    Step step;
    std::unique_ptr<Event> prepared;
    std::unique_ptr<Event> finished;
  };

  absl::Status RunSteps(Queue queue, Retire retire);
  bool CanFill() const;
  void Schedule();
  void FillNext();
  absl::StatusOr<bool> Fill(size_t slot);
  void FillAhead();

  const Worker worker_;
  Workspace& workspace_;
  BatchSource& source_;
  const Use use_;
  const int64_t max_steps_;
  std::array<Slot, kBatchesInFlight> slots_;

  std::mutex mutex_;
  int64_t queued_ = 0;
  int64_t retired_ = 0;
  double waiting_seconds_ = 0;
  bool stopping_ = false;
  std::atomic<int64_t> filled_ = 0;
  std::atomic<bool> filling_ = false;
  std::atomic<bool> ended_ = false;
  // The filler's.
  absl::Status end_status_;
  double input_seconds_ = 0;
  double key_seconds_ = 0;
};

}  // namespace tessera::engine
