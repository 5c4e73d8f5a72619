#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "engine/io/typed_cell.h"

namespace tessera::engine {

struct Dialect {
  char delimiter = ',';
  // As in RFC 4180. A quote opens a quoted cell only at the cell's start; elsewhere it is text.
  bool quoting = true;

  bool operator==(const Dialect&) const = default;
};

// What is dropped round a cell.
inline bool IsPadding(char c, char delimiter) {
  return c != delimiter && (c == ' ' || c == '\t' || c == '\r');
}

// Takes the first word off `text`, with the padding round it.
inline std::string_view TakeWord(std::string_view& text) {
  const auto is_padding = [](char c) { return static_cast<unsigned char>(c) <= ' ' && IsPadding(c, '\n'); };
  const char* const end = text.data() + text.size();
  const char* next = text.data();
  while (next != end && is_padding(*next)) ++next;
  const char* const first = next;
  while (next != end && !is_padding(*next)) ++next;
  const std::string_view word(first, next);
  while (next != end && is_padding(*next)) ++next;
  text = {next, end};
  return word;
}

struct Record {
  enum class Fault : uint8_t { kNone, kUnclosedQuote, kTextAfterQuote };

  size_t offset = 0;  // In the text.
  int cell_count = 0;
  Fault fault = Fault::kNone;
  int fault_cell = 0;
  bool has_quoted_line_break = false;
};

// Cuts delimited text into records and cells, skipping blank lines. Quoted cells are unescaped in place.
class RecordSplitter {
 public:
  RecordSplitter() = default;
  RecordSplitter(std::span<char> text, Dialect dialect) : text_(text), dialect_(dialect) {}

  // Returns false at the end. Cells for which `cells` has no room are only counted.
  bool Next(std::span<Cell> cells, Record& record);

  bool at_end() const { return position_ >= text_.size(); }
  size_t position() const { return position_; }

 private:
  bool SplitPlain(std::span<Cell> cells, Record& record);
  void SplitQuoted(std::span<Cell> cells, Record& record);
  std::string_view TakeQuotedCell(Record& record);

  std::span<char> text_;
  Dialect dialect_;
  size_t position_ = 0;
};

}  // namespace tessera::engine
