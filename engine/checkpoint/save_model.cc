#include "engine/checkpoint/save_model.h"

#include <cmath>
#include <numeric>

#include "engine/base/reason.h"
#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/section_io.h"

namespace tessera::engine {
namespace {

absl::Status Diverged(const std::string& name, int64_t step) {
  return WithReason(Reason::kDiverged,
                    RunFailure("training diverged: after step %d, %s has values that are not finite, so the "
                               "model was not saved. Lower `training.optimizer.learning_rate`",
                               step, Quote(name)));
}

absl::Status WriteTables(Backend& backend, Model& model, const RowTransfer& transfer, bool is_full,
                         SectionWriter& writer, pb::Manifest& manifest) {
  for (int table = 0; table < std::ssize(model.tables().tables()); ++table) {
    const Sharding& sharding = model.tables().sharding();
    const TablePlacement& placement = sharding.tables[table];
    if (!placement.splits_rows() && placement.owner != sharding.rank) continue;
    const std::string& name = model.spec().features.tables[table].name;
    const int floats = model.tables().tables()[table].row_floats;
    TESSERA_RETURN_IF_ERROR(
        transfer.Export(backend, model.tables(), table, !is_full, [&](std::string_view rows) {
          const bool are_finite = RowTransfer::AreFinite(model.tables().tables()[table], rows);
          return are_finite ? writer.Append(rows) : Diverged(name, manifest.step());
        }));
    const auto end_section = [&](int row_floats) {
      pb::Section section = writer.EndSection(name, row_floats, RecordBytes(row_floats));
      if (!placement.splits_rows()) return section;
      section.set_key_offset(model.tables().ShareOf(table).offset);
      section.set_key_step(model.tables().ShareOf(table).step);
      return section;
    };
    if (const pb::Section rows = end_section(floats); is_full || rows.rows() > 0) {
      *(is_full ? manifest.add_tables() : manifest.add_increments()) = rows;
    }
    if (!model.spec().features.tables[table].is_exact()) continue;
    TESSERA_RETURN_IF_ERROR(transfer.ExportKeys(model.tables().key_map(table),
                                                [&](std::string_view keys) { return writer.Append(keys); }));
    *manifest.add_exact_keys() = end_section(1);
  }
  return absl::OkStatus();
}

absl::Status WriteIpRanges(const IpRangeTables& tables, SectionWriter& writer, pb::Manifest& manifest) {
  for (size_t i = 0; i < tables.size(); ++i) {
    TESSERA_RETURN_IF_ERROR(writer.Append(tables[i]->stored()));
    *manifest.add_ip_ranges() = writer.EndSection(
        absl::StrFormat("range%d", i), IpRanges::kRecordBytes / sizeof(float), IpRanges::kRecordBytes);
  }
  return absl::OkStatus();
}

absl::Status WriteTensors(Backend& backend, const DenseWeights& weights, SectionWriter& writer,
                          pb::Manifest& manifest) {
  weights.Download(backend);
  TESSERA_RETURN_IF_ERROR(backend.Finish());
  for (const Tensor& tensor : weights.tensors()) {
    const size_t row_bytes = tensor.columns * sizeof(float);
    for (int plane = 0; plane < weights.planes(); ++plane) {
      for (int row = 0; row < tensor.rows; ++row) {
        const float* const values = weights.HostView(tensor, plane).Row(row);
        if (!std::all_of(values, values + tensor.columns, [](float value) { return std::isfinite(value); }))
          return Diverged(tensor.name, manifest.step());
        TESSERA_RETURN_IF_ERROR(writer.Append({reinterpret_cast<const char*>(values), row_bytes}));
      }
      *manifest.add_tensors() = writer.EndSection(PlaneName(tensor, plane), tensor.columns, row_bytes);
    }
  }
  return absl::OkStatus();
}

// In a store, only the first rank's process knows whether the job still has its lease, and a change is what
// checks that. Other ranks must not write under a generation that the next holder may take.
absl::StatusOr<uint64_t> ClaimGeneration(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const uint64_t generation, NextGeneration(file_system, directory));
  if (IsUrl(directory))
    TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, DataName(generation, 0))));
  return generation;
}

}  // namespace

