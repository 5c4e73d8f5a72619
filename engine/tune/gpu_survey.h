#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/base/status.h"

namespace tessera::engine {

struct SurveyedGpu {
  std::string name;  // For CUDA_VISIBLE_DEVICES.
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};

// The GPUs that this process could use, or why there is none. A short-lived copy of the process opens them,
// so that this one never loads CUDA.
absl::StatusOr<std::vector<SurveyedGpu>> SurveyGpus();

}  // namespace tessera::engine
