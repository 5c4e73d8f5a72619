#include "tools/tune/trial_runner.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/monitor/job_files.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/messages.h"

namespace tessera::engine {
namespace {

bool HasSucceeded(const ChildProcess::Ending& ending) { return ending.code == 0 && ending.signal == 0; }

}  // namespace

TrialRunner::TrialRunner(Context& context, pb::Trial& trial, pb::Job job)
    : context_(context),
      space_(context.options.search.space()),
      trial_(trial),
      given_(std::move(job)),
      curve_(context.directory.PathOf(trial), ScoredOn(given_), space_.metric()) {
  // One that has a checkpoint goes on as it began.
  if (space_.stops_weak_trials() && !trial.has_started()) {
    if (const auto steps = ChooseEvalEvery(given_, context.trials)) trial.set_eval_every(*steps);
  }
  trial.set_epochs(given_.training().epochs());
  trial.set_batch_size(given_.training().train_batch_size());
  trial.set_status(pb::Trial::WAITING);
  trial.clear_explanation();
  trial.clear_ended();
}

// Values reach the process only through its job file.
absl::Status TrialRunner::StartProcess(const char* command, const pb::Job& job) {
  const SearchDirectory& directory = context_.directory;
  const std::string file = directory.PathOf(trial_, kTrialJobName);
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(LocalFileSystem(), file, PrintMessage(job)));
  const bool is_plan = stage_ != Stage::kTraining;
  ChildProcess::Command child{.words = context_.options.launcher,
                              .out = directory.PathOf(trial_, is_plan ? kTrialPlanName : kTrialOutputName),
                              .log = directory.PathOf(trial_, kTrialLogName),
                              .held_descriptor = directory.trials_descriptor(),
                              .is_launcher = !context_.options.launcher.empty()};
  child.words.insert(child.words.end(),
                     {context_.options.program, command, file.starts_with('-') ? "./" + file : file});
  if (is_plan) child.words.emplace_back("--json");
  if (is_plan && !child.is_launcher) child.variables.emplace_back("CUDA_VISIBLE_DEVICES=");
  if (!is_plan && !trial_.gpus().empty()) child.variables.push_back("CUDA_VISIBLE_DEVICES=" + trial_.gpus());
  log_.emplace(child.log);
  TESSERA_ASSIGN_OR_RETURN(process_, ChildProcess::Start(child));
  return absl::OkStatus();
}

void TrialRunner::NoteWait(const std::string& need) {
  if (since_wait_) return;
  since_wait_.emplace();
  context_.reporter.Note(
      {"waiting", absl::StrFormat("Trial %d waits for memory: %s", trial_.number(), need)});
}

absl::Status TrialRunner::StartPlan(bool is_idle) {
  const std::optional<MemoryPool::Share> share =
      waits_for_idle_ && !is_idle ? std::nullopt : context_.admission.TakeForPlan(is_idle);
  if (!share) {
    NoteWait("the others leave too little even to plan it");
    return absl::OkStatus();
  }
  share_ = *share;
  was_planned_idle_ = is_idle;
  job_ = given_;
  job_.set_job_dir(context_.directory.PathOf(trial_));
  if (trial_.has_eval_every()) job_.mutable_training()->set_eval_every(trial_.eval_every());
  if (!job_.training().has_keep_checkpoints()) job_.mutable_training()->set_keep_checkpoints(1);
  const absl::Status status =
      context_.admission.PreparePlan(*job_.mutable_machine(), is_idle, context_.reporter);
  if (absl::IsResourceExhausted(status)) {
    trial_.set_status(pb::Trial::NEVER_FITS);
    trial_.set_explanation(WithFlags(std::string(status.message())));
    context_.admission.GiveBack(std::exchange(share_, {}));
    stage_ = Stage::kDone;
    return absl::OkStatus();
  }
  TESSERA_RETURN_IF_ERROR(status);
  stage_ = Stage::kPlanning;
  return StartProcess("plan", job_);
}

