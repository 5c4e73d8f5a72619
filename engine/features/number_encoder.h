#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/features/schema.h"

namespace tessera::engine {

// Bin 0 is for missing cells.
uint64_t BinOf(const std::vector<double>& boundaries, double value);

// Scales and bins all of a row's numbers.
class NumberEncoder {
 public:
  NumberEncoder() = default;
  // `cells` has the place of each column in a row. `columns` must outlive it.
  NumberEncoder(std::span<const ColumnFeature> columns, std::span<const int> cells, char delimiter);

  // As RowEncoder::Encode. Returns the first of the columns whose cell is not a number, if any.
  std::optional<int> Encode(std::span<const std::string_view> cells, std::string_view text, float* numbers,
                            uint64_t* keys) const;

 private:
  // What every row needs of a column, small enough that a thousand stay in cache.
  struct Number {
    NumberScale scale;
    int cell;
    int number;
    int column;
    float scaled_missing;
  };

  std::span<const ColumnFeature> columns_;
  std::vector<Number> numbers_;
  bool has_bins_ = false;
  char delimiter_ = ',';
};

}  // namespace tessera::engine
