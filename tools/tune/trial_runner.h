#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "engine/base/stopwatch.h"
#include "tools/tune/admission.h"
#include "tools/tune/search.h"
#include "tools/tune/search_directory.h"
#include "tools/tune/weak_trials.h"

namespace tessera::engine {

// Takes one trial from its plan to its end. No call waits for a process.
class TrialRunner {
 public:
  // What all of a search's trials share. It must outlive them.
  struct Context {
    const SearchOptions& options;
    const SearchDirectory& directory;
    Admission& admission;
    const Trials& trials;
    Reporter& reporter;
    std::set<std::string> warnings;  // Those of the trials that have been passed on.
    bool has_planned = false;        // Any trial, in this run.
  };

  // Fills in `trial` as it goes.
  TrialRunner(Context& context, pb::Trial& trial, pb::Job job);

  // Does what can be done now. `is_idle` says that no other trial has a process. An error ends the search.
  absl::Status Advance(bool is_idle);
  // The trial saves if it is training, and then is done without having ended.
  void Interrupt();

  bool is_training() const { return stage_ == Stage::kTraining; }
  bool is_done() const { return stage_ == Stage::kDone; }
  bool has_process() const { return process_ != nullptr; }
  uint64_t host_bytes() const { return share_.host_bytes; }
  const pb::Trial& trial() const { return trial_; }
  // If it failed in a way that any trial would: as its job fails with no parameter set, or as another
  // trial did on the same bad data.
  const absl::Status& common_failure() const { return common_failure_; }

 private:
  enum class Stage : uint8_t { kToPlan, kPlanning, kPlanningWithoutParameters, kToTrain, kTraining, kDone };

  absl::Status StartProcess(const char* command, const pb::Job& job);
  void NoteWait(const std::string& need);
  absl::Status StartPlan(bool is_idle);
  void PassOnWarnings();
  absl::Status EndPlan(const ChildProcess::Ending& ending);
  void EndPlanWithoutParameters(const ChildProcess::Ending& ending);
  absl::Status StartTraining(bool is_idle);
  void WatchTraining();
  void EndTraining(const ChildProcess::Ending& ending);

  Context& context_;
  const pb::SearchSpace& space_;
  pb::Trial& trial_;
  const pb::Job given_;
  pb::Job job_;  // With the limits of its process.
  Stage stage_ = Stage::kToPlan;
  TrialPlan plan_;
  bool was_planned_idle_ = false;
  bool waits_for_idle_ = false;
  bool takes_all_ = false;
  std::optional<Stopwatch> since_wait_;
  std::optional<Stopwatch> since_interruption_;
  MemoryPool::Share share_;
  std::unique_ptr<ChildProcess> process_;
  std::optional<TrialLog> log_;
  CurveReader curve_;
  std::optional<Weakness> weakness_;
  absl::Status common_failure_;
};

}  // namespace tessera::engine
