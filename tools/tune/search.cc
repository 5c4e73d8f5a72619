#include "tools/tune/search.h"

#include <algorithm>
#include <list>
#include <thread>

#include "engine/base/text.h"
#include "engine/io/local_lock.h"
#include "engine/memory/host.h"
#include "engine/monitor/job_files.h"
#include "engine/spec/messages.h"
#include "tools/tune/proposal.h"
#include "tools/tune/trial_runner.h"

namespace tessera::engine {
namespace {

// What the coordinator comes to hold, beyond what it has at the start.
uint64_t GrowthBytes(const pb::Search& search) {
  constexpr uint64_t kFixed = 6 << 20;  // Code that has not run yet, a plan's text, and the search's model.
  constexpr uint64_t kPerTrial = 4 << 10;
  constexpr uint64_t kPerKeeper = 256 << 10;
  const pb::SearchSpace& space = search.space();
  return kFixed + kPerTrial * space.max_trials() +
         (kPerKeeper + 2 * search.job().SpaceUsedLong()) *
             std::min(space.max_trials(), space.max_parallel_trials());
}

bool MayUseGpus(const pb::Search& search) {
  return search.job().machine().device() != pb::Machine::CPU ||
         std::ranges::any_of(search.space().parameters(),
                             [](const pb::Parameter& each) { return each.name().ends_with("device"); });
}

class Coordinator {
 public:
  Coordinator(const SearchOptions& options, WarningLog& reporter)
      : options_(options),
        space_(options.search.space()),
        reporter_(reporter),
        results_{options.search.job().job_dir(), options.search},
        directory_(results_.directory),
        admission_(options.search.job().machine(),
                   std::min(space_.max_parallel_trials(), space_.max_trials()), !options.launcher.empty()),
        context_{options, directory_, admission_, results_.trials, reporter} {}

  absl::Status Open() {
    // This comes first, since the directory's lock has a thread.
    TESSERA_RETURN_IF_ERROR(
        admission_.Open(ResidentBytes() + GrowthBytes(options_.search), MayUseGpus(options_.search)));
    TESSERA_ASSIGN_OR_RETURN(results_.trials, directory_.Open(options_.search, options_.restart, reporter_));
    for (pb::Trial& trial : results_.trials) {
      if (trial.status() == pb::Trial::RUNNING) trial.set_status(pb::Trial::INTERRUPTED);
      // There may be more memory now.
      if (trial.status() == pb::Trial::NEVER_FITS) trial.set_status(pb::Trial::WAITING);
      if (!HasEnded(trial)) unfinished_.push_back(&trial);
    }
    if (!results_.trials.empty())
      reporter_.Note({"loaded", "Resuming the search, with " + CountTrials(results_.trials)});
    TESSERA_RETURN_IF_ERROR(KeepBest());
    for (const pb::Trial& trial : results_.trials) {
      if (HasEnded(trial) && &trial != best_) TESSERA_RETURN_IF_ERROR(directory_.RemoveModel(trial));
    }
    return absl::OkStatus();
  }

