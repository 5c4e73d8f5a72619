// A model in a job directory. docs/model-format.md describes the files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/checkpoint/row_transfer.h"
#include "engine/io/file_system.h"
#include "engine/model/model.h"
#include "proto/checkpoint.pb.h"

namespace tessera {

inline constexpr uint32_t kModelFormatVersion = 1;

absl::StatusOr<bool> HasSavedModel(FileSystem& file_system, const std::string& directory);
absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& file_system, const std::string& directory);

// Replaces the directory's model; a failure or a kill at any moment leaves the old one or the new. Refuses a
// model with a value that is not finite. Nothing else may be using the model.
absl::Status SaveModel(FileSystem& file_system, const std::string& directory, const pb::Job& job,
                       int64_t step, Backend& backend, const Model& model, const RowTransfer& transfer);

// How many rows each of the spec's tables has saved.
absl::StatusOr<std::vector<uint64_t>> SavedRowCounts(const std::string& directory,
                                                     const pb::Manifest& manifest, const ModelSpec& spec);

// `model` is started, has no rows yet, and has room for SavedRowCounts.
absl::Status LoadModel(FileSystem& file_system, const std::string& directory, const pb::Manifest& manifest,
                       Backend& backend, const Model& model, const RowTransfer& transfer);

// Removes the model's own files, and no others.
absl::Status RemoveSavedModel(FileSystem& file_system, const std::string& directory);

}  // namespace tessera
