// Ranks that were started with different jobs or see different files would train nonsense without noticing.
// Each of these compares a rank with the first, and names what differs. Every rank calls them.
#pragma once

#include <string>

#include "engine/comm/rank.h"
#include "engine/data/text_file.h"
#include "proto/job.pb.h"

namespace tessera::engine {

// `what` is a noun, such as "command".
absl::Status CheckSameText(const Rank& rank, const char* what, const std::string& text);
// Threads and memory limits may differ.
absl::Status CheckSameJob(const Rank& rank, pb::Job job);
// Their paths, sizes, and first and last bytes.
absl::Status CheckSameFiles(const Rank& rank, const TextFiles& files);
// That every rank can write to `directory`, and sees what the first one writes there.
absl::Status CheckSameDirectory(const Rank& rank, const std::string& directory);

// Each rank keeps its own machine settings.
absl::Status TakeFirstRanksJob(const Rank& rank, pb::Job& job);

}  // namespace tessera::engine
