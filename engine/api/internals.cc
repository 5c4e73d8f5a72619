#include "engine/api/internals.h"

#include "engine/api/callbacks.h"
#include "engine/comm/run_ranks.h"
#include "engine/io/frame/frame_data.h"
#include "engine/io/store_file_system.h"
#include "engine/spec/field_checks.h"

namespace tessera::engine {

absl::Status RunJob(const char* what, pb::Job job, RankUse use, const RunOptions& options,
                    absl::FunctionRef<absl::Status(const Rank&, const pb::Job&)> body) {
  Frames frames;
  for (const auto& [name, frame] : options.frames) frames[name] = Internals::DataOf(frame);
  const std::unique_ptr<FileSystem> files = OpenFileSystem(job.machine().timeout());
  const std::unique_ptr<FileSystem> file_system = WithFrames(*files, std::move(frames));
  Callbacks reporter(options);
  const auto run = [&](Rank rank) {
    rank.is_guest = !options.limits_whole_process;
    return body(rank, job);
  };
  const absl::Status validity = ValidateRanks(job.machine());
  auto* const cluster = Internals::ClusterOf(options);
  if (cluster == nullptr) {
    TESSERA_RETURN_IF_ERROR(validity);
    return RunRanksAsThreads(use == RankUse::kAll ? job.machine().ranks() : 1, job.machine().timeout(),
                             *file_system, reporter, run);
  }
  // Even a mistake in the job goes through the ranks, so that all of them end with it.
  const double timeout = validity.ok() ? job.machine().timeout() : cluster->timeout_seconds;
  return cluster->Run(what, timeout, *file_system, reporter, [&](const Rank& rank) {
    TESSERA_RETURN_IF_ERROR(validity);
    if (job.machine().has_ranks() && job.machine().ranks() != rank.peers.ranks()) {
      return BadJob(
          "`machine.ranks` is %d, but the launcher started %d processes, each of which is one rank; leave it "
          "out",
          job.machine().ranks(), rank.peers.ranks());
    }
    job.mutable_machine()->set_ranks(rank.peers.ranks());
    return run(rank);
  });
}

tessera::Metrics PublicMetrics(const Metrics& metrics) {
  return {metrics.rows, metrics.bad_rows,         metrics.auc,    metrics.log_loss, metrics.accuracy,
          metrics.rmse, DescribeMetrics(metrics), ToJson(metrics)};
}

Plan PublicPlan(const PlanReport& plan) {
  const std::string text = DescribePlan(plan);
  return {ToPublic(CheckFits(plan)), plan.host.planned, plan.gpu.planned, text, ToJson(plan),
          FieldsNamedIn(text)};
}

}  // namespace tessera::engine
