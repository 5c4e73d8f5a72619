// What the API's sources share.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/base/watchdog.h"
#include "engine/comm/rank.h"
#include "engine/monitor/summary.h"
#include "engine/spec/public_status.h"
#include "proto/job.pb.h"
#include "tessera/run.h"

namespace tessera {
namespace engine {
class FrameData;
}  // namespace engine

struct Cluster::State {
  State(std::unique_ptr<engine::ProcessLink> own_link, double seconds);
  ~State();

  // Runs `body` as this process's rank. `what` names the call, which all processes must be in.
  absl::Status Run(const char* what, double seconds, engine::FileSystem& file_system,
                   engine::Reporter& reporter, absl::FunctionRef<absl::Status(const engine::Rank&)> body);
  absl::Status Leave(int exit_code);

  const std::unique_ptr<engine::ProcessLink> link;  // Null alone.
  const double timeout_seconds;

  std::mutex mutex;
  bool is_in_use = false;
  bool has_left = false;
  engine::PeerWatch::Verdict verdict;
  std::optional<engine::Watchdog> beats;  // Tells the others, between calls, that this process lives.
};

struct Internals {
  static const pb::Job& FieldsOf(const Job& job);
  static Job JobOf(pb::Job fields);
  static const std::shared_ptr<const engine::FrameData>& DataOf(const Frame& frame);
  // Null unless the options name a cluster of several processes.
  static Cluster::State* ClusterOf(const RunOptions& options) {
    return options.cluster != nullptr && options.cluster->size() > 1 ? options.cluster->state_.get()
                                                                     : nullptr;
  }
};

namespace engine {

// Whether a lone process starts as many ranks as the job names, or one that plans for all.
enum class RankUse : uint8_t { kAll, kOne };

// Runs `body` on each of this process's ranks, with the job as the launcher has completed it. `what` names
// the call, which all processes must be in.
absl::Status RunJob(const char* what, pb::Job job, RankUse use, const RunOptions& options,
                    absl::FunctionRef<absl::Status(const Rank&, const pb::Job&)> body);

tessera::Metrics PublicMetrics(const Metrics& metrics);
Plan PublicPlan(const PlanReport& plan);

}  // namespace engine
}  // namespace tessera
