// Reads what a trial's processes leave in its folder. None of it is the model.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/base/status.h"
#include "proto/tune.pb.h"
#include "tools/tune/child_process.h"

namespace tessera::engine {

// The object of a trial's summary, and the prefix in its metrics log, that the search is scored on.
inline const char* ScoredOn(const pb::Job& job) {
  return job.input().eval_files().empty() ? "holdout" : "eval";
}

struct TrialPlan {
  bool is_on_gpus = false;
  bool has_tiers = false;
  pb::Trial::Memory host;
  pb::Trial::Memory device;
  uint64_t kept_row_bytes = 0;  // Not in `host`, since they only save time.
};

// From a file with the output of `tessera plan --json`, and perhaps a launcher's around it.
absl::StatusOr<TrialPlan> ReadPlan(const std::string& path);

// Takes the steps and the peaks from the trial's summary, if it has one, and the metric if it finished.
void ReadSummary(const std::string& folder, const std::string& scored_on, const std::string& metric,
                 pb::Trial& trial);

// Follows a metrics log as it grows.
class CurveReader {
 public:
  CurveReader(const std::string& folder, const std::string& scored_on, std::string metric);

  // Returns whether the trial's curve has changed.
  bool Update(pb::Trial& trial);

 private:
  bool AddLine(std::string_view text, pb::Trial& trial);

  std::string path_;
  std::string prefix_;
  std::string metric_;
  std::string identity_;  // Of the file, which a resumed job writes anew.
  uint64_t offset_ = 0;
};

// What one process has added to a trial's log.
class TrialLog {
 public:
  // From the log's present end.
  explicit TrialLog(std::string path);

  std::vector<std::string> Warnings() const;
  // The message of its error, or else its last lines.
  std::string Error() const;
  // The launcher's line on the rank that a signal ended, behind a line break; or nothing.
  std::string KilledRank() const;

 private:
  std::string Tail() const;

  std::string path_;
  uint64_t start_;
};

// Sets the status and the explanation of a trial whose process ended badly.
void ExplainFailure(const std::string& folder, const ChildProcess::Ending& ending, const TrialLog& log,
                    pb::Trial& trial);

}  // namespace tessera::engine
