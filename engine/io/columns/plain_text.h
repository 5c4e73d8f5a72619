// Plain text is printable ASCII with no padding, and nothing that CSV would quote.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tessera::engine {

// Up to eight bytes, the first lowest. It reads none beyond them.
inline uint64_t WordOf(std::string_view text) {
  const auto part = [&]<typename Part>(Part bytes, size_t at) {
    std::memcpy(&bytes, text.data() + at, sizeof(bytes));
    return uint64_t{bytes} << 8 * at;
  };
  if (text.size() >= 4) return part(uint32_t{}, 0) | part(uint32_t{}, text.size() - 4);
  if (text.empty()) return 0;
  return part(uint8_t{}, 0) | part(uint8_t{}, text.size() / 2) | part(uint8_t{}, text.size() - 1);
}

// Marks the first byte that is not ASCII above the comma, as those of ids are, and maybe later ones.
inline uint64_t MarksOf(uint64_t word) {
  constexpr uint64_t kOnes = ~uint64_t{0} / 255;
  return (word | (word - kOnes * (',' + 1))) & kOnes * 0x80;
}
inline bool IsLikeId(uint64_t word, size_t size) {
  return MarksOf(word) << (32 - 4 * size) << (32 - 4 * size) == 0;
}

inline bool IsPlainText(std::string_view text) {
  std::string_view rest = text;
  while (rest.size() > 8 && IsLikeId(WordOf({rest.data(), 8}), 8)) rest.remove_prefix(8);
  if (rest.size() <= 8 && IsLikeId(WordOf(rest), rest.size())) return true;
  const auto is_plain = [](unsigned char c) { return c >= ' ' && c < 0x80 && c != ',' && c != '"'; };
  return text.front() != ' ' && text.back() != ' ' && std::ranges::all_of(rest, is_plain);
}

}  // namespace tessera::engine
