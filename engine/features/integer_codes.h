// Tells columns of whole numbers that name things from those that measure them.
#pragma once

#include <span>

namespace tessera::engine {

struct LabelledNumber {
  double value = 0;
  double label = 0;  // For a class, any number that is its own.
};

// These take a column's sample in ascending order of value.

// Whether its values are better learned one by one than by their order.
bool AreCodes(std::span<const LabelledNumber> sample);
// Whether it only numbers the `rows_in_files` rows.
bool AreRowNumbers(std::span<const LabelledNumber> sample, double rows_in_files);

// Whether a sample of `cells` with `distinct` values shows that hardly any value comes twice in the files.
bool IsNearlyUnique(double cells, double distinct, double cells_in_files);

}  // namespace tessera::engine
