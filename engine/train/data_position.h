// A job's place in its files, as checkpoints hold it.
#pragma once

#include "engine/batches/position.h"
#include "engine/train/training_run.h"

namespace tessera::engine {

Position PositionOf(const pb::DataPosition& saved);
void Store(const Position& position, pb::DataPosition& saved);

// Where a job goes on whose position has only its epoch, and whose model has been trained on `rows`. Reads
// the files to count theirs. Inside a shuffled epoch no place corresponds, so that starts again, with a
// warning.
absl::StatusOr<Position> FindPosition(TrainingRun& run, const pb::DataPosition& saved, int64_t rows);

}  // namespace tessera::engine
