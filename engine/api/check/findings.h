// What the checks of a host's GPUs have found.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "kernels/backend.h"

namespace tessera::engine {

// How far a GPU's results are from the right ones.
struct Deviation {
  double size = 0;
  double tolerance = 0;
};

// The root mean square of the differences; NaN if there is one.
template <typename T>
Deviation DeviationOf(const std::vector<T>& got, const std::vector<T>& expected, double tolerance = 0) {
  if (got.size() != expected.size()) return {NAN, tolerance};
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) squares += std::pow(got[i] - expected[i], 2);
  return {std::sqrt(squares / static_cast<double>(got.size())), tolerance};
}

struct Check {
  std::string name;
  std::function<absl::StatusOr<Deviation>()> run;
};

struct Findings {
  struct Gpu {
    GpuFacts facts;
    DeviceMemory memory;        // With only the context and Tessera's kernels.
    uint64_t cublas_bytes = 0;  // What the checks of the layers added, their buffers aside.
    std::optional<uint64_t> nccl_bytes;
  };
  struct Result {
    std::string name;
    absl::StatusOr<Deviation> deviation;

    bool ok() const { return deviation.ok() && deviation->size <= deviation->tolerance; }
  };

  std::vector<Gpu> gpus;
  std::optional<int> nccl_version;
  std::vector<Result> results;
  double seconds = 0;
};

absl::Status VerdictOf(const Findings& findings);
std::string DescribeFindings(const Findings& findings);
std::string ToJson(const Findings& findings);

}  // namespace tessera::engine
