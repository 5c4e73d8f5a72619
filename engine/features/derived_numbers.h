// Column.numbers: NUMERIC columns that another column's cells fill.
#pragma once

#include <span>
#include <vector>

#include "engine/features/column_sample.h"

namespace tessera::engine {

// Fills in its scale and bins from some `values`, which it reorders, unless it has a scale.
void InferDerivedNumber(const pb::Column& source, std::span<double> values, SampleTotals& totals,
                        pb::Column::Number& number);

// For FeatureType::derive, with and without a table of bins for each.
std::vector<pb::Column> DeriveBinnedNumbers(const pb::Column& source);
std::vector<pb::Column> DerivePlainNumbers(const pb::Column& source);

}  // namespace tessera::engine
