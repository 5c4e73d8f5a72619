// One spelling for a value that programs write in several. See FeatureDefaults.fold_spellings in job.proto.
// Saved models depend on these rules, so they never change.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "engine/io/typed_cell.h"

namespace tessera::engine {

// As databases write a missing value.
inline bool IsNull(std::string_view text) { return text == "\\N" || text == "NULL" || text == "null"; }

// False for most short cells that FoldSpelling would leave as they are.
[[gnu::always_inline]] inline bool MayFold(Cell cell) {
  const uint64_t size = cell.text_size();
  if (size < 4) return size > 1 && (cell.text()[0] == '\\' || (cell.text()[1] & 0x80) != 0);
  if (size > 16) return cell.is_text();
  const auto word_at = [&](size_t at) {
    uint32_t word = 0;
    std::memcpy(&word, cell.text().data() + at, sizeof(word));
    return word;
  };
  const size_t middle = size / 8 * 4;
  const uint32_t last = word_at(size - 4);
  // Bytes beyond ASCII, and at the end those below the digits, as a sign is.
  const uint32_t marks =
      word_at(0) | word_at(middle) | word_at(size - 4 - middle) | last | (last - 0x30303030);
  return (marks & 0x80808080) != 0 || (last | 0x20202020) == 0x6c6c756e;  // "null"
}

// A null is empty, 1e+05 is 100000, and accents are composed. The result may view memory of this thread,
// until the next call of this or of Composed.
Cell FoldSpelling(Cell cell);
// NFC, if `text` has a combining mark or a Hangul vowel; otherwise itself.
std::string_view Composed(std::string_view text);

// The spelling that a column's booleans are given. They are in the order of Column.BooleanSpelling.
enum class BooleanSpelling : uint8_t { kNone, kLowerCase, kTitleCase, kUpperCase, kDigits };

// kNone unless `cell` is true or false, in one of three cases.
BooleanSpelling BooleanSpellingOf(Cell cell);
// Of those two words. With `folds`, also of t and f, y and n, yes and no in any case, and 1 and 0.
std::optional<bool> BooleanOf(Cell cell, bool folds);
std::string_view Spell(bool value, BooleanSpelling spelling);

}  // namespace tessera::engine
