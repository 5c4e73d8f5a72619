// Reads many short numbers at once, with no branch on their digits.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "engine/io/typed_cell.h"

namespace tessera::engine {

// A cell's first eight bytes, and its length; or a length over 8 if `text` does not hold those bytes, or the
// cell is no text.
inline void LoadShortText(Cell cell, std::string_view text, uint64_t& bytes, uint64_t& length) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(cell.bytes().data()) - reinterpret_cast<uintptr_t>(text.data());
  if (text.size() >= sizeof(bytes) && offset <= text.size() - sizeof(bytes)) [[likely]] {
    std::memcpy(&bytes, cell.bytes().data(), sizeof(bytes));
    length = cell.text_size();
  } else {
    bytes = 0;
    length = cell.empty() ? 0 : sizeof(bytes) + 1;
  }
}

inline constexpr int kShortTextsAtOnce = 8;

// Gives what ParseNumber would for a minus, digits, a point and digits, of which only the first digit must be
// there; 0 for an empty cell; and NaN for any other. `count` is a multiple of kShortTextsAtOnce.
void ParseShortNumbers(const uint64_t* bytes, const uint64_t* lengths, int count, double* values);

}  // namespace tessera::engine
