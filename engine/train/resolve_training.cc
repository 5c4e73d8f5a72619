#include "engine/train/resolve_training.h"

#include <algorithm>

#include "engine/checkpoint/file_groups.h"
#include "engine/checkpoint/job_changes.h"
#include "engine/checkpoint/load_model.h"
#include "engine/config/engine_settings.h"
#include "engine/config/remarks.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// A job that began by finding its own length stays the same job when it is given one.
std::optional<Schedule::Length> TakeLengthForRefit(pb::Training& given) {
  if (given.has_refit() || given.length_case() == pb::Training::LENGTH_NOT_SET) return std::nullopt;
  const Schedule::Length length{given.has_epochs() ? given.epochs() : INT64_MAX,
                                given.has_train_steps() ? given.train_steps() : INT64_MAX};
  given.clear_length();
  return length;
}

// Whether the job was last given a length, and now leaves it open.
bool DropsLength(const pb::Manifest& saved, const pb::Job& given) {
  pb::Training before = saved.training().given_job().training();
  if (saved.job().training().refit()) TakeLengthForRefit(before);
  return before.length_case() != pb::Training::LENGTH_NOT_SET &&
         given.training().length_case() == pb::Training::LENGTH_NOT_SET;
}

// Other files have weights of another scale.
BaseJob ForFiles(BaseJob base) {
  base.job.mutable_label()->clear_weight_scale();
  return base;
}

// Finds the files as the saved job did. Only a job that is known to repeat what it was given can do without
// the saved settings.
absl::StatusOr<ResolvedJob> InspectAsSaved(const Rank& rank, const SavedModel& saved, pb::Job job) {
  const pb::Job& complete = saved.manifest.job();
  if (saved.manifest.training().has_given_job() && job.warm_start().empty())
    return InspectJob(rank, job, nullptr);
  BaseJob base{saved.directory, complete};
  if (job.features().ip_ranges().empty()) {
    TESSERA_ASSIGN_OR_RETURN(base, BaseJobOf(rank.file_system, saved));
  }
  Underlay(ContinuedJob(complete, job).input(), *job.mutable_input());
  return InspectJob(rank, job, &base);
}

// What is given in other words, or no longer given, may still mean the saved job. That takes completing it as
// a new one, which `resolved` then holds. Returns the settings that differ after all.
absl::StatusOr<std::vector<std::string>> CompareAsNew(const Rank& rank, const SavedModel& saved,
                                                      const pb::Job& given, std::optional<BaseJob> parent,
                                                      ResolvedJob& resolved) {
  if (parent) {
    parent = ForFiles(*std::move(parent));
    TESSERA_ASSIGN_OR_RETURN(parent->ip_ranges, LoadIpRanges(rank.file_system, saved));
    resolved.job = given;
    InheritSettings(parent->job, resolved.job);
  }
  Reporter silent;
  const Rank quiet{rank.peers, rank.file_system, silent, rank.ranks_in_process, rank.is_guest};
  TESSERA_RETURN_IF_ERROR(InferJob(quiet, parent ? &*parent : nullptr, resolved));
  // Without shuffling, it is inferred from the number of ranks, which may change.
  if (!given.input().shuffle() && !given.input().has_quoted_line_breaks())
    resolved.job.mutable_input()->set_quoted_line_breaks(saved.manifest.job().input().quoted_line_breaks());
  return ModelDifferences(saved.manifest.job(), resolved.job);
}

absl::Status NoteFingerprints(TrainingRun& run) {
  if (!run.rank.is_first()) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(const auto files,
                           FingerprintFiles(run.rank.file_system, run.resolved.train_files));
  *run.origin.mutable_files() = Grouped(files);
  return absl::OkStatus();
}

absl::Status Resume(TrainingRun& run, const SavedModel& saved, pb::Job given) {
  const Rank& rank = run.rank;
  const pb::Manifest& manifest = saved.manifest;
  if (manifest.job().training().refit()) run.refit_length = TakeLengthForRefit(*given.mutable_training());
  TESSERA_ASSIGN_OR_RETURN(std::optional<BaseJob> parent,
                           given.warm_start().empty() ? std::optional<BaseJob>() : CheckParent(rank, saved));
  ResolvedJob& resolved = run.resolved;
  TESSERA_ASSIGN_OR_RETURN(resolved, InspectAsSaved(rank, saved, given));
  TESSERA_RETURN_IF_ERROR(NoteFingerprints(run));
  TESSERA_RETURN_IF_ERROR(rank.peers.FirstFailure(
      rank.is_first() ? CheckSameData(saved, run.origin.files(), rank.reporter) : absl::OkStatus()));

  const Layout layout = resolved.train_files.layouts[0];
  std::vector<std::string> changed = ChangedSettings(manifest, given, &layout);
  const bool can_complete =
      manifest.training().has_given_job() && (parent || manifest.job().warm_start().empty());
  if (can_complete && (!changed.empty() || DropsLength(manifest, given))) {
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> differing,
                             CompareAsNew(rank, saved, given, std::move(parent), resolved));
    // The given settings that account for it are named, rather than all that follows from them.
    const auto is_same = [&](const std::string& path) { return std::ranges::count(differing, path) == 0; };
    if (differing.empty() || changed.empty()) changed = differing;
    if (!std::ranges::all_of(changed, is_same)) std::erase_if(changed, is_same);
    const pb::Training& anew = resolved.job.training();
    if (anew.has_epochs()) given.mutable_training()->set_epochs(anew.epochs());
  }
  TESSERA_RETURN_IF_ERROR(CheckUnchanged(saved, changed));
  WarnOfSome(IdleSettings(manifest.job(), given, layout), rank.reporter);
  resolved.job = ContinuedJob(manifest.job(), given);
  TESSERA_RETURN_IF_ERROR(MeasureJob(rank, resolved));
  return CheckSameRanges(saved, resolved.ip_ranges);
}

}  // namespace

pb::TrainingState OriginOf(const TrainingRun& run) {
  const TrainingDirectory& directory = run.directory;
  const pb::TrainingState& saved = directory.manifest().training();
  pb::TrainingState state;
  // A job that does not know what it was given cannot learn it from a later command, which may say less.
  if (!directory.resumed() || saved.has_given_job()) *state.mutable_given_job() = run.given;
  if (saved.has_parent_hash()) state.set_parent_hash(saved.parent_hash());
  if (directory.warm_start()) state.set_parent_hash(HashOfWeights(directory.warm_start()->manifest));
  if (directory.inherited_rows() > 0) state.set_inherited_rows(directory.inherited_rows());
  return state;
}

absl::Status ResolveTraining(TrainingRun& run, bool will_run) {
  TESSERA_ASSIGN_OR_RETURN(std::optional<BaseJob> base, run.directory.FindWarmStart());
  run.origin = OriginOf(run);
  if (run.directory.resumed()) return Resume(run, *run.directory.resumed(), run.given);
  if (base) base = ForFiles(*std::move(base));
  TESSERA_ASSIGN_OR_RETURN(run.resolved, ResolveJob(run.rank, run.given, base ? &*base : nullptr));
  TESSERA_RETURN_IF_ERROR(ModelSpecOf(run.job(), run.resolved.ip_ranges).status());
  return will_run && SavesModel(run.job()) ? NoteFingerprints(run) : absl::OkStatus();
}

}  // namespace tessera::engine
