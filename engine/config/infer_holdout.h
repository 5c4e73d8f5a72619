#pragma once

#include <span>
#include <vector>

#include "engine/config/sampler.h"
#include "engine/features/column_sample.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// A visit's id tells which rows belong together, also where the model does not read it.
inline constexpr size_t kIgnoredColumnsToSearch = 8;

struct HoldoutSample {
  Sampler& sampler;
  const Sampler::Outcome& outcome;
  std::vector<HashedRow> rows;  // With their labels.
  std::span<uint64_t>
      scratch;  // For a value of each row in each column that was sampled, and in those others.
};

// Settles by which column a job that holds rows out does so, and from which time.
absl::Status InferHoldout(HoldoutSample sample, pb::Job& job);

}  // namespace tessera::engine
