#include "engine/train/file_training.h"

#include <algorithm>

#include "engine/checkpoint/load_model.h"
#include "engine/config/engine_settings.h"
#include "engine/spec/settings.h"
#include "engine/train/data_position.h"
#include "engine/train/evaluator.h"
#include "engine/train/progress_log.h"
#include "engine/train/saver.h"

namespace tessera::engine {
namespace {

bool ScoreAlike(const pb::Manifest& saved, const pb::Job& job) {
  return saved.best().metric() == job.training().best_metric() &&
         saved.job().training().eval_steps() == job.training().eval_steps() &&
         std::ranges::equal(saved.job().input().eval_files(), job.input().eval_files());
}

bool IsMultiple(int64_t step, int64_t interval) { return interval > 0 && step % interval == 0; }

// Decides when the steps pause, and what is checked or saved then. Every rank pauses at the same steps.
class FileTraining {
 public:
  explicit FileTraining(TrainingRun& run) : run_(run) {}

  absl::Status Run() {
    Resume(run_.directory.manifest());
    run_.directory.OpenLog(run_.log, summary_.resumed_from);
    progress_.Start();
    absl::Status status = TrainAndSettle();
    if (!status.ok()) evaluator_.DropScoresOfOtherModels();
    return status;
  }

 private:
  // Why training has paused.
  struct Pause {
    int64_t epochs = 0;    // If one has just ended.
    bool is_last = false;  // Of the present model.
  };

  // `resumed` is empty for a new job.
  void Resume(const pb::Manifest& resumed) {
    if (schedule_.has_settled()) {
      summary_.steps = summary_.resumed_from = schedule_.state().end_step();
      summary_.train_rows = schedule_.state().end_rows();
    }
    summary_.holdout = schedule_.holdout();
    summary_.saved_model = resumed.has_training() && SavesModel(run_.job());
    if (summary_.saved_model) summary_.model_step = ModelStep(resumed);
    state_.set_rows(resumed.training().rows());
    *state_.mutable_position() = resumed.training().position();
    if (!resumed.has_best()) return;
    if (schedule_.is_checking() || schedule_.has_settled() || ScoreAlike(resumed, run_.job())) {
      summary_.best = {resumed.best().step(), resumed.best().score()};
    } else if (training_.has_eval_every()) {
      run_.rank.reporter.Warn(
          {"new_evaluation",
           absl::StrFormat(
               "the evaluation has changed, so the best checkpoint, of step %d, gives way to the next",
               resumed.best().step())});
    }
  }

  bool ChecksEachEpoch() const { return schedule_.is_checking() && !ChecksPeriodically(training_); }
  bool HasStepsLeft() const {
    const Schedule::Length length = schedule_.length();
    return !schedule_.has_stalled() && state_.position().epoch() < length.epochs &&
           summary_.steps < length.steps;
  }

  absl::Status TrainAndSettle() {
    if (schedule_.has_settled()) {
      TESSERA_RETURN_IF_ERROR(evaluator_.Evaluate());
    } else {
      TESSERA_RETURN_IF_ERROR(TrainModel());
      if (!run_.due.stop && schedule_.keeps_best()) TESSERA_RETURN_IF_ERROR(SettleOnBest());
      if (!run_.due.stop && schedule_.will_refit()) {
        TESSERA_RETURN_IF_ERROR(BeginRefit());
        TESSERA_RETURN_IF_ERROR(TrainModel());
      }
    }
    const pb::EarlyStoppingState& found = schedule_.state();
    if (found.has_end_step()) {
      summary_.early_stopping = {found.end_step(), found.best_step(), found.best_epochs(), training_.refit()};
    }
    if (run_.due.stop) return absl::CancelledError();
    if (SavesModel(run_.job())) {
      TESSERA_RETURN_IF_ERROR(saver_.checkpointer().Finish());
      summary_.model_step = schedule_.has_settled() && summary_.best ? summary_.best->step : summary_.steps;
    }
    if (summary_.steps == summary_.resumed_from) {
      run_.rank.reporter.Note(
          {"already_trained", found.has_stalled() && !training_.refit()
                                  ? "The job has already found its length. `Start::kRestart` starts over"
                                  : "The job has already trained this long. More `training.epochs` or "
                                    "`training.train_steps` continue it, and `Start::kRestart` starts over"});
    }
    return absl::OkStatus();
  }

