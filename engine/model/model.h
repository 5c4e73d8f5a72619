#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/embedding/routing/lookup.h"
#include "engine/embedding/tables/exact_translator.h"
#include "engine/model/network.h"
#include "engine/model/seen_ranges.h"
#include "engine/model/tiles.h"

namespace tessera::engine {

// What one rank holds of a model, and the batches that it must take.
struct ModelLayout {
  TableLayout tables;
  BatchLimits batches;
  bool sums_in_rank_order = true;  // Only GPUs can do otherwise.
  int step_examples = 0;           // In most batches, on all ranks together.
};

// A model and its step. Only its plan asks which device it has. Every rank has all
// the layers, and makes the same calls, each with its share of a batch.
class Model {
 public:
  // `spec` must outlive the model.
  Model(MemoryPlan& plan, const ModelSpec& spec, const ModelLayout& layout);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // Once the plan is allocated: readies the device for every batch, and gives every weight its starting
  // value.
  absl::Status Start(const Worker& worker, const std::string& spill_directory);

  // Whether Prepare leaves a batch's keys alone on the host.
  bool KeysAreFinal(Use use) const {
    return use == Use::kTraining && exact_.empty() && !tables_.has_caches();
  }
  // See Lookup::Prepare.
  absl::Status Prepare(const Worker& worker, Batch& batch, Use use);
  // Queue a prepared batch's predictions, losses and totals. Train also learns from it.
  absl::Status Score(const Worker& worker, const Batch& batch);
  absl::Status Train(const Worker& worker, const Batch& batch, TrainingStep step);

  const ModelSpec& spec() const { return spec_; }
  EmbeddingTables& tables() { return tables_; }
  SeenRanges& ranges() { return ranges_; }
  std::array<const DenseWeights*, 2> dense_weights() const { return network_.weights(); }
  ParameterCounts CountParameters() const;

 private:
  // Of a step.
  struct Rules {
    RowRules rows;
    std::array<UpdateRule, 2> dense;
  };

  absl::Status StartDevice(const Worker& worker, const std::string& spill_directory);
  Pass PassOf(const Worker& worker, const Batch& batch, const TrainingStep* step) const;
  absl::Status QueueStep(const Worker& worker, const Batch& batch, const Pass& pass, const Rules& rules);
  void Forward(const Worker& worker, const Batch& batch, const Pass& pass);

  const ModelSpec& spec_;
  const std::vector<int> padded_sizes_;  // Ascending. Empty if batches are not padded.
  SeenRanges ranges_;
  EmbeddingTables tables_;
  ExactTranslator exact_;
  std::unique_ptr<Lookup> lookup_;
  Network network_;
  Tiles tiles_;
  Activations activations_;
  std::array<std::vector<std::unique_ptr<Recording>>, kBatchesInFlight> recordings_;
  Mirrored<Rules> current_rules_;  // For each batch in flight, where steps are replayed as graphs.
  std::span<float> reduction_scratch_;
  std::span<std::byte> matrix_workspace_;
};

}  // namespace tessera::engine
