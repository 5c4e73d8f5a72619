#include <cuda_runtime_api.h>

#include "absl/strings/str_format.h"
#include "kernels/cuda_plugin.h"

namespace tessera {
namespace {

std::string ExplainLackOfGpus(cudaError_t error) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  cudaGetLastError();
  if (driver == 0) return "no NVIDIA driver is installed";
  if (error == cudaErrorInsufficientDriver) {
    return absl::StrFormat("the driver supports CUDA %d.%d but this build uses CUDA %d; update the driver",
                           driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    return "no GPU is visible; check CUDA_VISIBLE_DEVICES";
  }
  return absl::StrFormat("CUDA cannot start: %s", cudaGetErrorString(error));
}

}  // namespace

void TesseraListGpus(absl::StatusOr<std::vector<std::string>>* result) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  std::vector<std::string> uuids;
  for (int ordinal = 0; error == cudaSuccess && ordinal < count; ++ordinal) {
    cudaDeviceProp properties{};
    error = cudaGetDeviceProperties(&properties, ordinal);
    uuids.emplace_back(properties.uuid.bytes, sizeof(properties.uuid.bytes));
  }
  if (error == cudaSuccess && count > 0) {
    *result = std::move(uuids);
  } else {
    *result = absl::UnavailableError(ExplainLackOfGpus(error));
  }
}

}  // namespace tessera
