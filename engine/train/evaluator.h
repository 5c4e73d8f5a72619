#pragma once

#include <optional>
#include <string>
#include <utility>

#include "engine/base/stopwatch.h"
#include "engine/train/schedule.h"
#include "engine/train/training_run.h"

namespace tessera::engine {

// Scores a job's evaluation files and held-out rows, and keeps the summary's scores with their model.
class Evaluator {
 public:
  Evaluator(TrainingRun& run, const Schedule& schedule) : run_(run), schedule_(schedule) {}

  bool has_scored() const { return has_scored_; }

  // Nothing if a rank was asked to stop meanwhile.
  absl::StatusOr<std::optional<Metrics>> Score(Session::Input& input) {
    run_.heartbeat->SetPhase("evaluating");
    const Stopwatch watch;
    const absl::StatusOr<Metrics> metrics = run_.session->Evaluate(input);
    summary_.seconds.eval += watch.seconds();
    run_.due.stop |= absl::IsCancelled(metrics.status());
    if (!metrics.ok() && run_.due.stop) return std::nullopt;
    TESSERA_RETURN_IF_ERROR(metrics.status());
    has_scored_ |= !input.is_held_out() || !schedule_.will_refit();
    MetricsLog::Values values;
    for (const auto& [name, value] : {std::pair{"auc", metrics->auc},
                                      {"log_loss", metrics->log_loss},
                                      {"accuracy", metrics->accuracy},
                                      {"rmse", metrics->rmse}}) {
      if (value) values.emplace_back(std::string(input.is_held_out() ? "holdout/" : "eval/") + name, *value);
    }
    // The best model is not that of this step.
    if (!schedule_.has_settled()) run_.log.Add(summary_.steps, values);
    return *metrics;
  }

  absl::Status Evaluate() {
    if (run_.eval == nullptr || evaluated_step_ == summary_.steps) return absl::OkStatus();
    TESSERA_ASSIGN_OR_RETURN(const std::optional<Metrics> metrics, Score(*run_.eval));
    if (!metrics) return absl::OkStatus();
    summary_.eval = metrics;
    evaluated_step_ = summary_.steps;
    return absl::OkStatus();
  }

  void KeepAsBest() { best_eval_ = evaluated_step_ == summary_.steps ? summary_.eval : std::nullopt; }
  absl::Status ReportBest() {
    if (best_eval_) summary_.eval = best_eval_;
    return best_eval_ ? absl::OkStatus() : Evaluate();
  }
  void Forget() {
    summary_.eval.reset();
    evaluated_step_ = -1;
  }

  // A job that ends early leaves a model that may not be the one that it scored last.
  void DropScoresOfOtherModels() {
    if (!summary_.model_step) return;
    const int64_t step = *summary_.model_step;
    const pb::EarlyStoppingState& found = schedule_.state();
    if (step != evaluated_step_) summary_.eval = step == found.best_step() ? best_eval_ : std::nullopt;
    if (step != schedule_.holdout_step()) summary_.holdout.reset();
  }

 private:
  TrainingRun& run_;
  Summary& summary_ = run_.summary;
  const Schedule& schedule_;
  std::optional<Metrics> best_eval_;  // Of the best check's model, if this run has evaluated it.
  int64_t evaluated_step_ = -1;
  bool has_scored_ = false;
};

}  // namespace tessera::engine
