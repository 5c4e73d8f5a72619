#include "engine/serve/column_counter.h"

#include <algorithm>
#include <map>

#include "engine/features/feature_type.h"

namespace tessera::engine {

ColumnCounter::ColumnCounter(const FeatureSchema& schema, int most_examples,
                             std::span<const std::string> names, std::span<ColumnCounts> totals)
    : column_of_feature_(schema.SparseFeatureCount(), -1),
      states_(most_examples * schema.InputColumns().size()) {
  std::map<std::string_view, ColumnCounts*> by_name;
  for (size_t i = 0; i < names.size(); ++i) by_name[names[i]] = &totals[i];
  for (const auto& column : schema.InputColumns()) {
    if (column->table >= 0 && (column->type->has_categories || column->type->type == pb::Column::IP)) {
      std::fill_n(column_of_feature_.begin() + column->table, column->SparseFeatureCount(),
                  static_cast<int>(columns_.size()));
    }
    columns_.push_back({column.get(), by_name.at(column->name)});
  }
}

void ColumnCounter::Begin(int example, const ExampleEncoder& encoder, RowWriter row) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    const ColumnFeature& feature = *columns_[i].feature;
    const Cell cell = encoder.LastCellOf(i);
    const bool is_missing = cell.empty() || feature.type->is_missing(feature, cell, row);
    states_[example * columns_.size() + i] = is_missing ? State::kMissing : State::kKnown;
  }
}

void ColumnCounter::Count(int example) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    const State state = states_[example * columns_.size() + i];
    ColumnCounts& totals = *columns_[i].totals;
    ++totals.examples;
    totals.missing += static_cast<uint64_t>(state == State::kMissing);
    totals.unknown += static_cast<uint64_t>(state == State::kUnknown);
  }
}

}  // namespace tessera::engine
