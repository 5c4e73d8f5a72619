#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/base/status.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"
#include "proto/job.pb.h"

namespace tessera {

// Where a job runs, and its limits there.
struct Machine {
  DeviceKind device = DeviceKind::kCpu;
  std::string description;  // Which device, and why.
  std::unique_ptr<ThreadPool> pool;
  std::unique_ptr<Backend> backend;  // Null when planning for a GPU that is not there.

  uint64_t host_limit = 0;
  uint64_t host_available = 0;
  uint64_t device_limit = 0;     // 0 on a CPU, or for an absent GPU of no stated size.
  uint64_t device_overhead = 0;  // What the GPU holds before the job allocates.
  bool host_limit_is_given = false;
  bool device_limit_is_given = false;
};

enum class MachineUse : uint8_t { kRun, kPlanOnly };

absl::StatusOr<Machine> OpenMachine(const pb::Job& job, MachineUse use);

}  // namespace tessera
