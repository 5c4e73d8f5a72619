#include "engine/train/batch_pipeline.h"

#include <utility>

namespace tessera {

BatchPipeline::BatchPipeline(ThreadPool& pool, Backend& backend, std::deque<Batch>& batches, RowStream& rows,
                             BatchCapacity limit, int64_t max_steps,
                             std::function<void(const Batch&)> prepare)
    : pool_(pool),
      backend_(backend),
      batches_(batches),
      rows_(rows),
      limit_(limit),
      max_steps_(max_steps),
      prepare_(std::move(prepare)) {}

BatchPipeline::~BatchPipeline() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  Settle().IgnoreError();  // Run has returned the failure that matters.
}

absl::Status BatchPipeline::Settle() {
  pool_.HelpUntil([this] { return !filling_; });
  const std::lock_guard lock(mutex_);  // The filler may not have let go of it yet.
  return backend_.Finish();
}

// With the lock held, and no fill under way.
void BatchPipeline::Schedule() {
  filling_ = !stopping_ && !ended_ && std::cmp_less(filled_ - retired_, kBatches);
  // Urgent, since the step waits for it, whereas parsing runs a whole window ahead.
  if (filling_) pool_.Submit([this] { FillNext(); }, ThreadPool::Priority::kUrgent);
}

void BatchPipeline::FillNext() {
  Batch& batch = batches_[filled_ % kBatches];
  Slot& slot = slots_[filled_ % kBatches];
  slot.step = {&batch, filled_ + 1};
  const absl::StatusOr<bool> has_rows = filled_ < max_steps_ ? Fill(batch, slot.step) : false;
  if (has_rows.value_or(false)) {
    batch.Upload(backend_);
    prepare_(batch);
    backend_.Record(Stream::kKeys, *slot.prepared);
    ++filled_;
  } else {
    end_status_ = has_rows.status();
    ended_ = true;
  }
  const std::lock_guard lock(mutex_);
  Schedule();
}

absl::StatusOr<bool> BatchPipeline::Fill(Batch& batch, Step& step) {
  batch.Clear(limit_);
  while (!batch.is_full() && !step.was_cut_short) {
    TESSERA_ASSIGN_OR_RETURN(EncodedRow* const row, rows_.Peek());
    if (row == nullptr) {
      if (batch.examples() > 0) break;
      if (!std::exchange(epoch_has_rows_, false) || !rows_.NextEpoch()) return false;
    } else if (batch.Append(*row)) {
      rows_.Pop();
    } else {
      step.was_cut_short = true;
    }
  }
  epoch_has_rows_ = true;
  step.epochs = rows_.progress();
  return true;
}

absl::Status BatchPipeline::Run(absl::FunctionRef<absl::StatusOr<bool>(const Step&)> queue,
                                absl::FunctionRef<absl::Status(const Step&)> retire) {
  for (Slot& slot : slots_) {
    TESSERA_ASSIGN_OR_RETURN(slot.prepared, backend_.CreateEvent());
    TESSERA_ASSIGN_OR_RETURN(slot.finished, backend_.CreateEvent());
  }
  const auto retire_up_to = [&](int64_t count) {
    for (int64_t index = retired_; index < count; ++index) {
      Slot& slot = slots_[index % kBatches];
      TESSERA_RETURN_IF_ERROR(backend_.Wait(*slot.finished));
      TESSERA_RETURN_IF_ERROR(retire(slot.step));
    }
    const std::lock_guard lock(mutex_);
    retired_ = count;
    if (!filling_) Schedule();
    return absl::OkStatus();
  };

  TESSERA_RETURN_IF_ERROR(retire_up_to(0));
  for (int64_t index = 0;; ++index) {
    pool_.HelpUntil([&] { return filled_ > index || ended_; });
    if (filled_ <= index) {
      TESSERA_RETURN_IF_ERROR(retire_up_to(index));
      return end_status_;
    }
    Slot& slot = slots_[index % kBatches];
    backend_.Await(Stream::kCompute, *slot.prepared);
    const absl::StatusOr<bool> goes_on = queue(slot.step);
    slot.step.batch->DownloadResults(backend_);
    backend_.Record(Stream::kCompute, *slot.finished);
    // The device keeps this step queued while the host waits for the one before.
    if (goes_on.value_or(false)) {
      TESSERA_RETURN_IF_ERROR(retire_up_to(index));
    } else {
      TESSERA_RETURN_IF_ERROR(retire_up_to(index + 1));
      return goes_on.status();
    }
  }
}

}  // namespace tessera
