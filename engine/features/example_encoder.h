#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/features/feature_encoder.h"
#include "tessera/examples.h"

namespace tessera::engine {

// Gives examples in memory to the encoder that reads files' rows. One thread at a time.
class ExampleEncoder {
 public:
  // `schema` must outlive it.
  ExampleEncoder(const FeatureSchema& schema, EncoderOptions::Labels labels)
      : schema_(schema), labels_(labels) {}

  // Finds the schema's columns in a batch. Allocates only if they are not those of the last.
  absl::Status Bind(const Examples& examples);
  // Of the batch that was bound. `row` has room for the longest. After an error it is a row without features.
  absl::Status Encode(const Examples& examples, size_t index, EncodedRow& row);
  // What the example that was encoded last has for one of the schema's input columns.
  Cell LastCellOf(size_t column) const { return cells_[places_[column]]; }

 private:
  const FeatureSchema& schema_;
  const EncoderOptions::Labels labels_;
  std::vector<std::string> columns_;
  std::unique_ptr<RowEncoder> encoder_;
  std::vector<int> places_;  // Of the schema's columns among those.
  std::vector<Cell> cells_;
  std::vector<Digits> digits_;
};

absl::Status CheckShape(const Examples& examples);
// Those that an example needs for scoring.
std::vector<std::string> ColumnNamesOf(const FeatureSchema& schema);
// The few numbers that no cell can hold are printed to `digits`.
Cell CellOf(const Value& value, Digits& digits);

}  // namespace tessera::engine
