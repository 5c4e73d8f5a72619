#include "engine/features/example_encoder.h"

#include <algorithm>
#include <utility>

#include "engine/base/text.h"
#include "engine/data/column_index.h"

namespace tessera::engine {

absl::Status ExampleRows::CheckShape() const {
  if (examples_.size() * columns().size() == examples_.values.size()) return absl::OkStatus();
  return BadJob("the batch has %d values, which do not make whole examples of %d columns",
                examples_.values.size(), columns().size());
}

TextFiles ExampleRows::AsFiles(const char* name) const {
  TextFiles files =
      TextFiles::OfExamples(layout_ == nullptr ? name : "the frame", {columns().begin(), columns().end()});
  files.layouts[0].kinds.assign(kinds().begin(), kinds().end());
  if (layout_ != nullptr) files.layouts[0].unreadable = layout_->unreadable;
  return files;
}

Cells ExampleRows::Row(size_t index, std::span<Cell> cells, std::span<Digits> digits) const {
  const size_t width = columns().size();
  if (layout_ != nullptr) return cells_.subspan(index * width, width);
  const Value* values = &examples_.values[index * width];
  for (size_t i = 0; i < width; ++i) cells[i] = CellOf(values[i], digits[i]);
  return cells;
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

absl::Status ExampleEncoder::Bind(const ExampleRows& examples) {
  TESSERA_RETURN_IF_ERROR(examples.CheckShape());
  if (examples.size() == 0 || (encoder_ != nullptr && std::ranges::equal(examples.columns(), columns_) &&
                               std::ranges::equal(examples.kinds(), kinds_))) {
    return absl::OkStatus();
  }
  encoder_.reset();
  columns_.assign(examples.columns().begin(), examples.columns().end());
  kinds_.assign(examples.kinds().begin(), examples.kinds().end());
  cells_.resize(columns_.size());
  digits_.resize(columns_.size());
  const TextFiles files = examples.AsFiles("the batch");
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

absl::Status ExampleEncoder::Encode(const ExampleRows& examples, size_t index, EncodedRow& row) {
  row_ = examples.Row(index, cells_, digits_);
  const std::optional<RowFault> fault = encoder_->Encode(0, row_, {}, row);
  if (!fault) return absl::OkStatus();
  encoder_->EncodeBad(0, row_, row);
  return fault->cell < 0 ? BadData("%s", fault->cause)
                         : BadData("column %s: %s", Quote(columns_[fault->cell]), fault->cause);
}

}  // namespace tessera::engine
