#include "engine/train/training_loop.h"

#include <algorithm>
#include <cmath>

#include "engine/job/settings.h"
#include "engine/plan/host.h"

namespace tessera::engine {
namespace {

Position PositionOf(const pb::DataPosition& saved) {
  return {saved.epoch(),   saved.blocks(),   saved.chunks(),   saved.rows(),
          saved.windows(), saved.progress(), saved.bad_rows(), saved.rows_used()};
}

void Store(const Position& position, pb::DataPosition& saved) {
  saved.set_epoch(position.epoch);
  saved.set_blocks(position.blocks);
  saved.set_chunks(position.chunks);
  saved.set_rows(position.rows);
  saved.set_windows(position.windows);
  saved.set_progress(position.progress);
  saved.set_bad_rows(position.bad_rows);
  saved.set_rows_used(position.rows_used);
}

bool ScoreAlike(const pb::Manifest& saved, const pb::Job& job) {
  return saved.best().metric() == job.training().best_metric() &&
         saved.job().training().eval_steps() == job.training().eval_steps() &&
         std::ranges::equal(saved.job().input().eval_files(), job.input().eval_files());
}

bool IsMultiple(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

}  // namespace

TrainingLoop::TrainingLoop(const Parts& parts, const pb::Manifest& resumed, pb::TrainingState state,
                           bool has_fallen_back)
    : parts_(parts),
      training_(parts.job.training()),
      summary_(parts.summary),
      checkpointer_(parts.rank, parts.job, parts.rank.is_first() ? resumed : pb::Manifest()),
      state_(std::move(state)),
      saved_step_(has_fallen_back ? -1 : resumed.step()),
      logged_step_(resumed.step()) {
  summary_.steps = summary_.resumed_from = progress_.step = resumed.step();
  summary_.train_rows = resumed.training().rows();
  summary_.saved_model = resumed.has_training() && SavesModel(parts.job);
  if (resumed.has_best() && ScoreAlike(resumed, parts.job)) {
    summary_.best = {resumed.best().step(), resumed.best().score()};
  } else if (resumed.has_best() && training_.has_eval_every()) {
    parts.rank.reporter.Warn(absl::StrFormat(
        "the evaluation has changed, so the best checkpoint, of step %d, gives way to the next",
        resumed.best().step()));
  }
  pb::DataPosition& position = *state_.mutable_position() = resumed.training().position();
  summary_.bad_rows = position.bad_rows();
  if (!position.has_is_shared()) position.set_is_shared(parts.train.source.order().is_shared);
  parts.train.source.set_is_shared(position.is_shared());
}

bool TrainingLoop::HasStepsLeft() const {
  return training_.has_epochs() ? state_.position().epoch() < training_.epochs()
                                : summary_.steps < training_.train_steps();
}

absl::Status TrainingLoop::Run() {
  // The last run may have stopped before its evaluation was done.
  TESSERA_RETURN_IF_ERROR(
      EvaluateAndSave(summary_.steps > 0 && IsMultiple(summary_.steps, training_.eval_every()), false));
  if (HasStepsLeft() && !must_stop_) TESSERA_RETURN_IF_ERROR(TrainToEnd());
  if (summary_.steps == 0)
    return BadData("%s has no good rows to train on", parts_.train.source.files().files[0].path);
  if (summary_.steps == summary_.resumed_from && !must_stop_) {
    parts_.rank.reporter.Note(
        "The job has already trained this long. More --epochs or --train-steps continue it, and --restart "
        "starts over");
  }
  const bool evaluates = parts_.eval != nullptr && !must_stop_ && evaluated_step_ != summary_.steps;
  TESSERA_RETURN_IF_ERROR(EvaluateAndSave(evaluates, true));
  return must_stop_ ? absl::CancelledError() : absl::OkStatus();
}

absl::Status TrainingLoop::TrainToEnd() {
  const Rank& rank = parts_.rank;
  since_first_read_ = since_save_ = {};
  const uint64_t bytes_before = rank.file_system.bytes_read();
  std::optional<BlockCache>& cache = parts_.session.workspace().block_cache;
  if (cache) cache->UseDisk(DiskOfferOf(parts_.job, parts_.session.report()));
  RowStream rows(parts_.session.worker().pool, rank.peers, parts_.session.workspace().reader,
                 parts_.train.source, *parts_.train.encoder,
                 {training_.has_epochs() ? training_.epochs() : INT64_MAX, parts_.job.input().max_bad_rows(),
                  false, PositionOf(state_.position()), cache ? &*cache : nullptr});
  while (true) {
    const int64_t before = summary_.steps;
    const absl::Status status = TrainStretch(rows);
    summary_.bad_rows = rows.bad_rows().count;
    TESSERA_RETURN_IF_ERROR(status);
    if (summary_.steps == before) break;
    summary_.seconds.train = since_first_read_.seconds();
    Store(rows.position(), *state_.mutable_position());
    if (must_stop_ || !HasStepsLeft()) break;
    TESSERA_RETURN_IF_ERROR(
        EvaluateAndSave(IsMultiple(summary_.steps, training_.eval_every()),
                        save_is_due_ || IsMultiple(summary_.steps, training_.checkpoint_steps())));
    if (must_stop_) break;
  }
  usage_ = {.rows_parsed = rows.rows_parsed(),
            .bytes_read = rank.file_system.bytes_read() - bytes_before,
            .tiers = parts_.session.workspace().model.tables().CountTiers()};
  if (summary_.steps == summary_.resumed_from) return absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(Log());
  if (!must_stop_) progress_.fraction = 1;
  ReportProgress(true);
  parts_.session.WarnOfBadRows(parts_.train, rows.bad_rows());
  if (cut_batches_ > 0) {
    rank.reporter.Warn(
        absl::StrFormat("%d batches ended early, since their bags held more ids than planned; no row was "
                        "lost. Raise input.planned_ids_per_row above %d",
                        cut_batches_, parts_.job.input().planned_ids_per_row()));
  }
  return absl::OkStatus();
}

// Up to the next step at which something is due, or until a rank wants a pause or the rows end.
absl::Status TrainingLoop::TrainStretch(RowStream& rows) {
  parts_.heartbeat.SetPhase("training");
  int64_t steps = training_.has_train_steps() ? training_.train_steps() - summary_.steps : INT64_MAX;
  for (const int64_t interval : {training_.checkpoint_steps(), training_.eval_every()}) {
    if (interval > 0) steps = std::min(steps, interval - summary_.steps % interval);
  }
  const Stopwatch watch;
  const BatchPipeline::Parts parts = parts_.session.pipeline_parts();
  BatchPipeline pipeline(parts, rows, Use::kTraining, parts_.train.batch, steps);
  int64_t queued = summary_.steps;
  const auto queue = [&](const BatchPipeline::Step& step) -> absl::StatusOr<bool> {
    TESSERA_RETURN_IF_ERROR(parts.model.Train(parts.worker, *step.batch,
                                              {++queued, step.dealt.examples, 1, step.dealt.first_example}));
    return !must_stop_ && !save_is_due_;
  };
  TESSERA_RETURN_IF_ERROR(pipeline.Run(queue, [&](const BatchPipeline::Step& step) { return Retire(step); }));
  summary_.seconds.input += pipeline.SecondsForInput();
  summary_.seconds.keys += pipeline.SecondsForKeys();
  summary_.seconds.steps += watch.seconds() - pipeline.SecondsForInput() - pipeline.SecondsForKeys();
  return absl::OkStatus();
}

absl::Status TrainingLoop::Retire(const BatchPipeline::Step& step) {
  struct Outcome {
    double loss = 0;
    double weight = 0;
    bool must_stop = false;
    bool save_is_due = false;
    bool log_is_due = false;
  };
  constexpr double kSecondsPerLog = 10;
  Outcome own{-recent_.loss_sum(), -recent_.weight(), parts_.rank.reporter.StopRequested(),
              SavesModel(parts_.job) && training_.checkpoint_seconds() > 0 &&
                  since_save_.seconds() >= training_.checkpoint_seconds(),
              since_log_.seconds() >= kSecondsPerLog};
  recent_.Add(*step.batch, parts_.session.spec().features.label.is_class);
  own.loss += recent_.loss_sum();
  own.weight += recent_.weight();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Outcome> outcomes, parts_.rank.peers.AllGatherValues(own));
  for (const Outcome& outcome : outcomes) {
    shown_loss_ += outcome.loss;
    shown_weight_ += outcome.weight;
    must_stop_ |= outcome.must_stop;
  }
  save_is_due_ |= outcomes[0].save_is_due;
  if (!std::isfinite(shown_loss_)) {
    return RunFailure(
        "training diverged: the loss is %s at step %d. Lower --learning-rate, or check the scale of the "
        "weights and labels",
        std::isnan(shown_loss_) ? "NaN" : "infinite", summary_.steps + 1);
  }
  progress_.step = ++summary_.steps;
  summary_.train_rows += step.dealt.examples;
  summary_.rows_of_this_run += step.dealt.examples;
  cut_batches_ += static_cast<int>(step.dealt.was_cut_short);
  progress_.fraction = training_.has_epochs() ? step.epochs / static_cast<double>(training_.epochs())
                                              : static_cast<double>(summary_.steps) /
                                                    static_cast<double>(training_.train_steps());
  if (!first_fraction_) first_fraction_ = progress_.fraction;
  constexpr double kSecondsPerReport = 0.2;
  if (since_report_.seconds() >= kSecondsPerReport) ReportProgress(false);
  // Ever more rarely, so that a short job has a curve and a long one a small log.
  const bool log_is_due = summary_.steps - logged_step_ >= std::max<int64_t>(4, summary_.steps / 32);
  return log_is_due || outcomes[0].log_is_due ? Log() : absl::OkStatus();
}

absl::Status TrainingLoop::Log() {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<RecentMetrics> all,
                           parts_.rank.peers.AllGatherValues(std::exchange(recent_, {})));
  RecentMetrics sum;
  for (const RecentMetrics& each : all) sum += each;
  logged_step_ = summary_.steps;
  since_log_ = {};
  if (sum.weight() == 0 || !parts_.rank.is_first()) return absl::OkStatus();
  MetricsLog::Values values = {{"train/loss", sum.loss_sum() / sum.weight()}};
  if (const std::optional<double> auc = sum.Auc()) values.emplace_back("train/auc", *auc);
  values.emplace_back("train/rows_per_second",
                      static_cast<double>(summary_.rows_of_this_run) / since_first_read_.seconds());
  values.emplace_back("memory/resident_bytes", ResidentBytes());
  parts_.log.Add(summary_.steps, values);
  return absl::OkStatus();
}

