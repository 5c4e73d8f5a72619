#include "engine/features/time_text.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "engine/features/cell.h"

namespace tessera::engine {
namespace {

// A run of digits, a run of letters, or any other byte.
struct Token {
  std::string_view text;
  std::string_view format;  // It starts as the text.

  size_t digits() const { return absl::ascii_isdigit(text[0]) ? text.size() : 0; }
  bool is_short_number() const { return digits() == 1 || digits() == 2; }
  int value() const { return digits() == 1 ? text[0] - '0' : 10 * (text[0] - '0') + text[1] - '0'; }
};
using Tokens = absl::InlinedVector<Token, 32>;

Tokens Tokenize(std::string_view text) {
  const auto kind_of = [](char c) { return absl::ascii_isdigit(c) ? 1 : absl::ascii_isalpha(c) ? 2 : 0; };
  Tokens tokens;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    for (++end; end < text.size() && kind_of(text[end]) != 0 && kind_of(text[end]) == kind_of(text[start]);)
      ++end;
    tokens.push_back({text.substr(start, end - start), text.substr(start, end - start)});
  }
  return tokens;
}

// Whether `word` is one of `names`, or the first three letters of one.
bool IsAmong(std::string_view word, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](absl::string_view name) {
    return absl::EqualsIgnoreCase({word.data(), word.size()}, word.size() == 3 ? name.substr(0, 3) : name);
  });
}

class Shaper {
 public:
  explicit Shaper(std::string_view text)
      : tokens_(Tokenize(text)),
        is_east_asian_(text.find("年") != std::string_view::npos ||
                       text.find("년") != std::string_view::npos) {}

  TimeShape Run(DayOrder order) {
    if (Digits(0) == 8 && (Is(1, "T") || Is(1, " ") || Is(1, "_") || Is(1, "-"))) {
      tokens_[0].format = "%E4Y%m%d";
      next_ = 2;
    }
    if (next_ > 0 && Digits(2) == 6) {
      tokens_[2].format = "%H%M%S";
      clock_ = next_++;
    }
    for (; next_ < tokens_.size(); ++next_) {
      if (!TakeToken()) return {};
    }
    TimeShape shape;
    if (!NameDate(order, shape)) return shape;
    for (const Token& token : tokens_) shape.format += token.format;
    return shape;
  }

 private:
  size_t Digits(size_t i) const { return i < tokens_.size() ? tokens_[i].digits() : 0; }
  bool Is(size_t i, std::string_view text) const { return i < tokens_.size() && tokens_[i].text == text; }
  // Whether `mark` and then `digits` digits come next; with 0, any number of them.
  bool Follows(std::string_view mark, size_t digits) const {
    return Is(next_ + 1, mark) && Digits(next_ + 2) > 0 && (digits == 0 || Digits(next_ + 2) == digits);
  }
  void Absorb(int count) {
    for (; count > 0; --count) tokens_[++next_].format = "";
  }

  bool TakeToken() {
    Token& token = tokens_[next_];
    if (!clock_ && token.is_short_number() && Follows(":", 2)) {
      clock_ = next_;
      token.format = "%H";
      tokens_[next_ += 2].format = "%M";
      if (!Follows(":", 2)) return true;
      tokens_[next_ += 2].format = "%E*S";
      if (Follows(".", 0)) Absorb(2);
      if (Follows(",", 3)) next_ += 2;
    } else if (clock_ && (token.text == "+" || token.text == "-") &&
               (Digits(next_ + 1) == 2 || Digits(next_ + 1) == 4) && *clock_ > 0) {
      token.format = "%Ez";
      Absorb(1);
      if (Follows(":", 2)) Absorb(2);
    } else if (token.digits() > 0) {
      fields_.push_back(next_);
    } else if (absl::ascii_isalpha(token.text[0])) {
      return TakeWord(token);
    } else {
      return is_east_asian_ ? token.text != "%"
                            : std::string_view(" -/.,:[]_()").find(token.text) != std::string_view::npos;
    }
    return true;
  }