// All of the next manifest but its new sections.
pb::Manifest Checkpointer::Follow(const Request& request, uint64_t generation, bool is_full) const {
  pb::Manifest next;
  next.set_format_version(kModelFormatVersion);
  next.set_generation(generation);
  next.set_step(request.step);
  *next.mutable_job() = job_;
  *next.mutable_training() = request.training;
  if (!is_full) {
    *next.mutable_tables() = last_.tables();
    *next.mutable_increments() = last_.increments();
    *next.mutable_ip_ranges() = last_.ip_ranges();
    *next.mutable_parents() = last_.parents();
    next.add_parents(last_.generation());
    next.set_full_bytes(last_.full_bytes());
    next.set_increment_bytes(last_.increment_bytes());
  }
  const auto describe = [](const pb::Manifest& manifest, pb::Checkpoint& checkpoint) {
    checkpoint.set_generation(manifest.generation());
    checkpoint.set_step(manifest.step());
    *checkpoint.mutable_parents() = manifest.parents();
  };
  if (last_.has_generation()) describe(last_, *next.add_older());
  next.mutable_older()->MergeFrom(last_.older());
  while (next.older_size() >= job_.training().keep_checkpoints()) next.mutable_older()->RemoveLast();
  if (request.best_score) {
    describe(next, *next.mutable_best());
    next.mutable_best()->set_metric(job_.training().best_metric());
    next.mutable_best()->set_score(*request.best_score);
  } else if (last_.has_best()) {
    *next.mutable_best() = last_.best();
  }
  if (!request.is_unfinished) return next;
  next.set_is_unfinished(true);
  if (request.stands_in) {
    describe(next, *next.mutable_stand_in());
  } else if (next.has_best() && job_.training().has_patience() && !job_.training().refit()) {
    *next.mutable_stand_in() = next.best();
  } else if (last_.has_stand_in()) {
    *next.mutable_stand_in() = last_.stand_in();
  } else if (last_.has_generation() && !last_.is_unfinished()) {
    describe(last_, *next.mutable_stand_in());
  }
  return next;
}

absl::StatusOr<std::string> Checkpointer::BestPath() const {
  return rank_.peers.Broadcast(last_.has_best() ? ManifestPath(job_.job_dir(), last_.best().generation())
                                                : "");
}

absl::StatusOr<Checkpointer::Outcome> Checkpointer::Save(const Request& request, Backend& backend,
                                                         Model& model, const RowTransfer& transfer) {
  struct Order {
    uint64_t generation;
    uint64_t is_full;
  };
  const std::string& directory = job_.job_dir();
  const absl::StatusOr<uint64_t> next = rank_.is_first() ? ClaimGeneration(rank_.file_system, directory) : 0;
  TESSERA_RETURN_IF_ERROR(rank_.peers.FirstFailure(next.status()));
  // A save that failed has forgotten which rows had changed.
  const bool is_due =
      std::exchange(needs_full_save_, true) || last_.increment_bytes() >= last_.full_bytes() ||
      last_.parents_size() >= MostIncrements(model.spec().features.tables.size(), rank_.peers.ranks());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Order> orders,
                           rank_.peers.AllGatherValues(Order{*next, is_due ? 1U : 0U}));
  absl::StatusOr<Outcome> outcome =
      Write(request, orders[0].generation, orders[0].is_full != 0, backend, model, transfer);
  if (!outcome.ok() && rank_.is_first()) CleanUp(orders[0].generation);
  return outcome;
}

