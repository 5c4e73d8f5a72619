#include "engine/runtime/session.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/base/heap.h"
#include "engine/base/reason.h"
#include "engine/base/text.h"
#include "engine/checkpoint/file_groups.h"
#include "engine/config/engine_settings.h"
#include "engine/config/vocabularies.h"
#include "engine/io/store_file_system.h"
#include "engine/memory/host.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// What each rank holds of its settings, in their several forms.
constexpr uint64_t kBytesPerColumn = 3 << 10;
constexpr uint64_t kBytesPerBoundary = 96;
constexpr uint64_t kFormsOfAVocabulary = 12;

// How many lists of the files' paths there are at most, from measured runs. A rank holds some while it finds
// and checks the files, and a process the shorter ones of checkpoints.
constexpr uint64_t kListsToFindFiles = 3;
constexpr uint64_t kListsToResume = 2;  // And one for each rank.
constexpr uint64_t kListsToSave = 8;

uint64_t ListBytes(const TextFiles& files, size_t most_files = SIZE_MAX) {
  constexpr uint64_t kBytesPerFile = 160;
  uint64_t bytes = 0;
  for (const TextFile& file : std::span(files.files).first(std::min(most_files, files.files.size())))
    bytes += kBytesPerFile + file.path.size();
  return bytes;
}

}  // namespace

int EvalBatchSize(const pb::Training& training) {
  return training.has_eval_batch_size() ? training.eval_batch_size() : training.train_batch_size();
}

Session::Session(const Rank& rank, const pb::Job& job, ModelSpec spec, Machine machine)
    : rank_(rank), job_(job), spec_(std::move(spec)), machine_(std::move(machine)) {}

// Freeing the workspace would wait for kernels that only NCCL can end.
Session::~Session() { machine_.nccl.reset(); }

absl::StatusOr<std::unique_ptr<Session>> Session::Create(const Rank& rank, const pb::Job& job,
                                                         const IpRangeTables& ranges,
                                                         MachineUse machine_use) {
  if (job.machine().ranks() != rank.peers.ranks() &&
      (machine_use == MachineUse::kRun || rank.peers.ranks() > 1)) {
    return BadJob("`machine.ranks` is %d, but %d ranks were started", job.machine().ranks(),
                  rank.peers.ranks());
  }
  TESSERA_ASSIGN_OR_RETURN(ModelSpec spec, ModelSpecOf(job, ranges));
  TESSERA_ASSIGN_OR_RETURN(Machine machine, OpenMachine(rank, job, machine_use));
  rank.reporter.Note({"device", "Device: " + machine.description});
  if (job.machine().ranks() > 1) {
    rank.reporter.Note(
        {"ranks",
         absl::StrFormat("Ranks: %d %s%s", job.machine().ranks(),
                         rank.ranks_in_process < rank.peers.ranks() ? "MPI processes" : "threads",
                         machine.device == DeviceKind::kCpu ? "" : ", with NCCL between their GPUs")});
  }
  for (const auto& [field, is_set] : {std::pair{"device_memory", job.machine().has_device_memory()},
                                      {"device_cache", job.machine().has_device_cache()},
                                      {"beside", !job.machine().beside().empty()}}) {
    if (is_set && machine.device == DeviceKind::kCpu) {
      rank.reporter.Warn(
          {"idle_setting", absl::StrFormat("machine.%s has no effect: the device is the CPU", field)});
    }
  }
  return std::unique_ptr<Session>(new Session(rank, job, std::move(spec), std::move(machine)));
}

Worker Session::worker() const {
  return {*machine_.pool, *machine_.backend, rank_.peers, machine_.nccl ? *machine_.nccl : rank_.peers};
}

absl::StatusOr<Session::Input*> Session::AddInput(const TextFiles& files, EncoderOptions encoding,
                                                  ReadOrder order, int batch_size) {
  const BlockSizes sizes = BlockSizesOf(job_.input());
  encoding.max_row_bytes = sizes.max_row_bytes;
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<RowEncoder> encoder,
                           CreateFeatureEncoder(spec_.features, files, encoding));
  const BatchCapacity batch =
      BatchCapacity::For(encoder->format(), batch_size, job_.input().planned_ids_per_row());
  const uint64_t keys = std::max<uint64_t>(batch.Keys(encoder->format()),
                                           int64_t{spec_.features.SparseFeatureCount()} * batch_size);
  if (keys >= uint64_t{1} << 31) {
    return DoesNotFit("a batch of %d rows holds %s ids, and the limit is 2^31; lower the batch size",
                      batch_size, FormatCount(keys));
  }
  order.is_shared |= job_.machine().ranks() > 1;
  order.quoted_line_breaks |=
      !order.shuffle && (job_.input().quoted_line_breaks() || files.saw_quoted_line_break);
  BlockSource source(rank_.file_system, files, sizes, order);
  source.HashDictionaries(*encoder, HoldoutOf(job_, Holdout::Side::kHeld).columns);
  return &inputs_.emplace_back(Input{std::move(encoder), std::move(source), batch});
}

