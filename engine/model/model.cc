#include "engine/model/model.h"

#include <algorithm>
#include <bit>

#include "engine/embedding/requests.h"

namespace tessera::engine {
namespace {

// Whether a step's number enters its arithmetic.
bool StepsDiffer(const ModelSpec& spec) {
  const auto is_adam = [](const OptimizerSpec* optimizer) { return optimizer->rule.kind == Rule::kAdam; };
  return spec.dropout > 0 || spec.features.has_half_rows ||
         std::ranges::any_of(
             std::array{&spec.wide_optimizer, &spec.embedding_optimizer, &spec.dense_optimizer}, is_adam);
}

}  // namespace

Model::Model(MemoryPlan& plan, const ModelSpec& spec, const ModelLayout& layout)
    : spec_(spec),
      ranges_(spec.features),
      tables_(plan, spec, layout.tables),
      exact_(plan, tables_, layout.batches),
      lookup_((layout.tables.sharding.ranks == 1 ? PlanLocalLookup : PlanShardedLookup)(plan, tables_,
                                                                                        layout.batches)),
      network_(plan, spec, layout.tables.use) {
  network_.PlanActivations(plan, layout.batches.share.examples, activations_);
  plan.OnDevice({"cuBLAS workspace"}, MatrixWorkspaceBytes(plan.device()), matrix_workspace_);
  if (layout.tables.use != Use::kTraining || !layout.sums_in_rank_order) return;
  uint64_t reduced = lookup_->most_reduced_floats();
  for (const DenseWeights* weights : dense_weights()) reduced += weights->padded_count();
  plan.OnDevice(kExchangePurpose, Communicator::ScratchFloats(reduced, layout.tables.sharding.ranks),
                reduction_scratch_);
}

absl::Status Model::Start(const Worker& worker, const std::string& spill_directory) {
  Backend& backend = worker.backend;
  backend.SetMatrixWorkspace(matrix_workspace_);
  worker.devices.SetScratch(reduction_scratch_);
  TESSERA_RETURN_IF_ERROR(lookup_->Start(backend));
  TESSERA_RETURN_IF_ERROR(tables_.Start(backend, spill_directory));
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
    ranges_.Observe(batch);
  } else {
    TESSERA_RETURN_IF_ERROR(ranges_.Share(worker.hosts));
    ranges_.Clamp(batch);
  }
  TESSERA_RETURN_IF_ERROR(exact_.Translate(worker, batch, use));
  return lookup_->Prepare(worker, batch, use);
}

absl::Status Model::Forward(const Worker& worker, const Batch& batch, const TrainingStep* step) {
  const Pass pass{worker.backend, activations_, batch.examples(), step};
  TESSERA_RETURN_IF_ERROR(lookup_->Pool(worker, batch, network_.PoolInto(pass, batch)));
  network_.Forward(pass, batch);
  return absl::OkStatus();
}

// Several ranks wait for each other on the way, and their collectives stay out of graphs.
absl::Status Model::Train(const Worker& worker, const Batch& batch, const TrainingStep& step) {
  if (worker.hosts.ranks() > 1) return QueueStep(worker, batch, step);
  const WorkKey key{batch.examples(),
                    {batch.keys().key_count, std::bit_cast<uint32_t>(step.rate_factor),
                     StepsDiffer(spec_) ? static_cast<uint64_t>(step.number) : 0}};
  absl::Status status;
  worker.backend.LaunchTogether(Stream::kCompute, recordings_.at(batch.slot()), key,
                                [&] { status = QueueStep(worker, batch, step); });
  return status;
}

absl::Status Model::QueueStep(const Worker& worker, const Batch& batch, const TrainingStep& step) {
  TESSERA_RETURN_IF_ERROR(Forward(worker, batch, &step));
  const RowGradients gradients =
      network_.Backward({worker.backend, activations_, batch.examples(), &step}, worker.devices);
  const RowRules rules{spec_.embedding_optimizer.For(step), spec_.wide_optimizer.For(step)};
  TESSERA_RETURN_IF_ERROR(lookup_->Update(worker, batch, rules, gradients));
  TESSERA_RETURN_IF_ERROR(worker.devices.Join());
  for (const DenseWeights* weights : dense_weights()) weights->Update(worker.backend, step);
  return absl::OkStatus();
}

}  // namespace tessera::engine
