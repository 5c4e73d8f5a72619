#include "engine/train/training_directory.h"

#include <algorithm>
#include <map>

#include "engine/base/text.h"
#include "engine/checkpoint/job_changes.h"
#include "engine/checkpoint/load_model.h"
#include "engine/checkpoint/model_reader.h"
#include "engine/config/engine_settings.h"
#include "engine/config/same_job.h"
#include "engine/monitor/job_directory.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/job_status.h"
#include "engine/spec/settings.h"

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

bool HasSettingsOf(const pb::Job& given, const pb::Manifest& saved) {
  return given.input().train_files().empty() == saved.job().input().train_files().empty() &&
         ChangedSettings(saved, given).empty();
}

// A job may resume with another length, or with its files elsewhere, so these only tell two jobs apart.
bool HasFilesAndLengthOf(const pb::Job& given, const pb::Manifest& saved) {
  const bool knows_given = saved.training().has_given_job();
  const pb::Job& before = knows_given ? saved.training().given_job() : saved.job();
  const auto length = [](const pb::Job& job) {
    return std::pair(job.training().epochs(), job.training().train_steps());
  };
  const bool is_silent = given.training().length_case() == pb::Training::LENGTH_NOT_SET;
  return std::ranges::equal(given.input().train_files(), before.input().train_files()) &&
         (is_silent ? !knows_given || before.training().length_case() == pb::Training::LENGTH_NOT_SET
                    : length(given) == length(before));
}

// In doubt it does not, since a restart that finishes replaces the standing model.
bool MeansTheRestart(const pb::Job& given, const pb::Manifest& restarted, const pb::Manifest& standing) {
  if (restarted.generation() < standing.generation() || !HasSettingsOf(given, restarted)) return false;
  return HasFilesAndLengthOf(given, restarted) || !HasSettingsOf(given, standing);
}

}  // namespace

TrainingDirectory::TrainingDirectory(const Rank& rank, const pb::Job& given)
    : rank_(rank), given_(given), directory_(given.job_dir()), finder_(rank, directory_) {}

absl::Status TrainingDirectory::Lock() {
  if (std::exchange(has_tried_lock_, true)) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(lock_, LockJobDirectory(rank_.file_system, directory_, rank_.reporter));
  return absl::OkStatus();
}

std::string TrainingDirectory::RecordsPath() const {
  return is_beside() ? JoinPath(directory_, kRestartFolder) : directory_;
}

std::string TrainingDirectory::NewestPath() const {
  return resumes_restart_ ? RestartManifestPath(directory_) : ManifestPath(directory_);
}

// The directory may hold two jobs: the one whose model it has, and a restart that was stopped.
absl::Status TrainingDirectory::ChooseLine() {
  struct Line {
    uint64_t generation = 0;
    bool is_beside = false;
    bool resumes_restart = false;
  };
  const auto choose = [&]() -> absl::StatusOr<Line> {
    const absl::StatusOr<SavedModel> restarted =
        OpenManifest(rank_.file_system, RestartManifestPath(directory_));
    if (absl::IsInternal(restarted.status())) return restarted.status();
    if (!restart_ && !restarted.ok() && SavesModel(given_)) return Line();
    const absl::StatusOr<SavedModel> standing = OpenStandingManifest(rank_.file_system, directory_);
    if (absl::IsInternal(standing.status())) return standing.status();
    const pb::Manifest& model = standing.ok() ? standing->manifest : pb::Manifest::default_instance();
    const bool resumes_restart =
        !restart_ && restarted.ok() && MeansTheRestart(given_, restarted->manifest, model);
    // A job of manifest version 1 does not say for certain whether it has finished.
    const bool is_worth_keeping =
        !model.is_unfinished() || model.has_stand_in() || !model.training().has_given_job();
    const bool is_kept = standing.ok() && (!SavesModel(given_) || (restart_ && is_worth_keeping));
    return Line{model.generation(), resumes_restart || is_kept, resumes_restart};
  };
  TESSERA_ASSIGN_OR_RETURN(const Line own, rank_.is_first() ? choose() : Line());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Line> lines, rank_.peers.AllGatherValues(own));
  if (lines[0].is_beside) spared_ = lines[0].generation;
  resumes_restart_ = lines[0].resumes_restart;
  return absl::OkStatus();
}

