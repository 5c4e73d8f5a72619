#include "tools/tune/search_directory.h"

#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "absl/strings/numbers.h"
#include "engine/base/text.h"
#include "engine/checkpoint/manifest.h"
#include "engine/checkpoint/resume.h"
#include "engine/io/output_file.h"
#include "engine/monitor/job_directory.h"
#include "engine/monitor/job_files.h"
#include "engine/monitor/job_status.h"
#include "engine/spec/field_options.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

constexpr const char* kTrialsFolder = "trials";
constexpr const char* kRemedy = "Use another --job-dir, or --restart";

// Only a positive answer is absence. After any other, reading the file says what is wrong.
bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) || error;
}

absl::StatusOr<std::vector<std::string>> ListIfThere(const std::string& directory) {
  if (!Exists(directory)) return std::vector<std::string>();
  return LocalFileSystem().List(directory);
}

bool IsInside(const std::string& path, const std::string& directory) {
  std::error_code error;
  const std::filesystem::path way =
      path.empty() || IsUrl(path) ? "" : std::filesystem::relative(path, directory, error);
  return !way.empty() && *way.begin() != "..";
}

bool HasBest(const std::string& directory) {
  const std::string best = JoinPath(directory, kBestFolder);
  return Exists(JoinPath(best, kTrialName)) || Exists(ManifestPath(best));
}

// The search's file goes first, so that after a kill no trial is taken for the next search's. The user's
// files stay.
absl::Status RemoveTrials(const std::string& directory) {
  FileSystem& files = LocalFileSystem();
  const std::string trials = JoinPath(directory, kTrialsFolder);
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfThere(trials));
  for (const char* name : {kSearchName, kSummaryName, kReportName})
    TESSERA_RETURN_IF_ERROR(files.Remove(JoinPath(directory, name)));
  for (const std::string& name : names) {
    if (int number = 0;
        absl::SimpleAtoi(name, &number) && JoinPath(kTrialsFolder, name) == TrialFolder(number))
      TESSERA_RETURN_IF_ERROR(RemoveTrialFolder(JoinPath(trials, name)));
  }
  RemoveIfEmpty(trials);
  return absl::OkStatus();
}

absl::Status RemoveSearch(const std::string& directory) {
  TESSERA_RETURN_IF_ERROR(RemoveTrials(directory));
  TESSERA_RETURN_IF_ERROR(RemoveTrialFolder(JoinPath(directory, kBestFolder)));
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().Remove(JoinPath(directory, kBestJobName)));
  RemoveIfEmpty(directory);
  return absl::OkStatus();
}

absl::Status RemoveRestart(const std::string& directory) {
  FileSystem& files = LocalFileSystem();
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfThere(directory));
  for (const std::string& name : names) {
    if (name == kTrialsLockName || WithoutDraftSuffix(name) != name)
      TESSERA_RETURN_IF_ERROR(files.Remove(JoinPath(directory, name)));
  }
  return RemoveSearch(directory);
}

absl::Status ReadMessage(const std::string& path, google::protobuf::Message& message) {
  TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(LocalFileSystem(), path));
  const google::protobuf::LogSilencer silencer;
  if (google::protobuf::TextFormat::ParseFromString(text, &message)) return absl::OkStatus();
  return BadData("%s is damaged, or is of a later release. %s", path, kRemedy);
}

// Nothing if they cannot be read here, which the first trial will explain. Stores are left out, since their
// clients would multiply the coordinator's memory.
std::optional<uint64_t> HashInput(const pb::Input& input) {
  std::vector<std::string> patterns(input.train_files().begin(), input.train_files().end());
  patterns.insert(patterns.end(), input.eval_files().begin(), input.eval_files().end());
  std::erase_if(patterns, IsUrl);
  const absl::StatusOr<std::vector<std::string>> paths = ExpandPaths(LocalFileSystem(), patterns);
  if (!paths.ok() || paths->empty()) return std::nullopt;
  TextFiles files;
  files.files.reserve(paths->size());
  for (const std::string& path : *paths)
    files.files.push_back({.path = path, .size = LocalFileSystem().Stat(path).value_or(FileInfo()).size});
  const absl::StatusOr<Fingerprints> prints = FingerprintFiles(LocalFileSystem(), files);
  if (!prints.ok()) return std::nullopt;
  uint64_t hash = 0;
  for (const pb::FileFingerprint& print : *prints)
    hash = KeyedRandom(KeyedRandom(hash, print.size()), print.hash());
  return hash;
}

// What the trials' results depend on. How many there are, and where they run, may change.
std::vector<std::string> Differences(pb::Search a, pb::Search b) {
  for (pb::Search* search : {&a, &b}) {
    ClearFields(*search->mutable_job(), pb::FREE_IN_SEARCH);
    for (pb::Parameter& parameter : *search->mutable_space()->mutable_parameters()) parameter.clear_line();
  }
  std::vector<std::string> names = DifferingFields(a.job(), b.job());
  if (!std::ranges::equal(a.space().parameters(), b.space().parameters(),
                          google::protobuf::util::MessageDifferencer::Equals)) {
    names.emplace_back("params");
  }
  if (SavesModel(a.job()) != SavesModel(b.job())) names.emplace_back("whether trials save a model");
  if (a.space().metric() != b.space().metric()) names.emplace_back("metric");
  if (a.space().maximizes() != b.space().maximizes()) names.emplace_back("goal");
  return names;
}