void TrainingLoop::ReportProgress(bool is_last) {
  const double seconds = since_first_read_.seconds();
  const double done = progress_.fraction - first_fraction_.value_or(0);
  if (shown_weight_ > 0) progress_.loss = shown_loss_ / shown_weight_;
  progress_.rows = summary_.train_rows;
  progress_.seconds = seconds;
  progress_.rows_per_second = static_cast<double>(summary_.rows_of_this_run) / seconds;
  progress_.seconds_left = done > 0 ? seconds * std::max(0.0, 1 - progress_.fraction) / done : 0;
  progress_.resident_bytes = ResidentBytes();
  progress_.is_last = is_last;
  parts_.rank.reporter.Report(progress_);
  parts_.heartbeat.SetProgress(progress_);
  shown_loss_ = shown_weight_ = 0;
  since_report_ = {};
}

absl::Status TrainingLoop::EvaluateAndSave(bool evaluates, bool saves) {
  // An evaluation that has never run may fail, which must not cost the model.
  if (evaluates && evaluated_step_ < 0 && SavesModel(parts_.job) && saved_step_ != summary_.steps) {
    TESSERA_RETURN_IF_ERROR(Save(std::nullopt));
  }
  if (evaluates) TESSERA_RETURN_IF_ERROR(Evaluate());
  std::optional<double> best_score;
  if (evaluates && !must_stop_ && training_.has_eval_every()) {
    const Metrics& metrics = *summary_.eval;
    const bool by_auc = training_.best_metric() == pb::Training::AUC;
    const std::optional<double> score = by_auc             ? metrics.auc
                                        : metrics.log_loss ? metrics.log_loss
                                                           : metrics.rmse;
    if (score && (!summary_.best || (by_auc ? *score > summary_.best->score : *score < summary_.best->score)))
      best_score = score;
  }
  if (!SavesModel(parts_.job) || !(best_score || (saves && saved_step_ != summary_.steps)))
    return absl::OkStatus();
  return Save(best_score);
}

