#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/features/example_encoder.h"
#include "engine/serve/column_counter.h"
#include "engine/serve/opened_model.h"
#include "engine/serve/served_tables.h"
#include "tessera/model.h"

namespace tessera::engine {

class FrameData;

// The buffers with which one thread at a time scores examples. It copies their rows side by side, and runs
// the CPU back end's own kernels on those, so its results have the bits of a job's.
class ScoringLane {
 public:
  // Allocates nothing large. `model` must outlive it.
  ScoringLane(const OpenedModel& model, const RowFormat& format);
  uint64_t planned_bytes() const { return plan_.Total(Space::kHost); }
  absl::Status Start() { return plan_.Allocate(*backend_); }
  // From now on; the arguments are those of ColumnCounter.
  void CountInto(std::span<const std::string> names, std::span<ColumnCounts> totals) {
    counter_.emplace(model_.spec.features, capacity_.examples, names, totals);
  }

  // `probabilities` is empty, or has room for each class of each example.
  absl::Status Score(const ServedTables& tables, const ExampleRows& examples,
                     std::span<Prediction> predictions, std::span<float> probabilities);
  absl::Status Score(const ServedTables& tables, const FrameData& frame, std::span<Prediction> predictions,
                     std::span<float> probabilities);
  absl::StatusOr<std::vector<float>> Embedding(const ServedTables& tables, std::string_view column,
                                               const Value& value);

 private:
  EncodedRow& row() const { return *reinterpret_cast<EncodedRow*>(row_.data()); }
  Pass pass() const { return {*backend_, activations_, batch_.examples(), nullptr}; }
  template <typename Body>
  void ForEachKey(const Body& body);
  absl::Status CheckRoom(size_t examples, std::span<Prediction> predictions,
                         std::span<float> probabilities) const;
  absl::Status GatherRows(const ServedTables& tables);
  // Takes the filled batch through the model.
  absl::Status Run(const ServedTables& tables);
  // The same, and hands out its predictions, from example `first` on.
  absl::Status Answer(const ServedTables& tables, size_t first, std::span<Prediction> predictions,
                      std::span<float> probabilities);

  const OpenedModel& model_;
  const RowFormat format_;
  ExampleEncoder encoder_;
  std::optional<ColumnCounter> counter_;
  ThreadPool pool_{1};
  const std::unique_ptr<Backend> backend_;
  MemoryPlan plan_{DeviceKind::kCpu};
  const BatchCapacity capacity_;
  Batch batch_;
  Activations activations_;
  std::vector<Table> shapes_;
  TableSet table_set_;
  std::vector<const RowIndex*> indexes_;
  std::span<uint64_t> row_;
  std::span<char> packed_;
  std::span<float> gathered_;
};

}  // namespace tessera::engine
