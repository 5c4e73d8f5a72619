#include "engine/train/train.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/save_model.h"
#include "engine/job/advice.h"
#include "engine/job/job_fields.h"
#include "engine/job/resolve.h"
#include "engine/job/same_job.h"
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

// No text holds more rows than this. Compressed text may hold any number.
uint64_t MostRowsIn(const TextFiles& files) {
  uint64_t rows = 0;
  for (const TextFile& file : files.files) {
    if (file.compressed) return UINT64_MAX;
    rows += file.size / files.LayoutOf(file).columns.size() + 1;
  }
  return rows;
}

// The job without what leaves its model as it is.
pb::Job ModelSettings(pb::Job job) {
  job.clear_job_dir();
  job.clear_machine();
  job.clear_precision();
  job.clear_deterministic();
  job.mutable_input()->clear_eval_files();
  job.mutable_training()->clear_eval_steps();
  job.mutable_training()->clear_eval_batch_size();
  job.mutable_training()->clear_checkpoint_steps();
  return job;
}

class TrainingJob {
 public:
  explicit TrainingJob(const Rank& rank)
      : rank_(rank), file_system_(rank.file_system), reporter_(rank.reporter) {}

  absl::StatusOr<PlanReport> Plan(const pb::Job& given, MachineUse machine_use) {
    TESSERA_ASSIGN_OR_RETURN(resolved_, ResolveJob(rank_, given));
    TESSERA_ASSIGN_OR_RETURN(session_, Session::Create(rank_, job(), resolved_.ip_ranges, machine_use));
    TESSERA_ASSIGN_OR_RETURN(train_input_,
                             session_->AddInput(resolved_.train_files, {EncoderOptions::Labels::kTraining},
                                                TrainingOrderOf(job()), job().training().train_batch_size()));
    if (!resolved_.eval_files.files.empty()) {
      TESSERA_ASSIGN_OR_RETURN(
          eval_input_, session_->AddInput(resolved_.eval_files, {EncoderOptions::Labels::kEvaluation}, {},
                                          EvalBatchSize(job().training())));
    }
    const auto most_rows = [this](size_t table, KeyShare /*share*/) { return MostRows(table); };
    constexpr double kMargin = 1.5;
    TESSERA_ASSIGN_OR_RETURN(
        PlanReport report,
        session_->Plan({Use::kTraining, eval_input_ != nullptr, most_rows, resolved_.sample.bytes,
                        MostRowsIn(resolved_.train_files), kMargin * resolved_.sample.profile.rows}));
    const bool is_plan = machine_use == MachineUse::kPlanOnly;
    if (is_plan && report.fits() && report.lowest_tier() > LowestTier::kDevice)
      report.fewest_ranks = session_->FewestRanks();
    if (rank_.is_first()) AdviseOnTables(resolved_, report);
    for (const EncodingAdvice& advice : report.advice) {
      reporter_.Warn(advice.warning +
                     (is_plan || advice.options.empty() ? "" : "; `tessera plan` lists smaller encodings"));
    }
    return report;
  }

