#include "engine/train/train.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/text.h"
#include "engine/checkpoint/saved_model.h"
#include "engine/job/job_fields.h"
#include "engine/job/resolve.h"
#include "engine/job/settings.h"
#include "engine/train/session.h"

namespace tessera {
namespace {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

bool Saves(const pb::Job& job) {
  return !job.training().has_checkpoint_steps() || job.training().checkpoint_steps() != 0;
}

// The job without what leaves its model as it is.
pb::Job ModelSettings(pb::Job job) {
  job.clear_job_dir();
  job.clear_machine();
  job.clear_precision();
  job.mutable_input()->clear_eval_files();
  job.mutable_training()->clear_eval_steps();
  job.mutable_training()->clear_eval_batch_size();
  job.mutable_training()->clear_checkpoint_steps();
  return job;
}

class TrainingJob {
 public:
  TrainingJob(FileSystem& file_system, Reporter& reporter) : file_system_(file_system), reporter_(reporter) {}

  absl::StatusOr<PlanReport> Plan(const pb::Job& given, MachineUse machine_use) {
    TESSERA_ASSIGN_OR_RETURN(resolved_, ResolveJob(file_system_, given, reporter_));
    TESSERA_ASSIGN_OR_RETURN(session_, Session::Create(file_system_, job(), machine_use, reporter_));
    TESSERA_ASSIGN_OR_RETURN(train_input_,
                             session_->AddInput(resolved_.train_files, {EncoderOptions::Labels::kTraining},
                                                TrainingOrderOf(job()), job().training().train_batch_size()));
    if (!resolved_.eval_files.files.empty()) {
      TESSERA_ASSIGN_OR_RETURN(
          eval_input_, session_->AddInput(resolved_.eval_files, {EncoderOptions::Labels::kEvaluation}, {},
                                          EvalBatchSize(job().training())));
    }
    return session_->Plan(Use::kTraining, TableCapacities(), eval_input_ != nullptr, resolved_.sample.bytes);
  }

  // After a plan that fits.
  absl::StatusOr<Summary> Run(bool restart) {
    if (!job().job_dir().empty()) TESSERA_RETURN_IF_ERROR(ClaimDirectory(restart));
    absl::Status status = TrainSaveAndEvaluate();
    if (absl::IsCancelled(status)) {
      summary_.status = Summary::Status::kInterrupted;
    } else if (!status.ok()) {
      summary_.status = Summary::Status::kFailed;
      summary_.error = std::string(status.message());
    }
    summary_.threads = session_->pool().threads();
    summary_.plan = session_->Measure();
    const absl::Status written = job().job_dir().empty()
                                     ? absl::OkStatus()
                                     : WriteWholeFile(file_system_, SummaryPath(), ToJson(summary_));
    if (summary_.status == Summary::Status::kFailed) return status;
    TESSERA_RETURN_IF_ERROR(written);
    return summary_;
  }

 private:
  const pb::Job& job() const { return resolved_.job; }
  std::string SummaryPath() const { return JoinPath(job().job_dir(), "summary.json"); }

  // A job of few steps cannot touch every row of a large table.
  std::vector<uint64_t> TableCapacities() const {
    const FeatureSchema& features = session_->spec().features;
    std::vector<uint64_t> capacities;
    for (const TableSpec& table : features.tables) {
      const uint64_t per_step = std::ssize(capacities) < features.single_tables
                                    ? train_input_->batch.examples
                                    : train_input_->batch.bag_keys;
      const uint64_t steps = job().training().has_train_steps() ? job().training().train_steps() : UINT64_MAX;
      capacities.push_back(steps > table.rows / per_step ? table.rows : steps * per_step);
    }
    return capacities;
  }

  absl::Status ClaimDirectory(bool restart) {
    const std::string& directory = job().job_dir();
    TESSERA_ASSIGN_OR_RETURN(const bool has_model, HasSavedModel(file_system_, directory));
    if (has_model && !restart) {
      const absl::StatusOr<pb::Manifest> manifest = ReadManifest(file_system_, directory);
      if (!manifest.ok()) return BadJob("%s. --restart replaces it", manifest.status().message());
      const std::vector<std::string> differing =
          DifferingFields(ModelSettings(manifest->job()), ModelSettings(job()));
      if (!differing.empty()) {
        return BadJob(
            "%s holds the model of a job that differs in %s. Use another --job-dir, or --restart to replace "
            "it",
            directory, QuoteSome(differing));
      }
      earlier_step_ = manifest->step();
      reporter_.Note(absl::StrFormat(
          "%s holds this job's model at step %d. Training starts again, and keeps that until it is as far",
          directory, earlier_step_));
    }
    TESSERA_RETURN_IF_ERROR(file_system_.CreateDirectories(directory));
    // A directory that cannot be written is better found now than after hours.
    TESSERA_RETURN_IF_ERROR(file_system_.Create(SummaryPath()).status());
    // An earlier summary would pass for this job's if this one were killed.
    TESSERA_RETURN_IF_ERROR(file_system_.Remove(SummaryPath()));
    return has_model && restart && !Saves(job()) ? RemoveSavedModel(file_system_, directory)
                                                 : absl::OkStatus();
  }

  absl::Status TrainSaveAndEvaluate() {
    TESSERA_RETURN_IF_ERROR(session_->Start());
    summary_.seconds.start = since_start_.seconds();
    TESSERA_RETURN_IF_ERROR(RunSteps());
    if (Saves(job()) && saved_step_ != summary_.steps) TESSERA_RETURN_IF_ERROR(Save(summary_.steps));
    if (reporter_.StopRequested()) return absl::CancelledError();
    if (eval_input_ == nullptr) return absl::OkStatus();
    const Stopwatch watch;
    TESSERA_ASSIGN_OR_RETURN(summary_.eval, session_->Evaluate(*eval_input_));
    summary_.seconds.eval = watch.seconds();
    return absl::OkStatus();
  }

