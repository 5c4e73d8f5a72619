#include "tessera/device.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "engine/api/callbacks.h"
#include "engine/api/check/checks.h"
#include "engine/base/stopwatch.h"
#include "kernels/cuda_plugin.h"

namespace tessera::engine {
namespace {

constexpr double kTimeoutSeconds = 120;  // Connecting many GPUs can take a good part of that.

absl::Status SurveyGpus(std::vector<Findings::Gpu>& gpus) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> uuids, ListGpus());
  for (int ordinal = 0; ordinal < std::ssize(uuids); ++ordinal) {
    TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                             CreateCudaBackend(ordinal, Precision::kFp32));
    TESSERA_ASSIGN_OR_RETURN(const DeviceMemory memory, backend->MeasureMemory());
    gpus.push_back({backend->Facts(), memory});
  }
  return absl::OkStatus();
}

absl::StatusOr<Deviation> CheckLayers(int ordinal, Precision precision, bool fuses, Findings::Gpu& gpu) {
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                           CreateCudaBackend(ordinal, precision, {.uses_epilogues = fuses}));
  TESSERA_ASSIGN_OR_RETURN(const DeviceMemory before, backend->MeasureMemory());
  absl::StatusOr<Deviation> deviation = CompareLayers(*backend, precision == Precision::kBf16);
  const DeviceMemory after = backend->MeasureMemory().value_or(before);
  gpu.cublas_bytes += after.held - std::min(after.held, before.held);
  gpu.memory.may_hold_more |= after.may_hold_more;
  const AlgorithmCounts more = backend->Facts().algorithms;
  AlgorithmCounts& sum = gpu.facts.algorithms;
  sum = {sum.accepted + more.accepted, sum.rejected + more.rejected, sum.unfused + more.unfused};
  return deviation;
}

std::vector<Check> LayerChecks(std::vector<Findings::Gpu>& gpus) {
  std::vector<Check> checks;
  for (int ordinal = 0; ordinal < std::ssize(gpus); ++ordinal) {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
      if (precision != Precision::kFp32 && !gpus[ordinal].facts.has_bf16()) continue;
      for (const bool fuses : {true, false}) {
        checks.push_back({absl::StrFormat("layers on GPU %d in %s, %s epilogues", ordinal, NameOf(precision),
                                          fuses ? "with" : "without"),
                          [=, &gpus] { return CheckLayers(ordinal, precision, fuses, gpus[ordinal]); }});
      }
    }
  }
  return checks;
}

// Fails only if it is stopped or has no temporary folder. All that is wrong with a GPU is a finding.
absl::StatusOr<Findings> RunDeviceChecks(const RunOptions& options) {
  const Stopwatch watch;
  Findings findings;
  if (const absl::Status status = SurveyGpus(findings.gpus); !status.ok()) {
    findings.results.push_back({"opening the GPUs", status});
    return findings;
  }
  std::string folder = std::filesystem::temp_directory_path() / "tessera-check-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return RunFailure("cannot make the folder %s: %s; set TMPDIR to one that can be written", folder,
                      std::generic_category().message(errno));
  }
  const absl::Cleanup remove_folder = [&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  };

  const RunOptions quiet{.should_stop = options.should_stop, .on_hang = options.on_hang};
  Callbacks reporter(quiet);
  std::vector<Check> checks = LayerChecks(findings.gpus);
  if (const absl::StatusOr<int> version = NcclVersion(); version.ok()) findings.nccl_version = *version;
  if (findings.gpus.size() > 1) {
    checks.push_back({"exchanges and allreduces between all GPUs",
                      [&] { return CheckCollectives(findings.gpus, kTimeoutSeconds, reporter); }});
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Check> jobs,
                           JobChecks(folder, findings.gpus, kTimeoutSeconds, quiet));
  checks.insert(checks.end(), jobs.begin(), jobs.end());
  for (const Check& check : checks) {
    if (options.on_note) options.on_note({"Checking: " + check.name, "checking"});
    findings.results.push_back({check.name, check.run()});
    if (reporter.StopRequested()) return absl::CancelledError("interrupted");
  }
  findings.seconds = watch.seconds();
  return findings;
}

}  // namespace
}  // namespace tessera::engine

namespace tessera {

StatusOr<DeviceReport> CheckDevice(const RunOptions& options) {
  return engine::Guarded([&]() -> absl::StatusOr<DeviceReport> {
    TESSERA_ASSIGN_OR_RETURN(const engine::Findings findings, engine::RunDeviceChecks(options));
    return DeviceReport{engine::ToPublic(VerdictOf(findings)), DescribeFindings(findings), ToJson(findings)};
  });
}

}  // namespace tessera
