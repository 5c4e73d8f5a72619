// The rules that pick how a job trains from the size and the shape of its data. docs/training.md lists them.
#pragma once

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace tessera::engine {

struct DataSize {
  double rows = 0;            // An estimate; 0 for a stream.
  double values_per_row = 0;  // Numbers and ids.
  // The same as the model sees them: each times its weight, and without the flags that are 0.
  double inputs_per_row = 0;
  // Held-out rows would then say too little.
  bool has_rare_class = false;
};

// Whether the job is left to find its own length, by holding rows out.
bool FindsItsLength(const pb::Job& job, DataSize size);
// For the numbers that the job gives none.
int DefaultBins(const pb::Job& job, DataSize size);

// These fill in what the job leaves open: its length, held-out rows and batch size; how long its rates decay;
// and the rates.
void ChooseLength(DataSize size, pb::Job& job);
absl::Status ChooseDecaySteps(DataSize size, pb::Training& training);
void ChooseRates(DataSize size, pb::Job& job);

}  // namespace tessera::engine
