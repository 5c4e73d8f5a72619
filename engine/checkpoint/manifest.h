// The manifest of the model in a job directory, and the names of its files. docs/model-format.md describes
// them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/io/file_system.h"
#include "engine/model/dense_weights.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

inline constexpr uint32_t kModelFormatVersion = 2;
// Ends the error for a manifest that is whole, but of a later release.
inline constexpr const char* kTooNewRemedy = "use a newer one";

// That of the newest checkpoint, and the one that each has of its own.
std::string ManifestPath(const std::string& directory);
std::string ManifestPath(const std::string& directory, uint64_t generation);
std::string BestManifestPath(const std::string& directory);
std::string DataName(uint64_t generation, int rank);
std::string PlaneName(const Tensor& tensor, int plane);

class ExportFile;

// A manifest, and where it is.
struct SavedModel {
  std::string directory;
  std::string path;
  pb::Manifest manifest;
  std::shared_ptr<const ExportFile> exported;  // Null for a checkpoint.
};

// As it is stored, under its checksum.
std::string PrintManifest(const pb::Manifest& manifest);

// `path` is a job directory, a manifest in one, or an export.
absl::StatusOr<SavedModel> OpenSavedModel(FileSystem& file_system, const std::string& path);

// The manifests that the directory has or should have, newest first; none if it holds no checkpoint.
absl::StatusOr<std::vector<std::string>> ListManifests(FileSystem& file_system, const std::string& directory);

// One that no file in the directory has.
absl::StatusOr<uint64_t> NextGeneration(FileSystem& file_system, const std::string& directory);

// Makes the manifest the directory's, and then removes the checkpoints that it does not list.
absl::Status CommitManifest(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest);

// Removes the checkpoints' own files, and no others.
absl::Status RemoveCheckpoints(FileSystem& file_system, const std::string& directory);

}  // namespace tessera::engine
