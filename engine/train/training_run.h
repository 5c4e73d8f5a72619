#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "engine/base/reason.h"
#include "engine/base/warning_log.h"
#include "engine/config/resolve.h"
#include "engine/monitor/report.h"
#include "engine/train/schedule.h"
#include "engine/train/training_directory.h"

namespace tessera::engine {

// What the ranks have agreed on after a step. Whatever acts on one clears it.
struct Signals {
  bool stop = false;
  bool save = false;
  bool log = false;
};

// One rank's run of a training job, on files or on a caller's examples: what its steps, evaluations, saves
// and reports share. Its owner resolves and plans the job between Open and Start.
struct TrainingRun {
  // The references must outlive it.
  TrainingRun(const Rank& outer, const pb::Job& given_job)
      : warnings(outer.reporter),
        rank{outer.peers, outer.file_system, warnings, outer.ranks_in_process, outer.is_guest},
        given(given_job) {}

  const pb::Job& job() const { return resolved.job; }

  absl::Status Open(bool restart) {
    TESSERA_RETURN_IF_ERROR(directory.Open(restart));
    warnings.Recall(directory.EarlierWarnings());
    return absl::OkStatus();
  }

  absl::Status Start() {
    TESSERA_RETURN_IF_ERROR(CheckFits(summary.plan));
    TESSERA_RETURN_IF_ERROR(directory.Claim());
    const int own = rank.peers.rank();
    const RankLimits& limits = session->limits();
    // Its writes must not count as the rank's signs of life.
    heartbeat.emplace(
        rank.file_system.base(), given.job_dir(),
        Heartbeat::Owner{own, rank.peers.ranks(), rank.peers.watch().Host(own), limits.host_limit,
                         limits.host_limit_is_given, summary.plan.host.planned});
    TESSERA_RETURN_IF_ERROR(session->Start());
    TESSERA_RETURN_IF_ERROR(directory.Load(*session, *heartbeat));
    summary.steps = summary.resumed_from = directory.manifest().step();
    summary.train_rows = directory.manifest().training().rows();
    summary.bad_rows = directory.manifest().training().position().bad_rows();
    return absl::OkStatus();
  }

  // Completes the summary, and leaves it in the directory with the report if this rank `records`.
  absl::Status Finish(const absl::Status& outcome, bool records) {
    if (!outcome.ok()) summary.status = Summary::Status::kFailed;
    summary.error = warnings.Reword(std::string(outcome.message()));
    summary.has_diverged = ReasonOf(outcome) == Reason::kDiverged;
    summary.warnings = warnings.warnings();
    if (session != nullptr) {
      summary.threads = session->limits().threads;
      for (const RankUsage& each :
           summary.usage.empty() ? std::vector{session->MeasurePeaks()} : summary.usage) {
        summary.plan.host.peak = std::max(summary.plan.host.peak, each.host_peak);
        summary.plan.gpu.peak = std::max(summary.plan.gpu.peak, each.device_peak);
      }
    }
    if (!records) return absl::OkStatus();
    return directory.Record(summary, ReportPage(directory.has_claimed() ? job() : given, summary, log));
  }

  WarningLog warnings;
  const Rank rank;
  const pb::Job& given;
  TrainingDirectory directory{rank, given};
  ResolvedJob resolved;
  std::unique_ptr<Session> session;
  std::optional<Heartbeat> heartbeat;
  MetricsLog log{warnings};
  Summary summary;
  Signals due;

  // Only for a job on files.
  pb::TrainingState origin;  // What its checkpoints say of where it came from.
  std::optional<Schedule::Length> refit_length;
  Session::Input* train = nullptr;
  Session::Input* holdout = nullptr;
  Session::Input* eval = nullptr;
  RankUsage usage;  // What this rank did for training.
};

}  // namespace tessera::engine