  absl::Status TrainModel() {
    if (HasStepsLeft()) TESSERA_RETURN_IF_ERROR(TrainToEnd());
    if (summary_.steps == 0) {
      return BadData("%s has no good rows to train on%s", run_.train->source.files().files[0].path,
                     run_.holdout != nullptr ? ", beside those that are held out (`training.holdout`)" : "");
    }
    return EvaluateAndSave({.is_last = true});
  }

  absl::Status TrainToEnd() {
    const int64_t first_step = summary_.steps;
    const bool is_first_model = summary_.steps == summary_.resumed_from;
    const uint64_t bytes_before = run_.rank.file_system.bytes_read();
    std::optional<BlockCache>& cache = session_.workspace().block_cache;
    if (cache) cache->UseDisk(DiskOfferOf(run_.job(), session_.report()));
    run_.train->source.set_holdout(schedule_.is_refitting() ? Holdout()
                                                            : HoldoutOf(run_.job(), Holdout::Side::kTrained));
    if (state_.position().has_only_epoch()) {
      const int64_t earlier_rows = schedule_.is_refitting() ? schedule_.state().end_rows() : 0;
      TESSERA_ASSIGN_OR_RETURN(const Position found,
                               FindPosition(run_, state_.position(), state_.rows() - earlier_rows));
      Store(found, *state_.mutable_position());
    }
    RowStream rows(session_.worker().pool, run_.rank.peers, session_.workspace().reader, run_.train->source,
                   *run_.train->encoder,
                   {schedule_.length().epochs, run_.job().input().max_bad_rows(), false,
                    PositionOf(state_.position()), cache ? &*cache : nullptr});
    const absl::Status status = TrainOn(rows);
    summary_.bad_rows = rows.bad_rows().count;
    TESSERA_RETURN_IF_ERROR(status);
    run_.usage.rows_parsed += rows.rows_parsed();
    run_.usage.cpu_seconds.read += rows.queue().reading_time().seconds();
    run_.usage.cpu_seconds.parse += rows.queue().parsing_time().seconds();
    run_.usage.bytes_read += run_.rank.file_system.bytes_read() - bytes_before;
    run_.usage.tiers = session_.workspace().model.tables().CountTiers();
    if (summary_.steps == first_step) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(progress_.Log());
    progress_.Report(true);
    if (is_first_model) session_.WarnOfBadRows(*run_.train, rows.bad_rows());
    if (is_first_model && cut_batches_ > 0) {
      run_.rank.reporter.Warn(
          {"short_batches",
           absl::StrFormat("%d batches ended early, since their bags held more ids than planned; no row was "
                           "lost. Raise input.planned_ids_per_row above %d",
                           cut_batches_, run_.job().input().planned_ids_per_row())});
    }
    return absl::OkStatus();
  }

  absl::Status TrainOn(RowStream& rows) {
    while (!run_.due.stop && HasStepsLeft()) {
      // This comes first, since the last run may have stopped before its evaluation was done.
      if (summary_.steps > schedule_.first_step()) {
        Pause pause;
        if (ChecksEachEpoch()) {
          TESSERA_ASSIGN_OR_RETURN(const bool has_ended, rows.HasEndedEpoch());
          if (has_ended) pause.epochs = rows.position().epoch + 1;
        }
        TESSERA_RETURN_IF_ERROR(EvaluateAndSave(pause));
        if (run_.due.stop || !HasStepsLeft()) break;
      }
      const int64_t before = summary_.steps;
      TESSERA_RETURN_IF_ERROR(TrainToPause(rows));
      if (summary_.steps == before) break;
      summary_.seconds.train = progress_.seconds();
      state_.set_rows(summary_.train_rows);
      Store(rows.position(), *state_.mutable_position());
    }
    return absl::OkStatus();
  }