absl::Status Session::ListNeeds(Purpose purpose) {
  needs_ = {.spec = &spec_,
            .device = machine_.device,
            .use = purpose.use,
            .has_metrics = purpose.has_metrics,
            .evaluates_midway = purpose.use == Use::kTraining &&
                                (job_.training().has_eval_every() || MakesChecks(job_.training())),
            .has_checkpoints = SavesModel(job_),
            .is_deterministic = job_.deterministic(),
            .reader = {BlockSizesOf(job_.input()), ParseBytes(job_.input().shuffle_window()).value_or(0),
                       inputs_.front().encoder->format()},
            .step_examples = inputs_.front().batch.examples,
            .settings_bytes = kBytesPerColumn * (spec_.features.columns.size() + job_.crosses_size()) +
                              kFormsOfAVocabulary * VocabularyBytes(job_) + purpose.output_bytes,
            .most_rows = std::move(purpose.most_rows),
            .most_examples = purpose.most_examples,
            .likely_examples = purpose.likely_examples,
            .rereading = RereadingOf(job_, inputs_.front().source, purpose.training_rows)};
  if (!purpose.reads_files) {
    needs_.reader.sizes = {.block_bytes = 1, .max_row_bytes = 1};
    needs_.reader.window_bytes = 0;
  }
  for (const auto& column : spec_.features.columns) {
    needs_.settings_bytes += kBytesPerBoundary * column->bin_boundaries.size();
  }
  for (const auto& ranges : spec_.features.ip_ranges) needs_.settings_bytes += ranges->stored().size();
  std::set<const TextFiles*> lists;  // Held-out rows come from the training files.
  for (const Input& input : inputs_) {
    if (input.batch.examples > needs_.batch.examples) needs_.batch = input.batch;
    needs_.reader.columns = std::max(needs_.reader.columns, input.source.files().MostColumns());
    needs_.reader.sizes.parquet_columns =
        std::max(needs_.reader.sizes.parquet_columns, input.source.files().ParquetColumns());
    needs_.reader.splitter_bytes = std::max(
        needs_.reader.splitter_bytes, input.source.files().SplitterBytes(needs_.reader.sizes.max_row_bytes));
    needs_.sources.push_back(&input.source);
    needs_.settings_bytes += input.source.ListBytes();
    if (!lists.insert(&input.source.files()).second) continue;
    needs_.settings_bytes += input.source.files().Footprint();
    needs_.finding_bytes += kListsToFindFiles * ListBytes(input.source.files());
  }
  if (purpose.reads_files) needs_.reader.batch = needs_.batch;
  if (needs_.use == Use::kTraining && needs_.has_checkpoints) {
    const uint64_t list = ListBytes(inputs_.front().source.files(), kMostFingerprints);
    needs_.settings_bytes += list;
    needs_.held_manifest_bytes = kListsToResume * list;
    needs_.saved_manifest_bytes = kListsToSave * list;
  }
  const int ranks_here = rank_.ranks_in_process < rank_.peers.ranks() ? 1 : job_.machine().ranks();
  needs_.store_bytes = StoreFootprint(rank_.file_system, needs_.use == Use::kTraining ? job_.job_dir() : "",
                                      ranks_here, machine_.limits.threads);
  TESSERA_ASSIGN_OR_RETURN(needs_.wishes, PlacementWishesOf(job_.machine(), spec_.features));
  return absl::OkStatus();
}

