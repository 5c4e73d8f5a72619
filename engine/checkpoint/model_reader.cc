#include "engine/checkpoint/model_reader.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/config/same_job.h"
#include "engine/features/cell.h"

namespace tessera::engine {
namespace {

std::string Identify(const SavedModel& saved) {
  return absl::StrFormat("step %d, hash %016x", saved.manifest.step(),
                         HashBytes(saved.manifest.SerializeAsString()));
}

}  // namespace

absl::StatusOr<SavedModel> OpenOnAllRanks(const Rank& rank, const std::string& path) {
  // Ranks that see different models look again, until none of them sees anything new.
  for (std::vector<std::string> before;;) {
    absl::StatusOr<SavedModel> saved = OpenSavedModel(rank.file_system, path, rank.ranks_in_process);
    if (rank.peers.ranks() == 1) return saved;
    const std::string own = saved.ok() ? Identify(*saved) : saved.status().ToString();
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> seen, rank.peers.AllGather(own));
    if (std::ranges::count(seen, seen[0]) == std::ssize(seen)) return saved;
    if (std::exchange(before, seen) != seen) continue;
    TESSERA_RETURN_IF_ERROR(rank.peers.FirstFailure(saved.status()));
    return rank.peers.Agree(CheckSameText(rank, "model", own));
  }
}

bool WasReplaced(FileSystem& file_system, const std::string& path, const SavedModel& saved,
                 const absl::Status& failure) {
  if (!absl::IsDataLoss(failure) && !absl::IsInternal(failure)) return false;
  const absl::StatusOr<SavedModel> now = OpenSavedModel(file_system, path);
  return now.ok() && Identify(*now) != Identify(saved);
}

absl::Status ReadModel(FileSystem& file_system, const std::string& path,
                       absl::FunctionRef<absl::Status(const SavedModel&)> read) {
  for (int tried = 1;; ++tried) {
    TESSERA_ASSIGN_OR_RETURN(const SavedModel saved, OpenSavedModel(file_system, path));
    absl::Status status = read(saved);
    if (tried == kMostModelsTried || !WasReplaced(file_system, path, saved, status)) return status;
  }
}

void WarnIfUnfinished(const SavedModel& saved, Reporter& reporter) {
  const pb::Manifest& manifest = saved.manifest;
  if (!manifest.is_unfinished()) return;
  const bool is_best = manifest.has_stand_in();
  reporter.Warn(
      {"unfinished_model", absl::StrFormat("the training of %s has not finished, and this is its %s step %s. "
                                           "If the job was stopped, running it "
                                           "again "
                                           "finishes it",
                                           saved.directory, is_best ? "best model so far, of" : "model after",
                                           FormatCount(manifest.step()))});
}

}  // namespace tessera::engine
