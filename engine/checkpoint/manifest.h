// The manifest of the model in a job directory, and the names of its files. docs/model-format.md describes
// them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/io/file_system.h"
#include "engine/io/pieces.h"
#include "engine/model/dense_weights.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

inline constexpr uint32_t kModelFormatVersion = 4;
// Ends the error for a manifest that is whole, but of a later release.
inline constexpr const char* kTooNewRemedy = "use a newer one";

inline constexpr const char* kNewestManifestName = "model.txtpb";

// That of the newest checkpoint, and the one that each has of its own.
std::string ManifestPath(const std::string& directory);
std::string ManifestPath(const std::string& directory, uint64_t generation);
std::string BestManifestPath(const std::string& directory);
// The newest of a restart that has not yet replaced the directory's model.
std::string RestartManifestPath(const std::string& directory);
// Whether checkpoints use that name.
bool IsCheckpointName(const std::string& name);
std::string DataName(uint64_t generation, int rank);
std::string PlaneName(const Tensor& tensor, int plane);

class ExportFile;

// A manifest, and where it is.
struct SavedModel {
  std::string directory;
  std::string path;
  pb::Manifest manifest;
  std::shared_ptr<const ExportFile> exported;  // Null for a checkpoint.
  std::map<std::string, SizedFile> held;       // By name. An open file can be read even once it is removed.
};

// As it is stored, under its checksum.
std::string PrintManifest(const pb::Manifest& manifest);

// `path` is a job directory, a manifest in one, or an export. Of a directory, it reads the newest
// checkpoint's.
absl::StatusOr<SavedModel> OpenManifest(FileSystem& file_system, const std::string& path);

// The model that `path` stands for, which in an unfinished job may not be the newest checkpoint. It holds the
// files open, so that a save meanwhile takes nothing away; `readers` share the process's descriptors.
absl::StatusOr<SavedModel> OpenSavedModel(FileSystem& file_system, const std::string& path, int readers = 1);

// The step of the model that readers get while `newest` is the newest checkpoint.
inline int64_t ModelStep(const pb::Manifest& newest) {
  return newest.has_stand_in() ? newest.stand_in().step() : newest.step();
}

// Calls `visit` for every section of a pb::Manifest.
template <typename Visit>
void ForEachSection(pb::Manifest& manifest, const Visit& visit) {
  for (auto* sections :
       {manifest.mutable_tables(), manifest.mutable_increments(), manifest.mutable_exact_keys(),
        manifest.mutable_tensors(), manifest.mutable_ip_ranges()}) {
    std::ranges::for_each(*sections, visit);
  }
}

// The manifests that the directory has or should have, newest first; none if it holds no checkpoint.
absl::StatusOr<std::vector<std::string>> ListManifests(FileSystem& file_system, const std::string& directory);

// Of the checkpoints that have a manifest of their own; 0 without any.
absl::StatusOr<uint64_t> NewestGeneration(FileSystem& file_system, const std::string& directory);
// One that no file in the directory has.
absl::StatusOr<uint64_t> NextGeneration(FileSystem& file_system, const std::string& directory);

// Adds `offset` to every generation in it, and renames its data files to match.
void Renumber(pb::Manifest& manifest, uint64_t offset);

// Writes the manifest as the directory's newest, and then removes the checkpoints that it does not list. A
// restart gives the generation of the model that it will replace as `spared`, and changes nothing of that
// job's.
absl::Status CommitManifest(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest, std::optional<uint64_t> spared = std::nullopt);
// The two halves of that, for a checkpoint that is there already.
absl::Status PublishManifest(FileSystem& file_system, const std::string& directory,
                             const pb::Manifest& manifest);
absl::Status RemoveUnlisted(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest);

// Removes the parts of saves that failed or were killed before they became the newest checkpoint. Those are
// drafts, and from generation `first` on all files.
absl::Status RemoveFailedSaves(FileSystem& file_system, const std::string& directory, uint64_t first);

// Removes the checkpoints' own files, and no others.
absl::Status RemoveCheckpoints(FileSystem& file_system, const std::string& directory);

}  // namespace tessera::engine
