#include "tests/support/backends.h"

#include <cstdlib>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_plugin.h"

namespace tessera::test {

void SkipForLackOfGpu(const std::string& reason) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets the environment.
  ASSERT_EQ(std::getenv("TESSERA_REQUIRE_GPU"), nullptr) << reason;
  GTEST_SKIP() << reason;
}

void BackendTest::SetUp() {
  if (GetParam() == DeviceKind::kCpu) {
    backend_ = CreateCpuBackend(pool_);
    return;
  }
  auto gpu = CreateCudaBackend(0, Precision::kFp32);
  if (gpu.ok()) {
    backend_ = *std::move(gpu);
  } else {
    SkipForLackOfGpu(gpu.status().ToString());
  }
}

}  // namespace tessera::test
