#include "engine/features/derived_numbers.h"

#include "engine/features/feature_type.h"

namespace tessera::engine {
namespace {

pb::Column ColumnOf(const pb::Column& source, const pb::Column::Number& number) {
  pb::Column column;
  column.set_name(source.name() + "/" + number.id());
  column.set_type(pb::Column::NUMERIC);
  if (number.has_transform()) column.set_transform(number.transform());
  *column.mutable_bin_boundaries() = number.bin_boundaries();
  if (source.has_extrapolate()) column.set_extrapolate(source.extrapolate());
  return column;
}

}  // namespace

void InferDerivedNumber(const pb::Column& source, std::span<double> values, SampleTotals& totals,
                        pb::Column::Number& number) {
  if (number.has_mean() || number.has_stddev()) {
    totals.inputs_per_row += 2;
    return;
  }
  pb::Column column = ColumnOf(source, number);
  ColumnSample own{.column = &column, .values = values.data(), .count = values.size()};
  TypeOf(column).infer(own, totals);
  number.set_transform(column.transform());
  number.set_mean(column.mean());
  number.set_stddev(column.stddev());
  *number.mutable_bin_boundaries() = column.bin_boundaries();
}

std::vector<pb::Column> DerivePlainNumbers(const pb::Column& source) {
  std::vector<pb::Column> columns;
  for (const pb::Column::Number& number : source.numbers()) {
    pb::Column& column = columns.emplace_back(ColumnOf(source, number));
    column.set_mean(number.mean());
    column.set_stddev(number.stddev());
  }
  return columns;
}

std::vector<pb::Column> DeriveBinnedNumbers(const pb::Column& source) {
  std::vector<pb::Column> columns = DerivePlainNumbers(source);
  for (pb::Column& column : columns) column.set_bins(column.bin_boundaries_size() + 1);
  return columns;
}

}  // namespace tessera::engine
