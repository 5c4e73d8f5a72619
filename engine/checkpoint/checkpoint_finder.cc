#include "engine/checkpoint/checkpoint_finder.h"

#include <algorithm>

#include "engine/base/reason.h"
#include "engine/base/wire.h"
#include "engine/checkpoint/load_model.h"

namespace tessera::engine {

absl::StatusOr<SavedModel> OpenStandingManifest(FileSystem& file_system, const std::string& directory) {
  absl::StatusOr<SavedModel> newest = OpenManifest(file_system, ManifestPath(directory));
  if (newest.ok() || absl::IsInternal(newest.status())) return newest;
  const absl::StatusOr<SavedModel> restart = OpenManifest(file_system, RestartManifestPath(directory));
  if (!restart.ok()) return newest;
  // All that the restart has kept came after the standing job's last save.
  const pb::Manifest& later = restart->manifest;
  uint64_t first = later.generation();
  for (const pb::Checkpoint& older : later.older()) first = std::min(first, older.generation());
  if (later.has_best()) first = std::min(first, later.best().generation());
  if (later.has_stand_in()) first = std::min(first, later.stand_in().generation());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListManifests(file_system, directory));
  for (const std::string& path : paths) {
    absl::StatusOr<SavedModel> saved = OpenManifest(file_system, path);
    if (saved.ok() ? saved->manifest.generation() < first : absl::IsInternal(saved.status())) return saved;
  }
  return newest;
}

absl::Status CheckpointFinder::Start(const std::string& newest) {
  if (rank_.is_first()) {
    TESSERA_ASSIGN_OR_RETURN(paths_, ListManifests(rank_.file_system, directory_));
    if (!paths_.empty()) paths_[0] = newest;
    if (paths_.size() > 1 && newest == ManifestPath(directory_)) {
      // A stopped restart's checkpoints are newer, and are not this job's to fall back to.
      const absl::StatusOr<SavedModel> own = OpenStandingManifest(rank_.file_system, directory_);
      if (absl::IsInternal(own.status())) return own.status();
      if (own.ok() && own->path != newest)
        paths_.erase(paths_.begin() + 1, std::find(paths_.begin() + 1, paths_.end(), own->path));
    }
    std::reverse(paths_.begin(), paths_.end());
  }
  return Advance();
}

absl::Status CheckpointFinder::Advance() {
  const uint64_t tried = found_ ? found_->manifest.generation() : UINT64_MAX;
  WireWriter next;
  for (; !paths_.empty() && next.bytes().empty(); paths_.pop_back()) {
    const absl::StatusOr<SavedModel> saved = OpenManifest(rank_.file_system, paths_.back());
    if (absl::IsInternal(saved.status())) return saved.status();
    // One that a later release wrote is not damaged, and must not be trained over.
    if (ReasonOf(saved.status()) == Reason::kNewerFormat) return saved.status();
    damage_.Update(absl::IsInvalidArgument(saved.status()) ? BadData("%s is missing", paths_.back())
                                                           : saved.status());
    if (!saved.ok() || saved->manifest.generation() >= tried) continue;
    // What a kill has left of a job from before a restart is not this one's past.
    const auto is_it = [&](const pb::Checkpoint& each) {
      return each.generation() == saved->manifest.generation();
    };
    if (found_ && std::none_of(listed_.begin(), listed_.end(), is_it)) continue;
    next.Text(saved->path).Text(saved->manifest.SerializeAsString());
  }
  if (rank_.is_first() && next.bytes().empty() && !damage_.ok()) {
    return BadData("%s. No older checkpoint is whole: restore the file, or start over with `Start::kRestart`",
                   damage_.message());
  }
  TESSERA_ASSIGN_OR_RETURN(const std::string bytes, rank_.peers.Broadcast(next.bytes()));
  if (bytes.empty()) return absl::OkStatus();
  WireReader reader(bytes);
  const bool is_newest = !found_;
  found_ = {directory_, reader.Text()};
  if (!found_->manifest.ParseFromString(reader.Text()))
    return RunFailure("the first rank's manifest is garbled");
  if (!is_newest) return absl::OkStatus();
  listed_.assign(found_->manifest.older().begin(), found_->manifest.older().end());
  listed_.push_back(found_->manifest.best());
  listed_.push_back(found_->manifest.stand_in());
  return absl::OkStatus();
}

absl::Status CheckpointFinder::SkipDamaged() {
  while (found_) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<std::string> damage, FindDamage(rank_, *found_));
    if (!damage) break;
    damage_.Update(BadData("%s", *damage));
    TESSERA_RETURN_IF_ERROR(Advance());
  }
  if (!damage_.ok()) {
    rank_.reporter.Warn(
        {"damaged_checkpoint", absl::StrFormat("%s. Falling back to the checkpoint of step %d, %s",
                                               damage_.message(), found_->manifest.step(), found_->path)});
  }
  return absl::OkStatus();
}

}  // namespace tessera::engine
