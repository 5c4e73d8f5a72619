// Bags and vectors as programs print them. Saved models depend on these rules, so they never change.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "engine/features/cell.h"

namespace tessera::engine {

// Each number of a VECTOR is an input of the first layer.
inline constexpr size_t kMostVectorSize = 4096;

inline bool IsBracketed(std::string_view text) {
  return text.size() >= 2 &&
         ((text.front() == '[' && text.back() == ']') || (text.front() == '{' && text.back() == '}') ||
          (text.front() == '(' && text.back() == ')'));
}
// Whether it is a flat list of JSON, Python, NumPy or Postgres.
bool IsPrintedList(std::string_view text);
inline constexpr const char* kCutShort =
    " has only its ends, as NumPy prints a long array; save it as a list";
bool HasEllipsis(std::string_view list);
inline bool IsCutShort(Cell cell) {
  return cell.is_text() && IsBracketed(cell.text()) && HasEllipsis(cell.text());
}

bool ForEachFoldedValue(Cell cell, const Notation& notation, char separator,
                        absl::FunctionRef<bool(Cell)> use);

// As ForEachBagValue, in any spelling. `separator` is the column's own, or 0.
template <typename Use>
[[gnu::always_inline]] inline bool ForEachListValue(Cell cell, const Notation& notation, char separator,
                                                    const Use& use) {
  const bool is_usual =
      !notation.folds || (notation.is_plain && separator == 0 && !IsBracketed(cell.bytes()));
  return is_usual ? ForEachBagValue(cell, notation.multi_separator, use)
                  : ForEachFoldedValue(cell, notation, separator, use);
}

// Calls use(index, value) for each entry that a vector lists; NaN stands for a missing one. Returns its size,
// or nothing if it is no vector. It is a list, numbers between separators, or Spark's (5,[0,3],[0.5,1]).
std::optional<size_t> ForEachVectorEntry(Cell cell, absl::FunctionRef<void(size_t, double)> use);
inline bool IsSparseVector(Cell cell) {
  return cell.is_text() && cell.text().starts_with('(') && cell.text().ends_with("])");
}

// Takes an id and its weight, and returns whether to go on.
using UseItem = absl::FunctionRef<bool(std::string_view id, double weight)>;
// Calls `use` for each item of a weighted bag whose weight is neither 0 nor missing. The bag is "id:weight"
// items, a JSON object or a vector. An id ends at its last colon. Returns the first item that lacks an id, or
// a weight that a float can hold.
std::optional<std::string> ForEachItem(Cell cell, const Notation& notation, char separator, UseItem use);

}  // namespace tessera::engine
