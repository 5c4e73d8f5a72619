#include <algorithm>

#include "engine/api/check/checks.h"
#include "engine/comm/run_ranks.h"
#include "engine/memory/memory_plan.h"
#include "engine/runtime/machine.h"
#include "kernels/cuda_plugin.h"

namespace tessera::engine {
namespace {

constexpr size_t kMostFloats = 300007;

// Small integers, whose sums are exact in any order.
float Sent(int rank, size_t place) { return static_cast<float>((place * 7 + rank * 131) % 1009); }

class Collectives {
 public:
  Collectives(HostCommunicator& peers, Backend& backend)
      : peers_(peers), backend_(backend), plan_(backend.kind()) {}

  absl::Status Allocate() {
    plan_.OnBoth({"messages"}, kMostFloats, sent_);
    plan_.OnBoth({"messages"}, kMostFloats, received_);
    plan_.OnDevice({"messages"}, Communicator::ScratchFloats(kMostFloats, peers_.ranks()), scratch_);
    return plan_.Allocate(backend_);
  }

  absl::StatusOr<Deviation> Run(Communicator& devices) {
    for (const size_t floats : {static_cast<size_t>(peers_.ranks()), size_t{4099}, kMostFloats}) {
      TESSERA_RETURN_IF_ERROR(Exchange(devices, floats / peers_.ranks()));
      for (const bool in_rank_order : {false, true}) {
        devices.SetScratch(in_rank_order ? scratch_ : std::span<float>());
        TESSERA_RETURN_IF_ERROR(AllReduce(devices, floats));
      }
    }
    return DeviationOf(got_, expected_);
  }

 private:
  void Upload() {
    for (size_t i = 0; i < kMostFloats; ++i) sent_.host[i] = Sent(peers_.rank(), i);
    sent_.Upload(backend_, Stream::kCompute, kMostFloats);
  }

  absl::Status Collect(Communicator& devices, const Mirrored<float>& values, size_t floats) {
    TESSERA_RETURN_IF_ERROR(devices.Join());
    values.Download(backend_, Stream::kCompute, floats);
    TESSERA_RETURN_IF_ERROR(backend_.Finish());
    got_.insert(got_.end(), values.host.data(), values.host.data() + floats);
    return absl::OkStatus();
  }

  absl::Status Exchange(Communicator& devices, size_t floats) {
    Upload();
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < peers_.ranks(); ++peer) {
      sends.push_back(Message::Of(peer, sent_.device.subspan(peer * floats, floats)));
      receives.push_back(Message::Of(peer, received_.device.subspan(peer * floats, floats)));
      for (size_t i = 0; i < floats; ++i) expected_.push_back(Sent(peer, peers_.rank() * floats + i));
    }
    devices.Exchange(sends, receives);
    return Collect(devices, received_, floats * peers_.ranks());
  }

  absl::Status AllReduce(Communicator& devices, size_t floats) {
    Upload();
    for (size_t i = 0; i < floats; ++i) {
      float& sum = expected_.emplace_back();
      for (int peer = 0; peer < peers_.ranks(); ++peer) sum += Sent(peer, i);
    }
    devices.AllReduce(sent_.device.first(floats));
    return Collect(devices, sent_, floats);
  }

  HostCommunicator& peers_;
  Backend& backend_;
  Mirrored<float> sent_;
  Mirrored<float> received_;
  std::span<float> scratch_;
  MemoryPlan plan_;
  std::vector<float> got_;
  std::vector<float> expected_;
};

absl::StatusOr<Deviation> CheckOnRank(HostCommunicator& peers, Findings::Gpu& gpu) {
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                           CreateCudaBackend(peers.rank(), Precision::kFp32));
  Collectives collectives(peers, *backend);
  // Allocating can wait for NCCL's kernels on the other GPUs.
  TESSERA_RETURN_IF_ERROR(peers.Agree(collectives.Allocate()));
  TESSERA_ASSIGN_OR_RETURN(const DeviceMemory before, backend->MeasureMemory());
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Communicator> nccl,
                           ConnectGpus(peers, *backend, peers.rank()));
  TESSERA_RETURN_IF_ERROR(peers.Agree(absl::OkStatus()));  // So can freeing, which connecting ends with.
  TESSERA_ASSIGN_OR_RETURN(const Deviation deviation, peers.Agree(collectives.Run(*nccl)));
  TESSERA_ASSIGN_OR_RETURN(const DeviceMemory after, backend->MeasureMemory());
  gpu.nccl_bytes = after.held - std::min(after.held, before.held);
  return deviation;
}

}  // namespace

absl::StatusOr<Deviation> CheckCollectives(std::vector<Findings::Gpu>& gpus, double timeout_seconds,
                                           Reporter& reporter) {
  std::vector<double> sizes(gpus.size());
  TESSERA_RETURN_IF_ERROR(RunRanksAsThreads(
      std::ssize(gpus), timeout_seconds, LocalFileSystem(), reporter, [&](const Rank& rank) {
        TESSERA_ASSIGN_OR_RETURN(const Deviation own, CheckOnRank(rank.peers, gpus[rank.peers.rank()]));
        sizes[rank.peers.rank()] = own.size;
        return absl::OkStatus();
      }));
  return DeviationOf(sizes, std::vector<double>(sizes.size()));
}

}  // namespace tessera::engine