absl::StatusOr<PlanReport> Session::Plan(Purpose purpose) {
  machine_.limits.sample_bytes = purpose.sample_bytes;
  TESSERA_RETURN_IF_ERROR(ListNeeds(std::move(purpose)));
  TESSERA_RETURN_IF_ERROR(
      rank_.peers.Agree(absl::OkStatus()));  // The process's other ranks have got this far.
  if (!rank_.is_guest) {
    TrimHeap();  // What the heap keeps of earlier work varies, and no buffer would reuse it.
    machine_.limits.resident_bytes = ResidentBytes();
  }
  const bool is_launched = rank_.ranks_in_process < rank_.peers.ranks();
  world_ = {.shares_a_process = !is_launched,
            .has_mpi = is_launched,
            .has_nccl = machine_.nccl != nullptr,
            .unstarted_ranks = job_.machine().ranks() - rank_.peers.ranks()};
  TESSERA_ASSIGN_OR_RETURN(world_.limits, rank_.peers.AllGatherValues(machine_.limits));
  world_.limits.resize(job_.machine().ranks(), machine_.limits);
  plan_ = PlanJob(needs_, world_);
  // Scoring knows its rows only for the ranks that it has.
  if (!report().fits() && needs_.use == Use::kTraining) plan_.report.fewest_ranks = FewestRanks();
  return report();
}

absl::Status Session::Start() {
  TESSERA_RETURN_IF_ERROR(CheckFits(report()));
  rank_.reporter.Note({"memory", "Memory planned: " + DescribeBudgets(report())});
  if (report().lowest_tier() > LowestTier::kDevice) rank_.reporter.Note({"tiers", DescribeTiers(report())});
  if (const uint64_t available = world_.limits[report().host.rank].host_available;
      report().host.planned > available) {
    rank_.reporter.Warn(
        {"low_memory",
         absl::StrFormat(
             "only %s of host memory is available, less than the plan; if the job touches most of "
             "its rows, the system may kill it",
             FormatBytes(available))});
  }
  if (const BlockSource& source = inputs_.front().source; source.LacksLanesFor(world_.ranks())) {
    rank_.reporter.Warn(
        {"idle_readers", absl::StrFormat("only %d of the %d ranks read the files. A new job with "
                                         "`input.parallel_streams=%d` would read on all, in another order",
                                         source.most_lanes(), world_.ranks(), world_.ranks())});
  }
  return Allocate();
}

absl::Status Session::StartOver() {
  // Freeing can wait for NCCL's kernels on the process's other GPUs, so all must have ended.
  TESSERA_RETURN_IF_ERROR(rank_.peers.Agree(machine_.backend->Finish()));
  workspace_.reset();
  return Allocate();
}

absl::Status Session::Allocate() {
  const int rank = rank_.peers.rank();
  workspace_ = std::make_unique<Workspace>(
      needs_, needs_.LayoutFor({rank, world_.ranks(), plan_.placements}, plan_.tiers[rank]),
      machine_.limits.threads, plan_.spare_bytes[rank], plan_.keeping_bytes[rank]);
  TESSERA_RETURN_IF_ERROR(workspace_->plan.Allocate(*machine_.backend));
  return rank_.peers.Agree(workspace_->model.Start(worker(), SpillDirectory(job_)));
}

absl::StatusOr<BadRows> Session::Read(Input& input, bool keep_every_row,
                                      absl::FunctionRef<absl::Status(BatchSource&)> use) {
  // Training answers for the bad rows of its files.
  const int64_t max_bad_rows = input.is_held_out() ? INT64_MAX : job_.input().max_bad_rows();
  RowStream rows(*machine_.pool, rank_.peers,
                 workspace_->second_reader ? *workspace_->second_reader : workspace_->reader, input.source,
                 *input.encoder, {1, max_bad_rows, keep_every_row});
  FileBatches batches(*machine_.pool, workspace_->dealer, rows, input.batch);
  TESSERA_RETURN_IF_ERROR(use(batches));
  if (!std::exchange(input.was_scored, true) && !input.is_held_out()) WarnOfBadRows(input, rows.bad_rows());
  return rows.bad_rows();
}

absl::Status Session::Score(BatchSource& source, int64_t max_steps,
                            absl::FunctionRef<absl::Status(const Batch&)> use) {
  return RunScoring(
      source, max_steps, [&](const Batch& batch) { batch.DownloadResults(*machine_.backend); }, use);
}