absl::Status TrainingDirectory::Open(bool restart) {
  restart_ = restart;
  if (SavesModel(given_) && directory_.empty()) {
    return BadJob("the model needs a place: give `job_dir`, or `training.checkpoint_steps=0` to save none");
  }
  TESSERA_RETURN_IF_ERROR(CheckSameJob(rank_, given_));
  TESSERA_RETURN_IF_ERROR(CheckSameText(rank_, "`Start::kRestart`", restart ? "given" : "not given"));
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, rank_.file_system.Stat(directory_));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<FileInfo::Kind> kinds, rank_.peers.AllGatherValues(info.kind));
  existed_ = kinds[0] != FileInfo::Kind::kMissing;
  if (existed_ && !IsUrl(directory_)) {
    TESSERA_ASSIGN_OR_RETURN(const FileInfo search,
                             rank_.file_system.Stat(JoinPath(directory_, kTrialsLockName)));
    if (search.kind == FileInfo::Kind::kFile) {
      return BadJob("%s holds a search, whose results this job would replace; use another `job_dir`",
                    directory_);
    }
  }
  if (existed_ && rank_.is_first()) TESSERA_RETURN_IF_ERROR(Lock());
  if (existed_) TESSERA_RETURN_IF_ERROR(ChooseLine());
  if (existed_ && !restart) TESSERA_RETURN_IF_ERROR(finder_.Start(NewestPath()));
  inherited_rows_ = manifest().training().inherited_rows();
  return absl::OkStatus();
}

std::vector<std::string> TrainingDirectory::EarlierWarnings() const {
  if (!resumed() || !rank_.is_first()) return {};
  return ReadWarnings(rank_.file_system, resumes_restart_ ? RecordsPath() : directory_);
}

absl::StatusOr<std::optional<BaseJob>> TrainingDirectory::FindWarmStart() {
  if (given_.warm_start().empty()) return std::nullopt;
  if (resumed() && resumed()->manifest.job().warm_start() != given_.warm_start()) {
    return BadJob(
        "%s holds a job that did not start from %s (`warm_start`). Use another `job_dir`, or "
        "`Start::kRestart`",
        directory_, given_.warm_start());
  }
  if (!resumed()) {
    TESSERA_ASSIGN_OR_RETURN(warm_, OpenOnAllRanks(rank_, given_.warm_start()));
    WarnIfUnfinished(*warm_, rank_.reporter);
    inherited_rows_ = MostRowsInATable(warm_->manifest);
  }
  return BaseJobOf(rank_.file_system, resumed() ? *resumed() : *warm_);
}

// What a save that was killed has left would otherwise stay until one succeeds, for which it may leave no
// space.
absl::Status TrainingDirectory::RemoveLeftovers() const {
  if (restart_ && !is_beside()) return absl::OkStatus();  // Nothing has read what is there.
  TESSERA_ASSIGN_OR_RETURN(const uint64_t listed, NewestGeneration(rank_.file_system, directory_));
  return RemoveFailedSaves(rank_.file_system, directory_,
                           std::max({listed, manifest().generation(), spared_.value_or(0)}) + 1);
}

absl::Status TrainingDirectory::BeginRecords() const {
  FileSystem& file_system = rank_.file_system.base();
  TESSERA_RETURN_IF_ERROR(file_system.CreateDirectories(RecordsPath()));
  TESSERA_RETURN_IF_ERROR(ForgetOutcome(file_system, RecordsPath()));
  constexpr size_t kReserveBytes = 8 << 10;
  TESSERA_ASSIGN_OR_RETURN(const auto reserve, file_system.Create(JoinPath(RecordsPath(), kReserveName)));
  TESSERA_RETURN_IF_ERROR(reserve->Append(std::string(kReserveBytes, ' ')));
  TESSERA_RETURN_IF_ERROR(reserve->Publish());
  return is_beside() ? absl::OkStatus() : ForgetOutcome(file_system, JoinPath(directory_, kRestartFolder));
}

absl::Status TrainingDirectory::Claim() {
  if (directory_.empty()) return absl::OkStatus();
  if (!existed_ && rank_.is_first()) {
    TESSERA_RETURN_IF_ERROR(Lock());
    TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> manifests,
                             ListManifests(rank_.file_system, directory_));
    if (!manifests.empty())
      return BadJob("another job has saved a model in %s since this one started", directory_);
  }
  TESSERA_RETURN_IF_ERROR(CheckSameDirectory(rank_, directory_));
  has_claimed_ = true;
  if (rank_.is_first()) {
    TESSERA_RETURN_IF_ERROR(RemoveLeftovers());
    TESSERA_RETURN_IF_ERROR(ForgetHeartbeats(rank_.file_system, directory_));
    TESSERA_RETURN_IF_ERROR(rank_.file_system.CreateDirectories(JoinPath(directory_, kHeartbeatFolder)));
    TESSERA_RETURN_IF_ERROR(BeginRecords());
  }
  return rank_.peers.Agree(absl::OkStatus());
}

