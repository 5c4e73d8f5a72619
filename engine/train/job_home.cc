#include "engine/train/job_home.h"

#include <algorithm>
#include <map>

#include "engine/base/text.h"
#include "engine/checkpoint/load_model.h"
#include "engine/job/same_job.h"
#include "engine/job/settings.h"
#include "engine/monitor/job_directory.h"
#include "engine/monitor/job_files.h"

namespace tessera::engine {
namespace {

uint64_t MostRowsInATable(const pb::Manifest& manifest) {
  std::map<std::string, uint64_t> rows;
  uint64_t most = 0;
  for (const auto* sections : {&manifest.tables(), &manifest.increments()}) {
    for (const pb::Section& section : *sections)
      most = std::max(most, rows[section.name()] += section.rows());
  }
  return most;
}

}  // namespace

JobHome::JobHome(const Rank& rank, const pb::Job& given)
    : rank_(rank), given_(given), directory_(given.job_dir()), finder_(rank, directory_) {}

absl::Status JobHome::Lock() {
  if (std::exchange(has_tried_lock_, true)) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(lock_, LockJobDirectory(rank_.file_system, directory_, rank_.reporter));
  return absl::OkStatus();
}

absl::Status JobHome::Open(bool restart) {
  restart_ = restart;
  if (SavesModel(given_) && directory_.empty()) {
    return BadJob("the model needs a place: give --job-dir, or --checkpoint-steps 0 to save none");
  }
  TESSERA_RETURN_IF_ERROR(CheckSameJob(rank_, given_));
  TESSERA_RETURN_IF_ERROR(CheckSameText(rank_, "--restart", restart ? "given" : "not given"));
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, rank_.file_system.Stat(directory_));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<FileInfo::Kind> kinds, rank_.peers.AllGatherValues(info.kind));
  existed_ = kinds[0] != FileInfo::Kind::kMissing;
  if (existed_ && !IsUrl(directory_) &&
      rank_.file_system.Stat(JoinPath(directory_, kTrialsLockName)).value_or(FileInfo()).kind ==
          FileInfo::Kind::kFile) {
    return BadJob("%s holds a search, whose results this job would replace; use another --job-dir",
                  directory_);
  }
  if (existed_ && rank_.is_first()) TESSERA_RETURN_IF_ERROR(Lock());
  if (existed_ && !restart) TESSERA_RETURN_IF_ERROR(finder_.Start());
  inherited_rows_ = manifest().training().inherited_rows();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<BaseJob>> JobHome::FindWarmStart() {
  if (given_.warm_start().empty()) return std::nullopt;
  if (resumed() && resumed()->manifest.job().warm_start() != given_.warm_start()) {
    return BadJob(
        "%s holds a job that did not start from %s (--warm-start). Use another --job-dir, or --restart",
        directory_, given_.warm_start());
  }
  if (!resumed()) {
    TESSERA_ASSIGN_OR_RETURN(warm_, OpenSavedModel(rank_.file_system, given_.warm_start()));
    inherited_rows_ = MostRowsInATable(warm_->manifest);
  }
  return BaseJobOf(rank_.file_system, resumed() ? *resumed() : *warm_);
}

absl::Status JobHome::Claim() {
  if (directory_.empty()) return absl::OkStatus();
  if (!existed_ && rank_.is_first()) {
    TESSERA_RETURN_IF_ERROR(Lock());
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> manifests,
                             ListManifests(rank_.file_system, directory_));
    if (!manifests.empty())
      return BadJob("another job has saved a model in %s since this one started", directory_);
  }
  TESSERA_RETURN_IF_ERROR(CheckSameDirectory(rank_, directory_));
  if (rank_.is_first()) TESSERA_RETURN_IF_ERROR(ForgetLastRun(rank_.file_system, directory_));
  has_claimed_ = true;
  // Otherwise they stay until the first save.
  if (rank_.is_first() && restart_ && !SavesModel(given_) && !warm_)
    TESSERA_RETURN_IF_ERROR(RemoveCheckpoints(rank_.file_system, directory_));
  return rank_.peers.Agree(absl::OkStatus());
}

std::unique_ptr<Heartbeat> JobHome::StartHeartbeat(const Session& session) const {
  const int rank = rank_.peers.rank();
  // Its writes must not count as the rank's signs of life.
  return std::make_unique<Heartbeat>(
      rank_.file_system.base(), directory_,
      Heartbeat::Owner{rank, rank_.peers.ranks(), rank_.peers.watch().Host(rank), session.room().host_limit,
                       session.room().host_limit_is_given, session.report().host.planned});
}

absl::Status JobHome::Load(Session& session, Heartbeat& heartbeat) {
  if (!resumed() && !warm_) return absl::OkStatus();
  heartbeat.SetPhase("loading");
  TESSERA_RETURN_IF_ERROR(finder_.SkipDamaged());
  if (warm_) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<std::string> damage, FindDamage(rank_, *warm_));
    if (damage) return BadData("--warm-start: %s", *damage);
  }
  const SavedModel& saved = resumed() ? *resumed() : *warm_;
  TESSERA_ASSIGN_OR_RETURN(const ModelSpec spec,
                           ModelSpecOf(saved.manifest.job(), session.spec().features.ip_ranges));
  TESSERA_ASSIGN_OR_RETURN(const ModelLoader loader, ModelLoader::Open(rank_, saved, spec));
  Workspace& workspace = session.workspace();
  TESSERA_RETURN_IF_ERROR(loader.Load(session.worker().backend, workspace.model, workspace.transfer));
  rank_.reporter.Note(absl::StrFormat("%s step %s of %s",
                                      warm_ ? "Starting with the weights at" : "Resuming from",
                                      FormatCount(saved.manifest.step()), saved.path));
  heartbeat.SetProgress({.step = manifest().step()});
  return absl::OkStatus();
}

bool JobHome::MayRecord(const absl::Status& failure) {
  if (has_claimed_) return true;
  if (directory_.empty() || !rank_.is_first() || absl::IsInvalidArgument(failure) ||
      absl::IsResourceExhausted(failure))
    return false;
  if (!Lock().ok() || lock_ == nullptr) return false;
  const absl::StatusOr<std::vector<std::string>> manifests = ListManifests(rank_.file_system, directory_);
  return manifests.ok() && manifests->empty() && ForgetLastRun(rank_.file_system, directory_).ok();
}

}  // namespace tessera::engine