  SearchOutcome Run() {
    absl::Status status;
    while (true) {
      if (status.ok() && reporter_.StopRequested()) {
        status = absl::CancelledError(
            options_.restart ? "interrupted; without --restart, the same command resumes the search"
                             : "interrupted; the same command resumes the search");
        std::ranges::for_each(runners_, &TrialRunner::Interrupt);
        reporter_.Note({"stopping", "Stopping, once the trials have saved"});
      }
      if (status.ok()) status = KnownLossOfLocalLock(directory_.PathOf(kLockName));
      if (status.ok()) status = AddRunner();
      if (!status.ok()) std::ranges::for_each(runners_, &TrialRunner::Interrupt);
      if (runners_.empty()) break;
      status.Update(AdvanceRunners());
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    if (status.ok()) status = Verdict();
    if (status.ok()) status = directory_.TakeOver(results_.trials);
    results_.directory = directory_.path();
    status.Update(WriteResults(status));
    if (directory_.is_beside()) {
      reporter_.Note({"earlier_search", options_.search.job().job_dir() +
                                            " still holds the earlier search, and its best model"});
      if (std::ranges::none_of(results_.trials, &pb::Trial::has_started)) status.Update(directory_.Discard());
    }
    return {std::move(results_), status};
  }

 private:
  bool HasFailedTooOften() const {
    return space_.max_failed_trials() > 0 &&
           std::ranges::count_if(results_.trials, HasFailed) >= space_.max_failed_trials();
  }

  // Null if none is left to run.
  pb::Trial* NextTrial() {
    if (!unfinished_.empty()) {
      pb::Trial* trial = unfinished_.front();
      unfinished_.pop_front();
      return trial;
    }
    if (is_exhausted_ || std::ssize(results_.trials) >= space_.max_trials() || HasFailedTooOften())
      return nullptr;
    std::optional<pb::Trial> trial =
        ProposeTrial(space_, results_.trials, options_.search.job().training().seed());
    if (trial) return &results_.trials.emplace_back(*std::move(trial));
    is_exhausted_ = true;
    reporter_.Note(
        {"exhausted", absl::StrFormat("The parameters have only %d combinations", results_.trials.size())});
    return nullptr;
  }

  // One trial at a time is planned and waits, so that small ones cannot keep a large one from ever starting.
  absl::Status AddRunner() {
    if (std::ssize(runners_) >= space_.max_parallel_trials() ||
        !std::ranges::all_of(runners_, &TrialRunner::is_training))
      return absl::OkStatus();
    while (pb::Trial* trial = NextTrial()) {
      absl::StatusOr<pb::Job> job = JobOf(*trial);
      if (job.ok()) {
        runners_.emplace_back(context_, *trial, *std::move(job));
        return directory_.Save(*trial);
      }
      trial->set_status(pb::Trial::FAILED);
      trial->set_explanation(WithFlags(std::string(job.status().message())));
      TESSERA_RETURN_IF_ERROR(Record(*trial));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<pb::Job> JobOf(const pb::Trial& trial) const {
    return options_.job_with(std::vector<std::string>(trial.values().begin(), trial.values().end()));
  }

  absl::Status AdvanceRunners() {
    absl::Status status;
    for (auto runner = runners_.begin(); runner != runners_.end();) {
      if (const absl::Status own = runner->Advance(std::ranges::none_of(runners_, &TrialRunner::has_process));
          !own.ok()) {
        status.Update(own);
        runner->Interrupt();
      }
      uint64_t promised = admission_.own_bytes();
      for (const TrialRunner& each : runners_) promised += each.host_bytes();
      results_.memory.planned = std::max(results_.memory.planned, promised);
      if (!runner->is_done()) {
        ++runner;
        continue;
      }
      status.Update(runner->common_failure());
      status.Update(runner->common_failure().ok() ? Record(runner->trial())
                                                  : directory_.Save(runner->trial()));
      runner = runners_.erase(runner);
    }
    return status;
  }

  absl::Status Record(const pb::Trial& trial) {
    TESSERA_RETURN_IF_ERROR(directory_.Save(trial));
    if (!HasEnded(trial)) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(KeepBest());
    const std::string why = trial.explanation().substr(0, trial.explanation().find('\n'));
    if (HasFailed(trial)) {
      reporter_.Warn(
          {"trial_failed", absl::StrFormat("trial %d (%s), %s: %s", trial.number(),
                                           DescribeValues(space_, trial), StatusName(trial), why)});
    } else if (trial.status() == pb::Trial::STOPPED) {
      reporter_.Note({"trial_stopped", absl::StrFormat("Trial %d was stopped: %s", trial.number(), why)});
    } else {
      reporter_.Note(
          {"trial_finished", absl::StrFormat("Trial %d finished in %s, with %s %#.5g%s", trial.number(),
                                             FormatDuration(trial.ended() - trial.started()), space_.metric(),
                                             trial.metric(), &trial == best_ ? ", the best so far" : "")});
    }
    // With more memory, a later run can resume one that does not fit now.
    const bool keeps_model = &trial == best_ || trial.status() == pb::Trial::NEVER_FITS;
    return keeps_model ? absl::OkStatus() : directory_.RemoveModel(trial);
  }

  // Of the trials that have ended, only the best keeps its model.
  absl::Status KeepBest() {
    const pb::Trial* best = BestTrial(space_, results_.trials);
    if (best == best_) return absl::OkStatus();
    TESSERA_ASSIGN_OR_RETURN(pb::Job job, JobOf(*best));
    job.clear_job_dir();
    TESSERA_RETURN_IF_ERROR(directory_.PublishBest(*best, job));
    const pb::Trial* beaten = std::exchange(best_, best);
    return beaten == nullptr ? absl::OkStatus() : directory_.RemoveModel(*beaten);
  }

  absl::Status Verdict() const {
    const Trials& trials = results_.trials;
    if (HasFailedTooOften() && !is_exhausted_ && std::ssize(trials) < space_.max_trials())
      return RunFailure(
          "the search has ended early, since maxFailedTrials is %d (maxFailedTrialCount beside a studySpec); "
          "it has %s",
          space_.max_failed_trials(), CountTrials(trials));
    if (best_ != nullptr) return absl::OkStatus();
    if (std::ranges::count(trials, pb::Trial::NEVER_FITS, &pb::Trial::status) == std::ssize(trials))
      return DoesNotFit("no trial fits. For the first, %s", trials[0].explanation());
    return RunFailure("no trial finished; the search has %s", CountTrials(trials));
  }

  absl::Status WriteResults(const absl::Status& status) {
    results_.status = status.ok() ? "finished" : absl::IsCancelled(status) ? "interrupted" : "failed";
    if (results_.status == "failed") results_.error = WithFlags(std::string(status.message()));
    results_.warnings = reporter_.warnings();
    absl::Status written =
        WriteWholeFile(LocalFileSystem(), directory_.PathOf(kReportName), SearchReportPage(results_));
    results_.memory = {admission_.host_bytes() + admission_.own_bytes(), results_.memory.planned,
                       admission_.own_bytes(), PeakResidentBytes()};
    written.Update(WriteWholeFile(LocalFileSystem(), directory_.PathOf(kSummaryName), ToJson(results_)));
    return written;
  }

  const SearchOptions& options_;
  const pb::SearchSpace& space_;
  WarningLog& reporter_;
  SearchResults results_;
  SearchDirectory directory_;
  Admission admission_;
  TrialRunner::Context context_;
  std::deque<pb::Trial*> unfinished_;  // Those without a runner.
  std::list<TrialRunner> runners_;
  const pb::Trial* best_ = nullptr;
  bool is_exhausted_ = false;
};

}  // namespace

absl::StatusOr<SearchOutcome> RunSearch(const SearchOptions& options, WarningLog& reporter) {
  Coordinator coordinator(options, reporter);
  TESSERA_RETURN_IF_ERROR(coordinator.Open());
  return coordinator.Run();
}

}  // namespace tessera::engine