  // Up to the next step at which something is due, or until a rank wants a pause or the rows end.
  absl::Status TrainToPause(RowStream& rows) {
    int64_t steps = schedule_.length().steps - summary_.steps;
    for (const int64_t interval : {training_.checkpoint_steps(), training_.eval_every()}) {
      if (interval > 0) steps = std::min(steps, interval - summary_.steps % interval);
    }
    const auto rate_factor = [&](int64_t step) { return schedule_.RateFactor(step); };
    const auto poll = [&] {
      return Signals{run_.rank.reporter.StopRequested(), saver_.IsDue(), progress_.IsDue()};
    };
    const auto after_step = [&](const BatchSource::Step& step) {
      run_.usage.rows_received += step.dealt.received;
      cut_batches_ += static_cast<int>(step.dealt.was_cut_short);
      return progress_.AfterStep(step.epochs);
    };
    FileBatches batches(session_.worker().pool, session_.workspace().dealer, rows, run_.train->batch,
                        ChecksEachEpoch());
    const CpuTime& filling = session_.workspace().dealer.filling_time();  // Evaluations count in it too.
    const double before = filling.seconds();
    const absl::Status status =
        stepper_.Train(batches, {steps, schedule_.first_step(), rate_factor, poll, after_step});
    run_.usage.cpu_seconds.fill += filling.seconds() - before;
    return status;
  }

  absl::Status EvaluateAndSave(Pause pause) {
    const int64_t step = summary_.steps;
    const bool is_periodic = IsMultiple(step, training_.eval_every());
    // Whether the job ends with this very model.
    const bool is_result = pause.is_last && !schedule_.will_refit() && !schedule_.keeps_best();
    const bool checks = !run_.due.stop && schedule_.is_checking() &&
                        schedule_.state().checked_step() != step &&
                        ((is_periodic && ChecksPeriodically(training_)) || pause.epochs > 0 || pause.is_last);
    const bool evaluates = !run_.due.stop && run_.eval != nullptr && (is_periodic || is_result);
    const bool is_unfinished = !is_result || run_.due.stop;
    // An evaluation that has never run may fail, which must not cost the model.
    const bool risks_model = evaluates || (checks && !schedule_.will_refit());
    if (risks_model && !evaluator_.has_scored() && SavesModel(run_.job()) && saver_.step() != step) {
      TESSERA_RETURN_IF_ERROR(Save({.step = step, .is_unfinished = is_unfinished}));
    }
    if (evaluates) TESSERA_RETURN_IF_ERROR(evaluator_.Evaluate());
    std::optional<double> best_score;
    if (checks && !run_.due.stop) {
      TESSERA_ASSIGN_OR_RETURN(best_score, Check(pause.epochs));
    } else if (evaluates && !run_.due.stop && !schedule_.is_checking() && training_.has_eval_every()) {
      const std::optional<double> score = ScoreOf(training_, *summary_.eval);
      if (score && (!summary_.best || IsBetter(training_, *score, summary_.best->score))) best_score = score;
    }
    const bool is_best_check = checks && !run_.due.stop && schedule_.state().best_step() == step;
    if (is_best_check) evaluator_.KeepAsBest();
    const bool stands_in = is_best_check && schedule_.will_refit();
    const bool saves = is_result || (pause.is_last && run_.due.stop) || run_.due.save ||
                       IsMultiple(step, training_.checkpoint_steps());
    // A finished job that is run again must not have to check again.
    const bool has_news = saver_.step() != step || (checks && !run_.due.stop);
    if (!SavesModel(run_.job()) || !(best_score || stands_in || (saves && has_news))) return absl::OkStatus();
    return Save(
        {.step = step, .best_score = best_score, .is_unfinished = is_unfinished, .stands_in = stands_in});
  }

