#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "tools/tune/gpu_survey.h"
#include "tools/tune/memory_pool.h"
#include "tools/tune/trial_output.h"

namespace tessera::engine {

// Admits a search's processes within its limits. A trial is planned as if it had all the memory, and
// then runs within a share of the size that it planned.
//
// Under a launcher only a plan can see the hosts, so the first tells how much there is. The limits are then
// for each process, and every trial is taken to land on the same hosts and GPUs.
class Admission {
 public:
  Admission(pb::Machine limits, int parallel_trials, bool is_launched)
      : limits_(std::move(limits)), parallel_trials_(parallel_trials), is_launched_(is_launched) {}

  // Measures the host, and keeps `own_bytes` of it for this process. It may fork, so no thread may run yet.
  absl::Status Open(uint64_t own_bytes, bool may_use_gpus);

  // Gives a trial's machine its device, its threads and the limits to plan with. An error of kind DoesNotFit
  // is about this trial alone.
  absl::Status PreparePlan(pb::Machine& machine, bool is_idle, Reporter& reporter);
  // For the process that plans; nothing if that is not free.
  std::optional<MemoryPool::Share> TakeForPlan(bool is_idle);
  void NotePlanPeak(uint64_t bytes) { plan_bytes_ = std::max(plan_bytes_, bytes + bytes / 8); }
  // Whether a plan, or its failure, may owe something to the trials that ran meanwhile.
  bool WasCrowded(const std::optional<TrialPlan>& plan) const;
  void Learn(const TrialPlan& plan);

  // A share for the trial, which `machine` is then limited to; nothing if it is not free.
  std::optional<MemoryPool::Share> Take(const TrialPlan& plan, bool takes_all, pb::Machine& machine);
  void GiveBack(const MemoryPool::Share& share) { pool_.GiveBack(share); }
  // For CUDA_VISIBLE_DEVICES; empty if the launcher decides, or there are none.
  std::string GpuNames(const MemoryPool::Share& share) const;

  // For the trials. 0 while it is not known.
  uint64_t host_bytes() const { return host_bytes_; }
  uint64_t own_bytes() const { return own_bytes_; }

 private:
  absl::Status FindGpus(Reporter& reporter);
  // What `count` GPUs can each give.
  uint64_t DeviceBytes(int count) const;

  const pb::Machine limits_;
  const int parallel_trials_;
  const bool is_launched_;
  MemoryPool pool_;
  uint64_t host_bytes_ = 0;
  uint64_t own_bytes_ = 0;
  uint64_t plan_bytes_ = 0;
  std::optional<GpuSurvey> surveyor_;
  std::optional<absl::Status> survey_;
  std::vector<std::string> gpu_names_;
  std::vector<uint64_t> gpu_bytes_;
};

}  // namespace tessera::engine
