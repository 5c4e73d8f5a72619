#pragma once

#include <utility>

#include "engine/batches/batch_dealer.h"

namespace tessera::engine {

// Where a session's batches come from, for training and for scoring.
class BatchSource {
 public:
  struct Step {
    const Batch* batch = nullptr;  // This rank's share.
    double epochs = 0;             // Read so far; an estimate.
    BatchDealer::Dealt dealt;      // No examples at the end.
  };

  virtual ~BatchSource() = default;
  // Every rank calls it, and gets its share of the next batch.
  virtual absl::StatusOr<Step> Fill(HostCommunicator& peers, Batch& batch) = 0;
  // Otherwise a caller waits with its examples: they stay on its rank's thread, and no stop interrupts them.
  virtual bool reads_files() const = 0;
};

// Goes on with the next row of a stream.
class FileBatches final : public BatchSource {
 public:
  FileBatches(ThreadPool& pool, BatchDealer& dealer, RowStream& rows, BatchCapacity limit,
              bool stays_in_one_epoch = false)
      : pool_(pool), dealer_(dealer), rows_(rows), limit_(limit), stays_in_one_epoch_(stays_in_one_epoch) {}

  absl::StatusOr<Step> Fill(HostCommunicator& peers, Batch& batch) override {
    TESSERA_ASSIGN_OR_RETURN(BatchDealer::Dealt dealt, dealer_.Deal(pool_, peers, rows_, limit_, batch));
    const bool may_start_epoch = !std::exchange(has_begun_, true) || !stays_in_one_epoch_;
    if (dealt.examples == 0 && may_start_epoch && rows_.NextEpoch()) {
      TESSERA_ASSIGN_OR_RETURN(dealt, dealer_.Deal(pool_, peers, rows_, limit_, batch));
    }
    return dealt.examples > 0 ? Step{&batch, rows_.progress(), dealt} : Step();
  }
  bool reads_files() const override { return true; }

 private:
  ThreadPool& pool_;
  BatchDealer& dealer_;
  RowStream& rows_;
  const BatchCapacity limit_;
  const bool stays_in_one_epoch_;
  bool has_begun_ = false;
};

}  // namespace tessera::engine