// One that never got to train, as for a mistyped flag, has nothing to lose.
bool HasTrained(const std::optional<StoredSearch>& stored) {
  return stored && std::ranges::any_of(stored->trials, &pb::Trial::has_started);
}

absl::Status CheckSameSearch(const std::string& directory, const pb::Search& stored,
                             const pb::Search& search) {
  const std::vector<std::string> differences = Differences(stored, search);
  if (!differences.empty())
    return BadJob("%s holds a search that differs in %s. %s", directory, QuoteSome(differences), kRemedy);
  if (stored.has_input_hash() && stored.input_hash() != search.input_hash())
    return BadJob("%s holds a search whose input files have changed or gone. %s", directory, kRemedy);
  if (stored.has_parent_hash() && search.has_parent_hash() && stored.parent_hash() != search.parent_hash()) {
    return BadJob("%s holds a search that started from %s, which has since been trained again. %s", directory,
                  search.job().warm_start(), kRemedy);
  }
  return absl::OkStatus();
}

// A damaged search counts as none, but one that cannot be read is an error.
absl::StatusOr<std::optional<StoredSearch>> ReadSearchUnlessDamaged(const std::string& directory) {
  absl::StatusOr<std::optional<StoredSearch>> stored = ReadSearch(directory);
  if (absl::IsDataLoss(stored.status())) return std::nullopt;
  return stored;
}

bool IsWorthKeeping(const std::string& directory, const std::optional<StoredSearch>& stored) {
  const auto is_under_way = [](const pb::Trial& trial) { return trial.has_started() && !HasEnded(trial); };
  return HasBest(directory) || (stored && std::ranges::any_of(stored->trials, is_under_way));
}

}  // namespace

std::string TrialFolder(int number) { return absl::StrFormat("%s/%04d", kTrialsFolder, number); }

absl::StatusOr<std::optional<StoredSearch>> ReadSearch(const std::string& directory) {
  if (!Exists(JoinPath(directory, kSearchName))) return std::nullopt;
  StoredSearch stored;
  TESSERA_RETURN_IF_ERROR(ReadMessage(JoinPath(directory, kSearchName), stored.search));
  const int parameters = stored.search.space().parameters_size();
  const auto path_of = [&](int number) {
    return JoinPath(JoinPath(directory, TrialFolder(number)), kTrialName);
  };
  int number = 1;
  for (; Exists(path_of(number)); ++number) {
    pb::Trial& trial = stored.trials.emplace_back();
    TESSERA_RETURN_IF_ERROR(ReadMessage(path_of(number), trial));
    if (trial.number() != number || trial.values_size() != parameters ||
        trial.positions_size() != parameters || !std::ranges::all_of(trial.positions(), [](double position) {
          return position >= 0 && position <= 1;
        })) {
      return BadData("%s is not trial %d of this search. %s", path_of(number), number, kRemedy);
    }
  }
  // A record is written before the next trial's folder is made.
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                           ListIfThere(JoinPath(directory, kTrialsFolder)));
  for (const std::string& name : names) {
    if (int later = 0; absl::SimpleAtoi(name, &later) && later > number && !Exists(path_of(number)))
      return BadData("%s is missing. Put it back, or use --restart", path_of(number));
  }
  return stored;
}

SearchDirectory::~SearchDirectory() {
  if (trials_descriptor_ >= 0) close(trials_descriptor_);
}

