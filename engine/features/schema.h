// A job's features as the encoder and the tables need them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace tessera {

inline double SignedLog(double x) { return std::copysign(std::log(1 + std::abs(x)), x); }

struct NumberScale {
  bool log = false;
  double mean = 0;
  double inverse_stddev = 1;
  double clip = 0;

  float Apply(double x) const {
    return static_cast<float>(std::clamp(((log ? SignedLog(x) : x) - mean) * inverse_stddev, -clip, clip));
  }
};

struct ColumnFeature {
  enum class Kind : uint8_t { kNumber, kHashed, kIdentity };

  Kind kind = Kind::kHashed;
  bool is_bag = false;
  int table = -1;     // Or -1, if it has none.
  uint64_t rows = 0;  // Of its table.
  // Numbers only.
  int number = -1;
  NumberScale scale;
  float scaled_missing = 0;
  std::vector<double> bin_boundaries;

  std::string name;
};

struct CrossFeature {
  std::vector<int> columns;  // In FeatureSchema::columns.
  bool is_bag = false;
  int table = -1;
  uint64_t rows = 0;
};

struct TableSpec {
  std::string name;
  uint64_t rows = 0;
  int dim = 0;
  bool wide = false;
  bool mean = false;
  double ids_per_row = 1;  // On average.
};

struct LabelSpec {
  std::string column;
  std::string weight_column;  // Empty without one.
  bool is_class = true;
  std::vector<std::string> positive;  // Normalized.
  std::vector<std::string> negative;
  double mean = 0;
  double stddev = 1;
};

struct FeatureSchema {
  LabelSpec label;
  std::vector<ColumnFeature> columns;
  std::vector<CrossFeature> crosses;
  // Those with one key a row, then those with bags; within each, columns before crosses.
  std::vector<TableSpec> tables;
  int single_tables = 0;
  int numbers = 0;
  char multi_separator = '|';
  uint32_t max_ids_per_row = 0;
};

}  // namespace tessera
