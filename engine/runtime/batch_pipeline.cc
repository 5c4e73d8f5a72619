#include "engine/runtime/batch_pipeline.h"

#include <utility>

#include "engine/base/stopwatch.h"

namespace tessera::engine {

BatchPipeline::~BatchPipeline() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  worker_.pool.HelpUntil([this] { return !filling_; });
  const std::lock_guard lock(mutex_);      // The filler may not have let go of it yet.
  worker_.backend.Finish().IgnoreError();  // Run has returned the failure that matters.
}

bool BatchPipeline::CanFill() const {
  return !stopping_ && !ended_ && std::cmp_less(filled_ - retired_, kBatchesInFlight) &&
         filled_ - queued_ < UnfinishedBatches(worker_.backend.kind());
}

// With the lock held, and no fill under way.
void BatchPipeline::Schedule() {
  filling_ = CanFill();
  if (!filling_) return;
  const auto fill = [this] {
    FillNext();
    const std::lock_guard lock(mutex_);
    Schedule();
  };
  // Urgent, since the step waits for it, whereas parsing runs a whole window ahead.
  worker_.pool.Submit(fill, ThreadPool::Priority::kUrgent);
}

void BatchPipeline::FillAhead() {
  if (worker_.hosts.ranks() > 1 || !source_.reads_files()) {
    while (CanFill()) FillNext();
    return;
  }
  const std::lock_guard lock(mutex_);
  if (!filling_) Schedule();
}

void BatchPipeline::FillNext() {
  const absl::StatusOr<bool> has_rows = filled_ < max_steps_ ? Fill(filled_ % kBatchesInFlight) : false;
  end_status_ = has_rows.status();
  ended_ = !has_rows.value_or(false);
  if (!ended_) ++filled_;
}

absl::StatusOr<bool> BatchPipeline::Fill(size_t slot) {
  Batch& batch = workspace_.batches[slot];
  batch.set_keys_are_final(workspace_.model.KeysAreFinal(use_));
  const Stopwatch reading;
  TESSERA_ASSIGN_OR_RETURN(slots_[slot].step, source_.Fill(worker_.hosts, batch));
  if (slots_[slot].step.dealt.examples == 0) return false;
  input_seconds_ += reading.seconds();
  const Stopwatch preparing;
  TESSERA_RETURN_IF_ERROR(workspace_.model.Prepare(worker_, batch, use_));
  key_seconds_ += preparing.seconds();
  worker_.backend.Record(Stream::kKeys, *slots_[slot].prepared);
  return true;
}

absl::Status BatchPipeline::Run(Queue queue, Retire retire) {
  const absl::Status status = RunSteps(queue, retire);
  // The device may be waiting for other ranks, and this one is about to wait for the device.
  return status.ok() || absl::IsCancelled(status) ? status : worker_.hosts.Agree(status);
}

absl::Status BatchPipeline::RunSteps(Queue queue, Retire retire) {
  for (Slot& slot : slots_) {
    TESSERA_ASSIGN_OR_RETURN(slot.prepared, worker_.backend.CreateEvent());
    TESSERA_ASSIGN_OR_RETURN(slot.finished, worker_.backend.CreateEvent());
  }
  const auto retire_up_to = [&](int64_t count) {
    for (int64_t index = retired_; index < count; ++index) {
      Slot& slot = slots_[index % kBatchesInFlight];
      TESSERA_RETURN_IF_ERROR(worker_.backend.Wait(*slot.finished));
      TESSERA_RETURN_IF_ERROR(retire(slot.step));
    }
    const std::lock_guard lock(mutex_);
    retired_ = count;
    return absl::OkStatus();
  };

  for (int64_t index = 0;; ++index) {
    const Stopwatch waiting;
    FillAhead();
    worker_.pool.HelpUntil([&] { return filled_ > index || !filling_; });
    waiting_seconds_ += waiting.seconds();
    if (filled_ <= index) {
      TESSERA_RETURN_IF_ERROR(retire_up_to(index));
      return end_status_;
    }
    Slot& slot = slots_[index % kBatchesInFlight];
    worker_.backend.Await(Stream::kCompute, *slot.prepared);
    const absl::StatusOr<bool> goes_on = queue(slot.step);
    // A lone rank goes on to the losses, which may say why the step failed. Other ranks would not join in.
    if (!goes_on.ok() && worker_.hosts.ranks() > 1) return goes_on.status();
    slot.step.batch->DownloadTotals(worker_.backend);
    worker_.backend.Record(Stream::kCompute, *slot.finished);
    // The device keeps this step queued while the host waits for the one before.
    TESSERA_RETURN_IF_ERROR(retire_up_to(goes_on.ok() ? index : index + 1));
    if (!goes_on.ok()) return goes_on.status();
    const std::lock_guard lock(mutex_);
    stopping_ |= !*goes_on;
    ++queued_;
  }
}

}  // namespace tessera::engine
