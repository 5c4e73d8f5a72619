#include "engine/io/typed_cell.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

// Only these have no exponent, as in Python.
bool IsPlain(double value) { return std::abs(value) >= 1e-4 && std::abs(value) < 1e16; }

// The fewest decimals with which a fraction reads back, and the number that they spell; 0 if it takes many.
template <typename Real>
int FewestDecimals(Real value, double& spelled) {
  constexpr double kRounder = 0x1.8p52;
  double power = 1;
  for (int decimals = 1; decimals <= 12 && std::abs(value) * power < 1e14; ++decimals) {
    power *= 10;
    spelled = (value * power + kRounder - kRounder) / power;
    if (static_cast<Real>(spelled) == value) return decimals;
  }
  return 0;
}

template <typename T>
char* Put(uint8_t tag, T value, char* out) {
  *out = static_cast<char>(tag);
  std::memcpy(out + 1, &value, sizeof(value));
  return out + 1 + sizeof(value);
}

template <typename T>
T Take(std::string_view& packed) {
  T value;
  std::memcpy(&value, packed.data(), sizeof(value));
  packed.remove_prefix(sizeof(value));
  return value;
}

}  // namespace

Cell Cell::OfReal(double value) {
  if (std::isnan(value)) return {};
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  if (value == 0 && std::signbit(value)) return "-0";
  if (std::abs(value) < 1e16 && value == std::trunc(value)) return OfInteger(static_cast<int64_t>(value));
  return {Kind::kReal, std::bit_cast<uint64_t>(value), 0};
}

Cell Cell::OfReal(float value) {
  double spelled = value;
  const bool is_exact = !std::isfinite(value) || (std::abs(value) < 1e16F && value == std::trunc(value));
  if (!is_exact && (!IsPlain(value) || FewestDecimals(value, spelled) == 0)) {
    Digits digits;
    const auto printed = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::scientific);
    std::from_chars(digits.data(), printed.ptr, spelled);
  }
  return OfReal(spelled);
}

std::string_view Cell::Print(Digits& digits) const {
  if (kind() == Kind::kList) return bytes();
  if (kind() == Kind::kInteger)
    return {digits.data(), std::to_chars(digits.begin(), digits.end(), integer()).ptr};
  const auto format = IsPlain(real()) ? std::chars_format::fixed : std::chars_format::scientific;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), real(), format).ptr};
}

size_t Cell::TextSizeOfReal() const {
  double spelled = 0;
  if (const int decimals = IsPlain(real()) ? FewestDecimals(real(), spelled) : 0)
    return (real() < 0 ? 1 : 0) + TextSizeOf(static_cast<int64_t>(std::abs(real()))) + 1 + decimals;
  Digits digits;
  return Text(digits).size();
}

std::string Cell::ToString(char list_separator) const {
  Digits digits;
  if (kind() != Kind::kList) return std::string(Text(digits));
  std::string joined;
  for (std::string_view rest = bytes(); !rest.empty();) {
    joined += Unpack(rest).Text(digits);
    if (!rest.empty()) joined += list_separator;
  }
  return joined;
}

void AppendJson(Cell cell, ValueType type, std::string& json) {
  if (cell.kind() == Cell::Kind::kList) {
    json += '[';
    for (std::string_view rest = cell.bytes(); !rest.empty();) {
      AppendJson(Cell::Unpack(rest), type, json);
      if (!rest.empty()) json += ',';
    }
    json += ']';
    return;
  }
  if (cell.is_empty_text()) return AppendJsonString("", json);
  Digits digits;
  const std::string_view text = cell.empty() ? "null" : cell.Text(digits);
  const bool is_literal = (type == ValueType::kBoolean && (text == "true" || text == "false")) ||
                          (type == ValueType::kJson && text.starts_with('{')) ||
                          (type == ValueType::kReal && text == "-0");
  if (cell.is_text() && !cell.empty() && !is_literal) return AppendJsonString(text, json);
  json += text;
}

char* Cell::Pack(char* out) const {
  if (kind() == Kind::kReal) return Put(kDouble, bits_, out);
  if (kind() == Kind::kInteger && bits_ >= kInt32 - kSmallInteger) {
    return std::in_range<int32_t>(integer()) ? Put(kInt32, static_cast<int32_t>(bits_), out)
                                             : Put(kInt64, bits_, out);
  }
  const std::string_view own = bytes();
  if (kind() == Kind::kInteger || (size_ < kSmallInteger && !is_empty_text())) {
    *out++ = static_cast<char>(is_text() ? size_ : kSmallInteger + bits_);
  } else {
    out = Put(is_text() ? kLongText : kValues, static_cast<uint32_t>(own.size()), out);
  }
  if (!own.empty()) std::memcpy(out, own.data(), own.size());
  return out + own.size();
}

Cell Cell::UnpackLong(std::string_view& packed) {
  const auto tag = Take<uint8_t>(packed);
  if (tag == kDouble) return {Kind::kReal, Take<uint64_t>(packed), 0};
  if (tag == kInt64) return OfInteger(Take<int64_t>(packed));
  if (tag == kInt32) return OfInteger(Take<int32_t>(packed));
  const size_t size = Take<uint32_t>(packed);
  const Cell cell(tag == kValues ? Kind::kList : Kind::kText, {packed.data(), size});
  packed.remove_prefix(size);
  return cell.empty() ? OfEmptyText() : cell;
}

}  // namespace tessera::engine
