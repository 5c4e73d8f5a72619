#include "engine/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// A score can creep on for ever, above all once the rates have been cut.
constexpr double kLeastGain = 1e-4;
// Below this, a cut changes nothing.
constexpr double kLeastFactor = 1e-12;

pb::EarlyStoppingState::Scores ScoresOf(const Metrics& metrics) {
  pb::EarlyStoppingState::Scores scores;
  scores.set_rows(metrics.rows);
  if (metrics.auc) scores.set_auc(*metrics.auc);
  if (metrics.log_loss) scores.set_log_loss(*metrics.log_loss);
  if (metrics.accuracy) scores.set_accuracy(*metrics.accuracy);
  if (metrics.rmse) scores.set_rmse(*metrics.rmse);
  return scores;
}

}  // namespace

double ScheduledFactor(const pb::Training& training, int64_t step) {
  const int64_t warmup = training.warmup_steps();
  if (step <= warmup) return static_cast<double>(step) / static_cast<double>(warmup);
  if (training.decay() == pb::Training::NONE) return 1;
  const double done =
      std::min(1.0, static_cast<double>(step - warmup - 1) / static_cast<double>(training.decay_steps()));
  const double left =
      training.decay() == pb::Training::LINEAR ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return training.decay_floor() + (1 - training.decay_floor()) * left;
}

std::optional<double> ScoreOf(const pb::Training& training, const Metrics& metrics) {
  if (training.best_metric() == pb::Training::AUC) return metrics.auc;
  return metrics.log_loss ? metrics.log_loss : metrics.rmse;
}

bool IsBetter(const pb::Training& training, double score, double other) {
  return training.best_metric() == pb::Training::AUC ? score > other : score < other;
}

// A job that finds its own length has its patience in epochs.
bool ChecksPeriodically(const pb::Training& training) {
  return training.has_eval_every() && !training.refit();
}

Schedule::Schedule(const pb::Training& training, const pb::Manifest& resumed,
                   std::optional<Length> refit_length)
    : training_(training), state_(resumed.training().steering()), refit_length_(refit_length) {
  // A job that ran out of length goes on from its best model, and so takes the steps after that again.
  const pb::Training& before = resumed.job().training();
  const bool is_longer = training.epochs() > before.epochs() || training.train_steps() > before.train_steps();
  if (has_settled() && !state_.has_stalled() && is_longer) {
    state_.clear_end_step();
    state_.clear_end_rows();
  }
}

bool Schedule::is_checking() const { return MakesChecks(training_) && !state_.has_end_step(); }

bool Schedule::has_stalled() const {
  return is_checking() && training_.has_patience() && state_.checks_without_gain() >= training_.patience();
}

Schedule::Length Schedule::length() const {
  Length length;
  if (training_.has_epochs()) length.epochs = training_.epochs();
  if (training_.has_train_steps()) length.steps = first_step() + training_.train_steps();
  if (!is_refitting()) return length;
  if (refit_length_)
    return {refit_length_->epochs, std::min(refit_length_->steps, INT64_MAX - first_step()) + first_step()};
  // Either way, each row is seen as often as it was by the best model.
  if (state_.best_epochs() > 0) return {state_.best_epochs(), length.steps};
  const auto steps = static_cast<double>(state_.has_best_step() ? state_.best_step() : state_.end_step());
  const int64_t with_all_rows = std::llround(steps / (1 - training_.holdout()));
  return {length.epochs, std::min(length.steps, first_step() + with_all_rows)};
}

float Schedule::RateFactor(int64_t step) const {
  // A refit has the same rates at the same point of an epoch.
  if (is_refitting()) {
    const auto own = static_cast<double>(step - first_step());
    step = static_cast<int64_t>(std::ceil(own * (1 - training_.holdout())));
  }
  const auto& cuts = state_.cut_steps();
  const auto cuts_before =
      static_cast<double>(std::lower_bound(cuts.begin(), cuts.end(), step) - cuts.begin());
  const double factor = ScheduledFactor(training_, step) * std::pow(training_.plateau_factor(), cuts_before);
  return static_cast<float>(std::max(kLeastFactor, factor));
}

std::optional<Metrics> Schedule::holdout() const {
  if (!state_.has_holdout()) return std::nullopt;
  const pb::EarlyStoppingState::Scores& scores = state_.holdout();
  Metrics metrics{.rows = scores.rows()};
  if (scores.has_auc()) metrics.auc = scores.auc();
  if (scores.has_log_loss()) metrics.log_loss = scores.log_loss();
  if (scores.has_accuracy()) metrics.accuracy = scores.accuracy();
  if (scores.has_rmse()) metrics.rmse = scores.rmse();
  return metrics;
}

bool Schedule::IsBest(const Metrics& metrics) const {
  const std::optional<double> score = ScoreOf(training_, metrics);
  if (!score) return false;
  if (!state_.has_best_score() || IsBetter(training_, *score, state_.best_score())) return true;
  // Where the first two epochs tie, the best length lies between them, and further on for a refit's more
  // rows. One epoch would stop well short of it.
  constexpr double kAsGood = 1.01;
  const bool is_second_epoch = state_.best_epochs() == 1 && state_.checks_without_gain() == 0;
  return training_.refit() && training_.best_metric() == pb::Training::LOSS && is_second_epoch &&
         *score <= kAsGood * state_.best_score();
}

void Schedule::Record(int64_t step, int64_t epochs, const Metrics& metrics) {
  state_.set_checked_step(step);
  const std::optional<double> score = ScoreOf(training_, metrics);
  const bool is_best = score && IsBest(metrics);
  if (is_best) {
    state_.set_best_step(step);
    if (!state_.has_best_score() || IsBetter(training_, *score, state_.best_score()))
      state_.set_best_score(*score);
    state_.set_best_epochs(epochs);
  }
  if (training_.holdout() > 0 && (is_best || !goes_by_best())) *state_.mutable_holdout() = ScoresOf(metrics);

  const double gained = state_.gained_score();
  if (is_best &&
      (!state_.has_gained_score() || std::abs(state_.best_score() - gained) > kLeastGain * gained)) {
    state_.set_gained_score(state_.best_score());
    state_.set_checks_without_gain(0);
    return;
  }
  if (step <= training_.warmup_steps()) return;  // Slow progress is then no plateau.
  state_.set_checks_without_gain(state_.checks_without_gain() + 1);
  if (training_.has_plateau_factor() && state_.checks_without_gain() % training_.plateau_patience() == 0 &&
      std::pow(training_.plateau_factor(), state_.cut_steps_size()) > kLeastFactor) {
    state_.add_cut_steps(step);
  }
}

void Schedule::EndChecks(int64_t step, int64_t rows) {
  state_.set_has_stalled(has_stalled());
  state_.set_end_step(step);
  state_.set_end_rows(rows);
}

void Schedule::ReturnTo(pb::EarlyStoppingState best) {
  best.set_end_step(state_.end_step());
  best.set_end_rows(state_.end_rows());
  best.set_has_stalled(state_.has_stalled());
  state_ = std::move(best);
}

}  // namespace tessera::engine
