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
  spec.extrapolates = spec.is_class || label.extrapolate();
  return spec;
}

template <typename Settings>
uint64_t BucketsOf(const Settings& own, const pb::FeatureDefaults& defaults) {
  return own.has_hash_buckets() ? own.hash_buckets() : defaults.hash_buckets();
}

template <typename Settings>
KeyScheme KeySchemeOf(const Settings& own, uint64_t ids) {
  switch (own.encoding()) {
    case pb::EXACT:
      return {Scheme::kExact, static_cast<uint64_t>(own.capacity())};
    case pb::MULTI_HASH:
      return {Scheme::kMultiHash, ids, 1, own.hashes()};
    case pb::QUOTIENT_REMAINDER: {
      const auto root = static_cast<uint64_t>(std::ceil(std::sqrt(std::max(1.0, static_cast<double>(ids)))));
      return {Scheme::kQuotientRemainder, ids, own.has_remainder_rows() ? own.remainder_rows() : root, 2};
    }
    case pb::PLAIN:
      break;
  }
  KeyScheme plain{Scheme::kPlain, ids};
  if (std::optional<Vocabulary> known = Vocabulary::FromText(own.vocabulary()); known && known->size() > 0)
    plain.vocabulary = std::make_shared<Vocabulary>(*std::move(known));
  return plain;
}

void AddOctets(const pb::Column& column, std::vector<AddressPart>& parts) {
  constexpr auto kOctet = AddressPart::Kind::kOctet;
  for (int i = 0; i < 4; ++i) {
    parts.push_back(
        {.kind = kOctet, .name = absl::StrFormat("%s/octet%d", column.name(), i), .v4 = i, .rows = 256});
  }
  for (int i = 0; column.ipv6() && i < 16; ++i) {
    parts.push_back(
        {.kind = kOctet, .name = absl::StrFormat("%s/v6octet%d", column.name(), i), .v6 = i, .rows = 256});
  }
}

// The i-th lengths of both versions share a table, so a row of either has as many inputs.
void AddPrefixes(const pb::Column& column, uint64_t buckets, std::vector<AddressPart>& parts) {
  std::vector<int> v4(column.ipv4_prefixes().begin(), column.ipv4_prefixes().end());
  std::vector<int> v6(column.ipv6_prefixes().begin(), column.ipv6_prefixes().end());
  if (v4.empty()) v4 = {8, 16, 24};
  if (v6.empty()) v6 = {32, 48, 64};
  const size_t count = std::max(v4.size(), column.ipv6() ? v6.size() : 0);
  v4.resize(count, AddressPart::kNone);
  v6.resize(count, AddressPart::kNone);
  const auto rows_for = [](int length, uint64_t most) {
    return length == AddressPart::kNone ? 0 : std::min(most, uint64_t{1} << std::min(length, 32));
  };
  for (size_t i = 0; i < count; ++i) {
    AddressPart& part = parts.emplace_back(AddressPart{.v4 = v4[i], .v6 = v6[i]});
    part.name = part.v4 != AddressPart::kNone ? absl::StrFormat("%s/%d", column.name(), part.v4)
                                              : absl::StrFormat("%s/v6prefix%d", column.name(), part.v6);
    part.is_exact = column.encoding() == pb::EXACT;
    part.v4_rows = rows_for(part.v4, buckets);
    part.rows = part.v4_rows + rows_for(part.v6, column.ipv6() ? buckets : 256);
    // A short prefix cannot fill a large capacity. Twice its values leave room in every partition.
    if (part.is_exact) part.rows = std::min(buckets, 2 * part.rows);
  }
}

ColumnFeature ColumnFeatureOf(const pb::Column& column, const pb::FeatureDefaults& defaults,
                              const IpRangeTables& ranges) {
  ColumnFeature feature{
      .is_bag = IsBag(column), .is_weighted = column.type() == pb::Column::WEIGHTED, .name = column.name()};
  feature.scale.log = column.transform() == pb::Column::LOG;
  feature.extrapolates = column.has_extrapolate() ? column.extrapolate() : defaults.extrapolate();
  if (column.has_boolean_spelling())
    feature.boolean_spelling = static_cast<BooleanSpelling>(column.boolean_spelling());
  if (column.type() == pb::Column::NUMERIC) {
    feature.kind = ColumnFeature::Kind::kNumber;
    feature.scale = {column.transform() == pb::Column::LOG, column.mean(), 1 / column.stddev(),
                     column.clip()};
    feature.scaled_missing = column.has_missing_value() ? feature.scale.Apply(column.missing_value()) : 0;
    feature.bin_boundaries.assign(column.bin_boundaries().begin(), column.bin_boundaries().end());
    feature.keys.size = column.bins() > 0 ? feature.bin_boundaries.size() + 2 : 0;
  } else if (column.type() == pb::Column::IP) {
    feature.kind = ColumnFeature::Kind::kAddress;
    feature.address_parts = AddressPartsOf(column, defaults, ranges);
  } else if (column.has_identity_rows()) {
    feature.kind = ColumnFeature::Kind::kIdentity;
    feature.keys = KeySchemeOf(column, column.identity_rows());
    feature.keys.vocabulary = nullptr;
  } else {
    feature.keys = KeySchemeOf(column, BucketsOf(column, defaults));
  }
  return feature;
}

