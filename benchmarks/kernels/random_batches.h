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
  bool is_bf16 = false;
  bool has_new_rows = false;  // Every row that a step uses is created for it. No two batches then share one.

  int ids() const { return examples * tables * ids_per_bag; }
};

// Batches for such a model, whose ids follow a power law. They come round again after kBatches.
class RandomBatches {
 public:
  static constexpr int kBatches = 16;
  using Phase = std::function<void(Batch&)>;

  RandomBatches(const Worker& worker, ModelShape shape);

  const ModelSpec& spec() const { return spec_; }
  const ModelLayout& layout() const { return layout_; }
  double distinct_rows() const { return distinct_rows_; }  // In a batch.
  // For the caller's buffers too, until Allocate.
  MemoryPlan& plan() { return plan_; }
  void Allocate();

  // The device must be done with the batch that last had its slot.
  Batch& Next();
  // Runs each batch once, which creates the rows and records the graphs. As in training, each batch is
  // prepared beside the step before it.
  void WarmUp(const Phase& prepare, const Phase& step) {
    QueueRound(prepare, step);
    Must(worker_.backend.Finish());
  }
  // The mean seconds of such a step on `tables`, over whole rounds that last `seconds` or longer.
  double SecondsPerStep(const EmbeddingTables& tables, double seconds, const Phase& prepare,
                        const Phase& step);

 private:
  uint64_t DrawKeys();
  void QueueRound(const Phase& prepare, const Phase& step);
  void ForgetRows(const EmbeddingTables& tables) const;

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
