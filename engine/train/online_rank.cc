#include "engine/train/online_rank.h"

#include "engine/train/online_job.h"
#include "engine/train/resolve_training.h"
#include "engine/train/schedule.h"

namespace tessera::engine {

absl::Status OnlineRank::Create(const ExampleRows& sample, bool restart) {
  TESSERA_RETURN_IF_ERROR(Open(restart));
  TESSERA_ASSIGN_OR_RETURN(resolved, ResolveOnlineJob(rank, given, directory, sample));
  TESSERA_ASSIGN_OR_RETURN(session, Session::Create(rank, job(), resolved.ip_ranges, MachineUse::kRun));
  const int ranks = rank.peers.ranks();
  const int examples = CeilDiv(job().training().train_batch_size(), ranks);
  TESSERA_ASSIGN_OR_RETURN(
      Session::Input* const input,
      session->AddInput(resolved.train_files, {EncoderOptions::Labels::kTraining}, {}, examples * ranks));
  // Each rank fills its own share, and so needs its own space for the longest row.
  const RowFormat& format = input->encoder->format();
  const BatchCapacity share = BatchCapacity::For(format, examples, job().input().planned_ids_per_row());
  input->batch.bag_keys = share.bag_keys * ranks;
  batches_.emplace(rank, session->spec().features, format, job().training().train_batch_size(), share);
  TESSERA_ASSIGN_OR_RETURN(summary.plan,
                           session->Plan({.use = Use::kTraining,
                                          .has_metrics = true,
                                          .most_rows = [](size_t, KeyShare) { return UINT64_MAX; },
                                          .sample_bytes = resolved.sample.bytes,
                                          .reads_files = false}));
  TESSERA_RETURN_IF_ERROR(Start());
  saver_.emplace(*this, std::nullopt);
  saved_bad_rows_ = summary.bad_rows;
  heartbeat->SetPhase("training");
  return absl::OkStatus();
}

absl::StatusOr<Learned> OnlineRank::Learn() {
  const Stopwatch watch;
  const int64_t first_step = summary.steps;
  const int64_t first_row = summary.train_rows;
  const auto rate_factor = [&](int64_t step) {
    return static_cast<float>(ScheduledFactor(job().training(), step));
  };
  const auto poll = [&] { return Signals{.save = saver_->IsDue()}; };
  TESSERA_RETURN_IF_ERROR(stepper_.Train(*batches_, {INT64_MAX, 0, rate_factor, poll}));
  stepper_.TakeRecent();  // A step's loss is a difference of these sums, so they must stay small.
  Learned learned;
  learned.rows = summary.train_rows - first_row;
  learned.loss = stepper_.TakeLoss().value_or(0);
  learned.skipped = batches_->TakeSkipped();
  summary.bad_rows += batches_->all_skipped();
  summary.seconds.train += watch.seconds();
  heartbeat->SetProgress({.step = summary.steps,
                          .rows = summary.train_rows,
                          .seconds = summary.seconds.train,
                          .rows_per_second = summary.RowsPerSecond(),
                          .loss = learned.loss});

  const int64_t steps = job().training().checkpoint_steps();
  if (learned.rows == 0) {  // No step has read the clock.
    TESSERA_ASSIGN_OR_RETURN(const std::vector<Signals> all, rank.peers.AllGatherValues(poll()));
    due.save = all[0].save;
  }
  const bool is_due = due.save || (steps > 0 && summary.steps / steps > first_step / steps);
  if (is_due && SavesModel(job())) learned.save = ToPublic(Save());
  if (!learned.save.ok())
    rank.reporter.Warn({"not_saved", "the model was not saved: " + learned.save.message()});
  return learned;
}

absl::Status OnlineRank::Evaluate() {
  TESSERA_ASSIGN_OR_RETURN(summary.eval, session->Evaluate(*batches_, INT64_MAX));
  summary.eval->bad_rows = batches_->all_skipped();
  return absl::OkStatus();
}

absl::Status OnlineRank::Save() {
  if (!SavesModel(job())) return BadJob("this job saves no model, since training.checkpoint_steps is 0");
  if (saver_->step() == summary.steps && saved_bad_rows_ == summary.bad_rows) return absl::OkStatus();
  pb::TrainingState state = OriginOf(*this);
  state.set_rows(summary.train_rows);
  state.mutable_position()->set_bad_rows(summary.bad_rows);
  const absl::Status saved = saver_->Save({summary.steps, state});
  heartbeat->SetPhase("training");
  TESSERA_RETURN_IF_ERROR(saved);
  saved_bad_rows_ = summary.bad_rows;
  // A stream has no end to wait for, so each of its saves is a finished model.
  return rank.peers.FirstFailure(directory.TakeOverRecords());
}

absl::Status OnlineRank::End(const absl::Status& outcome) {
  const int64_t saved_step = saver_ ? saver_->step() : -1;
  if (SavesModel(job()) && saved_step != summary.steps) summary.status = Summary::Status::kInterrupted;
  if (saved_step >= 0) summary.model_step = saved_step;
  return Finish(outcome, directory.has_claimed() && rank.is_first());
}

}  // namespace tessera::engine
