#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/reason.h"
#include "engine/base/stopwatch.h"
#include "engine/model/recent_metrics.h"
#include "engine/train/training_run.h"

namespace tessera::engine {

// The training loop, for any source of batches: takes steps, counts them, and notices divergence.
class Stepper {
 public:
  struct Options {
    int64_t max_steps;
    int64_t first_step;  // Of the present model.
    std::function<float(int64_t step)> rate_factor;
    std::function<Signals()> poll;  // At each step. Any rank may stop; the first has the clocks.
    std::function<absl::Status(const BatchSource::Step&)> after_step;
  };

  explicit Stepper(TrainingRun& run) : run_(run) {}

  // Files pause early for a stop or a save. Nothing runs ahead afterwards, so the model is that of a step.
  absl::Status Train(BatchSource& source, const Options& options) {
    run_.heartbeat->SetPhase("training");
    const Stopwatch watch;
    const Worker worker = run_.session->worker();
    Workspace& workspace = run_.session->workspace();
    BatchPipeline pipeline(worker, workspace, source, Use::kTraining, options.max_steps);
    int64_t queued = run_.summary.steps;
    const auto queue = [&](const BatchSource::Step& step) -> absl::StatusOr<bool> {
      ++queued;
      TESSERA_RETURN_IF_ERROR(workspace.model.Train(worker, *step.batch,
                                                    {queued - options.first_step, step.dealt.examples,
                                                     options.rate_factor(queued), step.dealt.first_example}));
      return !source.reads_files() || !(run_.due.stop || run_.due.save);
    };
    absl::Status status = pipeline.Run(queue, [&](const BatchSource::Step& step) {
      TESSERA_RETURN_IF_ERROR(Count(step, options.poll()));
      return options.after_step ? options.after_step(step) : absl::OkStatus();
    });
    status.Update(Hear());
    TESSERA_RETURN_IF_ERROR(status);
    if (!source.reads_files()) return absl::OkStatus();  // The report would advise on files.
    run_.summary.seconds.input += pipeline.SecondsForInput();
    run_.summary.seconds.keys += pipeline.SecondsForKeys();
    run_.summary.seconds.steps += watch.seconds() - pipeline.SecondsForInput() - pipeline.SecondsForKeys();
    return absl::OkStatus();
  }

  // Takes in the other ranks' losses and signals of the last step.
  absl::Status Hear() {
    if (outcomes_.empty()) return absl::OkStatus();
    absl::Status status = run_.rank.peers.Join();
    if (status.ok()) status = AddOutcomes();
    outcomes_.clear();
    if (!status.ok()) Tally(-1);
    return status;
  }

  // Each covers the steps since it was last called: the mean loss of all ranks, and this rank's metrics.
  std::optional<double> TakeLoss() {
    const Outcome sum = std::exchange(sum_, {});
    return sum.weight > 0 ? std::optional(sum.loss / sum.weight) : std::nullopt;
  }
  RecentMetrics TakeRecent() { return std::exchange(recent_, {}); }

 private:
  struct Outcome {
    double loss = 0;
    double weight = 0;
    Signals signals;
  };

  // The ranks' outcomes travel while the next step runs, so nobody waits for them.
  absl::Status Count(const BatchSource::Step& step, Signals signals) {
    TESSERA_RETURN_IF_ERROR(Hear());
    const MetricSums sums = recent_.Add(step.batch->totals());
    own_ = {sums.loss, sums.weight, signals};
    HostCommunicator& peers = run_.rank.peers;
    peers.StartAllGather(own_, outcomes_);
    last_examples_ = step.dealt.examples;
    Tally(1);
    return peers.ranks() == 1 ? Hear() : absl::OkStatus();
  }

  absl::Status AddOutcomes() {
    for (const Outcome& outcome : outcomes_) {
      sum_.loss += outcome.loss;
      sum_.weight += outcome.weight;
      run_.due.stop |= outcome.signals.stop;
    }
    run_.due.save |= outcomes_[0].signals.save;
    run_.due.log |= outcomes_[0].signals.log;
    if (std::isfinite(sum_.loss)) return absl::OkStatus();
    return WithReason(
        Reason::kDiverged,
        RunFailure("training diverged: the loss is %s at step %d. Lower "
                   "`training.optimizer.learning_rate`, or check the scale of the weights and labels",
                   std::isnan(sum_.loss) ? "NaN" : "infinite", run_.summary.steps));
  }

  // Counts the last step, or takes it back.
  void Tally(int64_t times) {
    run_.summary.steps += times;
    run_.summary.train_rows += times * last_examples_;
    run_.summary.rows_of_this_run += times * last_examples_;
  }

  TrainingRun& run_;
  RecentMetrics recent_;
  Outcome sum_;
  int last_examples_ = 0;
  Outcome own_;
  std::vector<Outcome> outcomes_;  // Of the last step, until they have been heard.
};

}  // namespace tessera::engine
