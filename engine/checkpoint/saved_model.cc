#include "engine/checkpoint/saved_model.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/text.h"
#include "engine/checkpoint/section_io.h"
#include "engine/features/cell.h"
#include "engine/job/job_fields.h"

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr const char* kManifestName = "model.txtpb";

std::string DataName(uint64_t generation) { return absl::StrFormat("model-%06d.rank0.bin", generation); }

// Of a data file, or of the draft of one.
std::optional<uint64_t> GenerationOf(const std::string& name) {
  absl::string_view rest = name;
  uint64_t generation = 0;
  if (!absl::ConsumePrefix(&rest, "model-") ||
      !absl::SimpleAtoi(rest.substr(0, rest.find('.')), &generation)) {
    return std::nullopt;
  }
  const std::string data = DataName(generation);
  return name == data || name.starts_with(data + ".partial-") ? std::optional(generation) : std::nullopt;
}

absl::Status RemoveDataFiles(FileSystem& file_system, const std::string& directory, const std::string& kept) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  for (const std::string& name : names) {
    if (name != kept && GenerationOf(name)) {
      TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, name)));
    }
  }
  return absl::OkStatus();
}

// The first line of a manifest vouches for the rest.
std::string ChecksumLine(std::string_view body) {
  return absl::StrFormat("# Tessera model. Do not edit. xxh3 %016x\n", HashBytes(body));
}

std::string PlaneName(const Tensor& tensor, int plane) {
  return plane == 0 ? tensor.name : absl::StrFormat("%s/state%d", tensor.name, plane - 1);
}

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

absl::Status WriteTables(Backend& backend, const Model& model, const RowTransfer& transfer,
                         SectionWriter& writer, pb::Manifest& manifest) {
  for (int table = 0; table < std::ssize(model.tables().tables()); ++table) {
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
    *manifest.add_tables() = writer.EndSection(name, floats, row_bytes);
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

absl::Status Mismatch(const std::string& directory, const std::string& name) {
  return BadData("%s: the saved %s is missing or does not have the shape that the saved job implies",
                 JoinPath(directory, kManifestName), Quote(name));
}

absl::Status ReadTensors(FileSystem& file_system, const std::string& directory, const pb::Manifest& manifest,
                         const DenseWeights& weights) {
  for (const Tensor& tensor : weights.tensors()) {
    std::vector<float> unused(tensor.columns);  // State is checked even where it is not kept.
    for (int plane = 0; plane < weights.trained_planes(); ++plane) {
      const std::string name = PlaneName(tensor, plane);
      const auto section = std::find_if(manifest.tensors().begin(), manifest.tensors().end(),
                                        [&](const pb::Section& each) { return each.name() == name; });
      if (section == manifest.tensors().end() || std::cmp_not_equal(section->rows(), tensor.rows) ||
          std::cmp_not_equal(section->row_floats(), tensor.columns)) {
        return Mismatch(directory, name);
      }
      TESSERA_ASSIGN_OR_RETURN(SectionReader reader, SectionReader::Open(file_system, directory, *section));
      for (int row = 0; row < tensor.rows; ++row) {
        float* values = plane < weights.planes() ? weights.HostView(tensor, plane).Row(row) : unused.data();
        TESSERA_RETURN_IF_ERROR(
            reader.Read({reinterpret_cast<char*>(values), tensor.columns * sizeof(float)}));
      }
      TESSERA_RETURN_IF_ERROR(reader.Verify());
    }
  }
  return absl::OkStatus();
}

class IgnoreErrors final : public google::protobuf::io::ErrorCollector {
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

}  // namespace

absl::StatusOr<bool> HasSavedModel(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(JoinPath(directory, kManifestName)));
  return info.kind != FileInfo::Kind::kMissing;
}

absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& file_system, const std::string& directory) {
  const std::string path = JoinPath(directory, kManifestName);
  TESSERA_ASSIGN_OR_RETURN(const bool exists, HasSavedModel(file_system, directory));
  if (!exists) {
    return BadJob("%s holds no model: there is no %s. Give the --job-dir of a job that saved one", directory,
                  path);
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(file_system, path));
  const std::string body = text.substr(text.find('\n') + 1);
  if (!text.starts_with(ChecksumLine(body))) {
    return BadData("%s is damaged or was edited: its checksum is wrong", path);
  }

  // The version comes first, so it is known even when a later field is not.
  pb::Manifest manifest;
  IgnoreErrors errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  const bool parsed = parser.ParseFromString(body, &manifest);
  if (manifest.format_version() != kModelFormatVersion) {
    return BadData("%s has format version %d, and this release reads version %d; use a newer one", path,
                   manifest.format_version(), kModelFormatVersion);
  }
  if (!parsed) return BadData("%s has settings that this release does not know; use a newer one", path);
  return manifest;
}

