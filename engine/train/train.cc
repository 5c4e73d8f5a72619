#include "engine/train/train.h"

#include <algorithm>

#include "engine/base/stopwatch.h"
#include "engine/base/wire.h"
#include "engine/config/engine_settings.h"
#include "engine/config/input_files.h"
#include "engine/config/vocabularies.h"
#include "engine/runtime/advice.h"
#include "engine/train/file_training.h"
#include "engine/train/resolve_training.h"

namespace tessera::engine {
namespace {

uint64_t SaturatedSum(uint64_t a, uint64_t b) { return a > UINT64_MAX - b ? UINT64_MAX : a + b; }

class TrainingJob : public TrainingRun {
 public:
  using TrainingRun::TrainingRun;

  absl::StatusOr<PlanReport> Plan(MachineUse machine_use) {
    TESSERA_ASSIGN_OR_RETURN(session, Session::Create(rank, job(), resolved.ip_ranges, machine_use));
    TESSERA_ASSIGN_OR_RETURN(train,
                             session->AddInput(resolved.train_files, {EncoderOptions::Labels::kTraining},
                                               TrainingOrderOf(job()), job().training().train_batch_size()));
    if (job().training().holdout() > 0) {
      TESSERA_ASSIGN_OR_RETURN(holdout,
                               session->AddInput(resolved.train_files, {EncoderOptions::Labels::kTraining},
                                                 {.holdout = HoldoutOf(job(), Holdout::Side::kHeld)},
                                                 EvalBatchSize(job().training())));
    }
    if (!resolved.eval_files.files.empty()) {
      TESSERA_ASSIGN_OR_RETURN(
          eval, session->AddInput(resolved.eval_files, {EncoderOptions::Labels::kEvaluation}, {},
                                  EvalBatchSize(job().training())));
    }
    const auto most_rows = [this](size_t table, KeyShare /*share*/) { return MostRows(table); };
    constexpr double kMargin = 1.5;
    TESSERA_ASSIGN_OR_RETURN(
        PlanReport report,
        session->Plan({Use::kTraining, eval != nullptr || holdout != nullptr, most_rows,
                       resolved.sample.bytes,
                       SaturatedSum(resolved.train_files.MostRows(), origin.inherited_rows()),
                       kMargin * resolved.sample.profile.rows + static_cast<double>(origin.inherited_rows()),
                       resolved.sample.profile.rows}));
    if (report.ranks[rank.peers.rank()].spill_bytes > 0 && !SpillDirectory(job()).empty()) {
      TESSERA_RETURN_IF_ERROR(ScratchFile::CheckDirectory(SpillDirectory(job())));
    }
    const bool is_plan = machine_use == MachineUse::kPlanOnly;
    if (is_plan && report.fits() && report.lowest_tier() > LowestTier::kDevice)
      report.fewest_ranks = session->FewestRanks();
    if (rank.is_first()) AdviseOnTables(resolved, report);
    for (const EncodingAdvice& advice : report.advice) {
      rank.reporter.Warn(
          {"large_table",
           advice.warning +
               (is_plan || advice.options.empty() ? "" : "; `tessera plan` lists smaller encodings")});
    }
    return report;
  }

  absl::StatusOr<Summary> Run(bool restart) {
    absl::Status status = Train(restart);
    heartbeat.reset();
    if (absl::IsCancelled(status) && session != nullptr) {  // The ranks stop at the same step.
      summary.status = Summary::Status::kInterrupted;
      status = absl::OkStatus();
    }
    if (status.ok()) status = Measure();
    status = rank.peers.Agree(status);
    summary.keeps_earlier_model = directory.is_beside();
    // After a failure, the first rank may be the one that is gone.
    const std::optional<PeerWatch::Verdict> verdict = rank.peers.watch().verdict();
    const bool tells = verdict ? verdict->is_ours_to_tell : rank.is_first();
    const absl::Status written = Finish(status, tells && directory.MayRecord(status));
    TESSERA_RETURN_IF_ERROR(status);
    TESSERA_RETURN_IF_ERROR(written);
    return summary;
  }

 private:
  // A job of few steps cannot touch every row of a large table.
  uint64_t MostRows(size_t table) const {
    if (!job().training().has_train_steps()) return UINT64_MAX;
    const bool is_single = std::cmp_less(table, session->spec().features.single_tables);
    const uint64_t per_step = is_single ? train->batch.examples : train->batch.bag_keys;
    const uint64_t steps = std::max(job().training().train_steps(), directory.manifest().step());
    return SaturatedSum(steps > UINT64_MAX / per_step ? UINT64_MAX : steps * per_step,
                        origin.inherited_rows());
  }

