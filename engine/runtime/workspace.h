#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "engine/batches/batch_dealer.h"
#include "engine/batches/block_cache.h"
#include "engine/checkpoint/row_transfer.h"
#include "engine/embedding/routing/placement.h"
#include "engine/model/metrics.h"
#include "engine/model/model.h"
#include "engine/runtime/rereading.h"

namespace tessera::engine {

// What a job needs memory for, on however many ranks.
struct Needs {
  const ModelSpec* spec = nullptr;
  DeviceKind device = DeviceKind::kCpu;
  Use use = Use::kTraining;
  bool has_metrics = false;
  bool evaluates_midway = false;  // While training keeps its place in the reader.
  bool has_checkpoints = false;
  bool is_deterministic = false;
  ReaderBuffers::Shape reader;
  BatchCapacity batch;  // The largest.
  int step_examples = 0;
  std::vector<const BlockSource*> sources;  // That of the training rows first.
  uint64_t store_bytes = 0;                 // For a process.
  uint64_t settings_bytes = 0;  // Each rank's copies of the job, the schema and the list of files.
  uint64_t finding_bytes = 0;   // What each held while it found the files, and has freed.
  // For a process: the list of training files in checkpoints. What it holds of that when the plan is made, as
  // when it resumes, and what a save adds.
  uint64_t held_manifest_bytes = 0;
  uint64_t saved_manifest_bytes = 0;
  std::vector<PlacementWish> wishes;
  // The most rows that will exist in a share of a table.
  std::function<uint64_t(size_t table, KeyShare share)> most_rows;

  // In the input: a bound that only caches rely on, and a generous estimate.
  uint64_t most_examples = UINT64_MAX;
  double likely_examples = 1e18;
  std::optional<Rereading> rereading;

  // Of an encoded row without a note.
  double MeanRowBytes() const;
  ModelLayout LayoutFor(Sharding sharding, const TierChoice& tiers) const;
};

// All that one rank holds. Constructing it allocates nothing large: it only fills in `plan`.
struct Workspace {
  // `needs` must outlive it. The reader may take `spare_bytes` more to keep all `threads` busy, and
  // `keeping_bytes` to keep its rows for later epochs.
  Workspace(const Needs& needs, const ModelLayout& layout, int threads, uint64_t spare_bytes,
            uint64_t keeping_bytes = 0);

  MemoryPlan plan;
  Model model;
  std::deque<Batch> batches;
  BatchDealer dealer;
  RowTransfer transfer;
  std::optional<MetricBuffers> metrics;
  ReaderBuffers reader;
  std::optional<ReaderBuffers> second_reader;
  std::optional<BlockCache> block_cache;  // For the training files, if they are read several times.
};

}  // namespace tessera::engine
