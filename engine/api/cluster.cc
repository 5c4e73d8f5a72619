#include "tessera/cluster.h"

#include "engine/api/callbacks.h"
#include "engine/api/internals.h"
#include "engine/comm/launcher.h"
#include "engine/comm/run_ranks.h"
#include "engine/config/same_job.h"

namespace tessera {
namespace {

absl::Status InUse() {
  return engine::BadJob("a call or a Trainer is still using the cluster; end that first");
}

}  // namespace

Cluster::State::State(std::unique_ptr<engine::ProcessLink> own_link, double seconds)
    : link(std::move(own_link)), timeout_seconds(seconds) {
  if (link == nullptr) return;
  beats.emplace([this, watch = std::make_shared<engine::PeerWatch>(*link, seconds)] {
    const std::lock_guard lock(mutex);
    if (!is_in_use && !has_left && verdict.status.ok()) watch->NoteWork();
  });
}

Cluster::State::~State() {
  if (verdict.status.ok()) Leave(0).IgnoreError();
}

absl::Status Cluster::State::Run(const char* what, double seconds, engine::FileSystem& file_system,
                                 engine::Reporter& reporter,
                                 absl::FunctionRef<absl::Status(const engine::Rank&)> body) {
  std::unique_lock lock(mutex);
  if (has_left) return engine::BadJob("this process has left the cluster");
  TESSERA_RETURN_IF_ERROR(verdict.status);
  if (std::exchange(is_in_use, true)) return InUse();
  lock.unlock();
  engine::Link* const own = link.get();
  const engine::PeerWatch::Verdict outcome =
      engine::RunRanks({&own, 1}, seconds, file_system, reporter, [&](const engine::Rank& rank) {
        TESSERA_RETURN_IF_ERROR(CheckSameText(rank, "command", what));
        return body(rank);
      });
  lock.lock();
  is_in_use = false;
  verdict = outcome;
  return outcome.status;
}

absl::Status Cluster::State::Leave(int exit_code) {
  const std::lock_guard lock(mutex);
  if (is_in_use && exit_code == 0) return InUse();
  if (link != nullptr && !std::exchange(has_left, true)) link->End(exit_code);
  return absl::OkStatus();
}

StatusOr<Cluster> Cluster::Join(double timeout_seconds, std::function<void(const Status&)> on_hang) {
  return engine::Guarded([&]() -> absl::StatusOr<Cluster> {
    if (!(timeout_seconds > 0))
      return engine::BadJob("the time-out is %g s, and must be above 0", timeout_seconds);
    const RunOptions options{.on_hang = std::move(on_hang)};
    engine::Callbacks reporter(options);
    TESSERA_ASSIGN_OR_RETURN(auto link, engine::JoinLaunchedProcesses(timeout_seconds, reporter));
    Cluster cluster;
    cluster.state_ = std::make_shared<State>(std::move(link), timeout_seconds);
    return cluster;
  });
}

StatusOr<Cluster> Cluster::JoinIfLaunchedDirectly(double timeout_seconds,
                                                  std::function<void(const Status&)> on_hang) {
  if (engine::IsLaunchedItself()) return Join(timeout_seconds, std::move(on_hang));
  Cluster alone;
  alone.state_ = std::make_shared<State>(nullptr, timeout_seconds);
  return alone;
}

int Cluster::rank() const { return state_->link != nullptr ? state_->link->rank() : 0; }
int Cluster::size() const { return state_->link != nullptr ? state_->link->ranks() : 1; }

Status Cluster::Agree(const Status& own, const char* name) {
  if (state_->link == nullptr) return own;
  return engine::Guarded([&] {
    engine::Reporter silent;
    return state_->Run(name, state_->timeout_seconds, engine::LocalFileSystem(), silent,
                       [&](const engine::Rank&) { return engine::FromPublic(own); });
  });
}

bool Cluster::should_tell_failure() const {
  const std::lock_guard lock(state_->mutex);
  return state_->verdict.is_ours_to_tell;
}

Status Cluster::Leave(int exit_code) { return engine::ToPublic(state_->Leave(exit_code)); }

}  // namespace tessera
