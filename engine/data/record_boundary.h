// Finds where records end without splitting them, by the same rules as RecordSplitter.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "engine/data/dialect.h"

namespace tessera::engine {

// Follows the quotes of a text that grows between calls.
class RecordEndFinder {
 public:
  // `position` lies outside quotes.
  RecordEndFinder(Dialect dialect, size_t position) : dialect_(dialect), position_(position) {}

  // The offset behind the first unquoted line feed at `from` or later; nothing if more text is needed.
  std::optional<size_t> Find(std::string_view text, size_t from);

  // Where the quote that is still open began, if one is.
  std::optional<size_t> open_quote() const {
    return cell_ ? std::optional(cell_->opening_quote()) : std::nullopt;
  }

 private:
  Dialect dialect_;
  size_t position_;
  std::optional<QuotedCell> cell_;
};

// `text` starts at a line's start, which may lie inside a quoted cell. Returns an offset that is outside
// quotes, if the quotes in `text` show one: a quote that can only open a cell, one that cannot, or the last
// of the file.
std::optional<size_t> FindOutsideQuotes(std::string_view text, bool ends_file, Dialect dialect);

}  // namespace tessera::engine