  bool TakeWord(Token& token) {
    if (clock_ && IsAmong(token.text, {"am", "pm"})) {
      token.format = "%p";
      tokens_[*clock_].format = "%I";
      return true;
    }
    if (IsAmong(token.text, {"january", "february", "march", "april", "may", "june", "july", "august",
                             "september", "october", "november", "december"})) {
      token.format = "%b";
      return !std::exchange(has_month_name_, true);
    }
    // The name of a zone, such as PST or Europe/Berlin, which may not tell its offset.
    const bool is_capitals = std::ranges::all_of(token.text, absl::ascii_isupper) && token.text.size() <= 5;
    if (clock_ && ((is_capitals && token.text.ends_with('T')) || Is(next_ + 1, "/") || Is(next_ - 1, "/") ||
                   Is(next_ - 1, "_")))
      return true;
    return IsAmong(token.text, {"t", "z", "utc", "gmt", "at", "st", "nd", "rd", "th", "monday", "tuesday",
                                "wednesday", "thursday", "friday", "saturday", "sunday"});
  }

  bool Name(std::initializer_list<std::string_view> formats) {
    bool fits = true;
    for (size_t i = 0; const std::string_view format : formats) {
      Token& token = tokens_[fields_[i++]];
      token.format = format == "%y" && token.digits() == 4 ? "%E4Y" : format;
      fits &= format == "%y" ? token.digits() == 2 || token.digits() == 4 : token.is_short_number();
    }
    return fits;
  }

  bool NameDate(DayOrder order, TimeShape& shape) {
    if (has_month_name_) {
      if (fields_.size() == 1) return clock_ && Name({"%d"});  // As syslog has it.
      return fields_.size() == 2 && (Digits(fields_[0]) == 4 ? Name({"%y", "%d"}) : Name({"%d", "%y"}));
    }
    if (fields_.empty()) return clock_.has_value();
    if (is_east_asian_) return fields_.size() == 3 && Digits(fields_[0]) == 4 && Name({"%y", "%m", "%d"});
    if (fields_.size() != 3 || fields_[1] != fields_[0] + 2 || fields_[2] != fields_[0] + 4) return false;
    const std::string_view mark = tokens_[fields_[0] + 1].text;
    if (!Is(fields_[1] + 1, mark) || (mark != "/" && mark != "-" && mark != ".")) return false;
    if (Digits(fields_[0]) == 4) return Name({"%y", "%m", "%d"});
    // 24-01-31 may start with its year, and 1.2.10 is a version.
    if (Digits(fields_[2]) != 4 && ((mark == "-" && order == DayOrder::kUnknown) ||
                                    (mark == "." && Digits(fields_[0]) + Digits(fields_[1]) != 4))) {
      shape.is_ambiguous = mark == "-" && clock_ && Name({"%d", "%m", "%y"});
      return false;
    }
    if (!Name({"%d", "%m", "%y"})) return false;
    const int first = tokens_[fields_[0]].value();
    const int second = tokens_[fields_[1]].value();
    if (first == 0 || second == 0) return false;
    shape.shows = second > 12                 ? DayOrder::kMonthFirst
                  : first > 12 || mark == "." ? DayOrder::kDayFirst
                                              : DayOrder::kUnknown;
    if (order == DayOrder::kUnknown || mark == ".")
      order = order == DayOrder::kMonthFirst && second > 12 ? order : shape.shows;
    shape.is_ambiguous = order == DayOrder::kUnknown && first != second;
    return !shape.is_ambiguous && (order != DayOrder::kMonthFirst || Name({"%m", "%d", "%y"}));
  }

  Tokens tokens_;
  bool is_east_asian_;
  size_t next_ = 0;
  std::optional<size_t> clock_;  // Where its hour is.
  bool has_month_name_ = false;
  absl::InlinedVector<size_t, 4> fields_;  // The numbers of the date.
};

