// What a cell means. Saved models depend on these rules, so they never change.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <cmath>

#include "engine/data/record_splitter.h"
#include "engine/features/spelling.h"

namespace tessera::engine {

enum class NumberKind : uint8_t {
  kNumber,
  kMissing,  // Empty, or a usual way of saying so, such as NA.
  kWord,     // Without a digit, or a program's mark for an error. In a column of numbers it is missing too.
  kInvalid,
};

NumberKind ParseUnusualNumber(Cell typed, char delimiter, double& value);

// Reads a finite decimal number. Files with semicolons may write a decimal comma.
inline NumberKind ParseNumber(Cell typed, char delimiter, double& value) {
  // Up to 15 digits and their power of ten are exact, so one division rounds correctly. The sign is taken
  // without a branch, which could not be predicted.
  static constexpr std::array<double, 15> kPowers = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6, 1e7,
                                                     1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14};
  if (typed.empty()) return NumberKind::kMissing;
  if (typed.text_size() > kPowers.size()) return ParseUnusualNumber(typed, delimiter, value);
  const std::string_view cell = typed.text();
  const char* const end = cell.data() + cell.size();
  const int is_negative = static_cast<int>(cell[0] == '-');
  const char* const first = cell.data() + is_negative;
  const char* next = first;
  uint64_t digits = 0;
  const auto take_digits = [&] {
    for (; next != end && static_cast<unsigned>(*next - '0') < 10; ++next) {
      digits = 10 * digits + (*next - '0');
    }
  };
  take_digits();
  const char* const point = next;
  if (next != end && *next == '.') {
    ++next;
    take_digits();
  }
  if (next != end || point == first) return ParseUnusualNumber(typed, delimiter, value);
  value = static_cast<double>(static_cast<int64_t>(digits) * (1 - 2 * is_negative));
  if (point != end) value /= kPowers[end - point - 1];
  return NumberKind::kNumber;
}

inline bool IsInteger(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// "42.0" is how pandas writes 42 in a column with gaps.
inline std::string_view WithoutZeroFraction(std::string_view cell) {
  if (cell.size() < 3 || cell[cell.size() - 2] != '.' || cell.back() != '0') return cell;
  const std::string_view whole = cell.substr(0, cell.size() - 2);
  return IsInteger(whole) ? whole : cell;
}

// How a source writes its text.
struct Notation {
  char delimiter = ',';
  char multi_separator = '|';
  bool has_decimal_commas = delimiter == ';';
  bool folds = false;     // See FeatureDefaults.fold_spellings in job.proto.
  bool is_plain = false;  // Whether these cells are known to have no other spelling.

  // Valid as long as what FoldSpelling gives.
  [[gnu::always_inline]] Cell Fold(Cell value) const {
    return folds && !is_plain && MayFold(value) ? FoldSpelling(value) : value;
  }
  // Also without a zero fraction after a decimal comma.
  Cell CategoryOf(Cell cell) const {
    cell = Fold(cell);
    if (!has_decimal_commas || !cell.is_text() || !cell.text().ends_with(",0")) return cell;
    const std::string_view whole = cell.text().substr(0, cell.text_size() - 2);
    return IsInteger(whole) ? whole : cell;
  }
};

inline uint64_t HashBytes(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }
uint64_t HashCategory(Cell cell);
// The same, with the hash's code for short text inline, which is most values.
[[gnu::always_inline, gnu::flatten]] inline uint64_t HashInline(Cell cell) {
  constexpr size_t kShort = 16;
  if (cell.text_size() > kShort) return cell.kind() == Cell::Kind::kHash ? cell.bits() : HashCategory(cell);
  const std::string_view text = WithoutZeroFraction(cell.text());
  return XXH3_64bits(text.data(), text.size());
}

// floor(hash * buckets / 2^64)
inline uint64_t BucketOf(uint64_t hash, uint64_t buckets) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(hash) * buckets >> 64);
}

// A whole number from 0.
std::optional<uint64_t> ParseId(Cell cell);

// A category's key in an exact table: a plainly written number below 2^64 - 1 is its own, so no two of those
// can meet. Never 2^64 - 1.
uint64_t ExactKey(Cell typed);
// The same, inline for short text with a letter among its first eight bytes, as most ids do.
[[gnu::always_inline, gnu::flatten]] inline uint64_t ExactKeyInline(Cell cell) {
  uint64_t start = 0;
  if (cell.text_size() >= sizeof(start) && cell.text_size() <= 2 * sizeof(start))
    std::memcpy(&start, cell.text().data(), sizeof(start));
  constexpr uint64_t kLetterBits = 0x4040404040404040;  // No digit, sign or point has one.
  return (start & kLetterBits) == 0 ? ExactKey(cell) : std::min(HashBytes(cell.text()), UINT64_MAX - 1);
}

// One spelling for a label: "+1" and "1.0" give "1", and "TRUE" gives "true".
std::string NormalizeLabel(std::string_view cell);

// A bit for each of the first 64 bytes of `text` that is `wanted`.
inline uint64_t PlacesOf(char wanted, std::string_view text) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kEachByte = 0x0101010101010101;
  constexpr uint64_t kLowBits = 0x7F * kEachByte;
  const size_t size = std::min<size_t>(text.size(), 64);
  uint64_t places = 0;
  for (size_t i = 0; size < 8 && i < size; ++i) places |= static_cast<uint64_t>(text[i] == wanted) << i;
  for (size_t next = 0; size >= 8 && next < size; next += 8) {
    const size_t first = std::min(next, size - 8);  // The last word overlaps the one before it.
    uint64_t word = 0;
    std::memcpy(&word, text.data() + first, sizeof(word));
    word ^= static_cast<uint8_t>(wanted) * kEachByte;
    const uint64_t zero_bytes = ~(((word & kLowBits) + kLowBits) | word | kLowBits);
    places |= (zero_bytes * 0x0002040810204081 >> 56) << first;  // The product gathers their top bits.
  }
  return places;
}

// Calls `use` with each value of a bag that is not empty, until it returns false. Returns whether none did.
// Separators are found many at a time, so that no value waits for the search through the one before it.
template <typename Use>
bool ForEachBagValue(Cell bag, char separator, const Use& use) {
  if (bag.kind() == Cell::Kind::kList) {
    for (std::string_view rest = bag.bytes(); !rest.empty();) {
      Cell value = Cell::Unpack(rest);
      if (value.is_text()) value = TrimPadding(value.text());
      if (!value.empty() && !use(value)) return false;
    }
    return true;
  }
  Digits digits;
  const std::string_view cell = bag.Text(digits);
  size_t start = 0;
  for (size_t offset = 0; offset <= cell.size(); offset += 64) {
    uint64_t ends = PlacesOf(separator, cell.substr(offset));
    if (cell.size() - offset < 64) ends |= uint64_t{1} << (cell.size() - offset);
    for (; ends != 0; ends &= ends - 1) {
      const size_t end = offset + std::countr_zero(ends);
      const std::string_view value = TrimPadding({cell.data() + start, end - start});
      if (!value.empty() && !use(value)) return false;
      start = end + 1;
    }
  }
  return true;
}

}  // namespace tessera::engine
