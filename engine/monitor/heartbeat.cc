#include "engine/monitor/heartbeat.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "engine/base/stopwatch.h"
#include "engine/memory/host.h"
#include "engine/monitor/job_files.h"

namespace tessera::engine {

Heartbeat::Heartbeat(FileSystem& file_system, const std::string& job_directory, Owner owner)
    : file_system_(file_system), path_(HeartbeatPath(job_directory, owner.rank)), owner_(std::move(owner)) {
  if (job_directory.empty()) return;
  Tick();
  watchdog_.emplace([this] { Tick(); });
}

void Heartbeat::SetPhase(const char* phase) {
  const std::lock_guard lock(mutex_);
  phase_ = phase;
}

void Heartbeat::SetProgress(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  progress_ = progress;
}

void Heartbeat::Tick() {
  std::unique_lock lock(mutex_);
  const char* const phase = phase_;
  const Progress progress = progress_;
  lock.unlock();
  const uint64_t resident = ResidentBytes();
  const auto seconds = [](int64_t ticks) { return static_cast<double>(ticks) * Watchdog::kSecondsPerTick; };
  const int64_t tick = ticks_++;
  const bool has_news = phase != written_phase_ || resident >= written_bytes_ + written_bytes_ / 32;
  const bool is_stored = IsUrl(path_);
  const bool is_due = is_stored ? tick == 0 || pace_.TakeTurn(seconds(tick), has_news)
                                : has_news || seconds(tick - written_tick_) >= 1;
  if (!is_due) return;
  written_tick_ = tick;
  written_phase_ = phase;
  written_bytes_ = resident;

  const nlohmann::ordered_json json = {
      {"rank", owner_.rank},
      {"ranks", owner_.ranks},
      {"host", owner_.host},
      {"pid", getpid()},
      {"time", WallTime()},
      {"seconds_to_next", is_stored ? HeartbeatPace::PauseAt(seconds(tick)) : 1},
      {"phase", phase},
      {"step", progress.step},
      {"fraction", progress.fraction},
      {"loss", progress.loss},
      {"rows_per_second", progress.rows_per_second},
      {"seconds_left", progress.seconds_left},
      {"memory",
       {{"resident", resident},
        {"planned", owner_.planned},
        {"limit", owner_.limit},
        {"limit_is_given", owner_.limit_is_given},
        {"available", AvailableHostBytes()}}},
      {"boot", BootId()},
      {"out_of_memory_kills", OutOfMemoryKills()}};
  const absl::StatusOr<std::unique_ptr<WritableFile>> file = file_system_.Create(path_);
  if (file.ok() &&
      (*file)->Append(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n").ok()) {
    (*file)->Publish().IgnoreError();
  }
}

}  // namespace tessera::engine