absl::Status TrainingLoop::Evaluate() {
  parts_.heartbeat.SetPhase("evaluating");
  const Stopwatch watch;
  const absl::StatusOr<Metrics> metrics = parts_.session.Evaluate(*parts_.eval);
  summary_.seconds.eval += watch.seconds();
  must_stop_ |= absl::IsCancelled(metrics.status());
  if (!metrics.ok()) return must_stop_ ? absl::OkStatus() : metrics.status();
  summary_.eval = *metrics;
  evaluated_step_ = summary_.steps;
  MetricsLog::Values values;
  for (const auto& [name, value] : {std::pair{"eval/auc", metrics->auc},
                                    {"eval/log_loss", metrics->log_loss},
                                    {"eval/accuracy", metrics->accuracy},
                                    {"eval/rmse", metrics->rmse}}) {
    if (value) values.emplace_back(name, *value);
  }
  parts_.log.Add(summary_.steps, values);
  return absl::OkStatus();
}

absl::Status TrainingLoop::Save(std::optional<double> best_score) {
  parts_.heartbeat.SetPhase("saving");
  parts_.heartbeat.SetProgress(progress_);
  const Stopwatch watch;
  state_.set_rows(summary_.train_rows);
  Workspace& workspace = parts_.session.workspace();
  TESSERA_ASSIGN_OR_RETURN(
      const Checkpointer::Outcome outcome,
      checkpointer_.Save({summary_.steps, state_, best_score}, parts_.session.worker().backend,
                         workspace.model, workspace.transfer));
  saved_step_ = summary_.steps;
  if (best_score) summary_.best = {summary_.steps, *best_score};
  summary_.saved_model = true;
  summary_.seconds.save += watch.seconds();
  save_is_due_ = false;
  since_save_ = {};
  parts_.log.Add(summary_.steps, {{"checkpoint/is_full", outcome.is_full ? 1 : 0},
                                  {"checkpoint/bytes", static_cast<double>(outcome.bytes)},
                                  {"checkpoint/seconds", watch.seconds()}});
  return absl::OkStatus();
}

}  // namespace tessera::engine
