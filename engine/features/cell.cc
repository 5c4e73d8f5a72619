#include "engine/features/cell.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"

namespace tessera::engine {
namespace {

bool ParseDecimal(std::string_view text, char point, double& value) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  const char* end = text.data() + text.size();
  const auto [rest, error] = fast_float::from_chars_advanced(
      text.data(), end, value, fast_float::parse_options(fast_float::general, point));
  return error == std::errc() && rest == end && std::isfinite(value);
}

// Such as #DIV/0! and Err:502 of spreadsheets, or the 1.#INF and -1.#IND of programs on Windows.
bool IsErrorMark(std::string_view cell) {
  return (cell.starts_with('#') && cell.ends_with('!')) || cell.starts_with("Err:") ||
         cell.starts_with("1.#") || cell.starts_with("-1.#");
}

// Those of other scripts count too, so that a number in them is refused rather than taken for missing.
bool HasDigit(std::string_view cell) {
  constexpr std::array<std::string_view, 6> kZeros = {"0", "\u0660", "\u06F0", "\u0966", "\u0E50", "\uFF10"};
  for (; !cell.empty(); cell.remove_prefix(1)) {
    for (const std::string_view zero : kZeros) {
      const size_t last = zero.size() - 1;
      if (cell.size() > last && cell.starts_with(zero.substr(0, last)) &&
          static_cast<uint8_t>(cell[last] - zero[last]) < 10)
        return true;
    }
  }
  return false;
}

std::string LowerCase(std::string_view text) { return absl::AsciiStrToLower({text.data(), text.size()}); }

}  // namespace

NumberKind ParseUnusualNumber(Cell typed, char delimiter, double& value) {
  if (typed.kind() == Cell::Kind::kList) return ParseNumber(typed.ToString(), delimiter, value);
  if (!typed.is_text()) {
    value = typed.kind() == Cell::Kind::kReal ? typed.real() : static_cast<double>(typed.integer());
    return NumberKind::kNumber;
  }
  const std::string_view cell = typed.text();
  if (ParseDecimal(cell, '.', value) || (delimiter == ';' && ParseDecimal(cell, ',', value))) {
    return NumberKind::kNumber;
  }
  constexpr std::array<std::string_view, 10> kMissing = {"na",   "n/a",  "#n/a", "<na>", "nan",
                                                         "null", "none", "?",    "-",    "\\n"};
  const bool is_missing =
      cell.size() <= 4 && std::find(kMissing.begin(), kMissing.end(), LowerCase(cell)) != kMissing.end();
  if (is_missing) return NumberKind::kMissing;
  return !HasDigit(cell) || IsErrorMark(cell) ? NumberKind::kWord : NumberKind::kInvalid;
}

uint64_t HashCategory(Cell cell) {
  if (cell.kind() == Cell::Kind::kHash) return cell.bits();
  if (cell.kind() == Cell::Kind::kList) return HashCategory(cell.ToString());
  Digits digits;
  return HashBytes(WithoutZeroFraction(cell.Text(digits)));
}

std::optional<uint64_t> ParseId(Cell cell) {
  if (cell.kind() == Cell::Kind::kInteger && cell.integer() >= 0) return cell.integer();
  const std::string_view text = WithoutZeroFraction(cell.bytes());
  uint64_t id = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, id);
  return error == std::errc() && rest == end ? std::optional(id) : std::nullopt;
}

uint64_t ExactKey(Cell typed) {
  if (typed.kind() == Cell::Kind::kInteger && typed.integer() >= 0) return typed.integer();
  Digits digits;
  const std::string_view cell = WithoutZeroFraction(typed.Text(digits));
  const bool may_be_plain = cell.size() == 1 || (!cell.starts_with('0') && !cell.ends_with(".0"));
  const uint64_t number = may_be_plain ? ParseId(cell).value_or(UINT64_MAX) : UINT64_MAX;
  return number != UINT64_MAX ? number : std::min(HashBytes(cell), UINT64_MAX - 1);
}

std::string NormalizeLabel(std::string_view cell) {
  if (double value = 0;
      ParseDecimal(cell, '.', value) && std::abs(value) < 1e15 && value == std::floor(value)) {
    return std::to_string(static_cast<int64_t>(value));
  }
  const std::string lower = LowerCase(cell);
  return lower == "true" || lower == "false" || lower == "yes" || lower == "no" ? lower : std::string(cell);
}

}  // namespace tessera::engine
