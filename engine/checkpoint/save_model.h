#pragma once

#include <algorithm>
#include <optional>

#include "engine/checkpoint/row_transfer.h"
#include "engine/comm/rank.h"
#include "engine/model/model.h"
#include "proto/checkpoint.pb.h"

namespace tessera::engine {

// The most increments between full saves. It keeps a manifest to a few thousand sections, unless one save has
// more.
inline int MostIncrements(size_t tables, int ranks) {
  return std::clamp<int>(2048 / (tables * ranks + 1), 4, 64);
}

// Saves a job's checkpoints: a full one, then only the rows that have changed, until those add up to another
// full one.
class Checkpointer {
 public:
  struct Request {
    int64_t step = 0;
    pb::TrainingState training;        // Only the first rank's counts.
    std::optional<double> best_score;  // If this checkpoint is the best so far.
    bool is_unfinished = false;
    bool stands_in = false;  // For the model of a refit, until that is finished.
  };
  struct Outcome {
    bool is_full = false;
    uint64_t bytes = 0;      // Of all ranks.
    int64_t model_step = 0;  // Of the model that readers now get.
  };

  // The references must outlive it. `resumed` is what the model was loaded from, if this job saved that.
  // CommitManifest explains `spared`.
  Checkpointer(const Rank& rank, const pb::Job& job, pb::Manifest resumed,
               std::optional<uint64_t> spared = std::nullopt)
      : rank_(rank), job_(job), spared_(spared), last_(std::move(resumed)) {}

  // A failure or a kill at any moment leaves the last checkpoint or the new one. Refuses a model with a value
  // that is not finite. Every rank calls it and writes its own part. Nothing else may be using the model.
  // All ranks get the same failure, which leaves no part of the save, and may try again.
  absl::StatusOr<Outcome> Save(const Request& request, Backend& backend, Model& model,
                               const RowTransfer& transfer);
  // The last checkpoint turns out to be the finished model. Every rank calls it.
  absl::Status Finish();
  // The model is no longer the one that was saved last, so the next save is a full one.
  void StartOver() { needs_full_save_ = true; }
  // Of the best checkpoint's manifest; empty without one. Every rank calls it.
  absl::StatusOr<std::string> BestPath() const;

 private:
  pb::Manifest Follow(const Request& request, uint64_t generation, bool is_full) const;
  absl::StatusOr<Outcome> Write(const Request& request, uint64_t generation, bool is_full, Backend& backend,
                                Model& model, const RowTransfer& transfer);
  void CleanUp(uint64_t generation) const;

  const Rank& rank_;
  const pb::Job& job_;
  const std::optional<uint64_t> spared_;
  pb::Manifest last_;  // The first rank keeps it up to date.
  bool needs_full_save_ = false;
};

}  // namespace tessera::engine
