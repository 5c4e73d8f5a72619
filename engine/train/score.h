// Runs a saved model over files.
#pragma once

#include <string>
#include <vector>

#include "engine/base/reporter.h"
#include "engine/io/file_system.h"
#include "engine/train/metrics.h"
#include "proto/job.pb.h"

namespace tessera {

struct ScoringJob {
  std::string model_directory;
  std::vector<std::string> files;
  // Settings for this run: the machine, the precision, how the files are read and the evaluation's batches.
  // Any field that belongs to the model is refused.
  pb::Job settings;
};

absl::StatusOr<Metrics> Evaluate(FileSystem& file_system, const ScoringJob& job, Reporter& reporter);

// Writes CSV: a header, then for each input row, in order, its `kept_columns` and its prediction. A skipped
// bad row has an empty prediction. Does not commit `output`.
absl::Status Predict(FileSystem& file_system, const ScoringJob& job,
                     const std::vector<std::string>& kept_columns, WritableFile& output, Reporter& reporter);

}  // namespace tessera
