#pragma once

#include <span>

#include "engine/comm/rank.h"

namespace tessera::engine {

// Runs `body` for the rank of each of this process's `links`: the first on the calling thread, the others on
// threads of their own. A failure on any rank of the job ends all of them, and all get the same verdict. A
// rank that hangs beyond `timeout_seconds` is reported through Reporter::GiveUp.
PeerWatch::Verdict RunRanks(std::span<Link* const> links, double timeout_seconds, FileSystem& file_system,
                            Reporter& reporter, absl::FunctionRef<absl::Status(const Rank&)> body);

// The same for a job whose `ranks` are all threads of this process.
absl::Status RunRanksAsThreads(int ranks, double timeout_seconds, FileSystem& file_system, Reporter& reporter,
                               absl::FunctionRef<absl::Status(const Rank&)> body);

}  // namespace tessera::engine
