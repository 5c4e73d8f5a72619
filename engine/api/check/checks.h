// The checks of GPUs, which CheckDevice runs.
#pragma once

#include <string>
#include <vector>

#include "engine/api/check/findings.h"
#include "engine/base/reporter.h"
#include "tessera/run.h"

namespace tessera::engine {

// Takes two layers forward and backward on `gpu` and on the CPU, which uses every epilogue. The values are
// small integers, so every precision must give the same results.
absl::StatusOr<Deviation> CompareLayers(Backend& gpu, bool in_bf16);

// Connects all `gpus` as threads, notes in each what NCCL holds, and runs each collective on small and large
// messages of known contents.
absl::StatusOr<Deviation> CheckCollectives(std::vector<Findings::Gpu>& gpus, double timeout_seconds,
                                           Reporter& reporter);

// Small jobs that train, save, load and predict, on GPUs and on the CPU. Between them they launch every
// kernel that a layer does not. They keep their files in `folder`, to which this writes their rows.
absl::StatusOr<std::vector<Check>> JobChecks(const std::string& folder,
                                             const std::vector<Findings::Gpu>& gpus, double timeout_seconds,
                                             const RunOptions& options);

}  // namespace tessera::engine
