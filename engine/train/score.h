// Runs a saved model over files. Every rank of a job calls these.
#pragma once

#include <string>
#include <vector>

#include "engine/comm/rank.h"
#include "engine/model/metrics.h"
#include "engine/train/prediction_output.h"
#include "proto/job.pb.h"

namespace tessera::engine {

struct ScoringJob {
  std::string model;  // A job directory, a manifest in one, or an export.
  std::vector<std::string> files;
  // Settings for this run: the machine, the precision, how the files are read and the evaluation's batches.
  // Any field that belongs to the model is refused.
  pb::Job settings;
};

absl::StatusOr<Metrics> Evaluate(const Rank& rank, const ScoringJob& job);

// Writes for each input row, in order, its `kept_columns` and its prediction. A skipped bad row has an empty
// prediction.
absl::Status Predict(const Rank& rank, const ScoringJob& job, const std::vector<std::string>& kept_columns,
                     const PredictionTarget& target);

}  // namespace tessera::engine
