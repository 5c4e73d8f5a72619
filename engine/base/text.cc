#include "engine/base/text.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/base/printable.h"

namespace tessera::engine {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t change = absl::ascii_tolower(letter) == absl::ascii_tolower(b[j - 1]) ? 0 : 1;
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + change}));
    }
  }
  return row.back();
}

}  // namespace

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 60;
  size_t shown = std::min(text.size(), kLongest);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xC0) == 0x80) --shown;  // Keeps UTF-8 whole.
  // There, a backtick would open the name of a setting.
  const std::string printable = absl::StrReplaceAll(Printable(text.substr(0, shown)),
                                                    {{"\n", "\\x0a"}, {" `", " \\`"}, {"(`", "(\\`"}});
  return absl::StrCat("'", printable, shown < text.size() ? "...'" : "'");
}

std::string QuoteSome(std::span<const std::string> names) {
  constexpr size_t kMost = 12;
  std::string list;
  for (const std::string& name : names.first(std::min(names.size(), kMost))) {
    list += (list.empty() ? "" : ", ") + Quote(name);
  }
  if (names.size() > kMost) absl::StrAppendFormat(&list, " and %d more", names.size() - kMost);
  return list;
}

std::string SuggestNearest(std::string_view name, std::span<const std::string> candidates) {
  if (candidates.empty()) return "";
  const std::string* nearest = nullptr;
  size_t least = name.size() / 2 + 1;
  for (const std::string& candidate : candidates) {
    // A whole file may have been taken for one name.
    constexpr size_t kLongest = 256;
    if (std::max(name.size(), candidate.size()) > kLongest) continue;
    if (const size_t distance = EditDistance(name, candidate); distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? "; did you mean " + Quote(*nearest) + "?"
                            : "; there are " + QuoteSome(candidates);
}

std::string FormatCount(uint64_t count) {
  std::string digits = std::to_string(count);
  for (size_t i = digits.size(); i > 3; i -= 3) digits.insert(i - 3, 1, ',');
  return digits;
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return absl::StrFormat("%.*f %s", unit >= 2 ? 2 : 1, value, kUnits.at(unit));
}

std::string FormatDuration(double seconds) {
  if (seconds < 100) return absl::StrFormat("%.*f s", seconds < 10 ? 1 : 0, seconds);
  return seconds < 6000 ? absl::StrFormat("%.0f min", seconds / 60)
                        : absl::StrFormat("%.1f h", seconds / 3600);
}

std::optional<uint64_t> ParseBytes(std::string_view text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc()) return std::nullopt;
  std::string unit(rest, end);
  absl::StripAsciiWhitespace(&unit);
  absl::AsciiStrToLower(&unit);
  if (!unit.empty() && unit != "b") {
    const size_t power = std::string_view("kmgtp").find(unit[0]);
    const std::string suffix = unit.substr(1);
    if (power == std::string_view::npos ||
        !(suffix.empty() || suffix == "i" || suffix == "ib" || suffix == "b")) {
      return std::nullopt;
    }
    number *= std::pow(suffix == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
  }
  if (!(number >= 1 && number < 0x1p62)) return std::nullopt;
  return static_cast<uint64_t>(number);
}

bool MatchesGlob(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace tessera::engine
