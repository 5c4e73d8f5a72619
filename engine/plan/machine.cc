#include "engine/plan/machine.h"

#include "engine/base/text.h"
#include "engine/job/settings.h"
#include "engine/plan/host.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_plugin.h"

namespace tessera {
namespace {

absl::Status SetDeviceLimit(const pb::Machine& settings, Machine& machine) {
  const std::optional<double> fraction = ParseFraction(settings.device_memory());
  machine.device_limit_is_given = settings.has_device_memory();
  if (machine.backend == nullptr) {
    if (fraction) {
      return BadJob("--device-memory %s is a fraction of a GPU that is not here; give a size",
                    settings.device_memory());
    }
    machine.device_limit = ParseBytes(settings.device_memory()).value_or(0);
    machine.device_overhead = kCudaContextBytes;
    return absl::OkStatus();
  }
  TESSERA_ASSIGN_OR_RETURN(const DeviceMemory memory, machine.backend->MeasureMemory());
  const uint64_t available = memory.free + memory.held;
  machine.device_overhead = memory.held;
  machine.device_limit = fraction ? static_cast<uint64_t>(*fraction * static_cast<double>(memory.total))
                                  : ParseBytes(settings.device_memory()).value_or(available);
  if (machine.device_limit <= available) return absl::OkStatus();
  return DoesNotFit(
      "--device-memory asks for %s, but only %s of the GPU's %s are free; ask for less, or free the GPU",
      FormatBytes(machine.device_limit), FormatBytes(available), FormatBytes(memory.total));
}

absl::Status ChooseDevice(const pb::Job& job, MachineUse use, Machine& machine) {
  const pb::Machine& settings = job.machine();
  const bool insists = settings.device() == pb::Machine::CUDA;
  const bool may_be_absent = insists && use == MachineUse::kPlanOnly;
  absl::StatusOr<std::unique_ptr<Backend>> gpu = absl::UnavailableError("");
  // A plan with a stated size is for a GPU of that size, whichever one is here.
  const bool is_described =
      may_be_absent && settings.has_device_memory() && !ParseFraction(settings.device_memory());
  if (settings.device() != pb::Machine::CPU && !is_described) {
    gpu = CreateCudaBackend(0, job.precision() == pb::Job::FP32 ? Precision::kFp32 : Precision::kTf32);
  }
  if (gpu.ok() || may_be_absent) {
    machine.device = DeviceKind::kCuda;
    if (gpu.ok()) machine.backend = *std::move(gpu);
    machine.description = machine.backend == nullptr
                              ? "cuda (planned without a GPU)"
                              : absl::StrFormat("cuda (%s)%s", machine.backend->Describe(),
                                                insists ? "" : ", since there is a GPU");
    return SetDeviceLimit(settings, machine);
  }
  if (insists) {
    return RunFailure("--device cuda: %s. --device cpu runs without a GPU", gpu.status().message());
  }
  machine.backend = CreateCpuBackend(*machine.pool);
  machine.description = absl::StrFormat("cpu (%s)", machine.backend->Describe());
  if (settings.device() == pb::Machine::AUTO) {
    absl::StrAppendFormat(&machine.description, ", since %s", gpu.status().message());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Machine> OpenMachine(const pb::Job& job, MachineUse use) {
  const pb::Machine& settings = job.machine();
  Machine machine;
  machine.pool = std::make_unique<ThreadPool>(settings.has_threads() ? settings.threads() : AvailableCores());
  TESSERA_RETURN_IF_ERROR(ChooseDevice(job, use, machine));
  machine.host_available = AvailableHostBytes();
  machine.host_limit_is_given = settings.has_host_memory();
  machine.host_limit = ParseBytes(settings.host_memory()).value_or(machine.host_available);
  return machine;
}

}  // namespace tessera
