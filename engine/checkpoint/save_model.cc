#include "engine/checkpoint/save_model.h"

#include <cmath>
#include <cstring>

#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/section_io.h"

namespace tessera {
namespace {

bool AllFinite(std::string_view floats) {
  int not_finite = 0;
  for (size_t i = 0; i < floats.size(); i += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &floats[i], sizeof(value));
    not_finite |= static_cast<int>(!std::isfinite(value));
  }
  return not_finite == 0;
}

absl::Status Diverged(const std::string& name, int64_t step) {
  return RunFailure(
      "training diverged: after step %d, %s has values that are not finite, so the model was not saved. "
      "Lower --learning-rate",
      step, Quote(name));
}

absl::Status WriteTables(Backend& backend, Model& model, const RowTransfer& transfer, SectionWriter& writer,
                         pb::Manifest& manifest) {
  for (int table = 0; table < std::ssize(model.tables().tables()); ++table) {
    const Sharding& sharding = model.tables().sharding();
    const TablePlacement& placement = sharding.tables[table];
    if (placement.kind != Placement::kSplit && placement.owner != sharding.rank) continue;
    const std::string& name = model.spec().features.tables[table].name;
    const int floats = model.tables().tables()[table].row_floats;
    const size_t row_bytes = RowTransfer::StoredBytes(floats);
    TESSERA_RETURN_IF_ERROR(transfer.Export(backend, model.tables(), table, [&](std::string_view rows) {
      for (size_t row = 0; row < rows.size(); row += row_bytes) {
        if (!AllFinite(rows.substr(row, row_bytes).substr(sizeof(uint64_t)))) {
          return Diverged(name, manifest.step());
        }
      }
      return writer.Append(rows);
    }));
    pb::Section& section = *manifest.add_tables() = writer.EndSection(name, floats, row_bytes);
    if (placement.kind != Placement::kSplit) continue;
    section.set_key_offset(model.tables().ShareOf(table).offset);
    section.set_key_step(model.tables().ShareOf(table).step);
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
        const std::string_view bytes(reinterpret_cast<const char*>(weights.HostView(tensor, plane).Row(row)),
                                     row_bytes);
        if (!AllFinite(bytes)) return Diverged(tensor.name, manifest.step());
        TESSERA_RETURN_IF_ERROR(writer.Append(bytes));
      }
      *manifest.add_tensors() = writer.EndSection(PlaneName(tensor, plane), tensor.columns, row_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SaveModel(const Rank& rank, const pb::Job& job, int64_t step, Backend& backend, Model& model,
                       const RowTransfer& transfer) {
  const std::string& directory = job.job_dir();
  TESSERA_ASSIGN_OR_RETURN(const uint64_t next,
                           rank.is_first() ? NextGeneration(rank.file_system, directory) : 0);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<uint64_t> generations, rank.peers.AllGatherValues(next));

  pb::Manifest part;
  part.set_format_version(kModelFormatVersion);
  part.set_generation(generations[0]);
  part.set_step(step);
  TESSERA_ASSIGN_OR_RETURN(
      SectionWriter writer,
      SectionWriter::Create(rank.file_system, directory, DataName(part.generation(), rank.peers.rank())));
  TESSERA_RETURN_IF_ERROR(WriteTables(backend, model, transfer, writer, part));
  for (const DenseWeights* weights : model.dense_weights()) {
    if (rank.is_first()) TESSERA_RETURN_IF_ERROR(WriteTensors(backend, *weights, writer, part));
  }
  if (rank.is_first()) TESSERA_RETURN_IF_ERROR(WriteIpRanges(model.spec().features.ip_ranges, writer, part));
  TESSERA_RETURN_IF_ERROR(writer.Commit());

  // A rank reports its sections only once they are durable.
  pb::Manifest manifest;
  TESSERA_RETURN_IF_ERROR(rank.peers.Funnel(part.SerializeAsString(), [&](std::string_view sections) {
    return manifest.MergeFromString(std::string(sections))
               ? absl::OkStatus()
               : RunFailure("a rank's list of sections is garbled");
  }));
  if (!rank.is_first()) return absl::OkStatus();
  *manifest.mutable_job() = job;
  return CommitManifest(rank.file_system, directory, manifest);
}

}  // namespace tessera
