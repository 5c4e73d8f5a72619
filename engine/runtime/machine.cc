#include "engine/runtime/machine.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/base/text.h"
#include "engine/base/wire.h"
#include "engine/config/engine_settings.h"
#include "engine/memory/host.h"
#include "engine/spec/settings.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_plugin.h"

namespace tessera::engine {
namespace {

// The ranks of this job that share something with this one, itself included.
struct Neighbours {
  int before_on_host = 0;
  int on_host = 0;
  int on_cores = 0;
};

absl::StatusOr<Neighbours> CountNeighbours(HostCommunicator& peers) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> cores, peers.AllGather(AllowedCores()));
  Neighbours count;
  for (int rank = 0; rank < peers.ranks(); ++rank) {
    if (peers.watch().Host(rank) != peers.watch().Host(peers.rank())) continue;
    ++count.on_host;
    count.before_on_host += static_cast<int>(rank < peers.rank());
    count.on_cores += static_cast<int>(cores[rank] == cores[peers.rank()]);
  }
  return count;
}

// This rank's GPU, if each of the `ranks` has one of its own. Otherwise, on every rank, why not.
absl::StatusOr<int> ChooseGpu(const Rank& rank, int ranks, const Neighbours& neighbours) {
  HostCommunicator& peers = rank.peers;
  const absl::StatusOr<std::vector<std::string>> gpus = ListGpus();
  const bool is_launched = rank.ranks_in_process < peers.ranks();
  // A launcher may have shown each process only its own GPU.
  const int ordinal = is_launched && gpus.ok() && gpus->size() == 1 ? 0 : neighbours.before_on_host;
  const int wanted = is_launched ? ordinal + 1 : ranks;
  absl::Status status = gpus.status();
  if (gpus.ok() && std::ssize(*gpus) < wanted) {
    const int on_host = is_launched ? neighbours.on_host : ranks;
    status = absl::UnavailableError(
        absl::StrFormat("%d ranks on one host need %d GPUs, and it has %d", on_host, on_host, gpus->size()));
  }
  TESSERA_ASSIGN_OR_RETURN(
      const std::vector<std::string> choices,
      peers.AllGather(WireWriter().Status(status).Text(status.ok() ? (*gpus)[ordinal] : "").bytes()));
  std::map<std::string, int> users;
  for (int peer = 0; peer < peers.ranks(); ++peer) {
    WireReader reader(choices[peer]);
    if (absl::Status lack = reader.Status(); !lack.ok()) {
      if (!is_launched) return lack;
      return absl::UnavailableError(absl::StrFormat("%s (%s)", lack.message(), peers.watch().Name(peer)));
    }
    if (const auto [user, is_new] = users.emplace(reader.Text(), peer); !is_new) {
      return absl::UnavailableError(absl::StrFormat("%s and %s would share a GPU; start one rank for each",
                                                    peers.watch().Name(user->second),
                                                    peers.watch().Name(peer)));
    }
  }
  return ordinal;
}

absl::Status OpenGpu(const Rank& rank, const pb::Job& job, int ordinal, Machine& machine) {
  HostCommunicator& peers = rank.peers;
  constexpr std::array kPrecisions = {Precision::kTf32, Precision::kFp32, Precision::kBf16};
  const auto warn = [&reporter = rank.reporter](const std::string& cause) {
    reporter.Warn(
        {"no_cuda_graph",
         absl::StrFormat("a CUDA graph could not be recorded (%s), so kernels are launched one by one, which "
                         "is slower; `machine.cuda_graphs=false` does that from the start",
                         cause)});
  };
  TESSERA_ASSIGN_OR_RETURN(
      machine.backend,
      CreateCudaBackend(ordinal, kPrecisions.at(job.precision() - pb::Job::TF32),
                        {job.machine().cuda_graphs(), warn, job.machine().gradient_epilogues()}));
  if (peers.ranks() == 1) return absl::OkStatus();
  TESSERA_ASSIGN_OR_RETURN(machine.nccl, ConnectGpus(peers, *machine.backend, ordinal));
  return absl::OkStatus();
}

absl::Status SetDeviceLimit(const pb::Machine& settings, Machine& machine) {
  RankLimits& own = machine.limits;
  const std::optional<double> fraction = ParseFraction(settings.device_memory());
  for (const std::string& share : settings.beside()) own.beside_bytes += ParseShares(share).value_or(0);
  own.device_limit_is_given = settings.has_device_memory() || own.beside_bytes > 0;
  own.gpu_is_measured = machine.backend != nullptr;
  own.device_cache = ParseBytes(settings.device_cache()).value_or(0);
  own.device_overhead = kCudaContextBytes;
  own.gpu_bytes = ParseBytes(settings.device_memory()).value_or(0);
  uint64_t available = UINT64_MAX;
  if (own.gpu_is_measured) {
    TESSERA_ASSIGN_OR_RETURN(const DeviceMemory memory, machine.backend->MeasureMemory());
    available = memory.free + memory.held;
    own.device_overhead = memory.held;
    own.gpu_bytes = memory.total;
  } else if (fraction) {
    return BadJob("`machine.device_memory=%s` is a fraction of a GPU that is not here; give a size",
                  settings.device_memory());
  } else if (!settings.has_device_memory()) {
    if (own.beside_bytes == 0) return absl::OkStatus();
    return BadJob(
        "`machine.beside` needs the size of the GPU, which is not here; give it as `machine.device_memory`");
  }

  const uint64_t shared = fraction ? static_cast<uint64_t>(*fraction * static_cast<double>(own.gpu_bytes))
                                   : ParseBytes(settings.device_memory()).value_or(own.gpu_bytes);
  if (own.beside_bytes >= shared) {
    return DoesNotFit(
        "the others (`machine.beside`) hold %s, which leaves nothing of the %s that they share with this job "
        "(%s)",
        FormatBytes(own.beside_bytes), FormatBytes(shared),
        settings.has_device_memory() ? "`machine.device_memory`" : "the whole GPU");
  }
  own.device_limit = shared - own.beside_bytes;
  if (!settings.has_device_memory()) own.device_limit = std::min(own.device_limit, available);
  if (own.device_limit <= available) return absl::OkStatus();
  return DoesNotFit(
      "`machine.device_memory` asks for %s, but only %s of the GPU's %s are free; ask for less, or free the "
      "GPU",
      FormatBytes(own.device_limit), FormatBytes(available), FormatBytes(own.gpu_bytes));
}

