#include "engine/config/feature_schema.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/config/shared_tables.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

using Scheme = KeyScheme::Kind;

LabelSpec LabelSpecOf(const pb::Job& job) {
  const pb::Label& label = job.label();
  LabelSpec spec{label.column(), label.weight_column(), job.model().loss() != pb::Model::SQUARED};
  for (const std::string& value : label.classes()) spec.classes.push_back(NormalizeLabel(value));
  for (const std::string& value : label.positive()) spec.positive.push_back(NormalizeLabel(value));
  for (const std::string& value : label.negative()) spec.negative.push_back(NormalizeLabel(value));
  if (!spec.is_class) {
    spec.mean = label.mean();
    spec.stddev = label.stddev();
  }
  if (label.has_weight_scale()) spec.weight_scale = label.weight_scale();
  spec.has_rates = label.rates();
  spec.extrapolates = spec.is_class || label.extrapolate();
  return spec;
}

double IdsPerRow(const pb::Column& column) { return column.has_mean_bag_size() ? column.mean_bag_size() : 1; }

class SchemaBuilder {
 public:
  SchemaBuilder(const pb::Job& job, const IpRangeTables& ranges)
      : job_(job),
        schema_{.label = LabelSpecOf(job),
                .ip_ranges = ranges,
                .multi_separator = job.input().multi_separator()[0],
                .folds_spellings = job.features().fold_spellings(),
                .max_ids_per_row = static_cast<uint32_t>(job.input().max_ids_per_row()),
                .has_half_rows = job.model().row_precision() == pb::Model::FP16} {}

  absl::StatusOr<FeatureSchema> Build() {
    TESSERA_RETURN_IF_ERROR(CheckSharedTables(job_));
    for (const pb::Column& column : job_.columns()) {
      if (column.type() != pb::Column::IGNORE) TESSERA_RETURN_IF_ERROR(AddColumn(column));
    }
    for (int source = 0, count = static_cast<int>(columns_.size()); source < count; ++source) {
      const auto derive = TypeOf(*columns_[source]).derive;
      for (pb::Column& column : derive != nullptr ? derive(*columns_[source]) : std::vector<pb::Column>()) {
        TESSERA_RETURN_IF_ERROR(AddColumn(derived_.emplace_back(std::move(column))));
        schema_.columns.back()->source = source;
        schema_.columns[source]->derived.push_back(schema_.columns.back().get());
      }
    }
    for (const pb::Cross& cross : job_.crosses()) {
      TESSERA_ASSIGN_OR_RETURN(schema_.crosses.emplace_back(), CrossFeatureOf(cross));
    }
    for (const bool bags : {false, true}) {
      schema_.single_tables = static_cast<int>(schema_.tables.size());
      for (size_t i = 0; i < columns_.size(); ++i) {
        const bool has_bags = schema_.columns[i]->is_bag || SharesTable(*columns_[i]);
        if (has_bags == bags) AddTables(*columns_[i], *schema_.columns[i]);
      }
      for (int i = 0; i < job_.crosses_size(); ++i) {
        if (schema_.crosses[i].is_bag == bags)
          TESSERA_RETURN_IF_ERROR(AddTables(job_.crosses(i), schema_.crosses[i]));
      }
    }
    for (int i = 0; i < schema_.single_tables; ++i)
      schema_.tables[i].mean = schema_.sparse_features[i].mean = false;  // The mean of one is its sum.
    // Categories in shared tables are bags of one, and need no more room than that.
    if (std::ranges::none_of(job_.columns(), IsBag) &&
        std::ranges::none_of(schema_.crosses, &CrossFeature::is_bag)) {
      schema_.max_ids_per_row =
          std::min<uint32_t>(schema_.max_ids_per_row, schema_.SparseFeatureCount() - schema_.single_tables);
    }
    SetSeeds();
    TESSERA_RETURN_IF_ERROR(CheckTables());
    return std::move(schema_);
  }

 private:
  absl::Status AddColumn(const pb::Column& own) {
    const FeatureType& type = TypeOf(own);
    if (type.create == nullptr) return BadJob("column %s has no type", Quote(own.name()));
    columns_.push_back(&own);
    TESSERA_ASSIGN_OR_RETURN(schema_.columns.emplace_back(),
                             type.create(own, job_.features(), schema_.ip_ranges));
    ColumnFeature& column = *schema_.columns.back();
    if (own.positions() > 1 && (own.type() != pb::Column::MULTI || column.keys.tables > 1)) {
      return BadJob("column %s: positions needs the type MULTI, and the encoding PLAIN or EXACT",
                    Quote(own.name()));
    }
    column.type = &type;
    column.name = own.name();
    column.is_bag = type.is_bag;
    column.extrapolates = own.has_extrapolate() ? own.extrapolate() : job_.features().extrapolate();
    if (own.type() == pb::Column::NUMERIC) column.number = schema_.numbers++;
    return absl::OkStatus();
  }

