#pragma once

#include <span>
#include <string>

#include "engine/features/sampler.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// Settles by which column a job that holds rows out does so, and from which time. `columns` are those that
// the model reads, and `room` holds a value of each for each sampled row.
absl::Status InferHoldout(Sampler& sampler, const Sampler::Outcome& outcome,
                          std::span<const std::string> columns, std::span<uint64_t> room, bool has_copies,
                          pb::Training& training);

}  // namespace tessera::engine