// A save may fail after it has become the newest checkpoint, and must then stay.
void Checkpointer::CleanUp(uint64_t generation) const {
  const std::string& directory = job_.job_dir();
  const absl::StatusOr<SavedModel> newest =
      OpenManifest(rank_.file_system, spared_ ? RestartManifestPath(directory) : ManifestPath(directory));
  if (newest.ok() ? newest->manifest.generation() < generation : absl::IsInvalidArgument(newest.status()))
    RemoveFailedSaves(rank_.file_system, directory, generation).IgnoreError();  // The save's failure is told.
}

absl::Status Checkpointer::Finish() {
  if (!last_.is_unfinished()) return rank_.peers.FirstFailure(absl::OkStatus());
  last_.clear_is_unfinished();
  last_.clear_stand_in();
  return rank_.peers.FirstFailure(CommitManifest(rank_.file_system, job_.job_dir(), last_, spared_));
}

absl::StatusOr<Checkpointer::Outcome> Checkpointer::Write(const Request& request, uint64_t generation,
                                                          bool is_full, Backend& backend, Model& model,
                                                          const RowTransfer& transfer) {
  const std::string& directory = job_.job_dir();
  Outcome outcome{is_full};

  TESSERA_RETURN_IF_ERROR(model.ranges().Share(rank_.peers));
  pb::Manifest part;
  part.set_step(request.step);
  const auto write_part = [&]() -> absl::StatusOr<uint64_t> {
    const std::string name = DataName(generation, rank_.peers.rank());
    TESSERA_ASSIGN_OR_RETURN(auto file, CreateInPieces(rank_.file_system, JoinPath(directory, name)));
    SectionWriter writer(std::move(file), name);
    TESSERA_RETURN_IF_ERROR(WriteTables(backend, model, transfer, outcome.is_full, writer, part));
    for (const DenseWeights* weights : model.dense_weights()) {
      if (rank_.is_first()) TESSERA_RETURN_IF_ERROR(WriteTensors(backend, *weights, writer, part));
    }
    if (rank_.is_first() && outcome.is_full) {
      TESSERA_RETURN_IF_ERROR(WriteIpRanges(model.spec().features.ip_ranges, writer, part));
    }
    TESSERA_RETURN_IF_ERROR(writer.Commit());
    return writer.size();
  };
  const absl::StatusOr<uint64_t> size = write_part();
  TESSERA_RETURN_IF_ERROR(rank_.peers.FirstFailure(size.status()));

  // A rank reports its sections only once they are durable.
  TESSERA_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, rank_.peers.AllGatherValues(*size));
  outcome.bytes = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  pb::Manifest manifest = rank_.is_first() ? Follow(request, generation, outcome.is_full) : pb::Manifest();
  TESSERA_RETURN_IF_ERROR(rank_.peers.Funnel(part.SerializeAsString(), [&](std::string_view sections) {
    return manifest.MergeFromString(std::string(sections))
               ? absl::OkStatus()
               : RunFailure("a rank's list of sections is garbled");
  }));
  auto& seeds = *manifest.mutable_job()->mutable_model()->mutable_table_seeds();
  seeds.Clear();
  for (const TableSpec& table : model.spec().features.tables) {
    pb::Model::TableSeed& entry = *seeds.Add();
    entry.set_name(table.name);
    entry.set_seed(table.seed);
  }
  manifest.mutable_lows()->Assign(model.ranges().lows().begin(), model.ranges().lows().end());
  manifest.mutable_highs()->Assign(model.ranges().highs().begin(), model.ranges().highs().end());
  if (outcome.is_full) {
    manifest.set_full_bytes(outcome.bytes);
  } else {
    manifest.set_increment_bytes(manifest.increment_bytes() + outcome.bytes);
  }
  TESSERA_RETURN_IF_ERROR(rank_.peers.FirstFailure(
      rank_.is_first() ? CommitManifest(rank_.file_system, directory, manifest, spared_) : absl::OkStatus()));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<int64_t> steps,
                           rank_.peers.AllGatherValues(ModelStep(manifest)));
  outcome.model_step = steps[0];
  if (rank_.is_first()) last_ = std::move(manifest);
  needs_full_save_ = false;
  return outcome;
}

}  // namespace tessera::engine
