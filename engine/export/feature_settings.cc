#include "engine/export/feature_settings.h"

#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "engine/checkpoint/export_file.h"
#include "engine/embedding/tables/embedding_tables.h"
#include "engine/features/categories.h"

namespace tessera::engine {
namespace {

Json NumberOrNull(int number) { return number < 0 ? Json() : Json(number); }

Json TableList(int first, size_t count) {
  Json list = Json::array();
  for (size_t i = 0; first >= 0 && i < count; ++i) list.push_back(first + i);
  return list;
}

Json JsonOf(double low, double high) { return std::isinf(low) ? Json() : Json::array({low, high}); }
Json JsonOf(SeenRanges::Range range) { return JsonOf(range.low, range.high); }

Json JsonOf(const ColumnFeature& column, const FeatureSchema& features, const SeenRanges& seen) {
  Json json = {{"name", column.name},
               {"type", nullptr},
               {"tables", TableList(column.table, column.SparseFeatureCount())}};
  column.Export(json);
  for (int part = 0; column.table >= 0 && part < std::ssize(column.parts); ++part) {
    if (const std::vector<uint64_t> keys = seen.StandInsOf(column.table + part); !keys.empty())
      json["keys"].push_back(keys);
  }
  if (column.number < 0) return json;
  json["range"] = JsonOf(seen.OfNumber(column));
  json["from_bag"] = NumberOrNull(column.source);
  json["id"] =
      column.source < 0 ? Json() : Json(column.name.substr(features.columns[column.source]->name.size() + 1));
  return json;
}

Json JsonOf(const CrossFeature& cross) {
  Json json = {{"tables", TableList(cross.table, cross.keys.tables)}};
  for (const CrossFeature::Member& member : cross.members) {
    json["members"].push_back({{"column", member.column}, {"part", NumberOrNull(member.part)}});
  }
  ExportKeyScheme(cross.keys, json);
  return json;
}

Json TablesOf(const ModelSpec& spec, const SeenRanges& seen) {
  Json tables = Json::array();
  // One for each feature, so that a reader need not know which of them share their tensors.
  for (const Table& shape : SparseFeaturesOf(spec.features, TableShapes(spec, Use::kScoring))) {
    const auto feature = static_cast<int>(tables.size());
    const int index = spec.features.SparseFeatureAt(feature).table;
    const TableSpec& table = spec.features.tables[index];
    tables.push_back({{"name", table.name},
                      {"tensors", TablePrefix(index)},
                      {"dim", table.dim},
                      {"wide", table.wide},
                      {"pooling", shape.mean ? "mean" : "sum"},
                      {"exact", table.is_exact()},
                      {"weight_range", JsonOf(seen.OfWeights(feature))},
                      {"seed", std::to_string(shape.seed)}});  // Many parsers would round the number.
  }
  return tables;
}

Json InputsOf(const FeatureSchema& features) {
  Json inputs = Json::array();
  auto blend = features.blends.begin();
  for (int t = 0; t < features.SparseFeatureCount();) {
    const BlendSpec input =
        blend != features.blends.end() && blend->first_table == t ? *blend++ : BlendSpec{t, 1};
    if (features.TableOfFeature(t).dim > 0) {
      inputs.push_back(
          {{"tables", TableList(t, input.tables)}, {"combine", input.is_product ? "product" : "sum"}});
    }
    t += input.tables;
  }
  return inputs;
}

}  // namespace

std::string TablePrefix(size_t table) { return "table" + std::to_string(table); }

std::string FeatureSettingsJson(const ModelSpec& spec, const SeenRanges& seen, int64_t step,
                                RowPrecision precision) {
  constexpr std::array kLosses = {"logistic", "squared", "softmax"};
  const FeatureSchema& features = spec.features;
  const SeenRanges::Range label = seen.OfLabel();
  const pb::Model::Type type = spec.architecture.type();
  Json json = {{"version", 4},
               {"step", step},
               {"precision", PrecisionName(precision)},
               {"loss", kLosses.at(static_cast<size_t>(LossOf(features.label)))},
               {"label_mean", features.label.mean},
               {"label_stddev", features.label.stddev},
               {"label_range", JsonOf(features.label.Unscale(label.low), features.label.Unscale(label.high))},
               {"multi_separator", std::string(1, features.multi_separator)},
               {"fold_spellings", features.folds_spellings},
               {"hidden_layers", spec.deep ? spec.hidden.size() : 0},
               {"negative_slope", spec.negative_slope},
               {"embedding_init_range", spec.embedding_init_range},
               {"columns", Json::array()},
               {"crosses", Json::array()},
               {"tables", TablesOf(spec, seen)},
               {"inputs", InputsOf(features)},
               {"interaction",
                type <= pb::Model::WIDE_DEEP ? "none" : absl::AsciiStrToLower(pb::Model::Type_Name(type))},
               {"classes", features.label.classes},
               {"class_columns", spec.class_columns()},
               {"row_precision", features.has_half_rows ? "fp16" : "fp32"}};
  for (const auto& column : features.columns) json["columns"].push_back(JsonOf(*column, features, seen));
  for (const CrossFeature& cross : features.crosses) json["crosses"].push_back(JsonOf(cross));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tessera::engine
