#include "engine/features/number_marks.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

namespace tessera::engine {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

// `digits` has `point` as its decimal mark, and spaces or `group` between thousands, or as in India lakhs.
std::optional<double> ReadDigits(std::string_view digits, char point, char group) {
  const std::string_view whole = digits.substr(0, digits.find(point));
  const std::string_view fraction = digits.substr(std::min(whole.size() + 1, digits.size()));
  if (fraction.find_first_not_of(kDigits) != kNone) return std::nullopt;
  const size_t first = whole.find_first_not_of(kDigits);
  std::string plain(whole.substr(0, first));
  if (first != kNone && (first == 0 || first > 3 || whole[0] == '0')) return std::nullopt;
  for (size_t at = first; at < whole.size();) {
    const size_t end = std::min(whole.find_first_not_of(kDigits, at + 1), whole.size());
    const bool is_lakh = end - at == 3 && end < whole.size() && whole[at] == ',';
    if (whole[at] != whole[first] || (whole[at] != group && whole[at] != ' ') || (end - at != 4 && !is_lakh))
      return std::nullopt;
    plain += whole.substr(at + 1, end - at - 1);
    at = end;
  }
  double value = 0;
  (plain += '.') += fraction;
  return ParseNumber(plain, ',', value) == NumberKind::kNumber ? std::optional(value) : std::nullopt;
}

bool TakeSign(std::string_view& text, int& minus_signs) {
  if (!text.starts_with('-') && !text.starts_with('+')) return false;
  minus_signs += text[0] == '-' ? 1 : 0;
  text = TrimPadding(text.substr(1));
  return true;
}

}  // namespace

bool IsCurrency(std::string_view unit) {
  constexpr std::array<std::string_view, 11> kSigns = {"$", "€", "£", "¥", "₹", "₩", "₽", "₺", "₪", "₫", "₱"};
  if (unit == "USD" || unit == "EUR" || unit == "GBP" || unit == "CHF") return true;
  for (int i = 0; i < 2 && !unit.empty() && absl::ascii_isupper(unit[0]); ++i) unit.remove_prefix(1);  // US$
  return std::ranges::count(kSigns, unit) > 0;
}

std::optional<MarkedNumber> ParseMarkedNumber(std::string_view text) {
  constexpr size_t kLongest = 48;
  constexpr size_t kLongestUnit = 8;
  if (text.size() > kLongest) return std::nullopt;
  std::string ascii(text);
  if (std::ranges::any_of(text, [](char c) { return (c & 0x80) != 0 || c == '\''; })) {
    absl::StrReplaceAll({{"\u2212", "-"},
                         {"\u2012", "-"},
                         {"\u2013", "-"},
                         {"\uFF0D", "-"},
                         {"\u00A0", " "},
                         {"\u2009", " "},
                         {"\u202F", " "},
                         {"\u2019", " "},
                         {"'", " "}},
                        &ascii);
  }
  text = TrimPadding(ascii);
  int minus_signs = 0;
  const bool has_parentheses = text.starts_with('(') && text.ends_with(')');
  if (has_parentheses) text = text.substr(1, text.size() - 2);
  const bool has_sign = TakeSign(text, minus_signs);
  const std::string_view before = text.substr(0, text.find_first_of("0123456789.+-"));
  text.remove_prefix(before.size());
  if (!has_sign) TakeSign(text, minus_signs);
  const std::string_view digits = text.substr(0, text.find_last_of(kDigits) + 1);
  const std::string_view behind = TrimPadding(text.substr(digits.size()));
  if (digits.empty() || digits.find_first_not_of("0123456789., ") != kNone || digits[0] == ',' ||
      (!before.empty() && (!behind.empty() || !IsCurrency(TrimPadding(before)))) ||
      behind.size() > kLongestUnit || behind.find_first_of(".,:;+-|()[]{}") != kNone ||
      (has_parentheses && minus_signs > 0))
    return std::nullopt;
  MarkedNumber number{std::string(behind.empty() ? TrimPadding(before) : behind), std::string(digits),
                      ReadDigits(digits, '.', ','), ReadDigits(digits, ',', '.')};
  const double divisor = (has_parentheses || minus_signs > 0 ? -1 : 1) * (number.unit == "%" ? 100 : 1);
  for (std::optional<double>* value : {&number.with_point, &number.with_comma}) {
    if (*value) **value /= divisor;
  }
  return number.with_point || number.with_comma ? std::optional(std::move(number)) : std::nullopt;
}

NumberKind NumberFormat::ParseAmount(Cell cell, char delimiter, double& value) const {
  const NumberKind kind = ParseNumber(cell, delimiter, value);
  const Style own = StyleIn(delimiter);
  const bool may_have_thousands =
      (own == Style::kPointThousands || (own == Style::kCommaThousands && delimiter == ';')) &&
      !IsInteger(cell.bytes());
  if (!cell.is_text() ||
      (kind != NumberKind::kInvalid && !(kind == NumberKind::kNumber && may_have_thousands)))
    return kind;
  const std::optional<MarkedNumber> number = ParseMarkedNumber(cell.text());
  if (!number) return kind;
  if (!number->unit.empty() && !number->IsIn(unit) && !(unit.empty() && IsCurrency(number->unit)))
    return NumberKind::kInvalid;
  const bool has_commas = own == Style::kPointThousands || own == Style::kDecimalComma ||
                          (own == Style::kNone && delimiter == ';');
  bool takes_comma = !number->with_point;
  if (number->is_ambiguous()) {
    takes_comma = number->has_comma() ? has_commas : own == Style::kPointThousands;
    if (number->has_comma() && !has_commas && own == Style::kNone && number->unit != "$" &&
        number->unit != "£")
      return NumberKind::kInvalid;
  } else if (takes_comma && !has_commas && !(number->has_point() && number->has_comma())) {
    return NumberKind::kInvalid;  // Where nothing says so, 1,5 is as likely a slip.
  }
  value = *(takes_comma ? number->with_comma : number->with_point);
  return NumberKind::kNumber;
}

NumberKind NumberFormat::ParseMeasure(Cell cell, char delimiter, double& value) const {
  const NumberKind kind = ParseAmount(cell, delimiter, value);
  if (kind != NumberKind::kWord) return kind;
  const std::optional<bool> flag = BooleanOf(cell, folds_booleans);
  value = flag.value_or(false) ? 1 : 0;
  return flag ? NumberKind::kNumber : NumberKind::kMissing;
}

}  // namespace tessera::engine
