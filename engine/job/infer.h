#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/data/text_file.h"
#include "proto/job.pb.h"

namespace tessera {

struct SampleReport {
  int64_t rows = 0;
  uint64_t bytes = 0;  // The most memory that sampling held.
  std::vector<std::string> warnings;
};

// Fills in, from a bounded sample of `files`, all that the job leaves to the data: types, classes, scales,
// bins, table sizes and how the files are read. The job's columns are already expanded.
absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files, pb::Job& job);

}  // namespace tessera