void TrialRunner::PassOnWarnings() {
  constexpr size_t kMostWarnings = 20;
  for (const std::string& warning : log_->Warnings()) {
    if (context_.warnings.size() < kMostWarnings && context_.warnings.insert(warning).second)
      context_.reporter.Warn({"trial_warning", absl::StrFormat("trial %d: %s", trial_.number(), warning)});
  }
}

absl::Status TrialRunner::EndPlan(const ChildProcess::Ending& ending) {
  Admission& admission = context_.admission;
  admission.NotePlanPeak(ending.peak_bytes);
  const absl::StatusOr<TrialPlan> plan = ReadPlan(context_.directory.PathOf(trial_, kTrialPlanName));
  if (!was_planned_idle_ && admission.WasCrowded(plan.ok() ? std::optional(*plan) : std::nullopt)) {
    waits_for_idle_ = true;
    stage_ = Stage::kToPlan;
    return absl::OkStatus();
  }
  if (plan.ok()) {
    plan_ = *plan;
    context_.has_planned = true;
    admission.Learn(plan_);
    trial_.mutable_host()->set_planned(plan_.host.planned());
    trial_.mutable_device()->set_planned(plan_.device.planned());
  }
  if (HasSucceeded(ending)) {
    PassOnWarnings();
    stage_ = Stage::kToTrain;
    return plan.status();
  }
  ExplainFailure(context_.directory.PathOf(trial_), ending, *log_, trial_);
  if (trial_.status() == pb::Trial::NEVER_FITS && admission.own_bytes() > 0 &&
      plan_.host.planned() > plan_.host.limit())
    absl::StrAppendFormat(trial_.mutable_explanation(), "\nThe search itself takes a further %s.",
                          FormatBytes(admission.own_bytes()));
  stage_ = Stage::kDone;
  if (trial_.status() != pb::Trial::FAILED || context_.has_planned) return absl::OkStatus();
  pb::Job plain = context_.options.search.job();
  plain.set_job_dir(job_.job_dir());
  *plain.mutable_machine() = job_.machine();
  stage_ = Stage::kPlanningWithoutParameters;
  return StartProcess("plan", plain);
}

void TrialRunner::EndPlanWithoutParameters(const ChildProcess::Ending& ending) {
  stage_ = Stage::kDone;
  if (HasSucceeded(ending) || (!log_->Error().empty() && log_->Error() != trial_.explanation())) {
    common_failure_ = WriteWholeFile(LocalFileSystem(), context_.directory.PathOf(trial_, kTrialJobName),
                                     PrintMessage(job_));
    return;
  }
  common_failure_ = {ending.code == 2   ? absl::StatusCode::kInvalidArgument
                     : ending.code == 3 ? absl::StatusCode::kDataLoss
                                        : absl::StatusCode::kInternal,
                     trial_.explanation()};
  trial_.set_status(trial_.has_started() ? pb::Trial::INTERRUPTED
                                         : pb::Trial::WAITING);  // It is not to blame.
  trial_.clear_explanation();
}

absl::Status TrialRunner::StartTraining(bool is_idle) {
  const std::optional<MemoryPool::Share> share =
      takes_all_ && !is_idle ? std::nullopt
                             : context_.admission.Take(plan_, takes_all_, *job_.mutable_machine());
  if (!share) {
    NoteWait(absl::StrFormat(
        "it needs %s%s", FormatBytes(plan_.host.planned()),
        plan_.is_on_gpus ? ", and " + FormatBytes(plan_.device.planned()) + " of each GPU" : ""));
    return absl::OkStatus();
  }
  share_ = *share;
  trial_.set_status(pb::Trial::RUNNING);
  trial_.set_started(WallTime());
  trial_.set_seconds_waited(since_wait_ ? since_wait_->seconds() : 0);
  trial_.mutable_host()->set_limit(share_.host_bytes);
  trial_.mutable_device()->set_limit(share_.device_bytes);
  trial_.set_gpus(context_.admission.GpuNames(share_));
  trial_.clear_steps();
  TESSERA_RETURN_IF_ERROR(context_.directory.Save(trial_));
  // An earlier run's would pass for this one's.
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().Remove(context_.directory.PathOf(trial_, kSummaryName)));
  context_.reporter.Note(
      {"trial_started", absl::StrFormat("Trial %d of %d starts, in %s%s: %s", trial_.number(),
                                        space_.max_trials(), FormatBytes(share_.host_bytes),
                                        trial_.gpus().empty() ? "" : " and on GPU " + trial_.gpus(),
                                        DescribeValues(space_, trial_))});
  stage_ = Stage::kTraining;
  return StartProcess("train", job_);
}

