// How delimited text marks its cells.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tessera::engine {

// What is dropped round a cell.
inline bool IsPadding(char c) { return c == ' ' || c == '\t' || c == '\r'; }

struct Dialect {
  static constexpr size_t kLongestSeparator = 16;

  char delimiter = ',';  // The separator's first byte.
  // As in RFC 4180. A quote opens a quoted cell only at the cell's start; elsewhere it is text.
  bool quoting = true;
  // Whether \" in a quoted cell is always a quote, as Spark writes it. Otherwise each cell must show that.
  bool has_backslashes = false;
  uint8_t tail_bytes = 0;
  std::array<char, kLongestSeparator - 1> tail{};  // The rest of the separator.

  static Dialect Of(std::string_view separator, bool quoting) {
    Dialect dialect{separator[0], quoting};
    dialect.tail_bytes = static_cast<uint8_t>(separator.copy(dialect.tail.data(), dialect.tail.size(), 1));
    return dialect;
  }

  bool SeparatesAt(std::string_view text, size_t at) const {
    return text[at] == delimiter &&
           (tail_bytes == 0 || text.substr(at + 1).starts_with({tail.data(), tail_bytes}));
  }
  bool EndsCellAt(std::string_view text, size_t at) const {
    return at >= text.size() || text[at] == '\n' || SeparatesAt(text, at);
  }
  size_t SkipPadding(std::string_view text, size_t at) const {
    while (!EndsCellAt(text, at) && IsPadding(text[at])) ++at;
    return at;
  }
  // Whether only padding lies between `at` and a cell's start, or its end.
  bool StartsCell(std::string_view text, size_t at) const;
  bool MayEndCell(std::string_view text, size_t at) const { return EndsCellAt(text, SkipPadding(text, at)); }

  bool operator==(const Dialect&) const = default;
};

// Finds the end of a quoted cell, in a text that may grow between calls.
class QuotedCell {
 public:
  QuotedCell(const Dialect& dialect, size_t opening_quote)
      : opening_quote_(opening_quote),
        position_(opening_quote + 1),
        has_backslashes_(dialect.has_backslashes) {}

  // Nothing if more text is needed.
  std::optional<size_t> FindClosingQuote(const Dialect& dialect, std::string_view text, bool is_whole);

  size_t opening_quote() const { return opening_quote_; }
  bool has_backslashes() const { return has_backslashes_; }

 private:
  size_t opening_quote_;
  size_t position_;
  bool has_backslashes_;
};

}  // namespace tessera::engine
