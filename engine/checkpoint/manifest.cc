#include "engine/checkpoint/manifest.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/features/cell.h"
#include "engine/job/job_fields.h"

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

// Of a data file, or of the draft of one.
std::optional<uint64_t> GenerationOf(const std::string& name) {
  std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  uint64_t generation = 0;
  int rank = 0;
  if (parts.size() < 3 || !absl::ConsumePrefix(&parts[0], "model-") ||
      !absl::ConsumePrefix(&parts[1], "rank") || !absl::SimpleAtoi(parts[0], &generation) ||
      !absl::SimpleAtoi(parts[1], &rank)) {
    return std::nullopt;
  }
  const std::string data = DataName(generation, rank);
  return name == data || name.starts_with(data + ".partial-") ? std::optional(generation) : std::nullopt;
}

absl::Status RemoveDataFiles(FileSystem& file_system, const std::string& directory,
                             std::optional<uint64_t> kept) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  for (const std::string& name : names) {
    const std::optional<uint64_t> generation = GenerationOf(name);
    if (generation && generation != kept)
      TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, name)));
  }
  return absl::OkStatus();
}

// The first line of a manifest vouches for the rest.
std::string ChecksumLine(std::string_view body) {
  return absl::StrFormat("# Tessera model. Do not edit. xxh3 %016x\n", HashBytes(body));
}

class IgnoreErrors final : public google::protobuf::io::ErrorCollector {
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

}  // namespace

std::string ManifestPath(const std::string& directory) { return JoinPath(directory, "model.txtpb"); }

std::string DataName(uint64_t generation, int rank) {
  return absl::StrFormat("model-%06d.rank%d.bin", generation, rank);
}

std::string PlaneName(const Tensor& tensor, int plane) {
  return plane == 0 ? tensor.name : absl::StrFormat("%s/state%d", tensor.name, plane - 1);
}

absl::StatusOr<bool> HasSavedModel(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(ManifestPath(directory)));
  return info.kind != FileInfo::Kind::kMissing;
}

absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& file_system, const std::string& directory) {
  const std::string path = ManifestPath(directory);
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

absl::StatusOr<uint64_t> NextGeneration(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  uint64_t newest = 0;
  for (const std::string& name : names) newest = std::max(newest, GenerationOf(name).value_or(0));
  return newest + 1;
}

absl::Status CommitManifest(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest) {
  const std::string body = PrintMessage(manifest);
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(file_system, ManifestPath(directory), ChecksumLine(body) + body));
  return RemoveDataFiles(file_system, directory, manifest.generation());
}

absl::Status RemoveSavedModel(FileSystem& file_system, const std::string& directory) {
  TESSERA_RETURN_IF_ERROR(file_system.Remove(ManifestPath(directory)));
  return RemoveDataFiles(file_system, directory, std::nullopt);
}

}  // namespace tessera