  absl::Status RunSteps() {
    const pb::Training& training = job().training();
    const Model& model = session_->model();
    Backend& backend = session_->backend();
    since_first_read_ = {};
    RowStream rows(session_->pool(), session_->reader_buffers(), train_input_->source, *train_input_->encoder,
                   {training.has_epochs() ? training.epochs() : INT64_MAX, job().input().max_bad_rows()});
    absl::Status status;
    {
      BatchPipeline pipeline(session_->pool(), backend, session_->batches(), rows, train_input_->batch,
                             training.has_train_steps() ? training.train_steps() : INT64_MAX,
                             [&](const Batch& batch) { model.Prepare(backend, batch); });
      const auto queue = [&](const BatchPipeline::Step& step) -> absl::StatusOr<bool> {
        model.Train(backend, *step.batch, step.number);
        if (training.checkpoint_steps() > 0 && step.number % training.checkpoint_steps() == 0) {
          TESSERA_RETURN_IF_ERROR(pipeline.Settle());
          TESSERA_RETURN_IF_ERROR(Save(step.number));
        }
        return !reporter_.StopRequested();
      };
      status = pipeline.Run(queue, [&](const BatchPipeline::Step& step) { return Retire(step); });
      summary_.seconds.train = since_first_read_.seconds();
    }
    summary_.bad_rows = rows.bad_rows().count;
    TESSERA_RETURN_IF_ERROR(status);
    ran_to_end_ = !reporter_.StopRequested();
    Report(ran_to_end_ ? 1 : fraction_, true);
    session_->WarnOfBadRows(*train_input_, rows.bad_rows());
    if (cut_batches_ > 0) {
      reporter_.Warn(
          absl::StrFormat("%d batches ended early, since their bags held more ids than planned; no row was "
                          "lost. Raise input.planned_ids_per_row above %d",
                          cut_batches_, job().input().planned_ids_per_row()));
    }
    return summary_.steps > 0
               ? absl::OkStatus()
               : BadData("%s has no good rows to train on", resolved_.train_files.files[0].path);
  }

  absl::Status Retire(const BatchPipeline::Step& step) {
    const Batch& batch = *step.batch;
    if (loss_is_reported_) loss_ = weight_ = 0;
    for (int i = 0; i < batch.examples(); ++i) {
      loss_ += static_cast<double>(batch.weight(i)) * batch.loss(i);
      weight_ += batch.weight(i);
    }
    if (!std::isfinite(loss_)) {
      return RunFailure(
          "training diverged: the loss is %s at step %d. Lower --learning-rate, or check the scale of the "
          "weights and labels",
          std::isnan(loss_) ? "NaN" : "infinite", step.number);
    }
    summary_.steps = step.number;
    summary_.train_rows += batch.examples();
    cut_batches_ += static_cast<int>(step.was_cut_short);
    const pb::Training& training = job().training();
    fraction_ = training.has_epochs()
                    ? step.epochs / static_cast<double>(training.epochs())
                    : static_cast<double>(step.number) / static_cast<double>(training.train_steps());
    constexpr double kSecondsPerReport = 0.2;
    loss_is_reported_ = since_report_.seconds() >= kSecondsPerReport;
    if (loss_is_reported_) Report(fraction_, false);
    return absl::OkStatus();
  }

  void Report(double fraction, bool is_last) {
    reporter_.Report({summary_.steps, summary_.train_rows, fraction, since_first_read_.seconds(),
                      weight_ > 0 ? loss_ / weight_ : 0, is_last});
    since_report_ = {};
  }

  absl::Status Save(int64_t step) {
    if (step < earlier_step_ && !ran_to_end_) return absl::OkStatus();
    const Stopwatch watch;
    TESSERA_RETURN_IF_ERROR(SaveModel(file_system_, job().job_dir(), job(), step, session_->backend(),
                                      session_->model(), session_->transfer()));
    saved_step_ = step;
    summary_.saved_model = true;
    summary_.seconds.save += watch.seconds();
    return absl::OkStatus();
  }

  FileSystem& file_system_;
  Reporter& reporter_;
  ResolvedJob resolved_;
  std::unique_ptr<Session> session_;
  Session::Input* train_input_ = nullptr;
  Session::Input* eval_input_ = nullptr;

  Summary summary_;
  Stopwatch since_start_;
  Stopwatch since_first_read_;
  Stopwatch since_report_;
  int64_t saved_step_ = -1;
  int64_t earlier_step_ = 0;  // Of the model that an earlier run of this job left.
  bool ran_to_end_ = false;
  int64_t cut_batches_ = 0;
  double fraction_ = 0;
  double loss_ = 0;
  double weight_ = 0;
  bool loss_is_reported_ = false;
};

}  // namespace

absl::StatusOr<PlanReport> PlanTraining(FileSystem& file_system, const pb::Job& job, Reporter& reporter) {
  return TrainingJob(file_system, reporter).Plan(job, MachineUse::kPlanOnly);
}

absl::StatusOr<Summary> Train(FileSystem& file_system, const pb::Job& job, bool restart, Reporter& reporter) {
  if (Saves(job) && job.job_dir().empty()) {
    return BadJob("the model needs a place: give --job-dir, or --checkpoint-steps 0 to save none");
  }
  TrainingJob training(file_system, reporter);
  TESSERA_ASSIGN_OR_RETURN(const PlanReport plan, training.Plan(job, MachineUse::kRun));
  TESSERA_RETURN_IF_ERROR(CheckFits(plan));
  return training.Run(restart);
}

}  // namespace tessera
