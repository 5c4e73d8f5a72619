// The manifest of the model in a job directory, and the names of its files. docs/model-format.md describes
// them.
#pragma once

#include <cstdint>
#include <string>

#include "engine/io/file_system.h"
#include "engine/model/dense_weights.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

inline constexpr uint32_t kModelFormatVersion = 1;

std::string ManifestPath(const std::string& directory);
std::string DataName(uint64_t generation, int rank);
std::string PlaneName(const Tensor& tensor, int plane);

absl::StatusOr<bool> HasSavedModel(FileSystem& file_system, const std::string& directory);
absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& file_system, const std::string& directory);

// One that no file in the directory has.
absl::StatusOr<uint64_t> NextGeneration(FileSystem& file_system, const std::string& directory);
// Makes the manifest the directory's, and then removes the data files of other generations.
absl::Status CommitManifest(FileSystem& file_system, const std::string& directory,
                            const pb::Manifest& manifest);

// Removes the model's own files, and no others.
absl::Status RemoveSavedModel(FileSystem& file_system, const std::string& directory);

}  // namespace tessera