absl::Status SaveModel(FileSystem& file_system, const std::string& directory, const pb::Job& job,
                       int64_t step, Backend& backend, const Model& model, const RowTransfer& transfer) {
  pb::Manifest manifest;
  manifest.set_format_version(kModelFormatVersion);
  manifest.set_step(step);
  *manifest.mutable_job() = job;
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  uint64_t newest = 0;
  for (const std::string& name : names) newest = std::max(newest, GenerationOf(name).value_or(0));
  manifest.set_generation(newest + 1);

  const std::string data = DataName(manifest.generation());
  TESSERA_ASSIGN_OR_RETURN(SectionWriter writer, SectionWriter::Create(file_system, directory, data));
  TESSERA_RETURN_IF_ERROR(WriteTables(backend, model, transfer, writer, manifest));
  for (const DenseWeights* weights : model.dense_weights()) {
    TESSERA_RETURN_IF_ERROR(WriteTensors(backend, *weights, writer, manifest));
  }
  TESSERA_RETURN_IF_ERROR(writer.Commit());

  const std::string body = PrintMessage(manifest);
  TESSERA_RETURN_IF_ERROR(
      WriteWholeFile(file_system, JoinPath(directory, kManifestName), ChecksumLine(body) + body));
  return RemoveDataFiles(file_system, directory, data);
}

absl::StatusOr<std::vector<uint64_t>> SavedRowCounts(const std::string& directory,
                                                     const pb::Manifest& manifest, const ModelSpec& spec) {
  std::vector<uint64_t> counts;
  for (const TableSpec& table : spec.features.tables) {
    if (std::ssize(counts) == manifest.tables_size()) return Mismatch(directory, table.name);
    const pb::Section& section = manifest.tables(static_cast<int>(counts.size()));
    if (section.name() != table.name || section.rows() > table.rows ||
        std::cmp_not_equal(section.row_floats(), RowFloats(spec, table, Use::kTraining))) {
      return Mismatch(directory, table.name);
    }
    counts.push_back(section.rows());
  }
  return counts;
}

absl::Status LoadModel(FileSystem& file_system, const std::string& directory, const pb::Manifest& manifest,
                       Backend& backend, const Model& model, const RowTransfer& transfer) {
  for (int table = 0; table < std::ssize(model.tables().tables()); ++table) {
    const pb::Section& section = manifest.tables(table);
    TESSERA_ASSIGN_OR_RETURN(SectionReader reader, SectionReader::Open(file_system, directory, section));
    TESSERA_ASSIGN_OR_RETURN(const bool in_order,
                             transfer.Import(backend, model.tables(), table, section.rows(),
                                             static_cast<int>(section.row_floats()),
                                             [&](std::span<char> buffer) { return reader.Read(buffer); }));
    TESSERA_RETURN_IF_ERROR(in_order ? reader.Verify() : reader.Damaged("its keys are out of order"));
  }
  for (const DenseWeights* weights : model.dense_weights()) {
    TESSERA_RETURN_IF_ERROR(ReadTensors(file_system, directory, manifest, *weights));
    weights->Upload(backend);
  }
  return backend.Finish();
}

absl::Status RemoveSavedModel(FileSystem& file_system, const std::string& directory) {
  TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, kManifestName)));
  return RemoveDataFiles(file_system, directory, "");
}

}  // namespace tessera
