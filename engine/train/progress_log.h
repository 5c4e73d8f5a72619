#pragma once

#include <algorithm>
#include <optional>

#include "engine/base/stopwatch.h"
#include "engine/io/local_lock.h"
#include "engine/memory/host.h"
#include "engine/monitor/job_files.h"
#include "engine/train/schedule.h"
#include "engine/train/stepper.h"

namespace tessera::engine {

// Tells the caller, the heartbeat and the metrics log how far a job on files is.
class ProgressLog {
 public:
  ProgressLog(TrainingRun& run, Stepper& stepper, const Schedule& schedule)
      : run_(run), stepper_(stepper), schedule_(schedule) {}

  void Start() {
    progress_.step = logged_step_ = summary_.steps;
    since_first_read_ = {};
  }
  void StartRefit() { first_fraction_.reset(); }
  const Progress& progress() const { return progress_; }
  double seconds() const { return since_first_read_.seconds(); }
  bool IsDue() const { return since_log_.seconds() >= kSecondsPerLog; }
  absl::Status Flush() { return logged_step_ == summary_.steps ? absl::OkStatus() : Log(); }

  absl::Status AfterStep(double epochs) {
    progress_.step = summary_.steps;
    const Schedule::Length length = schedule_.length();
    progress_.fraction = std::max(epochs / static_cast<double>(length.epochs),
                                  static_cast<double>(summary_.steps - schedule_.first_step()) /
                                      static_cast<double>(length.steps - schedule_.first_step()));
    if (!first_fraction_) first_fraction_ = progress_.fraction;
    constexpr double kSecondsPerReport = 0.2;
    if (since_report_.seconds() >= kSecondsPerReport) {
      TESSERA_RETURN_IF_ERROR(KnownLossOfLocalLock(JoinPath(run_.job().job_dir(), kLockName)));
      Report(false);
    }
    // Ever more rarely, so that a short job has a curve and a long one a small log.
    const bool log_is_due = summary_.steps - logged_step_ >= std::max<int64_t>(4, summary_.steps / 32);
    return log_is_due || run_.due.log ? Log() : absl::OkStatus();
  }

  absl::Status Log() {
    TESSERA_RETURN_IF_ERROR(stepper_.Hear());
    TESSERA_ASSIGN_OR_RETURN(const std::vector<RecentMetrics> all,
                             run_.rank.peers.AllGatherValues(stepper_.TakeRecent()));
    RecentMetrics sum;
    for (const RecentMetrics& each : all) sum += each;
    logged_step_ = summary_.steps;
    run_.due.log = false;
    since_log_ = {};
    if (sum.weight() == 0 || !run_.rank.is_first()) return absl::OkStatus();
    MetricsLog::Values values = {{"train/loss", sum.loss_sum() / sum.weight()}};
    if (const std::optional<double> auc = sum.Auc()) values.emplace_back("train/auc", *auc);
    const float factor = schedule_.RateFactor(summary_.steps);
    values.emplace_back("train/rate_factor", factor);
    values.emplace_back(
        "train/learning_rate",
        run_.session->spec().dense_optimizer.For({.examples = 1, .rate_factor = factor}).rate);
    values.emplace_back("train/rows_per_second", static_cast<double>(summary_.rows_of_this_run) / seconds());
    values.emplace_back("memory/resident_bytes", ResidentBytes());
    run_.log.Add(summary_.steps, values);
    return absl::OkStatus();
  }

  void Report(bool is_last) {
    if (is_last && !run_.due.stop) progress_.fraction = 1;
    const double done = progress_.fraction - first_fraction_.value_or(0);
    if (const std::optional<double> loss = stepper_.TakeLoss()) progress_.loss = *loss;
    progress_.rows = summary_.train_rows;
    progress_.seconds = seconds();
    progress_.rows_per_second = static_cast<double>(summary_.rows_of_this_run) / progress_.seconds;
    progress_.seconds_left = done > 0 ? progress_.seconds * std::max(0.0, 1 - progress_.fraction) / done : 0;
    progress_.resident_bytes = ResidentBytes();
    progress_.is_last = is_last;
    run_.rank.reporter.Report(progress_);
    run_.heartbeat->SetProgress(progress_);
    since_report_ = {};
  }

 private:
  static constexpr double kSecondsPerLog = 10;

  TrainingRun& run_;
  const Summary& summary_ = run_.summary;
  Stepper& stepper_;
  const Schedule& schedule_;
  Progress progress_;
  std::optional<double> first_fraction_;
  int64_t logged_step_ = 0;
  Stopwatch since_first_read_;
  Stopwatch since_report_;
  Stopwatch since_log_;
};

}  // namespace tessera::engine
