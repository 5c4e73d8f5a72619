#include "engine/train/session.h"

#include <algorithm>
#include <cmath>

#include "engine/base/text.h"
#include "engine/job/settings.h"
#include "engine/plan/host.h"

namespace tessera {
namespace {

// Host memory that is not ours to allocate, from measured runs with a margin.
constexpr uint64_t kProgramBytes = 14 << 20;   // Code, libraries and the heap's small objects.
constexpr uint64_t kBytesPerColumn = 3 << 10;  // Settings, in their several forms.
constexpr uint64_t kBytesPerBoundary = 96;
constexpr uint64_t kBytesPerFile = 512;
constexpr uint64_t kBytesPerThread = 512 << 10;  // The matrix kernel packs on the stack.
constexpr uint64_t kGrowthBytes = 3 << 20;       // Code that has not run yet when the plan is made.
// CUDA's libraries as first loaded, where they cannot be measured, and the kernels that they load later.
constexpr uint64_t kCudaHostBytes = 384 << 20;
constexpr uint64_t kCudaHostGrowthBytes = 256 << 20;

}  // namespace

int EvalBatchSize(const pb::Training& training) {
  return training.has_eval_batch_size() ? training.eval_batch_size() : training.train_batch_size();
}

Session::Session(FileSystem& file_system, const pb::Job& job, ModelSpec spec, Machine machine,
                 Reporter& reporter)
    : file_system_(file_system),
      job_(job),
      reporter_(reporter),
      spec_(std::move(spec)),
      machine_(std::move(machine)),
      plan_(machine_.device) {}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(FileSystem& file_system, const pb::Job& job,
                                                         MachineUse machine_use, Reporter& reporter) {
  TESSERA_ASSIGN_OR_RETURN(ModelSpec spec, ModelSpecOf(job));
  TESSERA_ASSIGN_OR_RETURN(Machine machine, OpenMachine(job, machine_use));
  reporter.Note("Device: " + machine.description);
  if (machine.device == DeviceKind::kCpu && job.machine().has_device_memory()) {
    reporter.Warn("machine.device_memory has no effect: the device is the CPU");
  }
  return std::unique_ptr<Session>(
      new Session(file_system, job, std::move(spec), std::move(machine), reporter));
}

absl::StatusOr<Session::Input*> Session::AddInput(const TextFiles& files, EncoderOptions encoding,
                                                  ReadOrder order, int batch_size) {
  const BlockSizes sizes = BlockSizesOf(job_.input());
  encoding.max_row_bytes = sizes.max_row_bytes;
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<RowEncoder> encoder,
                           CreateFeatureEncoder(spec_.features, files, encoding));
  const BatchCapacity batch =
      BatchCapacity::For(encoder->format(), batch_size, job_.input().planned_ids_per_row());
  const uint64_t keys = std::max(batch.Keys(encoder->format()), spec_.features.tables.size() * batch_size);
  if (keys >= uint64_t{1} << 31) {
    return DoesNotFit("a batch of %d rows holds %s ids, and the limit is 2^31; lower the batch size",
                      batch_size, FormatCount(keys));
  }
  return &inputs_.emplace_back(
      Input{std::move(encoder), BlockSource(file_system_, files, sizes, order), batch});
}

// Returns the program's own size.
uint64_t Session::PlanOverheads() {
  uint64_t program = kProgramBytes + kBytesPerColumn * (job_.columns_size() + job_.crosses_size());
  for (const ColumnFeature& column : spec_.features.columns) {
    program += kBytesPerBoundary * column.bin_boundaries.size();
  }
  for (const Input& input : inputs_) {
    program += kBytesPerFile * input.source.files().files.size();
    plan_.Allow(Space::kHost, {"reader: streams"}, input.source.Footprint());
  }
  const uint64_t resident = ResidentBytes() + kGrowthBytes;
  if (machine_.device == DeviceKind::kCpu) {
    program = std::max(program, resident);
  } else {
    const bool measured = machine_.backend != nullptr;
    plan_.Allow(Space::kHost,
                {measured ? "CUDA's libraries" : "CUDA's libraries (an estimate)", "use --device cpu"},
                (measured ? resident - std::min(resident, program) : kCudaHostBytes) + kCudaHostGrowthBytes);
    plan_.Allow(Space::kDevice, {measured ? "CUDA context" : "CUDA context (an estimate)"},
                machine_.device_overhead);
    plan_.Allow(Space::kDevice, {"kernels that cuBLAS loads (an estimate)"}, kCublasCodeBytes);
  }
  plan_.Allow(Space::kHost, {"the program and its settings"}, program);
  plan_.Allow(Space::kHost, {"thread stacks", "lower --threads"}, kBytesPerThread * pool().threads());
  return program;
}

