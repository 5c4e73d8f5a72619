#pragma once

#include <string>

#include "engine/checkpoint/row_transfer.h"
#include "engine/comm/rank.h"
#include "engine/model/model.h"
#include "proto/job.pb.h"

namespace tessera {

// Replaces the directory's model; a failure or a kill at any moment leaves the old one or the new. Refuses a
// model with a value that is not finite. Every rank calls it and writes its own part. Nothing else may be
// using the model.
absl::Status SaveModel(const Rank& rank, const pb::Job& job, int64_t step, Backend& backend, Model& model,
                       const RowTransfer& transfer);

}  // namespace tessera
