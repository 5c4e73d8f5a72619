#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "engine/features/cell.h"

namespace tessera::engine {

// What the way in which a column's sampled cells are written says of their meaning.
class Spellings {
 public:
  void AddCategory(std::string_view cell) {
    if (double unused = 0; has_other_words_ || ParseNumber(cell, ',', unused) == NumberKind::kMissing) return;
    const BooleanSpelling spelling = BooleanSpellingOf(cell);
    has_other_words_ = spelling == BooleanSpelling::kNone;
    booleans_ = booleans_ == BooleanSpelling::kNone ? spelling : std::min(booleans_, spelling);
  }
  // kNone unless all categories are booleans, or missing.
  BooleanSpelling OfBooleans() const { return has_other_words_ ? BooleanSpelling::kNone : booleans_; }

  void AddBagValue(std::string_view value) {
    double number = 0;
    ++bag_values_;
    fractions_ +=
        ParseNumber(value, ',', number) == NumberKind::kNumber && number != std::trunc(number) ? 1 : 0;
  }
  bool IsVector() const { return 2 * fractions_ > bag_values_; }

  // From a file with semicolons.
  void AddNumber(std::string_view cell) {
    const std::string_view digits = cell.substr(cell.starts_with('-') ? 1 : 0);
    const size_t point = digits.find('.');
    if (point == std::string_view::npos) {
      has_plain_numbers_ |= digits != "0";
      return;
    }
    has_other_points_ |= point == 0 || point > 3 || digits[0] == '0' || digits.size() != point + 4;
    thousands_ = has_other_points_ ? "" : cell;
  }
  // A cell such as "1.234", if every point could separate thousands and it matters, since other cells have
  // none.
  std::string SuspectedThousands() const { return has_plain_numbers_ ? thousands_ : ""; }

 private:
  BooleanSpelling booleans_ = BooleanSpelling::kNone;
  bool has_other_words_ = false;
  int64_t bag_values_ = 0;
  int64_t fractions_ = 0;
  std::string thousands_;
  bool has_other_points_ = false;
  bool has_plain_numbers_ = false;
};

}  // namespace tessera::engine
