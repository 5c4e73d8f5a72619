#pragma once

#include <optional>

#include "engine/train/example_batches.h"
#include "engine/train/saver.h"
#include "engine/train/stepper.h"

namespace tessera::engine {

// One rank of a job whose caller brings the examples. Every rank makes the same calls.
class OnlineRank : public TrainingRun {
 public:
  using TrainingRun::TrainingRun;

  absl::Status Create(const ExampleRows& sample, bool restart);
  // Whether every rank's examples have the shape and the columns for `use`. The ranks go on after a refusal.
  absl::Status Bind(const ExampleRows& examples, Use use) {
    return rank.peers.FirstFailure(batches_->Bind(examples, use));
  }
  // These two take the examples that were just bound. `skipped` has only this rank's share.
  absl::StatusOr<Learned> Learn();
  absl::Status Evaluate();
  // The ranks go on after a failure.
  absl::Status Save();
  // Tells the job's directory how it ended.
  absl::Status End(const absl::Status& outcome);

 private:
  std::optional<ExampleBatches> batches_;
  Stepper stepper_{*this};
  std::optional<Saver> saver_;
  int64_t saved_bad_rows_ = 0;
};

}  // namespace tessera::engine
