// A job's features as the encoder and the tables need them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/features/encoded_row.h"
#include "engine/features/ip_ranges.h"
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

struct FeatureType;
using Json = nlohmann::ordered_json;

// A column with all its settings. Each FeatureType has a subclass. Thread-safe.
class ColumnFeature {
 public:
  // Takes a value and its weight, and returns whether to go on.
  using CrossedValue = absl::FunctionRef<bool(uint64_t, float)>;

  virtual ~ColumnFeature() = default;
  // Writes its keys and numbers, and those of `derived`. Returns what is wrong with the cell, if anything.
  virtual std::optional<std::string> Encode(Cell cell, const Notation& notation, RowWriter row) const = 0;
  // Gives `use` what a good cell adds to a cross, by one of its parts or with -1 by all. Returns false once
  // `use` does.
  virtual bool Cross(Cell cell, const Notation& notation, int part, CrossedValue use) const = 0;
  // What may stand for its cells, in both of those; or null.
  virtual CellHash hash() const { return nullptr; }
  // Adds its type and settings to its entry in an export. See docs/export.md.
  virtual void Export(Json& json) const = 0;

  int SparseFeatureCount() const {
    return parts.empty() ? keys.tables * positions : static_cast<int>(parts.size());
  }

  // Bin 0 is for missing cells. It takes no branch on the value, which could not be predicted.
  uint64_t BinOf(double value) const {
    if (bin_boundaries.empty()) return 1;
    size_t first = 0;
    for (size_t count = bin_boundaries.size(); count > 1; count -= count / 2)
      first += static_cast<size_t>(bin_boundaries[first + count / 2] <= value) * (count / 2);
    return 1 + first + static_cast<size_t>(bin_boundaries[first] <= value);
  }
  void SetNumber(std::optional<double> value, RowWriter row) const {
    row.numbers()[number] = value ? scale.Apply(*value) : scaled_missing;
    if (table >= 0) row.keys()[table] = value ? BinOf(*value) : 0;
  }

  // Its type sets these. It has the tables of `parts`, or else those of `keys`, or with a size of 0 none.
  KeyScheme keys;
  bool is_hashed = false;
  int positions = 1;  // Of a bag. Each is a sparse feature of its one table.
  // A cross can name a part. Each has its name, rows, hash codes and, if it is exact, an admit_count above 0.
  std::vector<TableSpec> parts;
  bool is_weighted = false;  // Of a bag. Of `scale`, only `log` applies to its weights.
  NumberScale scale;
  float scaled_missing = 0;
  std::vector<double> bin_boundaries;

  // The schema sets these.
  const FeatureType* type = nullptr;
  std::string name;
  bool is_bag = false;
  bool extrapolates = false;
  int table = -1;   // The sparse feature of the first of its tables, if it has any.
  int number = -1;  // Of a NUMERIC column.
  int source = -1;  // The column from which it is derived.
  std::vector<const ColumnFeature*> derived;
};

struct CrossFeature {
  struct Member {
    int column = 0;  // In FeatureSchema::columns.
    int part = -1;   // Or -1, for all that it has.
  };

  std::vector<Member> members;
  bool is_bag = false;
  int table = -1;  // As for a column.
  KeyScheme keys;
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
  bool has_rates = false;  // Of the logistic loss: a label is a number from 0 to 1.

  // A prediction of the squared loss, in the label's own units.
  double Unscale(float prediction) const { return prediction * stddev + mean; }
  int outputs() const { return std::max(1, static_cast<int>(classes.size())); }
};

struct FeatureSchema {
  LabelSpec label;
  std::vector<std::shared_ptr<ColumnFeature>> columns;  // Derived ones come last.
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
  bool folds_spellings = false;
  uint32_t max_ids_per_row = 0;
  bool has_half_rows = false;  // Whether the tables hold embeddings in 16 bits.

  // Those that a file or a caller gives.
  std::span<const std::shared_ptr<ColumnFeature>> InputColumns() const {
    return {columns.begin(),
            std::ranges::partition_point(columns, [](const auto& each) { return each->source < 0; })};
  }
  bool HasWeightedBags() const {
    return std::ranges::any_of(columns, [](const auto& column) { return column->is_weighted; });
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
