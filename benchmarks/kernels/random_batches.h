#pragma once

#include <array>
#include <deque>

#include "benchmarks/kernels/suite.h"
#include "engine/model/model.h"

namespace tessera::engine::bench {

// A model of equal tables.
struct ModelShape {
  std::string name;
  int tables = 0;
  uint64_t rows = 0;
  int dim = 0;
  int examples = 0;
  Rule rule = Rule::kAdagrad;
  bool wide = true;
  int numbers = 0;
  int ids_per_bag = 1;
  std::vector<int> hidden;
  double cached_share = 0;  // Of the rows that are touched. Above 0, the tables are in tiers.

  int ids() const { return examples * tables * ids_per_bag; }
};

// Batches for such a model, whose ids follow a power law. They come round again after kBatches.
class RandomBatches {
 public:
  static constexpr int kBatches = 16;

  RandomBatches(const Worker& worker, ModelShape shape);

  const ModelSpec& spec() const { return spec_; }
  const ModelLayout& layout() const { return layout_; }
  double distinct_rows() const { return distinct_rows_; }  // In a batch.
  // For the caller's buffers too, until Allocate.
  MemoryPlan& plan() { return plan_; }
  void Allocate();

  // The device must be done with the batch that last had its slot.
  Batch& Next();
  // The mean seconds of kBatches steps. As in training, each batch is prepared beside the step before it.
  double SecondsPerStep(const std::function<void(Batch&)>& prepare, const std::function<void(Batch&)>& step);

 private:
  uint64_t DrawKeys();

  Worker worker_;
  ModelShape shape_;
  ModelSpec spec_;
  ModelLayout layout_;
  std::array<std::vector<uint64_t>, kBatches> keys_;
  double distinct_rows_ = 0;
  MemoryPlan plan_;
  std::deque<Batch> batches_;
  std::array<std::unique_ptr<Event>, kBatchesInFlight> prepared_;
  std::array<std::unique_ptr<Event>, kBatchesInFlight> finished_;
  size_t next_ = 0;
};

}  // namespace tessera::engine::bench