std::optional<absl::Time> ParseAs(const std::string& format, std::string_view text) {
  absl::Time time;
  const bool is_time = !format.empty() && absl::ParseTime(format, {text.data(), text.size()}, &time, nullptr);
  return is_time && time != absl::InfiniteFuture() && time != absl::InfinitePast() ? std::optional(time)
                                                                                   : std::nullopt;
}

// 2024-01-31 and 2024-01-31T13:05:00Z are most of all times, and any format takes twenty times as long.
std::optional<absl::Time> ParseUsualTime(std::string_view text) {
  constexpr std::string_view kPattern = "0000-00-00T00:00:00Z";
  if (text.size() != 10 && text.size() != kPattern.size() - 1 && text.size() != kPattern.size())
    return std::nullopt;
  std::array<int, 7> fields{};
  for (size_t i = 0, field = 0; i < text.size(); ++i) {
    if (kPattern[i] == '0' && absl::ascii_isdigit(text[i])) {
      fields[field] = 10 * fields[field] + text[i] - '0';
    } else if (text[i] == kPattern[i] || (text[i] == ' ' && kPattern[i] == 'T')) {
      ++field;
    } else {
      return std::nullopt;
    }
  }
  const absl::CivilSecond time(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5]);
  // It carries a field that is too large over to the next.
  if (time.month() != fields[1] || time.day() != fields[2] || time.hour() != fields[3] ||
      time.minute() != fields[4])
    return std::nullopt;
  return absl::FromUnixSeconds(time - absl::CivilSecond(1970));
}

// Such as 20240131, 202401311230 and 20240131123000. As Unix times, they would lie before 1977 or after 2500.
std::optional<absl::Time> ParseDigits(std::string_view text) {
  if ((!text.starts_with("19") && !text.starts_with("20")) || !IsInteger(text)) return std::nullopt;
  return ParseAs(text.size() == 8    ? "%E4Y%m%d"
                 : text.size() == 12 ? "%E4Y%m%d%H%M"
                 : text.size() == 14 ? "%E4Y%m%d%H%M%S"
                                     : "",
                 text);
}

}  // namespace

TimeShape ShapeOfTime(std::string_view text, DayOrder order) {
  constexpr size_t kLongest = 64;
  return text.size() > kLongest ? TimeShape() : Shaper(text).Run(order);
}

// Abseil's %Y takes any number of digits, and so the month's too.
TimeFormat::TimeFormat(const std::string& format)
    : format_(absl::StrReplaceAll(format, {{"%Y", "%E4Y"}, {"%S.%f", "%E*S"}})) {
  const size_t day = format.find("%d");
  const size_t month = format.find("%m");
  const size_t year = std::min(format.find("%Y"), format.find("%y"));
  if (std::max(day, month) < year) order_ = day < month ? DayOrder::kDayFirst : DayOrder::kMonthFirst;
  is_all_digits_ = !format.empty() && format.find_first_not_of("%YymdHMS") == std::string::npos;
}

double UnixSeconds(double number) {
  const double size = std::abs(number);
  return number / (size < 1e11 ? 1 : size < 1e14 ? 1e3 : size < 1e17 ? 1e6 : 1e9);
}

std::optional<absl::Time> TimeFormat::Parse(Cell cell) const {
  if (cell.kind() == Cell::Kind::kList) return std::nullopt;
  Digits digits;
  const std::string_view text = WithoutZeroFraction(cell.Text(digits));
  if (const std::optional<absl::Time> time = ParseAs(format_, text)) return time;
  if (const std::optional<absl::Time> time = ParseUsualTime(text)) return time;
  double number = 0;
  if (ParseNumber(cell, ',', number) != NumberKind::kNumber)
    return ParseAs(ShapeOfTime(text, order_).format, text);
  // A smaller number is a year, or a spreadsheet's count of days.
  if (is_all_digits_ || std::abs(number) < 1e5 || std::abs(number) >= 1e20) return std::nullopt;
  if (const std::optional<absl::Time> time = ParseDigits(text)) return time;
  return absl::UnixEpoch() + absl::Seconds(UnixSeconds(number));
}

}  // namespace tessera::engine
