#include "engine/checkpoint/manifest.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/base/reason.h"
#include "engine/checkpoint/export_file.h"
#include "engine/checkpoint/upgrade.h"
#include "engine/features/cell.h"
#include "engine/spec/job_fields.h"

namespace tessera::engine {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr const char* kBestName = "model-best.txtpb";
constexpr const char* kRestartName = "model-restart.txtpb";

std::string ManifestName(uint64_t generation) { return absl::StrFormat("model-%06d.txtpb", generation); }

struct NumberedFile {
  uint64_t generation = 0;
  bool is_manifest = false;
  int rank = 0;
};

// A data file or a checkpoint's own manifest, spelled exactly as a save spells it.
std::optional<NumberedFile> ParseName(const std::string& name) {
  std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  uint64_t generation = 0;
  int rank = 0;
  if (parts.size() < 2 || !absl::ConsumePrefix(&parts[0], "model-") ||
      !absl::SimpleAtoi(parts[0], &generation)) {
    return std::nullopt;
  }
  if (name == ManifestName(generation)) return NumberedFile{generation, true};
  int piece = 0;
  const bool is_data = absl::ConsumePrefix(&parts[1], "rank") && absl::SimpleAtoi(parts[1], &rank) &&
                       (parts.size() != 4 || absl::SimpleAtoi(parts[2], &piece)) &&
                       name == PieceName(DataName(generation, rank), piece);
  return is_data ? std::optional(NumberedFile{generation, false, rank}) : std::nullopt;
}

struct Kept {
  std::set<uint64_t> manifests;
  std::set<uint64_t> data;
  std::optional<uint64_t> spared;  // With all generations up to this one, and a restart's manifest.

  static Kept ListedBy(const pb::Manifest& manifest) {
    Kept kept;
    kept.Add(manifest);
    for (const pb::Checkpoint& older : manifest.older()) kept.Add(older);
    if (manifest.has_best()) kept.Add(manifest.best());
    if (manifest.has_stand_in()) kept.Add(manifest.stand_in());
    return kept;
  }
  bool Has(NumberedFile file) const {
    return file.generation <= spared || (file.is_manifest ? manifests : data).contains(file.generation);
  }

  template <typename Checkpoint>
  void Add(const Checkpoint& checkpoint) {
    manifests.insert(checkpoint.generation());
    data.insert(checkpoint.generation());
    data.insert(checkpoint.parents().begin(), checkpoint.parents().end());
  }
};

// Manifests go first, so that none is left without its data.
absl::Status RemoveOthers(FileSystem& file_system, const std::string& directory, const Kept& kept) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  if (!kept.spared && std::ranges::binary_search(names, std::string(kRestartName)))
    TESSERA_RETURN_IF_ERROR(file_system.Remove(RestartManifestPath(directory)));
  for (const bool manifests : {true, false}) {
    for (const std::string& name : names) {
      const std::string whole = WithoutDraftSuffix(name);
      const std::optional<NumberedFile> file = ParseName(whole);
      const bool is_draft = whole != name && IsCheckpointName(whole);
      const bool is_stale = file && file->is_manifest == manifests && !kept.Has(*file);
      if (is_stale || (is_draft && manifests))
        TESSERA_RETURN_IF_ERROR(file_system.Remove(JoinPath(directory, name)));
    }
  }
  return absl::OkStatus();
}

absl::Status Publish(FileSystem& file_system, const std::string& directory, const pb::Manifest& manifest,
                     const std::string& text) {
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(file_system, ManifestPath(directory), text));
  if (!manifest.has_best()) return file_system.Remove(BestManifestPath(directory));
  // Compared every time, since a kill may have come between the commit of the best and this.
  const absl::StatusOr<std::string> best =
      ReadWholeFile(file_system, ManifestPath(directory, manifest.best().generation()));
  if (absl::IsInternal(best.status())) return best.status();
  if (!best.ok() || ReadWholeFile(file_system, BestManifestPath(directory)) == best) return absl::OkStatus();
  return WriteWholeFile(file_system, BestManifestPath(directory), *best);
}

// The first line of a manifest vouches for the rest.
std::string ChecksumLine(std::string_view body) {
  return absl::StrFormat("# Tessera model. Do not edit. xxh3 %016x\n", HashBytes(body));
}

class IgnoreErrors final : public google::protobuf::io::ErrorCollector {
  void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
};