double IdsPerRow(const pb::Column& column) { return column.has_mean_bag_size() ? column.mean_bag_size() : 1; }

class SchemaBuilder {
 public:
  SchemaBuilder(const pb::Job& job, const IpRangeTables& ranges)
      : job_(job),
        schema_{.label = LabelSpecOf(job),
                .ip_ranges = ranges,
                .multi_separator = job.input().multi_separator()[0],
                .max_ids_per_row = static_cast<uint32_t>(job.input().max_ids_per_row()),
                .has_half_rows = job.model().row_precision() == pb::Model::FP16} {}

  absl::StatusOr<FeatureSchema> Build() {
    TESSERA_RETURN_IF_ERROR(CheckSharedTables(job_));
    for (const pb::Column& column : job_.columns()) {
      if (column.type() == pb::Column::IGNORE) continue;
      columns_.push_back(&column);
      schema_.columns.push_back(ColumnFeatureOf(column, job_.features(), schema_.ip_ranges));
      if (column.type() == pb::Column::NUMERIC) schema_.columns.back().number = schema_.numbers++;
      if (column.type() == pb::Column::IP && schema_.columns.back().address_parts.empty()) {
        return BadJob("column %s: ip_encoding RANGES needs `features.ip_ranges`", Quote(column.name()));
      }
    }
    AddNumbersOfBags();
    for (const pb::Cross& cross : job_.crosses()) {
      TESSERA_ASSIGN_OR_RETURN(schema_.crosses.emplace_back(), CrossFeatureOf(cross));
    }
    for (const bool bags : {false, true}) {
      schema_.single_tables = static_cast<int>(schema_.tables.size());
      for (size_t i = 0; i < columns_.size(); ++i) {
        const bool has_bags = schema_.columns[i].is_bag || SharesTable(*columns_[i]);
        if (has_bags == bags) AddTables(*columns_[i], schema_.columns[i]);
      }
      for (int i = 0; i < job_.crosses_size(); ++i) {
        if (schema_.crosses[i].is_bag == bags)
          TESSERA_RETURN_IF_ERROR(AddTables(job_.crosses(i), schema_.crosses[i]));
      }
    }
    for (int i = 0; i < schema_.single_tables; ++i)
      schema_.tables[i].mean = schema_.sparse_features[i].mean = false;  // The mean of one is its sum.
    // Categories in shared tables are bags of one, and need no more room than that.
    if (std::ranges::none_of(schema_.columns, &ColumnFeature::is_bag) &&
        std::ranges::none_of(schema_.crosses, &CrossFeature::is_bag)) {
      schema_.max_ids_per_row =
          std::min<uint32_t>(schema_.max_ids_per_row, schema_.SparseFeatureCount() - schema_.single_tables);
    }
    SetSeeds();
    TESSERA_RETURN_IF_ERROR(CheckTables());
    return std::move(schema_);
  }

