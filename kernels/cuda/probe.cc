#include <cuda_runtime_api.h>

#include "absl/strings/str_format.h"
#include "kernels/cuda_plugin.h"

namespace tessera {

int TesseraCountGpus(std::string* reason) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  int driver = 0;
  cudaDriverGetVersion(&driver);
  cudaGetLastError();
  if (driver == 0) {
    *reason = "no NVIDIA driver is installed";
  } else if (error == cudaErrorInsufficientDriver) {
    *reason = absl::StrFormat("the driver supports CUDA %d.%d but this build uses CUDA %d; update the driver",
                              driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  } else if (error == cudaSuccess || error == cudaErrorNoDevice) {
    *reason = "no GPU is visible; check CUDA_VISIBLE_DEVICES";
  } else {
    *reason = absl::StrFormat("CUDA cannot start: %s", cudaGetErrorString(error));
  }
  return 0;
}

}  // namespace tessera