  absl::StatusOr<Summary> PlanAndRun(const pb::Job& given, bool restart) {
    TESSERA_ASSIGN_OR_RETURN(summary_.plan, Plan(given, MachineUse::kRun));
    TESSERA_RETURN_IF_ERROR(CheckFits(summary_.plan));
    if (!job().job_dir().empty()) {
      if (rank_.is_first()) TESSERA_RETURN_IF_ERROR(ClaimDirectory(restart));
      TESSERA_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, rank_.peers.AllGatherValues(earlier_step_));
      earlier_step_ = steps[0];
      TESSERA_RETURN_IF_ERROR(CheckSameDirectory(rank_, job().job_dir()));
    }
    absl::Status status = TrainSaveAndEvaluate();
    if (absl::IsCancelled(status)) {  // The ranks stop at the same step.
      summary_.status = Summary::Status::kInterrupted;
      status = absl::OkStatus();
    }
    if (status.ok()) status = Measure();
    status = rank_.peers.Agree(status);
    const absl::Status written = WriteSummary(status);
    TESSERA_RETURN_IF_ERROR(status);
    TESSERA_RETURN_IF_ERROR(written);
    return summary_;
  }

 private:
  const pb::Job& job() const { return resolved_.job; }
  std::string SummaryPath() const { return JoinPath(job().job_dir(), "summary.json"); }

  // A job of few steps cannot touch every row of a large table.
  uint64_t MostRows(size_t table) const {
    const bool is_single = std::cmp_less(table, session_->spec().features.single_tables);
    const uint64_t per_step = is_single ? train_input_->batch.examples : train_input_->batch.bag_keys;
    const uint64_t steps = job().training().has_train_steps() ? job().training().train_steps() : UINT64_MAX;
    return steps > UINT64_MAX / per_step ? UINT64_MAX : steps * per_step;
  }

  absl::Status Measure() {
    RankUsage own = session_->MeasurePeaks();
    own.rows_parsed = rows_parsed_;
    own.bytes_read = bytes_read_;
    own.tiers = tier_counts_;
    TESSERA_ASSIGN_OR_RETURN(summary_.usage, rank_.peers.AllGatherValues(own));
    return CountExactRows();
  }

  absl::Status CountExactRows() {
    const std::vector<TableSpec>& tables = session_->spec().features.tables;
    for (int t = 0; t < std::ssize(tables); ++t) {
      if (!tables[t].is_exact()) continue;
      TESSERA_ASSIGN_OR_RETURN(
          const std::vector<ExactCounts> all,
          rank_.peers.AllGatherValues(session_->workspace().model.tables().key_map(t).counts()));
      Summary::ExactTable& table =
          summary_.exact_tables.emplace_back(tables[t].name, tables[t].rows, tables[t].admit_count);
      for (const ExactCounts& counts : all) table.counts += counts;
    }
    return absl::OkStatus();
  }

  // After a failure, the first rank may be the one that is gone.
  absl::Status WriteSummary(const absl::Status& status) {
    if (!status.ok()) {
      summary_.status = Summary::Status::kFailed;
      summary_.error = std::string(status.message());
    }
    summary_.threads = session_->worker().pool.threads();
    for (const RankUsage& usage :
         summary_.usage.empty() ? std::vector{session_->MeasurePeaks()} : summary_.usage) {
      summary_.plan.host.peak = std::max(summary_.plan.host.peak, usage.host_peak);
      summary_.plan.gpu.peak = std::max(summary_.plan.gpu.peak, usage.device_peak);
    }
    const std::optional<PeerWatch::Verdict> verdict = rank_.peers.watch().verdict();
    if (job().job_dir().empty() || !(verdict ? verdict->is_ours_to_tell : rank_.is_first()))
      return absl::OkStatus();
    return WriteWholeFile(file_system_, SummaryPath(), ToJson(summary_));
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
    return has_model && restart && !SavesModel(job()) ? RemoveSavedModel(file_system_, directory)
                                                      : absl::OkStatus();
  }

  absl::Status TrainSaveAndEvaluate() {
    TESSERA_RETURN_IF_ERROR(session_->Start());
    summary_.seconds.start = since_start_.seconds();
    TESSERA_RETURN_IF_ERROR(RunSteps());
    if (SavesModel(job()) && saved_step_ != summary_.steps) TESSERA_RETURN_IF_ERROR(Save(summary_.steps));
    if (must_stop_) return absl::CancelledError();
    if (eval_input_ == nullptr) return absl::OkStatus();
    const Stopwatch watch;
    TESSERA_ASSIGN_OR_RETURN(summary_.eval, session_->Evaluate(*eval_input_));
    summary_.seconds.eval = watch.seconds();
    return absl::OkStatus();
  }

  absl::Status RunSteps() {
    const pb::Training& training = job().training();
    const BatchPipeline::Parts parts = session_->pipeline_parts();
    const uint64_t bytes_before = rank_.file_system.bytes_read();
    since_first_read_ = {};
    RowStream rows(parts.worker.pool, rank_.peers, session_->workspace().reader, train_input_->source,
                   *train_input_->encoder,
                   {training.has_epochs() ? training.epochs() : INT64_MAX, job().input().max_bad_rows()});
    absl::Status status;
    {
      BatchPipeline pipeline(parts, rows, Use::kTraining, train_input_->batch,
                             training.has_train_steps() ? training.train_steps() : INT64_MAX);
      if (training.checkpoint_steps() > 0) pipeline.PauseEvery(training.checkpoint_steps());
      const auto queue = [&](const BatchPipeline::Step& step) -> absl::StatusOr<bool> {
        TESSERA_RETURN_IF_ERROR(
            parts.model.Train(parts.worker, *step.batch, step.number, step.dealt.examples));
        if (training.checkpoint_steps() > 0 && step.number % training.checkpoint_steps() == 0) {
          TESSERA_RETURN_IF_ERROR(pipeline.Settle());
          TESSERA_RETURN_IF_ERROR(Save(step.number));
        }
        return !must_stop_;
      };
      status = pipeline.Run(queue, [&](const BatchPipeline::Step& step) { return Retire(step); });
      summary_.seconds.train = since_first_read_.seconds();
    }
    tier_counts_ = parts.model.tables().CountTiers();
    rows_parsed_ = rows.rows_parsed();
    bytes_read_ = rank_.file_system.bytes_read() - bytes_before;
    summary_.bad_rows = rows.bad_rows().count;
    TESSERA_RETURN_IF_ERROR(status);
    ran_to_end_ = !must_stop_;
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
    struct Outcome {
      double loss = 0;
      double weight = 0;
      int64_t must_stop = 0;
    };
    const Batch& batch = *step.batch;
    Outcome own{.must_stop = static_cast<int64_t>(reporter_.StopRequested())};
    for (int i = 0; i < batch.examples(); ++i) {
      own.loss += static_cast<double>(batch.weight(i)) * batch.loss(i);
      own.weight += batch.weight(i);
    }
    TESSERA_ASSIGN_OR_RETURN(const std::vector<Outcome> outcomes, rank_.peers.AllGatherValues(own));
    if (loss_is_reported_) loss_ = weight_ = 0;
    for (const Outcome& outcome : outcomes) {
      loss_ += outcome.loss;
      weight_ += outcome.weight;
      must_stop_ |= outcome.must_stop != 0;
    }
    if (!std::isfinite(loss_)) {
      return RunFailure(
          "training diverged: the loss is %s at step %d. Lower --learning-rate, or check the scale of the "
          "weights and labels",
          std::isnan(loss_) ? "NaN" : "infinite", step.number);
    }
    summary_.steps = step.number;
    summary_.train_rows += step.dealt.examples;
    cut_batches_ += static_cast<int>(step.dealt.was_cut_short);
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
    TESSERA_RETURN_IF_ERROR(SaveModel(rank_, job(), step, session_->worker().backend,
                                      session_->workspace().model, session_->workspace().transfer));
    saved_step_ = step;
    summary_.saved_model = true;
    summary_.seconds.save += watch.seconds();
    return absl::OkStatus();
  }

  const Rank& rank_;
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
  bool must_stop_ = false;    // Some rank was asked to.
  bool ran_to_end_ = false;
  int64_t rows_parsed_ = 0;
  uint64_t bytes_read_ = 0;
  TierCounts tier_counts_;
  int64_t cut_batches_ = 0;
  double fraction_ = 0;
  double loss_ = 0;
  double weight_ = 0;
  bool loss_is_reported_ = false;
};

}  // namespace

absl::StatusOr<PlanReport> PlanTraining(const Rank& rank, const pb::Job& job) {
  TrainingJob training(rank);
  return rank.peers.Agree(training.Plan(job, MachineUse::kPlanOnly));
}

absl::StatusOr<Summary> Train(const Rank& rank, const pb::Job& job, bool restart) {
  if (SavesModel(job) && job.job_dir().empty()) {
    return BadJob("the model needs a place: give --job-dir, or --checkpoint-steps 0 to save none");
  }
  TrainingJob training(rank);
  return rank.peers.Agree(training.PlanAndRun(job, restart));
}

}  // namespace tessera