 private:
  void AddNumbersOfBags() {
    const auto bags = static_cast<int>(columns_.size());
    for (int bag = 0; bag < bags; ++bag) {
      const pb::Column& own = *columns_[bag];
      if (own.type() != pb::Column::WEIGHTED || own.numbers().empty()) continue;
      schema_.columns[bag].first_number_column = static_cast<int>(columns_.size());
      std::vector<uint64_t> ids;
      for (const pb::Column::Number& number : own.numbers()) {
        pb::Column& column = numbers_of_bags_.emplace_back();
        column.set_name(own.name() + "/" + number.id());
        column.set_type(pb::Column::NUMERIC);
        column.set_transform(number.transform());
        column.set_mean(number.mean());
        column.set_stddev(number.stddev());
        column.set_bins(number.bin_boundaries_size() + 1);
        *column.mutable_bin_boundaries() = number.bin_boundaries();
        column.set_extrapolate(schema_.columns[bag].extrapolates);
        columns_.push_back(&column);
        ColumnFeature& feature = schema_.columns.emplace_back(ColumnFeatureOf(column, job_.features(), {}));
        feature.number = schema_.numbers++;
        feature.bag = bag;
        feature.id = number.id();
        ids.push_back(HashCategory(number.id()));
      }
      schema_.columns[bag].number_ids = std::make_shared<Vocabulary>(std::move(ids));
    }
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
      const ColumnFeature& column = schema_.columns[member.column];
      if (name == column.name) {
        feature.is_bag |= column.is_bag || column.kind == ColumnFeature::Kind::kAddress;
        continue;
      }
      std::vector<std::string> names;
      names.reserve(column.address_parts.size());
      for (const AddressPart& part : column.address_parts) names.push_back(part.name);
      member.address_part = static_cast<int>(std::find(names.begin(), names.end(), name) - names.begin());
      if (member.address_part == std::ssize(names)) {
        return BadJob("cross %s: %s is neither a column nor a part of an IP column%s",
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
        .mean = (own.has_pooling() ? own.pooling() : job_.features().pooling()) == pb::MEAN,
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
    if (!common || (column.kind == ColumnFeature::Kind::kNumber && column.keys.size == 0)) return;
    common->ids_per_row = IdsPerRow(own);
    if (column.kind != ColumnFeature::Kind::kAddress) {
      const bool is_hashed = column.kind == ColumnFeature::Kind::kHashed;
      common->mean &= column.is_bag;
      const int first = SharesTable(own) ? JoinScheme(own.shared_table(), *common, column.keys, is_hashed)
                                         : AddScheme(*common, column.keys, is_hashed);
      column.table = AddSparseFeatures(*common, first, column.keys.tables, own.combine());
      return;
    }
    column.table = AddSparseFeatures(*common, static_cast<int>(schema_.tables.size()),
                                     static_cast<int>(column.address_parts.size()), pb::Combine::CONCAT);
    for (const AddressPart& part : column.address_parts) {
      TableSpec& table = schema_.tables.emplace_back(*common);
      table.name = part.name;
      table.rows = part.rows;
      if (part.is_exact) continue;
      table.admit_count = 0;
      if (part.kind != AddressPart::Kind::kPrefix) continue;
      table.hash_codes = part.HasRowForEachV4() ? 0 : static_cast<double>(part.v4_rows);
      table.ipv6_hash_codes = static_cast<double>(part.rows - part.v4_rows);
    }
  }

  absl::Status AddTables(const pb::Cross& own, CrossFeature& cross) {
    const int dim = HasPart(job_.model(), Part::kWide) ? 0 : job_.features().embedding_dim();
    std::optional<TableSpec> common = CommonSpec(CrossName(own), own, dim);
    if (!common)
      return BadJob("cross %s: a deep model needs an embedding_dim above 0", Quote(CrossName(own)));
    for (const CrossFeature::Member& member : cross.members) {
      const size_t parts = member.address_part < 0 ? schema_.columns[member.column].address_parts.size() : 0;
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
  std::deque<pb::Column> numbers_of_bags_;
  std::map<std::string, int> shared_;  // The first table of each name.
};

}  // namespace

absl::StatusOr<FeatureSchema> FeatureSchemaOf(const pb::Job& job, const IpRangeTables& ranges) {
  return SchemaBuilder(job, ranges).Build();
}

pb::IpEncoding IpEncodingOf(const pb::Column& column, const pb::FeatureDefaults& defaults) {
  return column.has_ip_encoding() ? column.ip_encoding() : defaults.ip_encoding();
}

std::vector<AddressPart> AddressPartsOf(const pb::Column& column, const pb::FeatureDefaults& defaults,
                                        const IpRangeTables& ranges) {
  std::vector<AddressPart> parts;
  if (IpEncodingOf(column, defaults) == pb::OCTETS) AddOctets(column, parts);
  if (IpEncodingOf(column, defaults) == pb::PREFIXES) {
    AddPrefixes(column, column.encoding() == pb::EXACT ? column.capacity() : BucketsOf(column, defaults),
                parts);
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    parts.push_back({.kind = AddressPart::Kind::kRange,
                     .name = absl::StrFormat("%s/range%d", column.name(), i),
                     .rows = ranges[i]->numbers(),
                     .ranges = ranges[i]});
  }
  return parts;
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