absl::Status ChooseDevice(const Rank& rank, const pb::Job& job, MachineUse use, const Neighbours& neighbours,
                          Machine& machine) {
  const pb::Machine& settings = job.machine();
  const bool insists = settings.device() == pb::Machine::CUDA;
  const bool may_be_absent = insists && use == MachineUse::kPlanOnly;
  // A plan with a stated size is for a GPU of that size, whichever one is here.
  const bool is_described = may_be_absent && rank.peers.ranks() == 1 && settings.has_device_memory() &&
                            !ParseFraction(settings.device_memory());
  absl::Status gpu = absl::UnavailableError("");
  if (settings.device() != pb::Machine::CPU && !is_described) {
    const absl::StatusOr<int> ordinal = ChooseGpu(rank, settings.ranks(), neighbours);
    gpu = ordinal.ok() ? OpenGpu(rank, job, *ordinal, machine) : ordinal.status();
    // The other ranks have gone on to use theirs.
    if (ordinal.ok() && rank.peers.ranks() > 1) TESSERA_RETURN_IF_ERROR(gpu);
  }
  if (gpu.ok() || may_be_absent) {
    machine.device = DeviceKind::kCuda;
    machine.description = !gpu.ok() ? "cuda (planned without a GPU)"
                                    : absl::StrFormat("cuda (%s)%s", machine.backend->Describe(),
                                                      insists ? "" : ", since there is a GPU");
    return SetDeviceLimit(settings, machine);
  }
  if (insists)
    return RunFailure("`machine.device=cuda`: %s. `machine.device=cpu` runs without a GPU", gpu.message());
  machine.backend = CreateCpuBackend(*machine.pool);
  machine.description = absl::StrFormat("cpu (%s)", machine.backend->Describe());
  if (settings.device() == pb::Machine::AUTO) {
    absl::StrAppendFormat(&machine.description, ", since %s", gpu.message());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> ConnectGpus(HostCommunicator& peers, Backend& backend,
                                                          int ordinal) {
  return CreateNcclCommunicator(backend, {peers.rank(), peers.ranks(), ordinal,
                                          [&peers](const std::string& text) { return peers.Broadcast(text); },
                                          [&peers](Poll done) { return peers.watch().WaitUntil(done); }});
}

absl::StatusOr<Machine> OpenMachine(const Rank& rank, const pb::Job& job, MachineUse use) {
  const pb::Machine& settings = job.machine();
  TESSERA_ASSIGN_OR_RETURN(const Neighbours neighbours, CountNeighbours(rank.peers));
  const bool is_launched = rank.ranks_in_process < rank.peers.ranks();
  const int threads = settings.has_threads() ? settings.threads()
                                             : AvailableCores() / (is_launched ? neighbours.on_cores : 1);
  Machine machine;
  RankLimits& own = machine.limits;
  own.threads = std::max(1, threads / (is_launched ? 1 : settings.ranks()));
  machine.pool = std::make_unique<ThreadPool>(own.threads);
  TESSERA_RETURN_IF_ERROR(ChooseDevice(rank, job, use, neighbours, machine));
  const uint64_t available = AvailableHostBytes();
  const uint64_t others = rank.is_guest ? std::min(available, ResidentBytes()) : 0;
  own.host_available = (available - others) / (is_launched ? neighbours.on_host : 1);
  own.host_cache = ParseBytes(settings.host_cache()).value_or(0);
  // A job that saves will have a directory by the time it runs, and scoring reads the saved model instead.
  own.may_spill =
      !SpillDirectory(job).empty() || (!settings.has_spill_dir() && job.job_dir().empty() && SavesModel(job));
  own.may_cache = own.may_spill || (machine.device != DeviceKind::kCpu && settings.spill_dir() != "none");
  if (own.host_cache > 0 && !own.may_spill) {
    return BadJob(
        "machine.host_cache is a cache over a file, which needs `machine.spill_dir`, or `job_dir` on a local "
        "disk");
  }
  own.host_limit_is_given = settings.has_host_memory();
  own.host_limit = ParseBytes(settings.host_memory()).value_or(own.host_available);
  return machine;
}

}  // namespace tessera::engine