PlanReport Session::Plan(Use use, std::span<const uint64_t> table_capacities, bool has_metrics,
                         uint64_t earlier_bytes) {
  const RowFormat& format = inputs_.front().encoder->format();
  BatchCapacity batch;
  int columns = 0;
  for (const Input& input : inputs_) {
    if (input.batch.examples > batch.examples) batch = input.batch;
    columns = std::max(columns, input.source.files().MostColumns());
  }
  model_ = std::make_unique<Model>(plan_, spec_, use, table_capacities, batch.examples, batch.Keys(format));
  for (size_t i = 0; i < BatchPipeline::kBatches; ++i) {
    batches_.emplace_back(plan_, format, batch, use == Use::kTraining);
  }
  int widest_row = 0;
  for (const TableSpec& table : spec_.features.tables) {
    widest_row = std::max(widest_row, RowFloats(spec_, table, Use::kTraining));
  }
  transfer_ = std::make_unique<RowTransfer>(plan_, widest_row);
  if (has_metrics) plan_.OnHost({"evaluation"}, MetricsAccumulator::kPoints, metric_points_);
  const uint64_t earlier_peak = PlanOverheads() + earlier_bytes;
  reader_buffers_ = std::make_unique<ReaderBuffers>(plan_, BlockSizesOf(job_.input()),
                                                    ParseBytes(job_.input().shuffle_window()).value_or(0),
                                                    format, columns, pool().threads(), machine_.host_limit);
  plan_.Allow(Space::kHost, {"the inference sample, beyond all this", "lower input.sample_rows"},
              earlier_peak - std::min(earlier_peak, plan_.Total(Space::kHost)));

  const auto budget = [&](Space space, uint64_t limit, bool is_given) {
    return MemoryBudget{limit, is_given, plan_.Total(space), 0, plan_.Items(space)};
  };
  report_ = {machine_.device,
             model_->CountParameters(),
             {},
             budget(Space::kHost, machine_.host_limit, machine_.host_limit_is_given),
             budget(Space::kDevice, machine_.device_limit, machine_.device_limit_is_given)};
  for (const TableSpec& table : spec_.features.tables) {
    report_.tables.push_back({table, model_->tables().Bytes(report_.tables.size())});
  }
  return report_;
}

absl::Status Session::Start() {
  TESSERA_RETURN_IF_ERROR(CheckFits(report_));
  reporter_.Note("Memory planned: " + DescribeBudgets(report_));
  if (report_.host.planned > machine_.host_available) {
    reporter_.Warn(
        absl::StrFormat("only %s of host memory is available, less than the plan; if the job touches most of "
                        "its rows, the system may kill it",
                        FormatBytes(machine_.host_available)));
  }
  TESSERA_RETURN_IF_ERROR(plan_.Allocate(backend()));
  return model_->Start(backend());
}

absl::StatusOr<BadRows> Session::Score(Input& input, int64_t max_steps, bool keep_every_row,
                                       absl::FunctionRef<absl::Status(const Batch&)> use) {
  RowStream rows(pool(), *reader_buffers_, input.source, *input.encoder,
                 {1, job_.input().max_bad_rows(), keep_every_row});
  int64_t scored = 0;
  const auto queue = [&](const BatchPipeline::Step& step) -> absl::StatusOr<bool> {
    if (reporter_.StopRequested()) return absl::CancelledError("interrupted");
    model_->Score(backend(), *step.batch);
    return true;
  };
  const auto retire = [&](const BatchPipeline::Step& step) {
    if (reporter_.StopRequested()) return absl::CancelledError("interrupted");
    for (int i = 0; i < step.batch->examples(); ++i, ++scored) {
      if (!std::isfinite(step.batch->prediction(i))) {
        return RunFailure(
            "the prediction for row %d is not finite: the model has diverged. Train it with a lower "
            "--learning-rate",
            scored + 1);
      }
    }
    return use(*step.batch);
  };
  TESSERA_RETURN_IF_ERROR(
      BatchPipeline(pool(), backend(), batches_, rows, input.batch, max_steps, [](const Batch&) {
      }).Run(queue, retire));
  WarnOfBadRows(input, rows.bad_rows());
  return rows.bad_rows();
}

absl::StatusOr<Metrics> Session::Evaluate(Input& input) {
  MetricsAccumulator accumulator(spec_.features.label, metric_points_);
  const int64_t steps = job_.training().has_eval_steps() ? job_.training().eval_steps() : INT64_MAX;
  TESSERA_ASSIGN_OR_RETURN(const BadRows bad_rows, Score(input, steps, false, [&](const Batch& batch) {
                             for (int i = 0; i < batch.examples(); ++i) {
                               accumulator.Add(batch.label(i), batch.weight(i), batch.prediction(i),
                                               batch.loss(i));
                             }
                             return absl::OkStatus();
                           }));
  Metrics metrics = accumulator.Finish();
  metrics.bad_rows = bad_rows.count;
  if (metrics.rows == 0) return BadData("%s has no rows to evaluate", input.source.files().files[0].path);
  if (metrics.log_loss && !metrics.auc) {
    reporter_.Warn("the evaluation rows are all of one class, so there is no AUC");
  }
  return metrics;
}

void Session::WarnOfBadRows(const Input& input, const BadRows& bad_rows) const {
  if (bad_rows.count == 0) return;
  std::string text = absl::StrFormat("skipped %s bad row%s:", FormatCount(bad_rows.count),
                                     bad_rows.count == 1 ? "" : "s, among them");
  for (const BadRow& row : bad_rows.examples) {
    text += "\n  " + row.Describe(file_system_, input.source.files());
  }
  reporter_.Warn(text);
}

// The GPU's memory only grows during a job, so what it holds now is its peak.
PlanReport Session::Measure() const {
  PlanReport report = report_;
  report.host.peak = PeakResidentBytes();
  report.gpu.peak = backend().MeasureMemory().value_or(DeviceMemory{}).held;
  return report;
}

}  // namespace tessera
