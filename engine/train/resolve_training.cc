#include "engine/train/resolve_training.h"

#include "engine/job/settings.h"

namespace tessera::engine {
namespace {

// A job that began by finding its own length stays the same job when it is given one.
std::optional<Steering::Length> TakeLengthForRefit(pb::Training& given) {
  if (given.has_refit() || given.length_case() == pb::Training::LENGTH_NOT_SET) return std::nullopt;
  const Steering::Length length{given.has_epochs() ? given.epochs() : INT64_MAX,
                                given.has_train_steps() ? given.train_steps() : INT64_MAX};
  given.clear_length();
  return length;
}

}  // namespace

absl::StatusOr<ResolvedTraining> ResolveTraining(const Rank& rank, pb::Job given, JobHome& home,
                                                 bool will_run) {
  ResolvedTraining training;
  const std::optional<SavedModel>& resumed = home.resumed();
  TESSERA_ASSIGN_OR_RETURN(const std::optional<BaseJob> base, home.FindWarmStart());
  if (base || resumed) training.state.set_inherited_rows(home.inherited_rows());
  if (resumed && resumed->manifest.job().training().refit())
    training.refit_length = TakeLengthForRefit(*given.mutable_training());
  TESSERA_ASSIGN_OR_RETURN(training.resolved, ResolveJob(rank, given, base ? &*base : nullptr));
  const ResolvedJob& resolved = training.resolved;
  TESSERA_RETURN_IF_ERROR(ModelSpecOf(resolved.job, resolved.ip_ranges).status());
  if (will_run && rank.is_first() && (SavesModel(resolved.job) || resumed)) {
    TESSERA_ASSIGN_OR_RETURN(*training.state.mutable_files(),
                             FingerprintFiles(rank.file_system, resolved.train_files));
    if (resumed)
      TESSERA_RETURN_IF_ERROR(CheckResumable(*resumed, resolved, training.state.files(), rank.reporter));
  }
  return training;
}

}  // namespace tessera::engine