absl::StatusOr<pb::Manifest> ParseManifest(const std::string& text, const std::string& file) {
  const std::string body = text.substr(text.find('\n') + 1);
  if (!text.starts_with(ChecksumLine(body))) {
    return BadData("%s is damaged or was edited: its checksum is wrong", file);
  }

  // The version comes first, so it is known even when a later field is not.
  pb::Manifest manifest;
  IgnoreErrors errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  const bool parsed = parser.ParseFromString(WithQuotedEncoding(body), &manifest);
  if (manifest.format_version() == 0 || manifest.format_version() > kModelFormatVersion) {
    return WithReason(Reason::kNewerFormat,
                      BadData("%s has format version %d, and this release reads up to version %d; %s", file,
                              manifest.format_version(), kModelFormatVersion, kTooNewRemedy));
  }
  if (!parsed)
    return WithReason(Reason::kNewerFormat,
                      BadData("%s has settings that this release does not know; %s", file, kTooNewRemedy));
  UpgradeManifest(body, manifest);
  return manifest;
}

absl::StatusOr<SavedModel> OpenExport(FileSystem& file_system, const std::string& directory) {
  SavedModel saved{directory, JoinPath(directory, kExportWeightsName)};
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(saved.path));
  if (info.kind != FileInfo::Kind::kFile) {
    return BadJob(
        "%s holds no model: there is no %s. Give the `job_dir` of a job that saved one, or an export",
        directory, ManifestPath(directory));
  }
  TESSERA_ASSIGN_OR_RETURN(saved.exported, ExportFile::Open(file_system, saved.path));
  TESSERA_ASSIGN_OR_RETURN(saved.manifest, ParseManifest(saved.exported->manifest_text(), saved.path));
  return saved;
}

// False if one is missing. An object cannot be held, so a store's readers begin again instead.
bool HoldFiles(FileSystem& file_system, int readers, SavedModel& saved) {
  if (saved.exported != nullptr || IsUrl(saved.directory)) return true;
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  bool has_all = true;
  ForEachSection(saved.manifest, [&](const pb::Section& section) {
    if (!has_all || saved.held.size() >= descriptors.rlim_cur / 2 / readers ||
        saved.held.contains(section.file()) || !ParseName(section.file())) {
      return;
    }
    SizedFile opened =
        OpenPieces(file_system, JoinPath(saved.directory, section.file())).value_or(SizedFile());
    has_all = opened.file != nullptr;
    if (has_all) saved.held[section.file()] = std::move(opened);
  });
  return has_all;
}

absl::StatusOr<SavedModel> OpenStandIn(FileSystem& file_system, SavedModel saved) {
  const std::string name = saved.path.substr(saved.path.rfind('/') + 1);
  // Whoever names one checkpoint knows that training went on after it.
  if (saved.exported == nullptr && name != kNewestManifestName && name != kRestartName) {
    saved.manifest.clear_is_unfinished();
    return saved;
  }
  const pb::Manifest& newest = saved.manifest;
  if (!newest.has_stand_in() || newest.stand_in().generation() == newest.generation()) return saved;
  const std::string path = ManifestPath(saved.directory, newest.stand_in().generation());
  absl::StatusOr<SavedModel> stand_in = OpenManifest(file_system, path);
  if (!absl::IsInvalidArgument(stand_in.status())) return stand_in;
  return BadData("%s is missing, and is the model of %s until its job finishes; run that job again", path,
                 saved.directory);
}

}  // namespace

std::string PrintManifest(const pb::Manifest& manifest) {
  const std::string body = PrintMessage(manifest);
  return ChecksumLine(body) + body;
}

std::string ManifestPath(const std::string& directory) { return JoinPath(directory, kNewestManifestName); }
std::string ManifestPath(const std::string& directory, uint64_t generation) {
  return JoinPath(directory, ManifestName(generation));
}
std::string BestManifestPath(const std::string& directory) { return JoinPath(directory, kBestName); }

std::string RestartManifestPath(const std::string& directory) { return JoinPath(directory, kRestartName); }

bool IsCheckpointName(const std::string& name) {
  return name == kNewestManifestName || name == kBestName || name == kRestartName || ParseName(name);
}

std::string DataName(uint64_t generation, int rank) {
  return absl::StrFormat("model-%06d.rank%d.bin", generation, rank);
}

std::string PlaneName(const Tensor& tensor, int plane) {
  return plane == 0 ? tensor.name : absl::StrFormat("%s/state%d", tensor.name, plane - 1);
}

absl::StatusOr<SavedModel> OpenManifest(FileSystem& file_system, const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo named, file_system.Stat(path));
  const bool is_manifest = named.kind != FileInfo::Kind::kDirectory && path.ends_with(".txtpb");
  const size_t slash = path.rfind('/');
  const std::string directory = !is_manifest                 ? path
                                : slash == std::string::npos ? "."
                                                             : path.substr(0, std::max<size_t>(slash, 1));
  const std::string file = is_manifest ? path : ManifestPath(directory);
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(file));
  if (info.kind == FileInfo::Kind::kMissing) {
    return is_manifest ? BadJob("%s holds no model: there is no %s", directory, file)
                       : OpenExport(file_system, directory);
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(file_system, file));
  TESSERA_ASSIGN_OR_RETURN(pb::Manifest manifest, ParseManifest(text, file));
  return SavedModel{directory, file, std::move(manifest)};
}

