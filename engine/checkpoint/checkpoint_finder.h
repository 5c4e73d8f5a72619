#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/manifest.h"
#include "engine/comm/rank.h"

namespace tessera::engine {

// The newest checkpoint of the job whose model the directory has. Beside a restart, if that manifest is
// damaged, the newest of that job's that is whole.
absl::StatusOr<SavedModel> OpenStandingManifest(FileSystem& file_system, const std::string& directory);

// The checkpoints of a locked directory, newest first. Every rank makes the same calls.
class CheckpointFinder {
 public:
  CheckpointFinder(const Rank& rank, std::string directory) : rank_(rank), directory_(std::move(directory)) {}

  // Finds the newest whose manifest can be read, if the directory holds any. `newest` is the path that the
  // newest should have; only the first rank's counts.
  absl::Status Start(const std::string& newest);
  const std::optional<SavedModel>& found() const { return found_; }
  // Falls back until all of its files are whole, and warns of the damage.
  absl::Status SkipDamaged();

 private:
  absl::Status Advance();

  const Rank& rank_;
  const std::string directory_;
  std::vector<std::string> paths_;  // Not tried yet, on the first rank.
  std::optional<SavedModel> found_;
  std::vector<pb::Checkpoint> listed_;  // By the newest.
  absl::Status damage_;                 // The first.
};

}  // namespace tessera::engine
