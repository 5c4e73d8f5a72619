#pragma once

#include <cstdint>
#include <optional>

#include "engine/model/metrics.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

// What warm-up and decay make of every rate in a step, counted from 1. `training` is resolved.
double ScheduledFactor(const pb::Training& training, int64_t step);

// What training.best_metric picks, if the metrics have it.
std::optional<double> ScoreOf(const pb::Training& training, const Metrics& metrics);
bool IsBetter(const pb::Training& training, double score, double other);

// Whether checks come every eval_every steps, rather than after each epoch.
bool ChecksPeriodically(const pb::Training& training);

// Decides from the checks how long a job trains, and at what rates. All that it knows is in state(), which
// checkpoints hold. Steps count from the start of the job, also in a refit.
class Schedule {
 public:
  struct Length {
    int64_t epochs = INT64_MAX;
    int64_t steps = INT64_MAX;
  };

  // `training` is resolved, and must outlive it. `resumed` is empty for a new job. `refit_length` takes the
  // place of the length that the checks find.
  Schedule(const pb::Training& training, const pb::Manifest& resumed,
           std::optional<Length> refit_length = {});

  const pb::EarlyStoppingState& state() const { return state_; }
  bool is_checking() const;
  bool will_refit() const { return training_.refit() && is_checking(); }
  bool is_refitting() const { return training_.refit() && state_.has_end_step(); }
  bool keeps_best() const { return training_.has_patience() && !training_.refit(); }
  // Whether the model is the best one, and will train no further.
  bool has_settled() const { return keeps_best() && state_.has_end_step(); }
  bool has_stalled() const;

  // The step at which the present model began, and where its training ends at the latest.
  int64_t first_step() const { return is_refitting() ? state_.end_step() : 0; }
  Length length() const;
  // On every rate, in the step of that number.
  float RateFactor(int64_t step) const;
  std::optional<Metrics> holdout() const;
  // The step whose model scored that.
  int64_t holdout_step() const { return goes_by_best() ? state_.best_step() : state_.checked_step(); }

  bool IsBest(const Metrics& metrics) const;
  // `epochs` is 0 unless one has just ended.
  void Record(int64_t step, int64_t epochs, const Metrics& metrics);
  void EndChecks(int64_t step, int64_t rows);
  // After that: takes up the state that was saved with the best model.
  void ReturnTo(pb::EarlyStoppingState best);

 private:
  bool goes_by_best() const { return (keeps_best() || training_.refit()) && state_.has_best_step(); }

  const pb::Training& training_;
  pb::EarlyStoppingState state_;
  std::optional<Length> refit_length_;
};

}  // namespace tessera::engine
