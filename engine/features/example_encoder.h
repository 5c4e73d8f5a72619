#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/features/feature_encoder.h"
#include "tessera/examples.h"

namespace tessera::engine {

// A view of a caller's examples: its values, or the cells of its frame.
class ExampleRows {
 public:
  ExampleRows() = default;
  ExampleRows(const Examples& examples) : examples_(examples) {}  // NOLINT(google-explicit-constructor)
  ExampleRows(const Layout& layout, Cells cells)
      : examples_{layout.columns}, layout_(&layout), cells_(cells) {}

  absl::Status CheckShape() const;
  std::span<const std::string> columns() const { return examples_.columns; }
  // Empty if all are plain.
  std::span<const ColumnKind> kinds() const {
    return layout_ == nullptr ? std::span<const ColumnKind>() : layout_->kinds;
  }
  size_t size() const { return layout_ == nullptr ? examples_.size() : cells_.size() / columns().size(); }
  // For an encoder or a job to find its columns in.
  TextFiles AsFiles(const char* name) const;
  // `cells` and `digits` have room for a row, which lasts as long as they do.
  Cells Row(size_t index, std::span<Cell> cells, std::span<Digits> digits) const;

 private:
  Examples examples_;
  const Layout* layout_ = nullptr;
  Cells cells_;
};

// Gives examples in memory to the encoder that reads files' rows. One thread at a time.
class ExampleEncoder {
 public:
  // `schema` must outlive it.
  ExampleEncoder(const FeatureSchema& schema, EncoderOptions::Labels labels)
      : schema_(schema), labels_(labels) {}

  // Finds the schema's columns in a batch. Allocates only if they are not those of the last.
  absl::Status Bind(const ExampleRows& examples);
  // Of the batch that was bound. `row` has room for the longest. After an error it is a row without features.
  absl::Status Encode(const ExampleRows& examples, size_t index, EncodedRow& row);
  // What the example that was encoded last has for one of the schema's input columns.
  Cell LastCellOf(size_t column) const { return row_[places_[column]]; }

 private:
  const FeatureSchema& schema_;
  const EncoderOptions::Labels labels_;
  std::vector<std::string> columns_;
  std::vector<ColumnKind> kinds_;
  std::unique_ptr<RowEncoder> encoder_;
  std::vector<int> places_;  // Of the schema's columns among those.
  std::vector<Cell> cells_;
  std::vector<Digits> digits_;
  Cells row_;
};

// Those that an example needs for scoring.
std::vector<std::string> ColumnNamesOf(const FeatureSchema& schema);
// The few numbers that no cell can hold are printed to `digits`.
Cell CellOf(const Value& value, Digits& digits);

}  // namespace tessera::engine
