// Numbers as people write them: $5, 12%, 12 kg, 1,234.50, (7).
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/features/cell.h"

namespace tessera::engine {

struct MarkedNumber {
  std::string unit;    // What stands before and behind the digits, without the spaces round it.
  std::string digits;  // With their points and commas.
  // Its value, if its points or its commas can be the decimal mark, and the others lie between thousands.
  std::optional<double> with_point;
  std::optional<double> with_comma;

  bool is_ambiguous() const { return with_point && with_comma && with_point != with_comma; }
  // A day is of the unit of days.
  bool IsIn(std::string_view other) const {
    return unit == other || (std::min(unit.size(), other.size()) > 2 &&
                             (unit + 's' == other || unit == std::string(other) + 's'));
  }
  bool has_comma() const { return digits.find(',') != std::string::npos; }
  bool has_point() const { return digits.find('.') != std::string::npos; }
};

// Nothing if `text` has neither reading.
std::optional<MarkedNumber> ParseMarkedNumber(std::string_view text);
bool IsCurrency(std::string_view unit);

// How a column writes its numbers. See Column.number_style and Column.unit in job.proto.
struct NumberFormat {
  enum class Style : uint8_t { kNone, kCommaThousands, kPointThousands, kDecimalComma, kWholeNumbers };

  Style style = Style::kNone;
  std::string unit;
  bool folds_booleans = false;

  Style StyleIn(char delimiter) const {
    return style != Style::kWholeNumbers ? style
           : delimiter == ';'            ? Style::kPointThousands
                                         : Style::kCommaThousands;
  }

  // As ParseNumber, with marks.
  NumberKind ParseAmount(Cell cell, char delimiter, double& value) const;
  // For a NUMERIC column: never kWord. True and false are 1 and 0, as a spreadsheet takes them.
  NumberKind ParseMeasure(Cell cell, char delimiter, double& value) const;
};

// For labels and weights, which have no format. They may be money or percentages.
inline NumberKind ParseAmount(Cell cell, char delimiter, double& value) {
  const NumberKind kind = ParseNumber(cell, delimiter, value);
  if (kind != NumberKind::kInvalid) return kind;
  return NumberFormat{.unit = cell.bytes().ends_with('%') ? "%" : ""}.ParseAmount(cell, delimiter, value);
}

}  // namespace tessera::engine