void TrialRunner::WatchTraining() {
  if (since_interruption_ && since_interruption_->seconds() > job_.machine().timeout()) process_->End();
  if (weakness_ || since_interruption_ || !curve_.Update(trial_) || !space_.stops_weak_trials()) return;
  weakness_ = FindWeakness(space_, trial_, job_, context_.trials);
  if (weakness_) process_->End();
}

void TrialRunner::EndTraining(const ChildProcess::Ending& ending) {
  const std::string folder = context_.directory.PathOf(trial_);
  const char* const scored_on = ScoredOn(job_);
  stage_ = Stage::kDone;
  trial_.set_ended(WallTime());
  PassOnWarnings();
  curve_.Update(trial_);
  ReadSummary(folder, scored_on, space_.metric(), trial_);
  if (trial_.has_metric()) {
    trial_.set_status(pb::Trial::FINISHED);
  } else if (weakness_) {
    trial_.set_status(pb::Trial::STOPPED);
    trial_.set_metric(weakness_->metric);
    trial_.set_explanation(weakness_->explanation);
  } else if (since_interruption_ ||
             context_.reporter.StopRequested()) {  // A scheduler signals every process.
    trial_.set_status(pb::Trial::INTERRUPTED);
  } else if (HasSucceeded(ending)) {
    trial_.set_status(pb::Trial::FAILED);
    trial_.set_explanation(absl::StrFormat(
        "%s has no %s.%s; %s", JoinPath(folder, kSummaryName), scored_on, space_.metric(),
        space_.metric() == "auc" ? "an AUC needs the logistic loss, and both classes among those rows"
                                 : "make 'loss' the hyperparameterMetricTag or metricId"));
  } else {
    ExplainFailure(folder, ending, *log_, trial_);
    constexpr int kBadData = 3;
    if (ending.code == kBadData && BestTrial(space_, context_.trials) == nullptr &&
        std::ranges::count(context_.trials, trial_.explanation(), &pb::Trial::explanation) > 1) {
      common_failure_ = BadData("%s", trial_.explanation());
    }
  }
  // Its plan fitted, so an estimate was too low. It gets one more try, alone and with all there is.
  if (trial_.status() == pb::Trial::NEVER_FITS && !std::exchange(takes_all_, true)) {
    trial_.set_status(pb::Trial::WAITING);
    trial_.clear_explanation();
    trial_.clear_ended();
    stage_ = Stage::kToTrain;
  }
}

absl::Status TrialRunner::Advance(bool is_idle) {
  if (stage_ == Stage::kToPlan) return StartPlan(is_idle);
  if (stage_ == Stage::kToTrain) return StartTraining(is_idle);
  if (stage_ == Stage::kDone) return absl::OkStatus();
  const std::optional<ChildProcess::Ending> ending = process_->Poll();
  if (!ending) {
    if (is_training()) WatchTraining();
    return absl::OkStatus();
  }
  process_.reset();
  context_.admission.GiveBack(std::exchange(share_, {}));
  if (is_training()) {
    EndTraining(*ending);
  } else if (since_interruption_ || context_.reporter.StopRequested()) {
    stage_ = Stage::kDone;
  } else if (stage_ == Stage::kPlanning) {
    return EndPlan(*ending);
  } else {
    EndPlanWithoutParameters(*ending);
  }
  return absl::OkStatus();
}

void TrialRunner::Interrupt() {
  if (since_interruption_) return;
  since_interruption_.emplace();
  if (process_ == nullptr) {
    stage_ = Stage::kDone;
  } else if (is_training()) {
    process_->Interrupt();
  } else {
    process_->End();
  }
}

}  // namespace tessera::engine
