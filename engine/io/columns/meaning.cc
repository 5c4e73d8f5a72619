#include "engine/io/columns/meaning.h"

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"
#include "kernels/formulas/half.h"

namespace tessera::engine {
namespace {

// The number that its shortest digits spell.
double HalfAsDouble(uint16_t bits) {
  const double exact = FromHalf(bits);
  double rounded = exact;
  for (int precision = 0; precision < 5 && std::isfinite(exact) && exact != std::trunc(exact); ++precision) {
    std::array<char, 32> digits{};
    const char* const end =
        std::to_chars(digits.begin(), digits.end(), exact, std::chars_format::scientific, precision).ptr;
    std::from_chars(digits.data(), end, rounded);
    if (NearestHalf(static_cast<float>(rounded)) == bits) break;
  }
  return rounded;
}

// Of an integer in two's complement, its highest byte first.
std::string WholeText(std::string_view bytes) {
  if (bytes.empty() || bytes.size() > 32) throw std::runtime_error("a decimal is empty or too long");
  const bool is_negative = (bytes[0] & 0x80) != 0;
  std::string digits;  // The lowest first.
  const auto multiply_add = [&](int factor, int carry) {
    for (char& digit : digits) {
      carry += (digit - '0') * factor;
      digit = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) digits += static_cast<char>('0' + carry % 10);
  };
  for (const char byte : bytes) multiply_add(256, static_cast<uint8_t>(is_negative ? ~byte : byte));
  if (is_negative) {
    multiply_add(1, 1);
    digits += '-';
  }
  return digits.empty() ? "0" : std::string(digits.rbegin(), digits.rend());
}

// `whole`, which has digits and perhaps a sign, divided by 10^scale.
std::string DecimalText(std::string whole, int scale) {
  constexpr int kMostDigits = 76;
  if (std::abs(scale) > kMostDigits) throw std::runtime_error("a decimal is too long");
  if (scale <= 0) return whole == "0" ? whole : whole.append(-scale, '0');
  const ptrdiff_t sign = whole.starts_with('-') ? 1 : 0;
  whole.insert(sign, std::max<ptrdiff_t>(0, sign + scale + 1 - std::ssize(whole)), '0');
  whole.insert(whole.size() - scale, 1, '.');
  whole.resize(whole.find_last_not_of('0') + 1);
  if (whole.back() == '.') whole.pop_back();
  return whole;
}

std::string DateText(int64_t days_since_1970) {
  const absl::CivilDay day = absl::CivilDay(1970, 1, 1) + days_since_1970;
  return absl::StrFormat("%04d-%02d-%02d", day.year(), day.month(), day.day());
}

// `per_second` is a power of ten.
std::string TimeText(int64_t ticks, int64_t per_second) {
  const int64_t seconds = ticks / per_second;
  std::string text = absl::StrFormat("%02d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
  if (ticks % per_second == 0) return text;
  const std::string fraction =
      std::to_string(per_second + std::abs(ticks % per_second));  // A 1 keeps the zeros.
  return text + '.' + fraction.substr(1, fraction.find_last_not_of('0'));
}

std::string UuidText(std::string_view bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    absl::StrAppendFormat(&text, "%02x", static_cast<uint8_t>(bytes[i]));
  }
  return text;
}

}  // namespace

Cell Meaning::OfTimestamp(int64_t days_since_1970, int64_t ticks, int64_t per_second) {
  const int64_t per_day = 86400 * per_second;
  const int64_t rest = ticks % per_day;
  return Keep(DateText(days_since_1970 + ticks / per_day - (rest < 0 ? 1 : 0)) + ' ' +
              TimeText(rest < 0 ? rest + per_day : rest, per_second));
}

Cell Meaning::Convert(int64_t value) {
  switch (kind()) {
    case Kind::kDecimal:
      return Keep(DecimalText(std::to_string(value), type_.scale));
    case Kind::kDate:
      return Keep(DateText(value));
    case Kind::kTime:
      return Keep(TimeText(value, type_.per_second));
    case Kind::kTimestamp:
      return OfTimestamp(0, value, type_.per_second);
    default:
      return kind() == Kind::kUnsigned && value < 0 ? Keep(std::to_string(static_cast<uint64_t>(value)))
                                                    : Cell::OfInteger(value);
  }
}

Cell Meaning::Convert(std::string_view bytes) {
  switch (kind()) {
    case Kind::kDecimal:
      return Keep(DecimalText(WholeText(bytes), type_.scale));
    case Kind::kHalf:
      return Cell::OfReal(HalfAsDouble(static_cast<uint8_t>(bytes[0]) | static_cast<uint8_t>(bytes[1]) << 8));
    case Kind::kUuid:
      return Keep(UuidText(bytes));
    default:
      return bytes;
  }
}

}  // namespace tessera::engine
