// The ways into the CUDA plug-ins. cuBLAS costs a process over 200 MiB, so a small plug-in that links only
// the runtime says whether there is a GPU worth loading it for. NCCL has a third.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/communicator.h"

namespace tessera {

// The UUIDs of the GPUs that the process can use, by ordinal; or why there is none. Opens none of them.
absl::StatusOr<std::vector<std::string>> ListGpus();

struct CudaOptions {
  bool uses_graphs = true;
  // Told once, by a call on the compute stream, why work is launched without graphs from now on.
  std::function<void(const std::string&)> on_graph_failure;
  // Where cuBLAS has them: those of the backward pass, and any at all.
  bool uses_gradient_epilogues = true;
  bool uses_epilogues = true;
};

// Opens GPU number `ordinal`, or says why it cannot be used.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int ordinal, Precision precision,
                                                           const CudaOptions& options = {});

struct NcclOptions {
  int rank = 0;
  int ranks = 1;
  int ordinal = 0;  // Of the back end's GPU.
  // Gives every rank the first rank's text.
  std::function<absl::StatusOr<std::string>(const std::string&)> broadcast;
  Waiter wait;
};

// Connects the CUDA back ends of all ranks, and runs each kind of operation, so that NCCL takes its
// memory before the job is planned. While the communicator lives, the back end's waits give up when `wait` or
// NCCL does.
absl::StatusOr<std::unique_ptr<Communicator>> CreateNcclCommunicator(Backend& backend,
                                                                     const NcclOptions& options);

// As ncclGetVersion gives it.
absl::StatusOr<int> NcclVersion();

// The plug-ins' entry points.
extern "C" {
[[gnu::visibility("default")]] void TesseraListGpus(absl::StatusOr<std::vector<std::string>>* result);
[[gnu::visibility("default")]] void TesseraCreateCudaBackend(
    int ordinal, Precision precision, const CudaOptions* options,
    absl::StatusOr<std::unique_ptr<Backend>>* result);
[[gnu::visibility("default")]] void TesseraNcclVersion(absl::StatusOr<int>* result);
[[gnu::visibility("default")]] void TesseraCreateNcclCommunicator(
    Backend* backend, const NcclOptions* options, absl::StatusOr<std::unique_ptr<Communicator>>* result);
}

}  // namespace tessera
