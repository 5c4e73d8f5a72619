#include "engine/base/utf8.h"

#include <simdjson.h>

#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace tessera::engine {

bool IsUtf8(std::string_view text) {
  return text.empty() || simdjson::validate_utf8(text.data(), text.size());
}

std::string FoldName(std::string_view name) {
  std::string folded(name);
  absl::AsciiStrToLower(&folded);
  for (size_t i = 1; i < folded.size(); ++i) {
    const auto byte = static_cast<uint8_t>(folded[i]);
    const bool is_capital =
        folded[i - 1] == '\xc3' && byte >= 0x80 && byte <= 0x9e && byte != 0x97;  // À to Þ, without ×.
    if (is_capital) folded[i] = static_cast<char>(byte + 0x20);
  }
  return folded;
}

void AppendJsonString(std::string_view text, std::string& json) {
  json += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\') json += '\\';
    if (static_cast<uint8_t>(c) < ' ') {
      absl::StrAppendFormat(&json, "\\u%04x", c);
    } else {
      json += c;
    }
  }
  json += '"';
}

}  // namespace tessera::engine
