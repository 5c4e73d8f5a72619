#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <utility>

#include "kernels/backend.h"

namespace tessera::cuda {

// A graph, for Backend::LaunchTogether.
class RecordedWork final : public Recording {
 public:
  RecordedWork() = default;
  RecordedWork(const RecordedWork&) = delete;
  RecordedWork& operator=(const RecordedWork&) = delete;
  ~RecordedWork() override {
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
  }

  cudaError_t Launch(cudaStream_t stream, const WorkKey& key, absl::FunctionRef<void()> work) {
    // Libraries load kernels when they first see a shape. And an epoch's last batch is not worth recording.
    if (std::exchange(last_examples_, key.examples) != key.examples) {
      work();
      return cudaSuccess;
    }
    if (recorded_ != key) {
      recorded_.reset();
      if (const cudaError_t error = Record(stream, work); error != cudaSuccess) return error;
      recorded_ = key;
    }
    return cudaGraphLaunch(executable_, stream);
  }

 private:
  cudaError_t Record(cudaStream_t stream, absl::FunctionRef<void()> work) {
    // Any other mode would forbid calls that other threads make meanwhile.
    cudaError_t error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    if (error != cudaSuccess) return error;
    work();
    cudaGraph_t graph = nullptr;
    error = cudaStreamEndCapture(stream, &graph);
    if (error != cudaSuccess) return error;
    // Other arguments and grids are patched in. Only other kernels need a new executable.
    cudaGraphExecUpdateResultInfo outcome{};
    if (executable_ != nullptr && cudaGraphExecUpdate(executable_, graph, &outcome) != cudaSuccess) {
      cudaGetLastError();  // Or the next launch would be blamed.
      cudaGraphExecDestroy(std::exchange(executable_, nullptr));
    }
    if (executable_ == nullptr) error = cudaGraphInstantiateWithFlags(&executable_, graph, 0);
    cudaGraphDestroy(graph);
    return error;
  }

  int last_examples_ = -1;
  std::optional<WorkKey> recorded_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace tessera::cuda
