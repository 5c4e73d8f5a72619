// A search's results, for people and as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/tune/trial.h"

namespace tessera::engine {

struct SearchResults {
  std::string directory;
  pb::Search search;
  Trials trials;
  // "finished", "interrupted" or "failed"; for `tessera status` also "running" or "killed".
  std::string status;
  std::string error;
  std::vector<std::string> warnings;  // Also those of the run that it resumes.

  // Of this run, on the host, or under a launcher for a process on each.
  struct Memory {
    uint64_t limit = 0;
    uint64_t planned = 0;  // The most that was promised at once.
    uint64_t coordinator_planned = 0;
    uint64_t coordinator_peak = 0;
  } memory;
};

// "learning-rate=0.1, optimizer=adam"
std::string DescribeValues(const pb::SearchSpace& space, const pb::Trial& trial);
// "12 trials: 9 finished, 3 stopped"
std::string CountTrials(const Trials& trials);
// The ranked table, and why trials failed.
std::string DescribeTrials(const SearchResults& results);
std::string ToJson(const SearchResults& results);
// A page that needs no script and no other file.
std::string SearchReportPage(const SearchResults& results);

}  // namespace tessera::engine