  absl::StatusOr<CrossFeature> CrossFeatureOf(const pb::Cross& cross) const {
    CrossFeature feature{.keys = KeySchemeOf(cross, BucketsOf(cross, job_.features()))};
    for (const std::string& name : cross.columns()) {
      const auto found = std::find(columns_.begin(), columns_.end(), CrossedColumn(job_, name));
      if (found == columns_.end()) {
        return BadJob("cross %s: %s is the label, the weight or ignored", Quote(CrossName(cross)),
                      Quote(name));
      }
      CrossFeature::Member& member = feature.members.emplace_back(static_cast<int>(found - columns_.begin()));
      const ColumnFeature& column = *schema_.columns[member.column];
      if ((*found)->type() == pb::Column::VECTOR)
        return BadJob("cross %s: %s is a vector, which cannot be crossed", Quote(CrossName(cross)),
                      Quote(name));
      if (name == column.name) {
        feature.is_bag |= column.is_bag || !column.parts.empty();
        continue;
      }
      std::vector<std::string> names;
      names.reserve(column.parts.size());
      for (const TableSpec& part : column.parts) names.push_back(part.name);
      member.part = static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin());
      if (member.part == std::ssize(names)) {
        return BadJob("cross %s: %s is neither a column nor a part of an IP or TIME column%s",
                      Quote(CrossName(cross)), Quote(name), names.empty() ? "" : SuggestNearest(name, names));
      }
    }
    return feature;
  }

  // What all of a feature's tables share; nothing if they would have no weights.
  template <typename Settings>
  std::optional<TableSpec> CommonSpec(const std::string& name, const Settings& own, int default_dim) const {
    const int dim = own.has_embedding_dim() ? own.embedding_dim() : default_dim;
    const bool is_wide = HasPart(job_.model(), Part::kWide);
    const int class_columns = is_wide ? job_.label().classes_size() : 0;
    const TableSpec table{
        .name = name,
        .dim = (HasPart(job_.model(), Part::kEmbedding) ? dim : 0) + class_columns,
        .wide = is_wide && class_columns == 0,
        .mean = PoolingOf(own, job_.features()) == pb::MEAN,
        .admit_count = own.encoding() == pb::EXACT ? static_cast<uint32_t>(own.admit_count()) : 0,
        .feature = name};
    return table.dim > 0 || table.wide ? std::optional(table) : std::nullopt;
  }

  // Returns the first of its tables.
  int AddScheme(const TableSpec& common, const KeyScheme& keys, bool is_hashed) {
    const auto first = static_cast<int>(schema_.tables.size());
    for (int i = 0; i < keys.tables; ++i) {
      TableSpec& table = schema_.tables.emplace_back(common);
      table.rows = keys.RowsOf(i);
      if (keys.vocabulary != nullptr) table.known_values = keys.vocabulary->size();
      if (keys.kind == Scheme::kQuotientRemainder) table.name += i == 0 ? "/quotient" : "/remainder";
      if (keys.kind == Scheme::kMultiHash) absl::StrAppendFormat(&table.name, "/hash%d", i);
      if (is_hashed && keys.kind != Scheme::kExact) {
        table.hash_codes =
            std::pow(static_cast<double>(keys.size), keys.kind == Scheme::kMultiHash ? keys.tables : 1);
      }
    }
    return first;
  }

  // Returns the first of them.
  int AddSparseFeatures(const TableSpec& common, int first_table, int tables, pb::Combine::Type combine) {
    const auto first = static_cast<int>(schema_.sparse_features.size());
    for (int i = 0; i < tables; ++i) schema_.sparse_features.push_back({first_table + i, common.mean});
    if (tables > 1 && common.dim > 0 && combine != pb::Combine::CONCAT) {
      schema_.blends.push_back({first, tables, combine == pb::Combine::PRODUCT});
    }
    return first;
  }

  // The first of a shared table's columns adds it.
  int JoinScheme(const std::string& name, TableSpec common, const KeyScheme& keys, bool is_hashed) {
    if (!shared_.contains(name)) {
      common.name = common.feature = name;
      return shared_[name] = AddScheme(common, keys, is_hashed);
    }
    for (TableSpec& table : std::span(schema_.tables).subspan(shared_[name], keys.tables)) {
      table.ids_per_row += common.ids_per_row;
      ++table.sparse_features;
    }
    return shared_[name];
  }

  void AddTables(const pb::Column& own, ColumnFeature& column) {
    std::optional<TableSpec> common = CommonSpec(column.name, own, job_.features().embedding_dim());
    if (!common || (!HasCategories(own) && column.parts.empty() && column.keys.size == 0)) return;
    common->ids_per_row = IdsPerRow(own);
    common->mean &= column.is_bag;
    auto first = static_cast<int>(schema_.tables.size());
    if (SharesTable(own)) {
      first = JoinScheme(own.shared_table(), *common, column.keys, column.is_hashed);
    } else if (column.parts.empty()) {
      AddScheme(*common, column.keys, column.is_hashed);
    }
    for (TableSpec part : column.parts) {
      part.dim = common->dim;
      part.wide = common->wide;
      part.feature = column.name;
      if (part.is_exact()) part.admit_count = common->admit_count;
      schema_.tables.push_back(std::move(part));
    }
    column.table = AddSparseFeatures(*common, first, column.SparseFeatureCount() / column.positions,
                                     column.parts.empty() ? own.combine() : pb::Combine::CONCAT);
    for (int i = 1; i < column.positions; ++i) {
      schema_.sparse_features.push_back({first, common->mean});
      ++schema_.tables[first].sparse_features;
    }
  }

  absl::Status AddTables(const pb::Cross& own, CrossFeature& cross) {
    const int dim = HasPart(job_.model(), Part::kWide) ? 0 : job_.features().embedding_dim();
    std::optional<TableSpec> common = CommonSpec(CrossName(own), own, dim);
    if (!common)
      return BadJob("cross %s: a deep model needs an embedding_dim above 0", Quote(CrossName(own)));
    for (const CrossFeature::Member& member : cross.members) {
      const size_t parts = member.part < 0 ? schema_.columns[member.column]->parts.size() : 0;
      common->ids_per_row *= parts > 0 ? static_cast<double>(parts) : IdsPerRow(*columns_[member.column]);
    }
    cross.table =
        AddSparseFeatures(*common, AddScheme(*common, cross.keys, true), cross.keys.tables, own.combine());
    return absl::OkStatus();
  }

  void SetSeeds() {
    std::map<std::string, uint64_t> seeds;
    for (const pb::Model::TableSeed& entry : job_.model().table_seeds()) seeds[entry.name()] = entry.seed();
    for (TableSpec& table : schema_.tables) {
      table.seed = seeds.emplace(table.name, HashBytes(FoldName(table.name))).first->second;
    }
  }

  absl::Status CheckTables() const {
    if (schema_.tables.empty() && schema_.numbers == 0) {
      return BadJob("there is no column to learn from, besides the label");
    }
    std::set<std::string> names;
    for (const TableSpec& table : schema_.tables) {
      if (!names.insert(table.name).second) {
        return BadJob("two tables would be named %s; rename or ignore the column", Quote(table.name));
      }
      if (table.rows == 0) return BadJob("table %s has no size; set its hash_buckets", Quote(table.name));
      if (table.rows >= kNoSlot) {
        return BadJob(
            "table %s would have %s rows, and the limit is %s. Lower hash_buckets; QUOTIENT_REMAINDER takes "
            "more ids",
            Quote(table.name), FormatCount(table.rows), FormatCount(kNoSlot - 1));
      }
    }
    return absl::OkStatus();
  }

  const pb::Job& job_;
  FeatureSchema schema_;
  std::vector<const pb::Column*> columns_;  // The settings of each of the schema's.
  std::deque<pb::Column> derived_;
  std::map<std::string, int> shared_;  // The first table of each name.
};

}  // namespace

absl::StatusOr<FeatureSchema> FeatureSchemaOf(const pb::Job& job, const IpRangeTables& ranges) {
  return SchemaBuilder(job, ranges).Build();
}

const pb::Column* CrossedColumn(const pb::Job& job, const std::string& name) {
  for (const std::string& wanted : {name, name.substr(0, name.rfind('/'))}) {
    for (const pb::Column& column : job.columns()) {
      if (column.name() == wanted) return &column;
    }
  }
  return nullptr;
}

}  // namespace tessera::engine