absl::Status Session::RunScoring(BatchSource& source, int64_t max_steps,
                                 absl::FunctionRef<void(const Batch&)> queue_more,
                                 absl::FunctionRef<absl::Status(const Batch&)> use) {
  int64_t scored = 0;
  const auto queue = [&](const BatchSource::Step& step) -> absl::StatusOr<bool> {
    TESSERA_RETURN_IF_ERROR(workspace_->model.Score(worker(), *step.batch));
    queue_more(*step.batch);
    return true;
  };
  const auto retire = [&](const BatchSource::Step& step) {
    if (source.reads_files()) {
      TESSERA_ASSIGN_OR_RETURN(const std::vector<int> stops,
                               rank_.peers.AllGatherValues(rank_.reporter.StopRequested() ? 1 : 0));
      if (std::ranges::max(stops) > 0) return absl::CancelledError("interrupted");
    }
    if (step.batch->totals().Sum().not_finite > 0) {
      if (!source.reads_files())
        return WithReason(Reason::kDiverged, RunFailure("a prediction is not finite: the model has diverged. "
                                                        "Lower `training.optimizer.learning_rate`"));
      step.batch->DownloadResults(*machine_.backend);
      TESSERA_RETURN_IF_ERROR(machine_.backend->Finish());
      int i = 0;
      while (std::isfinite(step.batch->prediction(i))) ++i;
      return WithReason(Reason::kDiverged,
                        RunFailure("the prediction for row %d is not finite: the model has diverged. Train "
                                   "it with a lower `training.optimizer.learning_rate`",
                                   scored + step.dealt.first_example + i + 1));
    }
    scored += step.dealt.examples;
    return use(*step.batch);
  };
  return BatchPipeline(worker(), *workspace_, source, Use::kScoring, max_steps).Run(queue, retire);
}

absl::StatusOr<Metrics> Session::Evaluate(BatchSource& source, int64_t max_steps) {
  MetricsAccumulator accumulator(spec_.features.label, *machine_.backend, *workspace_->metrics);
  const LossKind kind = LossOf(spec_.features.label);
  TESSERA_RETURN_IF_ERROR(RunScoring(
      source, max_steps, [&](const Batch& batch) { accumulator.AddScores(batch.Scored(kind)); },
      [&](const Batch& batch) {
        accumulator.AddSums(batch.examples(), batch.totals().Sum());
        return absl::OkStatus();
      }));
  return accumulator.Finish(rank_.peers);
}

absl::StatusOr<Metrics> Session::Evaluate(Input& input) {
  const bool is_first_time = !input.was_scored;
  const int64_t steps =
      job_.training().has_eval_steps() && !input.is_held_out() ? job_.training().eval_steps() : INT64_MAX;
  Metrics metrics;
  TESSERA_ASSIGN_OR_RETURN(const BadRows bad_rows, Read(input, false, [&](BatchSource& batches) {
                             TESSERA_ASSIGN_OR_RETURN(metrics, Evaluate(batches, steps));
                             return absl::OkStatus();
                           }));
  const bool lacks_a_class =
      LossOf(spec_.features.label) == LossKind::kLogistic && metrics.log_loss && !metrics.auc;
  if (input.is_held_out()) {
    if (lacks_a_class && is_first_time) {
      rank_.reporter.Warn({"one_class",
                           "the held-out rows are all of one class, so they say little of the model; raise "
                           "`training.holdout`, or give `training.holdout=0`"});
    }
    if (metrics.rows > 0) return metrics;
    return BadData(
        "%s has too few rows to hold out %g of them; raise `training.holdout`, or give `training.holdout=0`",
        input.source.files().files[0].path, job_.training().holdout());
  }
  metrics.bad_rows = bad_rows.count;
  if (metrics.rows == 0) return BadData("%s has no rows to evaluate", input.source.files().files[0].path);
  if (lacks_a_class) {
    rank_.reporter.Warn({"one_class", "the evaluation rows are all of one class, so there is no AUC"});
  }
  return metrics;
}

void Session::WarnOfBadRows(const Input& input, const BadRows& bad_rows) const {
  if (bad_rows.count == 0 || !rank_.is_first()) return;
  std::string text =
      absl::StrFormat("skipped %s bad row%s", FormatCount(bad_rows.count), bad_rows.count == 1 ? "" : "s");
  if (!bad_rows.examples.empty()) text += bad_rows.count == 1 ? ":" : ", among them:";
  for (const BadRow& row : bad_rows.examples) {
    text += "\n  " + row.Describe(rank_.file_system, input.source.files());
  }
  rank_.reporter.Warn({"bad_rows", text});
}

// The GPU's memory only grows during a job, so what it holds now is its peak.
RankUsage Session::MeasurePeaks() const {
  return {PeakResidentBytes(), machine_.backend->MeasureMemory().value_or(DeviceMemory{}).held};
}

}  // namespace tessera::engine