absl::Status SearchDirectory::WaitForOldTrials(Reporter& reporter) {
  const std::string path = PathOf(kTrialsLockName);
  trials_descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (trials_descriptor_ < 0)
    return RunFailure("cannot create %s: %s", path, std::generic_category().message(errno));
  constexpr int kMostLooks = 1200;
  for (int look = 0; flock(trials_descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++look) {
    if (look == 0) reporter.Note({"waiting", "Waiting for the last run's trials to end"});
    if (reporter.StopRequested()) return absl::CancelledError("interrupted");
    if (look == kMostLooks)
      return RunFailure("the last run's trials have not ended; they hold %s open", path);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return absl::OkStatus();
}

absl::StatusOr<Trials> SearchDirectory::Open(pb::Search search, bool restart, WarningLog& reporter) {
  FileSystem& files = LocalFileSystem();
  for (const char* name : {kTrialsFolder, kBestFolder, kRestartFolder, kBestJobName, kSummaryName,
                           kReportName, kHeartbeatFolder, kSearchName}) {
    if (Exists(PathOf(name)) && !Exists(PathOf(kTrialsLockName)))
      return BadJob("%s is not a search's, and this one needs the name. Move it, or use another --job-dir",
                    PathOf(name));
  }
  if (IsInside(search.job().warm_start(), path_)) {
    return BadJob(
        "--warm-start %s lies in the search's own directory, where it would be replaced; copy it elsewhere, "
        "or use another --job-dir",
        search.job().warm_start());
  }
  TESSERA_ASSIGN_OR_RETURN(lock_, LockJobDirectory(files, path_, reporter));
  TESSERA_RETURN_IF_ERROR(WaitForOldTrials(reporter));
  if (const std::optional<uint64_t> hash = HashInput(search.job().input())) search.set_input_hash(*hash);
  if (const std::string& parent = search.job().warm_start(); !parent.empty() && !IsUrl(parent)) {
    if (const absl::StatusOr<SavedModel> saved = OpenSavedModel(files, parent); saved.ok())
      search.set_parent_hash(HashOfWeights(saved->manifest));
  }
  const std::string aside = JoinPath(root_, kRestartFolder);
  TESSERA_ASSIGN_OR_RETURN(std::optional<StoredSearch> stored,
                           ReadSearchUnlessDamaged(restart ? root_ : aside));
  if (restart ? IsWorthKeeping(root_, stored)
              : HasTrained(stored) && CheckSameSearch(aside, stored->search, search).ok()) {
    path_ = aside;
  } else if (!restart) {
    TESSERA_ASSIGN_OR_RETURN(stored, ReadSearch(path_));
  }
  if (!restart && HasTrained(stored)) {
    TESSERA_RETURN_IF_ERROR(CheckSameSearch(path_, stored->search, search));
    reporter.Recall(ReadWarnings(files, path_));
    if (!search.has_parent_hash() && stored->search.has_parent_hash())
      search.set_parent_hash(stored->search.parent_hash());
  } else if (!restart && HasBest(path_)) {
    return BadJob("%s holds a search's best model, but its trials are gone, so it cannot resume. %s", path_,
                  kRemedy);
  } else {
    stored = StoredSearch();
    TESSERA_RETURN_IF_ERROR(RemoveSearch(path_));
    TESSERA_RETURN_IF_ERROR(files.CreateDirectories(path_));
  }
  // A kill may have left a restart that had not trained yet, or that had taken over and was being removed.
  if (const auto left = ReadSearch(aside); !is_beside() && Exists(aside) && left.ok() && !HasTrained(*left))
    TESSERA_RETURN_IF_ERROR(RemoveRestart(aside));
  // It marks the folder as a search's.
  if (is_beside()) TESSERA_RETURN_IF_ERROR(WriteWholeFile(files, PathOf(kTrialsLockName), ""));
  for (const char* name : {kSummaryName, kReportName}) TESSERA_RETURN_IF_ERROR(files.Remove(PathOf(name)));
  TESSERA_RETURN_IF_ERROR(WriteWholeFile(files, PathOf(kSearchName), PrintMessage(search)));
  return std::move(stored->trials);
}

absl::Status SearchDirectory::Save(const pb::Trial& trial) const {
  TESSERA_RETURN_IF_ERROR(LocalFileSystem().CreateDirectories(PathOf(trial)));
  return WriteWholeFile(LocalFileSystem(), PathOf(trial, kTrialName), PrintMessage(trial));
}

absl::Status SearchDirectory::PublishBest(const pb::Trial& trial, const pb::Job& job) const {
  const std::string best = PathOf(kBestFolder);
  pb::Trial there;
  if (!ReadMessage(JoinPath(best, kTrialName), there).ok() || there.number() != trial.number()) {
    TESSERA_RETURN_IF_ERROR(CopyTrialFolder(PathOf(trial), best));
  }
  return WriteWholeFile(
      LocalFileSystem(), PathOf(kBestJobName),
      absl::StrFormat("# proto-file: proto/job.proto\n# proto-message: tessera.pb.Job\n#\n# Trial %d.\n%s",
                      trial.number(), PrintMessage(job)));
}

absl::Status SearchDirectory::RemoveModel(const pb::Trial& trial) const {
  return RemoveCheckpoints(LocalFileSystem(), PathOf(trial));
}

// The restart stays whole until the end, so that after a kill the same command does this again.
absl::Status SearchDirectory::TakeOver(const Trials& trials) {
  const std::string best = JoinPath(root_, kBestFolder);
  if (!is_beside() || (Exists(ManifestPath(best)) && !Exists(ManifestPath(PathOf(kBestFolder)))))
    return absl::OkStatus();
  FileSystem& files = LocalFileSystem();
  TESSERA_RETURN_IF_ERROR(RemoveTrials(root_));
  TESSERA_RETURN_IF_ERROR(CopyTrialFolder(PathOf(kBestFolder), best));
  for (const pb::Trial& trial : trials)
    TESSERA_RETURN_IF_ERROR(CopyTrialFolder(PathOf(trial), JoinPath(root_, TrialFolder(trial.number()))));
  for (const char* name : {kBestJobName, kSearchName}) {
    TESSERA_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(files, PathOf(name)));
    TESSERA_RETURN_IF_ERROR(WriteWholeFile(files, JoinPath(root_, name), text));
  }
  absl::Status status = Discard();
  path_ = root_;
  return status;
}

absl::Status SearchDirectory::Discard() const { return RemoveRestart(path_); }

}  // namespace tessera::engine