void TrainingDirectory::OpenLog(MetricsLog& log, int64_t last_step) const {
  if (rank_.is_first() && !directory_.empty())
    log.Open(rank_.file_system, RecordsPath(), RecordsPath(), last_step);
}

absl::Status TrainingDirectory::Load(Session& session, Heartbeat& heartbeat) {
  if (!resumed() && !warm_) return absl::OkStatus();
  heartbeat.SetPhase("loading");
  TESSERA_RETURN_IF_ERROR(finder_.SkipDamaged());
  if (warm_) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<std::string> damage, FindDamage(rank_, *warm_));
    if (damage) return BadData("`warm_start`: %s", *damage);
  }
  const SavedModel& saved = resumed() ? *resumed() : *warm_;
  TESSERA_ASSIGN_OR_RETURN(const ModelSpec spec,
                           ModelSpecOf(saved.manifest.job(), session.spec().features.ip_ranges));
  TESSERA_ASSIGN_OR_RETURN(const ModelLoader loader, ModelLoader::Open(rank_, saved, spec));
  TESSERA_RETURN_IF_ERROR(session.Load(loader));
  rank_.reporter.Note(
      {"loaded", absl::StrFormat("%s step %s of %s", warm_ ? "Starting with the weights at" : "Resuming from",
                                 FormatCount(saved.manifest.step()), saved.path)});
  heartbeat.SetProgress({.step = manifest().step()});
  if (warm_) warm_->held.clear();
  return absl::OkStatus();
}

// The restart's manifest goes last, so that after a kill the same command does this again.
absl::Status TrainingDirectory::TakeOver(MetricsLog& log) {
  if (!is_beside() || !SavesModel(given_)) return absl::OkStatus();
  FileSystem& file_system = rank_.file_system;
  absl::StatusOr<SavedModel> finished = SavedModel();
  if (rank_.is_first()) finished = OpenManifest(file_system, RestartManifestPath(directory_));
  TESSERA_RETURN_IF_ERROR(rank_.peers.FirstFailure(
      finished.ok() && rank_.is_first() ? PublishManifest(file_system, directory_, finished->manifest)
                                        : finished.status()));
  const std::string aside = RecordsPath();
  TESSERA_RETURN_IF_ERROR(TakeOverRecords());
  if (!rank_.is_first()) return absl::OkStatus();
  log.Open(file_system, directory_, aside, INT64_MAX);
  return RemoveUnlisted(file_system, directory_, finished->manifest);
}

absl::Status TrainingDirectory::TakeOverRecords() {
  if (!std::exchange(spared_, std::nullopt) || !rank_.is_first()) return absl::OkStatus();
  return BeginRecords();
}

bool TrainingDirectory::MayRecord(const absl::Status& failure) {
  if (has_claimed_) return true;
  if (directory_.empty() || !rank_.is_first() || absl::IsInvalidArgument(failure) ||
      absl::IsResourceExhausted(failure))
    return false;
  Lock().IgnoreError();
  if (lock_ == nullptr) return false;  // It failed, now or before.
  const absl::StatusOr<std::vector<std::string>> manifests = ListManifests(rank_.file_system, directory_);
  return manifests.ok() && manifests->empty() && ForgetHeartbeats(rank_.file_system, directory_).ok();
}

absl::Status TrainingDirectory::Record(const Summary& summary, const std::string& report) {
  FileSystem& file_system = rank_.file_system;
  const std::string path = JoinPath(RecordsPath(), kSummaryName);
  const std::string reserve = JoinPath(RecordsPath(), kReserveName);
  absl::Status status = WriteWholeFile(file_system, path, ToJson(summary));
  const absl::Status freed = file_system.Remove(reserve);
  if (!status.ok() && !WriteWholeFile(file_system, path, ToJson(summary)).ok()) {
    const std::string error = summary.error.empty() ? std::string(status.message()) : summary.error;
    WriteWholeFile(file_system, path, BriefJson(summary.steps, error)).IgnoreError();
    return status;
  }
  TESSERA_RETURN_IF_ERROR(freed);
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(file_system, JoinPath(RecordsPath(), kReportName), report));
  TESSERA_ASSIGN_OR_RETURN(const FileInfo restart, file_system.Stat(RestartManifestPath(directory_)));
  if (is_beside() || restart.kind != FileInfo::Kind::kMissing) return absl::OkStatus();
  return RemoveRecords(file_system, JoinPath(directory_, kRestartFolder));
}

}  // namespace tessera::engine
