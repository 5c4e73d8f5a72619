// A job's features as the encoder and the tables need them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/features/key_scheme.h"

namespace tessera::engine {

inline double SignedLog(double x) { return std::copysign(std::log(1 + std::abs(x)), x); }

struct NumberScale {
  bool log = false;
  double mean = 0;
  double inverse_stddev = 1;
  double clip = 0;

  float Apply(double x) const { return Standardize(log ? SignedLog(x) : x); }
  // What follows the logarithm.
  float Standardize(double x) const {
    return static_cast<float>(std::min(std::max((x - mean) * inverse_stddev, -clip), clip));
  }
};

struct ColumnFeature {
  enum class Kind : uint8_t { kNumber, kHashed, kIdentity, kAddress };

  Kind kind = Kind::kHashed;
  bool is_bag = false;
  bool is_weighted = false;  // Of a bag. Of `scale`, only `log` applies to its weights.
  bool extrapolates = false;
  BooleanSpelling boolean_spelling = BooleanSpelling::kNone;
  int table = -1;  // The feature of the first of its tables; or -1, if it has none.
  KeyScheme keys;  // Of a number, the size counts its bins.
  // Numbers only.
  int number = -1;
  NumberScale scale;
  float scaled_missing = 0;
  std::vector<double> bin_boundaries;
  // Of one that is an id's weight in a bag: that column, and the id. Those come last among the columns.
  int bag = -1;
  std::string id;

  // Of a weighted bag, or null: the ids that are numbers, and the column of the first of them.
  std::shared_ptr<const Vocabulary> number_ids;
  int first_number_column = -1;

  std::vector<AddressPart> address_parts;
  std::string name;
};

struct CrossFeature {
  struct Member {
    int column = 0;         // In FeatureSchema::columns.
    int address_part = -1;  // Or -1, for all that it has.
  };

  std::vector<Member> members;
  bool is_bag = false;
  int table = -1;  // As for a column.
  KeyScheme keys;
};

struct TableSpec {
  std::string name;
  uint64_t rows = 0;
  int dim = 0;
  bool wide = false;
  bool mean = false;
  double ids_per_row = 1;  // On average.
  // Above 0 for an exact table. Its keys have 64 bits, and `rows` is its capacity.
  uint32_t admit_count = 0;
  std::string feature;         // The column, the cross or the shared table.
  double hash_codes = 0;       // How many values its feature can tell apart by hash; 0 if none can collide.
  double ipv6_hash_codes = 0;  // The same for IPv6 prefixes, which have rows of their own.
  uint64_t known_values = 0;   // Those of its vocabulary, which cannot collide.
  int sparse_features = 1;
  uint64_t seed = 0;  // See Model.table_seeds in job.proto.

  bool is_exact() const { return admit_count > 0; }
};

// A list of keys that each example has for a table, and that is pooled by itself. A shared table has a
// feature for each of its columns.
struct SparseFeature {
  int table = 0;
  bool mean = false;
};

// Neighbouring features whose embeddings become one.
struct BlendSpec {
  int first_table = 0;
  int tables = 0;
  bool is_product = false;
};

struct LabelSpec {
  std::string column;
  std::string weight_column;  // Empty without one.
  bool is_class = true;
  std::vector<std::string> positive;  // Normalized.
  std::vector<std::string> negative;
  double mean = 0;
  double stddev = 1;
  std::vector<std::string> classes;  // Of the softmax loss. Normalized.

  double weight_scale = 1;
  bool extrapolates = false;

  // A prediction of the squared loss, in the label's own units.
  double Unscale(float prediction) const { return prediction * stddev + mean; }
  int outputs() const { return std::max(1, static_cast<int>(classes.size())); }
};

struct FeatureSchema {
  LabelSpec label;
  std::vector<ColumnFeature> columns;
  std::vector<CrossFeature> crosses;
  // Those with one key a row, then the shared ones and those with bags; within each, columns before crosses.
  std::vector<TableSpec> tables;
  // In the same order. Without them, each table has one.
  std::vector<SparseFeature> sparse_features;
  std::vector<BlendSpec> blends;
  IpRangeTables ip_ranges;
  int single_tables = 0;
  int numbers = 0;
  char multi_separator = '|';
  uint32_t max_ids_per_row = 0;
  bool has_half_rows = false;  // Whether the tables hold embeddings in 16 bits.

  // Those that a file or a caller gives.
  std::span<const ColumnFeature> InputColumns() const {
    return {columns.begin(),
            std::ranges::partition_point(columns, [](const ColumnFeature& each) { return each.bag < 0; })};
  }
  int SparseFeatureCount() const {
    return static_cast<int>(sparse_features.empty() ? tables.size() : sparse_features.size());
  }
  SparseFeature SparseFeatureAt(int feature) const {
    return sparse_features.empty() ? SparseFeature{feature, tables[feature].mean} : sparse_features[feature];
  }
  const TableSpec& TableOfFeature(int feature) const { return tables[SparseFeatureAt(feature).table]; }
};

}  // namespace tessera::engine
