// For those who read a model that a job may be replacing meanwhile. They get the old one or the new one.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "engine/checkpoint/manifest.h"
#include "engine/comm/rank.h"

namespace tessera::engine {

// OpenSavedModel, with the same model on every rank.
absl::StatusOr<SavedModel> OpenOnAllRanks(const Rank& rank, const std::string& path);

// Whether a read of `saved`, which came from `path`, may have failed because another model has taken its
// place.
bool WasReplaced(FileSystem& file_system, const std::string& path, const SavedModel& saved,
                 const absl::Status& failure);

// Passes the model at `path` to `read`, and the next one if that fails because it was replaced.
absl::Status ReadModel(FileSystem& file_system, const std::string& path,
                       absl::FunctionRef<absl::Status(const SavedModel&)> read);
inline constexpr int kMostModelsTried = 20;

void WarnIfUnfinished(const SavedModel& saved, Reporter& reporter);

}  // namespace tessera::engine
