#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "engine/base/reporter.h"
#include "engine/checkpoint/row_transfer.h"
#include "engine/features/feature_encoder.h"
#include "engine/model/model.h"
#include "engine/plan/machine.h"
#include "engine/plan/plan_report.h"
#include "engine/train/batch_pipeline.h"
#include "engine/train/metrics.h"

namespace tessera {

// A model on a machine, with all the memory that running it over some files takes. Training, planning,
// evaluation and prediction each build one, in this order: Create, AddInput, Plan, Start.
class Session {
 public:
  // Files, and how they become batches.
  struct Input {
    std::unique_ptr<RowEncoder> encoder;
    BlockSource source;
    BatchCapacity batch;
  };

  // `job` is resolved. The references must outlive the session.
  static absl::StatusOr<std::unique_ptr<Session>> Create(FileSystem& file_system, const pb::Job& job,
                                                         MachineUse machine_use, Reporter& reporter);

  // `files` must outlive the session.
  absl::StatusOr<Input*> AddInput(const TextFiles& files, EncoderOptions encoding, ReadOrder order,
                                  int batch_size);
  // `earlier_bytes` is what the process held for this job before, and has freed.
  PlanReport Plan(Use use, std::span<const uint64_t> table_capacities, bool has_metrics,
                  uint64_t earlier_bytes);
  // Refuses a plan that does not fit. Otherwise allocates it, and gives the model its starting values.
  absl::Status Start();

  // Scores every row of `input`, or its first `max_steps` batches, and passes each batch to `use`, in order.
  absl::StatusOr<BadRows> Score(Input& input, int64_t max_steps, bool keep_every_row,
                                absl::FunctionRef<absl::Status(const Batch&)> use);
  absl::StatusOr<Metrics> Evaluate(Input& input);
  void WarnOfBadRows(const Input& input, const BadRows& bad_rows) const;

  // The plan, with the peaks so far.
  PlanReport Measure() const;

  const ModelSpec& spec() const { return spec_; }
  ThreadPool& pool() const { return *machine_.pool; }
  Backend& backend() const { return *machine_.backend; }
  const Model& model() const { return *model_; }
  const ReaderBuffers& reader_buffers() const { return *reader_buffers_; }
  std::deque<Batch>& batches() { return batches_; }
  const RowTransfer& transfer() const { return *transfer_; }

 private:
  Session(FileSystem& file_system, const pb::Job& job, ModelSpec spec, Machine machine, Reporter& reporter);
  uint64_t PlanOverheads();

  FileSystem& file_system_;
  const pb::Job& job_;
  Reporter& reporter_;
  const ModelSpec spec_;
  Machine machine_;
  MemoryPlan plan_;
  PlanReport report_;
  std::deque<Input> inputs_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<ReaderBuffers> reader_buffers_;
  std::deque<Batch> batches_;
  std::unique_ptr<RowTransfer> transfer_;
  std::span<ScoreSketch::Point> metric_points_;
};

int EvalBatchSize(const pb::Training& training);

}  // namespace tessera
