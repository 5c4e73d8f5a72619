#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "engine/data/dialect.h"
#include "engine/io/typed_cell.h"

namespace tessera::engine {

// Takes the first line off `text`, and returns it without its line feed.
inline std::string_view TakeLine(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// Takes the first word off `text`, with the padding round it.
inline std::string_view TakeWord(std::string_view& text) {
  const auto is_padding = [](char c) { return static_cast<unsigned char>(c) <= ' ' && IsPadding(c); };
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
  bool has_backslashes = false;  // As in Dialect.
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
  std::string_view view() const { return {text_.data(), text_.size()}; }
  bool SplitPlain(std::span<Cell> cells, Record& record);
  void SplitQuoted(std::span<Cell> cells, Record& record);
  std::string_view TakeQuotedCell(Record& record);

  std::span<char> text_;
  Dialect dialect_;
  size_t position_ = 0;
};

}  // namespace tessera::engine
