#pragma once

#include <cstdint>
#include <deque>
#include <memory>

#include "engine/checkpoint/load_model.h"
#include "engine/features/feature_encoder.h"
#include "engine/runtime/batch_pipeline.h"
#include "engine/runtime/planner.h"

namespace tessera::engine {

// One rank's part of a model on its machine, with all the memory that running it over batches takes.
// Training, planning, evaluation and prediction each build one on every rank, in this order: Create,
// AddInput, Plan, Start. After a failure, the ranks must agree on it before their sessions end.
class Session {
 public:
  // Files, and how they become batches.
  struct Input {
    std::unique_ptr<RowEncoder> encoder;
    BlockSource source;
    BatchCapacity batch;
    bool was_scored = false;

    bool is_held_out() const { return source.order().holdout.side == Holdout::Side::kHeld; }
  };
  struct Purpose {
    Use use;
    bool has_metrics;
    std::function<uint64_t(size_t table, KeyShare share)> most_rows;  // See Needs.
    uint64_t sample_bytes = 0;                                        // See RankLimits.
    uint64_t most_examples = Needs().most_examples;
    double likely_examples = Needs().likely_examples;
    double training_rows = 0;   // In the files; an estimate.
    bool reads_files = true;    // Otherwise the caller fills the batches.
    uint64_t output_bytes = 0;  // For writing predictions, beyond their lines.
  };

  // `job` is resolved. The references must outlive the session.
  static absl::StatusOr<std::unique_ptr<Session>> Create(const Rank& rank, const pb::Job& job,
                                                         const IpRangeTables& ranges, MachineUse machine_use);
  ~Session();

  // `files` must outlive the session. The first input's batches are the steps that the plan describes.
  absl::StatusOr<Input*> AddInput(const TextFiles& files, EncoderOptions encoding, ReadOrder order,
                                  int batch_size);
  absl::StatusOr<PlanReport> Plan(Purpose purpose);
  std::optional<RankAdvice> FewestRanks() const { return FindFewestRanks(needs_, world_); }
  // Refuses a plan that does not fit. Otherwise allocates it, and gives the model its starting values.
  absl::Status Start();
  // Gives up all that has been learned and kept, and starts again in the same amount of memory.
  absl::Status StartOver();
  absl::Status Load(const ModelLoader& loader) {
    return loader.Load(*machine_.backend, workspace_->model, workspace_->transfer);
  }

  // Gives `use` one pass over the files of `input`.
  absl::StatusOr<BadRows> Read(Input& input, bool keep_every_row,
                               absl::FunctionRef<absl::Status(BatchSource&)> use);
  // Passes this rank's share of each batch to `use`, in order, with its predictions.
  absl::Status Score(BatchSource& source, int64_t max_steps,
                     absl::FunctionRef<absl::Status(const Batch&)> use);
  // Over all ranks.
  absl::StatusOr<Metrics> Evaluate(BatchSource& source, int64_t max_steps);
  absl::StatusOr<Metrics> Evaluate(Input& input);
  void WarnOfBadRows(const Input& input, const BadRows& bad_rows) const;

  const RankLimits& limits() const { return machine_.limits; }
  const PlanReport& report() const { return plan_.report; }
  // What this rank's process and GPU have held at most.
  RankUsage MeasurePeaks() const;

  const ModelSpec& spec() const { return spec_; }
  Worker worker() const;
  // Once started.
  Workspace& workspace() const { return *workspace_; }

 private:
  Session(const Rank& rank, const pb::Job& job, ModelSpec spec, Machine machine);
  absl::Status ListNeeds(Purpose purpose);
  absl::Status Allocate();
  // `queue_more` adds to a batch's work on the device, and `use` gets the batch once that is done.
  absl::Status RunScoring(BatchSource& source, int64_t max_steps,
                          absl::FunctionRef<void(const Batch&)> queue_more,
                          absl::FunctionRef<absl::Status(const Batch&)> use);

  const Rank& rank_;
  const pb::Job& job_;
  const ModelSpec spec_;
  Machine machine_;
  std::deque<Input> inputs_;
  Needs needs_;
  World world_;
  JobPlan plan_;
  std::unique_ptr<Workspace> workspace_;
};

int EvalBatchSize(const pb::Training& training);

}  // namespace tessera::engine
