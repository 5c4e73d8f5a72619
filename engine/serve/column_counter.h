#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/features/example_encoder.h"
#include "tessera/model.h"

namespace tessera::engine {

// Counts each column's missing and unknown cells, a batch at a time. One thread at a time.
class ColumnCounter {
 public:
  // Adds to `totals`, which has an entry for each of `names`. Those include all of the schema's columns.
  // `schema` and `totals` must outlive it.
  ColumnCounter(const FeatureSchema& schema, int most_examples, std::span<const std::string> names,
                std::span<ColumnCounts> totals);

  // For each example of the batch: `encoder` has just written it to `row`.
  void Begin(int example, const ExampleEncoder& encoder, RowWriter row);
  // One of the example's keys for this sparse feature has no row in the model.
  void NoteAbsentRow(int example, int feature) {
    if (column_of_feature_[feature] < 0) return;
    State& state = states_[example * columns_.size() + column_of_feature_[feature]];
    if (state == State::kKnown) state = State::kUnknown;
  }
  // The example got a prediction.
  void Count(int example);

 private:
  enum class State : uint8_t { kKnown, kMissing, kUnknown };
  struct Column {
    const ColumnFeature* feature;
    ColumnCounts* totals;
  };

  std::vector<Column> columns_;
  std::vector<int> column_of_feature_;  // -1 for crosses, bins and the parts of a time.
  std::vector<State> states_;           // [examples, columns]
};

}  // namespace tessera::engine
