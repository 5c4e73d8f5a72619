// The NCCL plug-in: one communicator on one stream, so that all ranks run their operations in one order. No
// call blocks, since NCCL has no time-out of its own.
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/cuda/gpu_backend.h"
#include "kernels/cuda/kernel_list.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda_plugin.h"

namespace tessera {
namespace {

constexpr size_t kWarmUpFloats = size_t{2} << 20;

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(GpuBackend& backend, NcclOptions options)
      : backend_(backend), options_(std::move(options)) {}

  ~NcclCommunicator() override {
    if (communicator_ != nullptr) {
      // Aborting is the only way to end kernels that wait for a lost rank.
      const bool is_idle = Join().ok() && backend_.Finish().ok() && Settle(ncclCommFinalize(communicator_));
      is_idle ? ncclCommDestroy(communicator_) : ncclCommAbort(communicator_);
    }
    backend_.WaitThrough(nullptr);
    backend_.On(Stream::kCompute);
    if (event_ != nullptr) cudaEventDestroy(event_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  absl::Status Connect() {
    // Before any rank can have launched a kernel, for which an allocation might wait.
    const absl::StatusOr<Allocation> memory = backend_.AllocateDevice(kWarmUpFloats * sizeof(float), true);
    if (!memory.ok()) return memory.status();
    ncclUniqueId id{};
    if (!Check(cuda::LoadListedKernels())) return failure_;
    if (options_.rank == 0 && !Check(ncclGetUniqueId(&id))) return failure_;
    const absl::StatusOr<std::string> shared = options_.broadcast({id.internal, sizeof(id.internal)});
    if (!shared.ok()) return shared.status();
    std::memcpy(id.internal, shared->data(), sizeof(id.internal));

    backend_.On(Stream::kCompute);
    int most_urgent = 0;  // Its kernels are small, and other GPUs wait for them.
    if (!Check(cudaDeviceGetStreamPriorityRange(nullptr, &most_urgent)) ||
        !Check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, most_urgent)) ||
        !Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming))) {
      return failure_;
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    if (Settle(ncclCommInitRankConfig(&communicator_, options_.ranks, id, options_.rank, &config))) {
      backend_.WaitThrough([this](Poll done) { return Wait(done); });
      const std::span floats(static_cast<float*>(memory->get()), kWarmUpFloats);
      WarmUp(floats, floats);
      if (Join().ok()) failure_.Update(backend_.Finish());
    }
    // Freeing would wait for the kernels that an abort has yet to end.
    if (!failure_.ok() && communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
    return failure_;
  }

  void Exchange(std::span<const Message> sends, std::span<const Message> receives) override {
    if (Follow(Stream::kCompute)) SendAndReceive(sends, receives);
  }

  absl::Status ExchangeKeys(std::span<const Message> sends, std::span<const Message> receives) override {
    if (Follow(Stream::kKeys)) SendAndReceive(sends, receives);
    return HoldBack(Stream::kKeys);
  }

  void AllReduce(std::span<float> values) override {
    if (values.empty() || !Follow(Stream::kCompute)) return;
    ForEachPiece(values, [this](std::span<float> piece) {
      if (!scratch_.empty()) {
        ReduceInRankOrder(piece);
      } else if (failure_.ok()) {
        Settle(ncclAllReduce(piece.data(), piece.data(), piece.size(), ncclFloat, ncclSum, communicator_,
                             stream_));
      }
    });
  }

  absl::Status Join() override { return HoldBack(Stream::kCompute); }

  void SetScratch(std::span<float> scratch) override { scratch_ = scratch; }

  // Its algorithms and protocols each serve a range of sizes that is wider than these steps.
  void WarmUp(std::span<float> reduced, std::span<float> exchanged) override {
    constexpr size_t kMostFloats = kMaxMessageBytes / sizeof(float);
    for (size_t floats = std::min(reduced.size(), kMostFloats); floats > 0; floats /= 4)
      AllReduce(reduced.first(floats));
    for (size_t floats = std::min(exchanged.size(), kMostFloats); floats > 0; floats /= 4)
      ExchangeWithAll(exchanged.first(floats), exchanged);
  }

 private:
  bool Follow(Stream stream) {
    return failure_.ok() && Check(cudaEventRecord(event_, backend_.On(stream))) &&
           Check(cudaStreamWaitEvent(stream_, event_, 0));
  }

  absl::Status HoldBack(Stream stream) {
    cudaStream_t held = backend_.On(stream);
    if (failure_.ok() && Check(cudaEventRecord(event_, stream_))) Check(cudaStreamWaitEvent(held, event_, 0));
    return failure_;
  }

  void SendAndReceive(std::span<const Message> sends, std::span<const Message> receives) {
    const auto is_empty = [](const Message& message) { return message.bytes.empty(); };
    if (std::all_of(sends.begin(), sends.end(), is_empty) &&
        std::all_of(receives.begin(), receives.end(), is_empty)) {
      return;
    }
    if (!failure_.ok() || !Check(ncclGroupStart())) return;
    for (const Message& message : sends) {
      ForEachPiece(message.bytes, [&](std::span<std::byte> piece) {
        Check(ncclSend(piece.data(), piece.size(), ncclChar, message.peer, communicator_, stream_));
      });
    }
    for (const Message& message : receives) {
      ForEachPiece(message.bytes, [&](std::span<std::byte> piece) {
        Check(ncclRecv(piece.data(), piece.size(), ncclChar, message.peer, communicator_, stream_));
      });
    }
    Settle(ncclGroupEnd());
  }

  // Each rank sums its own part of the values, and hands the sums round.
  void ReduceInRankOrder(std::span<float> values) {
    const size_t longest = CeilDiv<size_t>(values.size(), options_.ranks);
    const auto part_of = [&](int rank) {
      const size_t first = std::min(values.size(), rank * longest);
      return values.subspan(first, std::min(longest, values.size() - first));
    };
    const std::span<float> sums = part_of(options_.rank);
    std::vector<Message> parts;
    std::vector<Message> terms;
    std::vector<Message> results;
    for (int peer = 0; peer < options_.ranks; ++peer) {
      parts.push_back(Message::Of(peer, part_of(peer)));
      terms.push_back(Message::Of(peer, scratch_.subspan(peer * longest, sums.size())));
      if (peer != options_.rank) results.push_back(Message::Of(peer, sums));
    }
    SendAndReceive(parts, terms);
    const Matrix<const float> by_rank{scratch_.data(), options_.ranks, static_cast<int>(sums.size()),
                                      static_cast<int64_t>(longest)};
    if (failure_.ok()) Check(cuda::AddRowsInOrder(stream_, by_rank, sums.data()));
    parts.erase(parts.begin() + options_.rank);
    SendAndReceive(results, parts);
  }

  // With as many ranks at a time as `received` has room for.
  void ExchangeWithAll(std::span<float> message, std::span<float> received) {
    const int at_once = static_cast<int>(std::min<size_t>(options_.ranks, received.size() / message.size()));
    for (int first = 0; first < options_.ranks; first += at_once) {
      std::vector<Message> sends;
      std::vector<Message> receives;
      for (int distance = first; distance < std::min(first + at_once, options_.ranks); ++distance) {
        sends.push_back(Message::Of((options_.rank + distance) % options_.ranks, message));
        receives.push_back(
            Message::Of((options_.rank + options_.ranks - distance) % options_.ranks,
                        received.subspan((distance - first) * message.size(), message.size())));
      }
      Exchange(sends, receives);
    }
  }

  // Whether NCCL has no call under way on the host.
  absl::StatusOr<bool> IsSettled() {
    ncclResult_t state = ncclSuccess;
    if (!failure_.ok() || !Check(ncclCommGetAsyncError(communicator_, &state)) || !Check(state)) {
      return failure_;
    }
    return state == ncclSuccess;
  }

  absl::Status Wait(Poll done) {
    absl::Status status = options_.wait([&]() -> absl::StatusOr<bool> {
      const absl::StatusOr<bool> is_settled = IsSettled();
      return is_settled.ok() ? done() : is_settled;
    });
    if (!status.ok()) failure_ = status;
    return status;
  }

  // Waits until the call that returned `result` has put its work on the stream.
  bool Settle(ncclResult_t result) {
    if (Check(result) && result == ncclInProgress) failure_ = options_.wait([this] { return IsSettled(); });
    return failure_.ok();
  }

  bool Check(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return true;
    const std::string detail = ncclGetLastError(communicator_);
    return Fail(ncclGetErrorString(result) + (detail.empty() ? "" : " (" + detail + ")"));
  }
  bool Check(cudaError_t error) { return error == cudaSuccess || Fail(cudaGetErrorString(error)); }
  bool Fail(const std::string& cause) {
    failure_.Update(absl::UnavailableError(
        absl::StrFormat("NCCL failed on GPU %d: %s; NCCL_DEBUG=WARN says more", options_.ordinal, cause)));
    return false;
  }

  GpuBackend& backend_;
  const NcclOptions options_;
  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  std::span<float> scratch_;
  absl::Status failure_;
};

}  // namespace

void TesseraNcclVersion(absl::StatusOr<int>* result) {
  int version = 0;
  ncclGetVersion(&version);
  *result = version;
}

void TesseraCreateNcclCommunicator(Backend* backend, const NcclOptions* options,
                                   absl::StatusOr<std::unique_ptr<Communicator>>* result) {
  auto& gpu = static_cast<GpuBackend&>(*backend);
  auto communicator = std::make_unique<NcclCommunicator>(gpu, *options);
  absl::Status status;
  gpu.Charge([&] { status = communicator->Connect(); });
  if (!status.ok()) {
    *result = status;
  } else {
    *result = std::move(communicator);
  }
}

}  // namespace tessera
