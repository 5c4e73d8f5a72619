#include "engine/features/example_encoder.h"

#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/data/column_index.h"

namespace tessera::engine {

absl::Status CheckShape(const Examples& examples) {
  if (examples.size() * examples.columns.size() == examples.values.size()) return absl::OkStatus();
  return BadJob("the batch has %d values, which do not make whole examples of %d columns",
                examples.values.size(), examples.columns.size());
}

std::vector<std::string> ColumnNamesOf(const FeatureSchema& schema) {
  std::vector<std::string> names;
  names.reserve(schema.columns.size());
  for (const auto& column : schema.InputColumns()) names.push_back(column->name);
  return names;
}

Cell CellOf(const Value& value, Digits& digits) {
  const auto convert = [&]<typename T>(T own) -> Cell {
    if constexpr (std::floating_point<T>) {
      if (std::abs(own) < 1e18) return Cell::OfReal(own);
    } else if constexpr (std::integral<T>) {
      if (std::in_range<int64_t>(own)) return Cell::OfInteger(static_cast<int64_t>(own));
    } else {
      return own;
    }
    return value.text(digits);
  };
  return std::visit(convert, value.content());
}

absl::Status ExampleEncoder::Bind(const Examples& examples) {
  TESSERA_RETURN_IF_ERROR(CheckShape(examples));
  if (examples.values.empty() || (encoder_ != nullptr && std::ranges::equal(examples.columns, columns_))) {
    return absl::OkStatus();
  }
  encoder_.reset();
  columns_.assign(examples.columns.begin(), examples.columns.end());
  cells_.resize(columns_.size());
  digits_.resize(columns_.size());
  const TextFiles files = TextFiles::OfExamples("the batch", columns_);
  TESSERA_ASSIGN_OR_RETURN(std::unique_ptr<RowEncoder> encoder,
                           CreateFeatureEncoder(schema_, files, {labels_}));
  ColumnIndex index(files, 0);
  places_.clear();
  for (const auto& column : schema_.InputColumns()) {
    TESSERA_ASSIGN_OR_RETURN(places_.emplace_back(), index.Find(column->name));
  }
  encoder_ = std::move(encoder);
  return absl::OkStatus();
}

absl::Status ExampleEncoder::Encode(const Examples& examples, size_t index, EncodedRow& row) {
  const Value* values = &examples.values[index * cells_.size()];
  for (size_t i = 0; i < cells_.size(); ++i) cells_[i] = CellOf(values[i], digits_[i]);
  const std::optional<RowFault> fault = encoder_->Encode(0, cells_, {}, row);
  if (!fault) return absl::OkStatus();
  encoder_->EncodeBad(0, cells_, row);
  return fault->cell < 0 ? BadData("%s", fault->cause)
                         : BadData("column %s: %s", Quote(columns_[fault->cell]), fault->cause);
}

}  // namespace tessera::engine
