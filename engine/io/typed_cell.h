// A value of any source. It means what its text would mean in a file, so it has one key wherever it comes
// from.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tessera::engine {

// Drops the spaces, tabs and carriage returns round a value.
inline std::string_view TrimPadding(std::string_view text) {
  const auto is_padding = [](unsigned char c) { return c <= ' ' && (c == ' ' || c == '\t' || c == '\r'); };
  while (!text.empty() && is_padding(text.back())) text.remove_suffix(1);
  while (!text.empty() && is_padding(text.front())) text.remove_prefix(1);
  return text;
}

// Space for the text of any number.
using Digits = std::array<char, 32>;

// Owns a number, and only views text or a list. A missing value is empty text.
class Cell {
 public:
  enum class Kind : uint8_t { kText, kInteger, kReal, kList, kHash };

  // Between the values in the text of a list.
  static constexpr char kListSeparator = '\x1f';

  Cell() = default;
  template <std::convertible_to<std::string_view> Text>
  Cell(const Text& text) : Cell(Kind::kText, text) {}  // NOLINT(google-explicit-constructor)

  static Cell OfInteger(int64_t value) { return {Kind::kInteger, static_cast<uint64_t>(value), 0}; }
  // NaN is missing, and a whole number below 1e16 is an integer.
  static Cell OfReal(double value);
  // It stands for its shortest digits: 0.1F is 0.1.
  static Cell OfReal(float value);
  static Cell OfList(std::string_view packed) { return {Kind::kList, packed}; }
  // Missing like any empty cell, but it is copied as "" rather than as a null.
  static Cell OfEmptyText() { return {Kind::kText, 1, 0}; }
  // Stands for a value of which its reader wants only the hash; see CellHash. It has nothing but bits().
  static Cell OfHash(uint64_t hash) { return {Kind::kHash, hash, 0}; }

  Kind kind() const { return static_cast<Kind>(size_ >> kKindShift); }
  bool is_text() const { return kind() == Kind::kText; }
  bool empty() const { return size_ == 0; }
  bool is_empty_text() const { return empty() && bits_ == 1; }
  // Other kinds give more than any text, so that one comparison finds short text.
  uint64_t text_size() const { return size_; }

  // These three require their kind.
  std::string_view text() const { return {std::bit_cast<const char*>(bits_), size_}; }
  int64_t integer() const { return static_cast<int64_t>(bits_); }
  double real() const { return std::bit_cast<double>(bits_); }
  // Of either number; of the others, their address.
  uint64_t bits() const { return bits_; }
  // The text, or a list's packed values. A number has none.
  std::string_view bytes() const { return {std::bit_cast<const char*>(bits_), size_ << 3 >> 3}; }

  // Of any kind but a list. A number has the fewest digits that read back: 42, 0.1, 1e-05.
  std::string_view Text(Digits& digits) const { return is_text() ? text() : Print(digits); }
  // The size of that, which most numbers give without being printed.
  size_t TextSize() const {
    if (kind() == Kind::kInteger) return TextSizeOf(integer());
    return kind() == Kind::kReal ? TextSizeOfReal() : bytes().size();
  }
  std::string ToString(char list_separator = kListSeparator) const;

  // Packed cells lie one behind the other, and take up to this beside their bytes().
  static constexpr size_t kPackingBytes = 9;
  // Returns the end of what it wrote.
  char* Pack(char* out) const;
  void AppendPacked(std::string& packed) const {
    const size_t start = packed.size();
    packed.resize(start + kPackingBytes + bytes().size());
    packed.resize(Pack(&packed[start]) - packed.data());
  }
  // Takes the first cell off `packed`.
  static Cell Unpack(std::string_view& packed) {
    const auto tag = static_cast<uint8_t>(packed.front());
    if (tag >= kInt32) return UnpackLong(packed);
    const size_t size = tag < kSmallInteger ? tag : 0;
    const char* const text = packed.data() + 1;
    packed.remove_prefix(1 + size);
    return tag < kSmallInteger ? Cell(Kind::kText, {text, size}) : OfInteger(tag - kSmallInteger);
  }

 private:
  friend struct CellTile;

  // A packed cell's first byte. Below kSmallInteger it is the size of a text.
  enum Tag : uint8_t { kSmallInteger = 128, kInt32 = 251, kInt64, kDouble, kLongText, kValues };
  static constexpr int kKindShift = 61;

  static Cell UnpackLong(std::string_view& packed);
  static constexpr uint64_t SizeOf(Kind kind) { return static_cast<uint64_t>(kind) << kKindShift; }
  // Without a branch on the number of digits.
  static size_t TextSizeOf(int64_t whole) {
    static constexpr auto kPowers = [] {
      std::array<uint64_t, 20> powers = {1};
      for (size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
      return powers;
    }();
    const uint64_t size = (whole < 0 ? -static_cast<uint64_t>(whole) : whole) | 1;
    const size_t least = std::bit_width(size) * 1233 >> 12;  // Times log10(2).
    return least + static_cast<size_t>(size >= kPowers[least]) + static_cast<size_t>(whole < 0);
  }
  size_t TextSizeOfReal() const;

  Cell(Kind kind, uint64_t bits, uint64_t size) : bits_(bits), size_(size | SizeOf(kind)) {}
  Cell(Kind kind, std::string_view bytes) : Cell(kind, std::bit_cast<uint64_t>(bytes.data()), bytes.size()) {}
  std::string_view Print(Digits& digits) const;

  uint64_t bits_ = 0;
  uint64_t size_ = 0;
};

using Cells = std::span<const Cell>;

// What a file says that a column's values are. Booleans and JSON are text in their cells.
enum class ValueType : uint8_t { kText, kBytes, kInteger, kReal, kBoolean, kJson };
// An empty cell is null.
void AppendJson(Cell cell, ValueType type, std::string& json);

// Lets a source hash a value once, however many rows have it.
using CellHash = uint64_t (*)(Cell);

}  // namespace tessera::engine
