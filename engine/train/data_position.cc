#include "engine/train/data_position.h"

#include <algorithm>

namespace tessera::engine {
namespace {

struct Skipped {
  int64_t rows = 0;
  Position end;
};

// Up to the end of the epoch.
absl::StatusOr<Skipped> Skip(TrainingRun& run, const Position& start, int64_t most_rows) {
  RowStream stream(run.session->worker().pool, run.rank.peers, run.session->workspace().reader,
                   run.train->source, *run.train->encoder,
                   {start.epoch + 1, run.job().input().max_bad_rows(), false, start});
  int64_t rows = 0;
  for (BatchCapacity limit = run.train->batch; rows < most_rows;) {
    limit.examples = static_cast<int>(std::min<int64_t>(limit.examples, most_rows - rows));
    TESSERA_ASSIGN_OR_RETURN(const RowStream::Taken taken, stream.Take(limit));
    if (taken.rows == 0) break;
    rows += taken.rows;
  }
  return Skipped{rows, stream.position()};
}

}  // namespace

Position PositionOf(const pb::DataPosition& saved) {
  return {saved.epoch(),
          {saved.turn(), {saved.part(), saved.block()}},
          saved.chunk(),
          saved.bad_rows(),
          saved.rows_used()};
}

void Store(const Position& position, pb::DataPosition& saved) {
  saved.Clear();
  saved.set_epoch(position.epoch);
  saved.set_turn(position.turn.when);
  saved.set_part(position.turn.name.part);
  saved.set_block(position.turn.name.index);
  saved.set_chunk(position.chunk);
  saved.set_bad_rows(position.bad_rows);
  saved.set_rows_used(position.rows_used);
}

absl::StatusOr<Position> FindPosition(TrainingRun& run, const pb::DataPosition& saved, int64_t rows) {
  const int64_t epoch = saved.epoch();
  const Position start{.epoch = epoch, .bad_rows = epoch > 0 ? saved.bad_rows() : 0};
  if (rows == 0) return start;
  TESSERA_ASSIGN_OR_RETURN(const Skipped all, Skip(run, start, INT64_MAX));
  const int64_t trained = rows - epoch * all.rows;
  if (trained >= all.rows) return all.end;
  if (!run.job().input().shuffle()) {
    TESSERA_ASSIGN_OR_RETURN(const Skipped part, Skip(run, start, trained));
    return part.end;
  }
  run.rank.reporter.Warn(
      {"epoch_restarted",
       absl::StrFormat("the checkpoint is of a release that shuffled the rows in another order, so epoch %d "
                       "starts again, with the saved weights and optimizer state",
                       epoch + 1)});
  return start;
}

}  // namespace tessera::engine
