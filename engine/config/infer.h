#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/config/training_defaults.h"
#include "engine/data/text_file.h"
#include "engine/features/column_sample.h"
#include "proto/job.pb.h"

namespace tessera::engine {

struct SampleReport {
  int64_t rows = 0;
  uint64_t bytes = 0;  // The most memory that sampling held.
  std::vector<Remark> warnings;
  DataProfile profile;
  DataSize size;
  std::vector<std::string> code_columns;  // Of numbers, and made CATEGORICAL.
  std::vector<std::string> id_columns;    // Ignored.
};

// Fills in, from a bounded sample of `files`, all that the job leaves to the data: types, classes, scales,
// bins, table sizes and how the files are read. The job's columns are already expanded. One that has no type
// and only one value is ignored if `eval_files` lack it.
absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files,
                                             const TextFiles& eval_files, const IpRangeTables& ranges,
                                             pb::Job& job);

}  // namespace tessera::engine
