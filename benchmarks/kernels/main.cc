// Runs the suites on the CPU, and on the first GPU if there is one. Takes Google Benchmark's flags.
#include <cstdio>

#include "absl/strings/str_format.h"
#include "benchmarks/kernels/suite.h"
#include "engine/plan/host.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_plugin.h"

namespace tessera::engine::bench {
namespace {

bool RunSuites() {
  ThreadPool pool(AvailableCores());
  const std::vector<std::unique_ptr<Link>> links = LinkThreads(1);
  HostCommunicator alone(*links[0], 1);
  const std::unique_ptr<Backend> cpu = CreateCpuBackend(pool);
  const absl::StatusOr<std::unique_ptr<Backend>> gpu = CreateCudaBackend(0, Precision::kTf32);
  std::vector<Device> devices = {{"cpu", {pool, *cpu, alone, alone}}};
  if (gpu.ok()) {
    devices.push_back({"cuda", {pool, **gpu, alone, alone}});
  } else {
    benchmark::AddCustomContext("cuda", std::string(gpu.status().message()));
  }

  Suite suite;
  for (Device& device : devices) {
    MeasureLimits(device);
    benchmark::AddCustomContext(
        device.name,
        absl::StrFormat("%s; copies %.1f GB/s, multiplies at %.0f GFLOP/s", device.worker.backend.Describe(),
                        device.bytes_per_second / 1e9, device.flops_per_second / 1e9));
    if (device.is_cpu()) AddTextBenchmarks(suite, device);
    AddMatrixBenchmarks(suite, device);
    AddModelBenchmarks(suite, device);
    AddCollectiveBenchmarks(suite, device);
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 && !suite.has_failed();
}

}  // namespace
}  // namespace tessera::engine::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    return tessera::engine::bench::RunSuites() ? 0 : 1;
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "error: %s\n", error.what());
    return 1;
  }
}