  // Returns the score, if this step is to be saved as the best.
  absl::StatusOr<std::optional<double>> Check(int64_t epochs) {
    std::optional<Metrics> metrics;
    if (run_.holdout != nullptr) {
      TESSERA_ASSIGN_OR_RETURN(metrics, evaluator_.Score(*run_.holdout));
    } else {
      TESSERA_RETURN_IF_ERROR(evaluator_.Evaluate());
      metrics = summary_.eval;
    }
    if (run_.due.stop || !metrics) return std::nullopt;
    const bool is_best = schedule_.IsBest(*metrics);
    // There will be no checkpoint to go back to.
    if (is_best && schedule_.keeps_best() && !SavesModel(run_.job()))
      TESSERA_RETURN_IF_ERROR(evaluator_.Evaluate());
    TESSERA_RETURN_IF_ERROR(progress_.Flush());  // Under the rates that it had.
    schedule_.Record(summary_.steps, epochs, *metrics);
    summary_.holdout = schedule_.holdout();
    const bool is_kept = schedule_.keeps_best() || ChecksPeriodically(training_);
    return is_best && is_kept ? ScoreOf(training_, *metrics) : std::nullopt;
  }

  absl::Status BeginRefit() {
    schedule_.EndChecks(summary_.steps, summary_.train_rows);
    const int64_t epochs = run_.refit_length ? 0 : schedule_.state().best_epochs();
    run_.rank.reporter.Note(
        {"refit",
         epochs > 0
             ? absl::StrFormat(
                   "The held-out rows did best after epoch %d; training that long again, on all rows", epochs)
             : std::string("Training again, on all rows")});
    Store({}, *state_.mutable_position());
    progress_.StartRefit();
    saver_.checkpointer().StartOver();
    return session_.StartOver();
  }

  // Makes the best checkpoint the newest, so that whatever opens the directory gets that model.
  absl::Status SettleOnBest() {
    schedule_.EndChecks(summary_.steps, summary_.train_rows);
    if (!SavesModel(run_.job())) return evaluator_.ReportBest();
    const Summary::Best best = summary_.best.value_or(Summary::Best{summary_.steps});
    if (best.step != summary_.steps) {
      run_.heartbeat->SetPhase("loading");
      TESSERA_ASSIGN_OR_RETURN(const std::string path, saver_.checkpointer().BestPath());
      TESSERA_ASSIGN_OR_RETURN(const SavedModel saved, OpenManifest(run_.rank.file_system, path));
      TESSERA_ASSIGN_OR_RETURN(const std::optional<std::string> damage, FindDamage(run_.rank, saved));
      if (damage)
        return BadData("the best checkpoint: %s. Restore the file, or use `Start::kRestart`", *damage);
      TESSERA_ASSIGN_OR_RETURN(const ModelLoader loader,
                               ModelLoader::Open(run_.rank, saved, session_.spec()));
      TESSERA_RETURN_IF_ERROR(session_.StartOver());
      TESSERA_RETURN_IF_ERROR(session_.Load(loader));
      saver_.checkpointer().StartOver();
      state_.set_rows(saved.manifest.training().rows());
      *state_.mutable_position() = saved.manifest.training().position();
      schedule_.ReturnTo(saved.manifest.training().steering());
      evaluator_.Forget();
    }
    TESSERA_RETURN_IF_ERROR(
        Save({.step = best.step, .best_score = summary_.best ? std::optional(best.score) : std::nullopt}));
    return evaluator_.Evaluate();
  }

  absl::Status Save(Checkpointer::Request request) {
    run_.heartbeat->SetProgress(progress_.progress());
    if (MakesChecks(training_)) *state_.mutable_steering() = schedule_.state();
    request.training = state_;
    return saver_.Save(request);
  }

  TrainingRun& run_;
  Session& session_ = *run_.session;
  const pb::Training& training_ = run_.job().training();
  Summary& summary_ = run_.summary;
  pb::TrainingState state_ = run_.origin;
  Schedule schedule_{training_, run_.directory.manifest(), run_.refit_length};
  Stepper stepper_{run_};
  Evaluator evaluator_{run_, schedule_};
  Saver saver_{run_, run_.directory.spared()};
  ProgressLog progress_{run_, stepper_, schedule_};
  int64_t cut_batches_ = 0;
};

}  // namespace

absl::Status TrainOnFiles(TrainingRun& run) { return FileTraining(run).Run(); }

}  // namespace tessera::engine
