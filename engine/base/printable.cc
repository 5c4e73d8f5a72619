#include "engine/base/printable.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_format.h"
#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

struct Character {
  uint32_t code = 0;
  size_t bytes = 0;  // 0 if it is not UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(first));
  if (bytes == 0) return {first, 1};
  if (!IsUtf8(text.substr(0, bytes))) return {};
  uint32_t code = first & (0xFFU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) code = code << 6 | (next & 0x3F);
  return {code, bytes};
}

// The controls beyond ASCII's first 32, and those that turn the direction of writing round.
bool IsHighControl(uint32_t code) {
  return (code >= 0x7F && code < 0xA0) || (code >= 0x202A && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const auto [code, bytes] = FirstCharacter(text);
    if (bytes == 0 || (code < ' ' && code != '\n')) {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<uint8_t>(text[0]));
    } else if (IsHighControl(code)) {
      absl::StrAppendFormat(&shown, "\\u%04x", code);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return shown;
}

}  // namespace tessera::engine