absl::StatusOr<SavedModel> OpenSavedModel(FileSystem& file_system, const std::string& path, int readers) {
  // What is amiss three times over in the same checkpoint is not owed to a save that came in between. A
  // missing file is then named by the read that needs it.
  constexpr int kAttempts = 3;
  uint64_t tried = 0;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<SavedModel> saved = OpenManifest(file_system, path);
    if (saved.ok()) {
      if (std::exchange(tried, saved->manifest.generation()) != saved->manifest.generation()) attempt = 1;
      saved = OpenStandIn(file_system, *std::move(saved));
    }
    const bool is_settled = saved.ok() ? HoldFiles(file_system, readers, *saved)
                                       : tried == 0 && !absl::IsDataLoss(saved.status());
    if (is_settled || attempt == kAttempts) return saved;
  }
}

absl::StatusOr<std::vector<std::string>> ListManifests(FileSystem& file_system,
                                                       const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  std::set<uint64_t, std::greater<>> generations;
  for (const std::string& name : names) {
    if (const std::optional<NumberedFile> file = ParseName(name); file && file->is_manifest)
      generations.insert(file->generation);
  }
  if (generations.empty() && std::find(names.begin(), names.end(), kNewestManifestName) == names.end())
    return std::vector<std::string>();
  std::vector<std::string> paths = {ManifestPath(directory)};
  for (const uint64_t generation : generations) paths.push_back(ManifestPath(directory, generation));
  return paths;
}

absl::StatusOr<uint64_t> NewestGeneration(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  uint64_t newest = 0;
  for (const std::string& name : names) {
    if (const std::optional<NumberedFile> file = ParseName(name); file && file->is_manifest)
      newest = std::max(newest, file->generation);
  }
  return newest;
}

absl::StatusOr<uint64_t> NextGeneration(FileSystem& file_system, const std::string& directory) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, file_system.List(directory));
  uint64_t newest = 0;
  for (const std::string& name : names)
    newest = std::max(newest, ParseName(WithoutDraftSuffix(name)).value_or(NumberedFile()).generation);
  return newest + 1;
}

void Renumber(pb::Manifest& manifest, uint64_t offset) {
  const auto shift = [&](auto& checkpoint) {
    checkpoint.set_generation(checkpoint.generation() + offset);
    for (uint64_t& parent : *checkpoint.mutable_parents()) parent += offset;
  };
  shift(manifest);
  for (pb::Checkpoint& older : *manifest.mutable_older()) shift(older);
  if (manifest.has_best()) shift(*manifest.mutable_best());
  if (manifest.has_stand_in()) shift(*manifest.mutable_stand_in());
  ForEachSection(manifest, [&](pb::Section& section) {
    if (const std::optional<NumberedFile> file = ParseName(section.file()))
      section.set_file(DataName(file->generation + offset, file->rank));
  });
}

absl::Status CommitManifest(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest, std::optional<uint64_t> spared) {
  const std::string text = PrintManifest(manifest);
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(file_system, ManifestPath(directory, manifest.generation()), text));
  TESSERA_RETURN_IF_ERROR(spared ? WriteWholeFile(file_system, RestartManifestPath(directory), text)
                                 : Publish(file_system, directory, manifest, text));
  Kept kept = Kept::ListedBy(manifest);
  kept.spared = spared;
  return RemoveOthers(file_system, directory, kept);
}

absl::Status PublishManifest(FileSystem& file_system, const std::string& directory,
                             const pb::Manifest& manifest) {
  return Publish(file_system, directory, manifest, PrintManifest(manifest));
}

absl::Status RemoveUnlisted(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest) {
  return RemoveOthers(file_system, directory, Kept::ListedBy(manifest));
}

absl::Status RemoveFailedSaves(FileSystem& file_system, const std::string& directory, uint64_t first) {
  return RemoveOthers(file_system, directory, {.spared = first - 1});
}

absl::Status RemoveCheckpoints(FileSystem& file_system, const std::string& directory) {
  TESSERA_RETURN_IF_ERROR(file_system.Remove(BestManifestPath(directory)));
  TESSERA_RETURN_IF_ERROR(file_system.Remove(ManifestPath(directory)));
  return RemoveOthers(file_system, directory, {});
}

}  // namespace tessera::engine
