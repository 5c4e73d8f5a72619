#include "engine/features/spelling.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/match.h"
#include "engine/features/cell.h"

namespace tessera::engine {
namespace {

// In the order of BooleanSpelling, from its second.
constexpr std::array<std::array<std::string_view, 2>, 4> kBooleans = {
    {{"false", "true"}, {"False", "True"}, {"FALSE", "TRUE"}, {"0", "1"}}};

// Without the sign, 6691e292 may be hexadecimal.
bool HasSignedExponent(std::string_view text) {
  const size_t sign = text.find_last_not_of("0123456789");
  return sign > 1 && sign + 1 < text.size() && sign != std::string_view::npos && text.size() - sign <= 4 &&
         (text[sign] == '+' || text[sign] == '-') && (text[sign - 1] | 0x20) == 'e';
}

bool HasLooseMark(std::string_view text) {
  const auto* const bytes = reinterpret_cast<const uint8_t*>(text.data());
  constexpr uint8_t kFirstLeadOfMarks = 0xcc;
  for (size_t i = 0; i < text.size(); ++i) {
    int32_t code = 0;
    if (bytes[i] < kFirstLeadOfMarks || utf8proc_iterate(bytes + i, std::ssize(text) - i, &code) < 0)
      continue;
    if (utf8proc_get_property(code)->combining_class != 0 || (code >= 0x1161 && code <= 0x11c2)) return true;
  }
  return false;
}

}  // namespace

std::string_view Composed(std::string_view text) {
  if (!HasLooseMark(text)) return text;
  thread_local std::vector<int32_t> codes(64);
  constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  // The library sorts a run of marks in quadratic time.
  constexpr size_t kLongest = 16 << 10;
  if (text.size() > kLongest) return text;
  const auto decompose = [&] {
    return utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), codes.data(),
                              std::ssize(codes) - 1, kNfc);
  };
  ptrdiff_t size = decompose();
  if (size >= std::ssize(codes)) {
    codes.resize(size + 1);
    size = decompose();
  }
  if (size >= 0) size = utf8proc_reencode(codes.data(), size, kNfc);
  return size < 0 ? text : std::string_view(reinterpret_cast<const char*>(codes.data()), size);
}

Cell FoldSpelling(Cell cell) {
  if (!cell.is_text()) return cell;
  if (IsNull(cell.text())) return {};
  if (double value = 0;
      HasSignedExponent(cell.text()) && ParseNumber(cell, ',', value) == NumberKind::kNumber)
    return Cell::OfReal(value);
  return Composed(cell.text());
}

BooleanSpelling BooleanSpellingOf(Cell cell) {
  for (size_t i = 0; cell.is_text() && i + 1 < kBooleans.size(); ++i) {
    if (cell.text() == kBooleans[i][0] || cell.text() == kBooleans[i][1])
      return static_cast<BooleanSpelling>(i + 1);
  }
  return BooleanSpelling::kNone;
}

std::optional<bool> BooleanOf(Cell cell, bool folds) {
  if (folds && cell.text_size() == 1 && (cell.text()[0] | 1) == '1') return cell.text()[0] == '1';
  if (BooleanSpellingOf(cell) != BooleanSpelling::kNone) return cell.text_size() == 4;
  if (!folds || cell.kind() == Cell::Kind::kList) return std::nullopt;
  Digits digits;
  const std::string_view text = WithoutZeroFraction(cell.Text(digits));
  constexpr std::array kWords = {"0", "1", "f", "t", "n", "y", "no", "yes"};
  for (size_t i = 0; text.size() <= 3 && i < kWords.size(); ++i) {
    if (absl::EqualsIgnoreCase({text.data(), text.size()}, kWords.at(i))) return i % 2 == 1;
  }
  return std::nullopt;
}

std::string_view Spell(bool value, BooleanSpelling spelling) {
  return kBooleans.at(static_cast<size_t>(spelling) - 1)[value ? 1 : 0];
}

}  // namespace tessera::engine
