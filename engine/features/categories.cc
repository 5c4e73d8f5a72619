#include "engine/features/categories.h"

#include <nlohmann/json.hpp>

#include "engine/base/text.h"

namespace tessera::engine {

void ExportKeyScheme(const KeyScheme& keys, Json& json) {
  constexpr std::array kEncodings = {"plain", "exact", "quotient_remainder", "multi_hash"};
  json["encoding"] = kEncodings.at(static_cast<size_t>(keys.kind));
  json["size"] = keys.size;
  json["divisor"] = keys.divisor;
  json["vocabulary"] = keys.vocabulary == nullptr ? "" : keys.vocabulary->ToText();
}

CategoryFeature::CategoryFeature(const pb::Column& column, const pb::FeatureDefaults& defaults)
    : separator_(SeparatorOf(column)) {
  is_hashed = !column.has_identity_rows();
  keys = KeySchemeOf(column, is_hashed ? BucketsOf(column, defaults) : column.identity_rows());
  if (!is_hashed) keys.vocabulary = nullptr;
}

void CategoryFeature::Export(Json& json) const {
  json["type"] = is_hashed ? "hashed" : "identity";
  json["bag"] = is_bag;
  json["separator"] = separator_ == 0 ? Json() : Json(std::string(1, separator_));
  json["positions"] = positions;
  json["weighted"] = is_weighted;
  json["log"] = scale.log;
  json["booleans"] = nullptr;
  ExportKeyScheme(keys, json);
}

std::string CategoryFeature::BadId(Cell value) const {
  return absl::StrFormat("%s is not an id from 0 to %d (identity_rows)", Quote(value.ToString()),
                         keys.size - 1);
}

bool IsEmptyBag(const ColumnFeature& feature, Cell cell, RowWriter row) {
  if (feature.table < 0) return IsNull(cell.bytes());
  const std::span sizes(row.format.BagSizes(row.row) + (feature.table - row.format.single_tables),
                        feature.SparseFeatureCount());
  return std::ranges::all_of(sizes, [](uint32_t size) { return size == 0; });
}

void ObserveCategory(Cell value, ColumnSample& sample) {
  const uint64_t hash = HashCategory(value);
  if (sample.count == 0 || sample.hashes().back() != hash) sample.Add(hash);
  ++sample.ids_in_row;
}

void InferCategories(ColumnSample& sample, double weights, SampleTotals& totals) {
  pb::Column& column = *sample.column;
  if (IsBag(column) && !column.has_mean_bag_size())
    column.set_mean_bag_size(std::round(100 * sample.bag_ids / totals.rows) / 100);
  totals.bag_ids += sample.bag_ids * TablesOfEncoding(column);
  const bool is_summed = PoolingOf(column, totals.defaults) == pb::SUM;
  totals.inputs_per_row +=
      IsBag(column) ? weights / (is_summed ? totals.rows : std::max(1.0, sample.bag_ids)) : 1;
  const double cut = std::max(1.0, sample.bag_ids / static_cast<double>(totals.most_rows));
  sample.distinct = totals.CountDistinct(column.name(), sample.hashes(), cut);
  totals.SizeTables(column, totals.profile.distinct_values[column.name()], sample.distinct,
                    totals.profile.rows * std::max(1.0, column.mean_bag_size()), !column.has_identity_rows());
}

std::string DescribeCategories(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  if (column.encoding() == pb::EXACT) return "up to " + FormatCount(column.capacity()) + " rows";
  if (column.has_identity_rows()) return "ids below " + FormatCount(column.identity_rows());
  const int known = column.vocabulary_size();
  return FormatCount(BucketsOf(column, defaults)) + " buckets" +
         (known > 0 ? " beside " + FormatCount(known) + " known values" : "");
}

}  // namespace tessera::engine
