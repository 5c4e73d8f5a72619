#include "engine/model/model.h"

#include <algorithm>
#include <set>

#include "engine/embedding/routing/requests.h"
#include "engine/model/models.h"

namespace tessera::engine {
namespace {

// A GPU's layers take a batch padded to one of a few sizes, so that every product that a job will compute is
// checked, and its kernel loaded, before the first step.
std::vector<int> PaddedSizes(DeviceKind device, const ModelLayout& layout) {
  if (device == DeviceKind::kCpu) return {};
  constexpr int kLeastRows = 8;     // Some epilogues fail on one row.
  constexpr int kSmallBatch = 256;  // Fewer rows are no faster.
  const int ranks = layout.tables.sharding.ranks;
  const int most = std::max(kLeastRows, layout.batches.share.examples);
  const int usual = std::clamp(CeilDiv(layout.step_examples, ranks), kLeastRows, most);
  std::set<int> sizes = {most};
  if (layout.step_examples > 0) sizes.insert(usual);
  for (int64_t size = kSmallBatch; size < most; size *= 2) sizes.insert(static_cast<int>(size));
  return {sizes.begin(), sizes.end()};
}

}  // namespace

Model::Model(MemoryPlan& plan, const ModelSpec& spec, const ModelLayout& layout)
    : spec_(spec),
      padded_sizes_(PaddedSizes(plan.device(), layout)),
      ranges_(spec.features),
      tables_(plan, spec, layout.tables),
      exact_(plan, tables_, layout.batches),
      lookup_(layout.tables.sharding.ranks == 1
                  ? PlanLocalLookup(plan, tables_, layout.batches, SoleLayerOutputs(spec))
                  : PlanShardedLookup(plan, tables_, layout.batches)),
      network_(plan, spec, layout.tables.use),
      tiles_(plan, network_.weights(),
             layout.tables.use == Use::kTraining ? layout.batches.share.examples : 0) {
  network_.PlanActivations(plan, padded_sizes_.empty() ? layout.batches.share.examples : padded_sizes_.back(),
                           activations_);
  plan.OnDevice({"cuBLAS workspace"}, MatrixWorkspaceBytes(plan.device()), matrix_workspace_);
  if (layout.tables.use == Use::kTraining && plan.device() != DeviceKind::kCpu)
    plan.OnBoth(kBatchesPurpose, kBatchesInFlight, current_rules_);
  if (layout.tables.use != Use::kTraining || !layout.sums_in_rank_order) return;
  uint64_t reduced = lookup_->most_reduced_floats();
  for (const DenseWeights* weights : dense_weights()) reduced += weights->padded_count();
  plan.OnDevice(kExchangePurpose, Communicator::ScratchFloats(reduced, layout.tables.sharding.ranks),
                reduction_scratch_);
}

absl::Status Model::Start(const Worker& worker, const std::string& spill_directory) {
  // Allocating, or loading a kernel, can wait for NCCL's kernels on the process's other GPUs.
  TESSERA_RETURN_IF_ERROR(worker.hosts.Agree(StartDevice(worker, spill_directory)));
  for (const DenseWeights* weights : dense_weights()) worker.devices.WarmUp(weights->DeviceGradients(), {});
  TESSERA_RETURN_IF_ERROR(lookup_->WarmUp(worker));
  TESSERA_RETURN_IF_ERROR(worker.devices.Join());
  return worker.backend.Finish();
}

absl::Status Model::StartDevice(const Worker& worker, const std::string& spill_directory) {
  Backend& backend = worker.backend;
  backend.SetMatrixWorkspace(matrix_workspace_);
  worker.devices.SetScratch(reduction_scratch_);
  TESSERA_RETURN_IF_ERROR(lookup_->Start(backend));
  TESSERA_RETURN_IF_ERROR(tables_.Start(backend, spill_directory));
  backend.SelectAlgorithms([&] { network_.DryRun(backend, activations_, padded_sizes_); });
  network_.Start(backend);
  return backend.Finish();
}

ParameterCounts Model::CountParameters() const {
  const auto [dense, wide] = dense_weights();
  ParameterCounts counts{0, static_cast<uint64_t>(wide->ParameterCount()),
                         static_cast<uint64_t>(dense->ParameterCount())};
  for (const TableSpec& table : spec_.features.tables) {
    counts.embedding += table.rows * (table.dim - spec_.class_columns());
    counts.wide += table.rows * (table.wide ? 1 : spec_.class_columns());
  }
  return counts;
}

absl::Status Model::Prepare(const Worker& worker, Batch& batch, Use use) {
  if (use == Use::kTraining) {
    ranges_.Observe(worker.pool, batch);
  } else {
    TESSERA_RETURN_IF_ERROR(ranges_.Share(worker.hosts));
    ranges_.Clamp(batch);
  }
  TESSERA_RETURN_IF_ERROR(lookup_->CatchUp(worker));
  TESSERA_RETURN_IF_ERROR(exact_.Translate(worker, batch, use));
  return lookup_->Prepare(worker, batch, use);
}

Pass Model::PassOf(const Worker& worker, const Batch& batch, const TrainingStep* step) const {
  const auto padded = std::ranges::lower_bound(padded_sizes_, batch.examples());
  return {worker.backend, activations_,
          batch.examples() == 0 || padded == padded_sizes_.end() ? batch.examples() : *padded, step};
}

void Model::Forward(const Worker& worker, const Batch& batch, const Pass& pass) {
  pass.Queue([&] {
    network_.Forward(pass, batch);
    batch.Tally(worker.backend, LossOf(spec_.features.label));
  });
}

absl::Status Model::Score(const Worker& worker, const Batch& batch) {
  const Pass pass = PassOf(worker, batch, nullptr);
  TESSERA_RETURN_IF_ERROR(lookup_->Pool(worker, batch, network_.PoolInto(pass, batch)));
  Forward(worker, batch, pass);
  return absl::OkStatus();
}

// One GPU replays the whole step. Collectives stay out of graphs, so several replay the pieces between them.
absl::Status Model::Train(const Worker& worker, const Batch& batch, TrainingStep step) {
  const auto [dense, wide] = dense_weights();
  Rules rules{{spec_.embedding_optimizer.For(step), spec_.wide_optimizer.For(step)},
              {dense->optimizer().For(step), wide->optimizer().For(step)}};
  Pass pass = PassOf(worker, batch, &step);
  const std::optional<cpu::RowProducts> by_rows = lookup_->ByRows(worker, batch);
  if (by_rows) pass.by_rows = &*by_rows;
  if (current_rules_.host.empty() || batch.examples() == 0) return QueueStep(worker, batch, pass, rules);

  const Mirrored<Rules> own{current_rules_.host.subspan(batch.slot()),
                            current_rules_.device.subspan(batch.slot())};
  own.host[0] = rules;
  own.Upload(worker.backend, Stream::kCompute, 1);
  const Rules& current = own.device[0];
  rules.rows.embedding.current = &current.rows.embedding;
  rules.rows.wide.current = &current.rows.wide;
  for (size_t i = 0; i < rules.dense.size(); ++i) rules.dense[i].current = &current.dense[i];
  step.current_number = &current.rows.embedding.step;
  StepPieces pieces{{batch.examples(), batch.keys().key_count, step.first_example, step.examples},
                    recordings_.at(batch.slot())};
  Pass replayed = pass;
  replayed.pieces = &pieces;
  if (worker.hosts.ranks() > 1) return QueueStep(worker, batch, replayed, rules);
  absl::Status status;
  replayed.Queue([&] { status = QueueStep(worker, batch, pass, rules); });
  return status;
}

absl::Status Model::QueueStep(const Worker& worker, const Batch& batch, const Pass& pass,
                              const Rules& rules) {
  if (pass.by_rows != nullptr) {
    network_.MultiplyRows(pass, batch);
  } else {
    TESSERA_RETURN_IF_ERROR(lookup_->Pool(worker, batch, network_.PoolInto(pass, batch)));
  }
  if (const int64_t skipped = network_.WeightsOfRows(pass); tiles_.Repay(pass.examples, skipped)) {
    tiles_.Run(worker.pool, pass, skipped, [&](const Pass& tile) { network_.Learn(pass, tile, batch); });
    batch.Tally(worker.backend, LossOf(spec_.features.label));
    network_.Backward({worker.backend, activations_, 0, pass.step}, worker.devices);
  } else {
    Forward(worker, batch, pass);
    if (pass.examples == 0) {  // This rank only adds its zeros.
      for (const DenseWeights* each : dense_weights()) worker.backend.Clear(each->DeviceGradients());
    }
    network_.Backward(pass, worker.devices);
  }
  if (pass.by_rows != nullptr) {
    network_.LearnRows(pass, rules.rows);
  } else {
    TESSERA_RETURN_IF_ERROR(lookup_->Update(worker, batch, rules.rows, network_.GradientsOfRows(pass)));
  }
  TESSERA_RETURN_IF_ERROR(worker.devices.Join());
  pass.Queue([&] {
    for (size_t i = 0; i < rules.dense.size(); ++i)
      dense_weights()[i]->Update(worker.backend, rules.dense[i]);
  });
  return absl::OkStatus();
}

}  // namespace tessera::engine
