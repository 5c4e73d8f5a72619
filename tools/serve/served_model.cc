#include "tools/serve/served_model.h"

#include <sys/stat.h>

#include <algorithm>

#include "engine/base/heap.h"
#include "engine/base/text.h"
#include "engine/checkpoint/export_file.h"
#include "engine/checkpoint/manifest.h"
#include "engine/io/store_file_system.h"
#include "engine/spec/public_status.h"

namespace tessera::engine::serve {
namespace {

constexpr std::chrono::seconds kBetweenLooksAtAStore(5);
constexpr std::chrono::seconds kFirstPause(1);
constexpr std::chrono::seconds kLongestPause(60);

// Changes whenever the file is replaced. FileInfo has whole seconds, in which a disk can see several saves.
std::string StampOfFile(FileSystem& file_system, const std::string& path) {
  if (IsUrl(path)) {
    const FileInfo info = file_system.Stat(path).value_or(FileInfo());
    return info.kind == FileInfo::Kind::kFile ? absl::StrFormat("%d %d", info.size, info.modified) : "";
  }
  struct stat file{};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return "";
  return absl::StrFormat("%d %d %d %d.%d", file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
                         file.st_ctim.tv_nsec);
}

// A manifest commits a checkpoint, and an export is read from one file.
std::string StampOfModel(FileSystem& file_system, const std::string& path) {
  for (const std::string& file : {ManifestPath(path), JoinPath(path, kExportWeightsName), path}) {
    if (std::string stamp = StampOfFile(file_system, file); !stamp.empty()) return stamp;
  }
  return "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Open(const std::string& path,
                                                               const ModelOptions& options,
                                                               Reporter& reporter) {
  std::unique_ptr<FileSystem> file_system = OpenFileSystem(kBetweenLooksAtAStore.count());
  std::string stamp = StampOfModel(*file_system, path);
  TESSERA_ASSIGN_OR_RETURN(Model model, FromPublic(Model::Open(path, options)));
  TESSERA_RETURN_IF_ERROR(FromPublic(model.WaitUntilLoaded()));
  return std::unique_ptr<ServedModel>(
      new ServedModel(path, std::move(file_system), std::move(stamp), std::move(model), reporter));
}

ServedModel::ServedModel(std::string path, std::unique_ptr<FileSystem> file_system, std::string stamp,
                         Model model, Reporter& reporter)
    : path_(std::move(path)),
      file_system_(std::move(file_system)),
      reporter_(reporter),
      model_(std::move(model)),
      contract_(model_.Info()),
      stamp_(std::move(stamp)) {
  for (int i = 0; i < std::ssize(contract_.columns); ++i) places_[contract_.columns[i]] = i;
  TakeInfo();
}

void ServedModel::TakeInfo() {
  const ModelInfo info = model_.Info();
  step_ = info.step;
  reads_from_disk_ = info.tables_on_disk > 0;
  reporter_.Note({"serving", absl::StrFormat("Serving %s, of step %s, in %s", path_, FormatCount(info.step),
                                             FormatBytes(info.memory_bytes))});
  if (!info.is_finished)
    reporter_.Warn(
        {"unfinished_model", "the training of " + path_ + " has not finished, and this is its model so far"});
  if (info.tables_on_disk > 0) {
    reporter_.Warn({"tables_on_disk",
                    absl::StrFormat("%d tables are read from disk, which is slower; raise --model-memory",
                                    info.tables_on_disk)});
  }
}

absl::Status ServedModel::Swap(std::string stamp) {
  const bool is_retry = std::exchange(stamp_, std::move(stamp)) == stamp_ && !failure_.ok();
  const absl::Status before = std::exchange(failure_, FromPublic(model_.Reload(path_)));
  TrimHeap();
  if (failure_.ok()) {
    TakeInfo();
    ++reloads_;
    return failure_;
  }
  ++failed_reloads_;
  // A copy may bring the manifest before the files that it names, so a failure is not final.
  pause_ = is_retry ? std::min(2 * pause_, kLongestPause) : kFirstPause;
  next_try_ = Clock::now() + pause_;
  if (failure_ != before) {
    reporter_.Warn({"reload_failed", absl::StrFormat("the model of step %s stays: %s", FormatCount(step_),
                                                     failure_.message())});
  }
  return failure_;
}

absl::Status ServedModel::Reload() {
  const std::lock_guard lock(mutex_);
  return Swap(StampOfModel(*file_system_, path_));
}

void ServedModel::ReloadIfChanged() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (now < next_look_) return;
  if (IsUrl(path_)) next_look_ = now + kBetweenLooksAtAStore;
  std::string stamp = StampOfModel(*file_system_, path_);
  if (stamp != stamp_ || (!failure_.ok() && now >= next_try_))
    Swap(std::move(stamp)).IgnoreError();  // It warns.
}

}  // namespace tessera::engine::serve