  // A checkpoint that is past the job's length would pass for its result, and displace a better model. A job
  // that still makes checks ends by those.
  absl::Status CheckIsNotPastItsLength() const {
    const pb::Manifest& saved = directory.manifest();
    const Schedule schedule(job().training(), saved, refit_length);
    if (!saved.has_stand_in() || schedule.keeps_best() || schedule.will_refit()) return absl::OkStatus();
    const Schedule::Length length = schedule.length();
    if (saved.step() <= length.steps && saved.training().position().epoch() < length.epochs)
      return absl::OkStatus();
    return BadJob(
        "%s holds a job that was stopped after step %d, which is past the length that is now given, so its "
        "model is still that of step %d. More `training.epochs` finish it, `training.train_steps=%d` makes "
        "the stopped model the finished one, and `Start::kRestart` starts over",
        job().job_dir(), saved.step(), ModelStep(saved), saved.step() - schedule.first_step());
  }

  absl::Status Train(bool restart) {
    TESSERA_RETURN_IF_ERROR(Open(restart));
    TESSERA_RETURN_IF_ERROR(ResolveTraining(*this, true));
    TESSERA_RETURN_IF_ERROR(CheckIsNotPastItsLength());
    TESSERA_ASSIGN_OR_RETURN(summary.plan, Plan(MachineUse::kRun));
    TESSERA_RETURN_IF_ERROR(Start());
    summary.seconds.start = since_start_.seconds();
    TESSERA_RETURN_IF_ERROR(TrainOnFiles(*this));
    return directory.TakeOver(log);
  }

  absl::Status Measure() {
    const RankUsage peaks = session->MeasurePeaks();
    usage.host_peak = peaks.host_peak;
    usage.device_peak = peaks.device_peak;
    TESSERA_ASSIGN_OR_RETURN(summary.usage, rank.peers.AllGatherValues(usage));
    EmbeddingTables& tables = session->workspace().model.tables();
    const std::vector<TableSpec>& specs = session->spec().features.tables;
    WireWriter hits;
    for (int t = 0; t < std::ssize(specs); ++t) {
      hits.Value(tables.CacheOf(t) == nullptr ? HitCounts() : tables.CacheOf(t)->HitsOf(t));
      if (!specs[t].is_exact()) continue;
      TESSERA_ASSIGN_OR_RETURN(const std::vector<ExactCounts> all,
                               rank.peers.AllGatherValues(tables.key_map(t).counts()));
      Summary::ExactTable& table =
          summary.exact_tables.emplace_back(specs[t].name, specs[t].rows, specs[t].admit_count);
      for (const ExactCounts& counts : all) table.counts += counts;
    }
    summary.table_hits.resize(specs.size());
    return rank.peers.Funnel(hits.bytes(), [&](std::string_view bytes) {
      WireReader reader(bytes);
      for (HitCounts& sum : summary.table_hits) {
        const auto more = reader.Value<HitCounts>();
        sum = {sum.lookups + more.lookups, sum.hits + more.hits};
      }
      return absl::OkStatus();
    });
  }

  Stopwatch since_start_;
};

}  // namespace

absl::StatusOr<pb::Job> CompleteJob(const Rank& rank, const pb::Job& job) {
  TrainingRun run(rank, job);
  TESSERA_RETURN_IF_ERROR(ResolveTraining(run, false));
  pb::Job whole = run.job();
  // These suit only the very rows that they came from, and the same rows give them again.
  ClearVocabularies(whole);
  if (!job.training().has_holdout_from()) whole.mutable_training()->clear_holdout_from();
  if (!job.label().has_weight_scale()) whole.mutable_label()->clear_weight_scale();
  return whole;
}

absl::StatusOr<PlanReport> PlanTraining(const Rank& rank, const pb::Job& job) {
  TrainingJob training(rank, job);
  TESSERA_RETURN_IF_ERROR(ResolveTraining(training, false));
  return rank.peers.Agree(training.Plan(MachineUse::kPlanOnly));
}

absl::StatusOr<Summary> Train(const Rank& rank, const pb::Job& job, bool restart) {
  TrainingJob training(rank, job);
  return rank.peers.Agree(training.Run(restart));
}

}  // namespace tessera::engine
