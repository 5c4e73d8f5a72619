#include "engine/data/record_boundary.h"

#include <algorithm>

namespace tessera::engine {
namespace {

constexpr size_t kNone = std::string_view::npos;

}  // namespace

std::optional<size_t> RecordEndFinder::Find(std::string_view text, size_t from) {
  while (position_ < text.size()) {
    if (cell_) {
      const std::optional<size_t> closing = cell_->FindClosingQuote(dialect_, text, false);
      if (!closing) break;
      cell_.reset();
      position_ = *closing + 1;
    }
    const size_t quote = dialect_.quoting ? text.find('"', position_) : kNone;
    const size_t line_feed = text.substr(0, quote).find('\n', std::max(position_, from));
    if (line_feed != kNone) return position_ = line_feed + 1;
    if (quote != kNone && dialect_.StartsCell(text, quote)) cell_.emplace(dialect_, quote);
    position_ = quote == kNone ? text.size() : quote + 1;
  }
  return std::nullopt;
}

std::optional<size_t> FindOutsideQuotes(std::string_view text, bool ends_file, Dialect dialect) {
  std::optional<size_t> behind_last;
  for (size_t first = text.find('"'); first != kNone;) {
    const size_t end = std::min(text.find_first_not_of('"', first), text.size());
    if (end == text.size() && !ends_file) return std::nullopt;
    // An even run of quotes is an empty cell or escaped quotes, and changes nothing. One behind a backslash
    // may be either.
    if ((end - first) % 2 == 1 && (first == 0 || text[first - 1] != '\\')) {
      if (!dialect.StartsCell(text, first)) return end;
      if (!dialect.MayEndCell(text, end)) return first;
      behind_last = end;
    }
    first = text.find('"', end);
  }
  // A long range without quotes is far likelier to be rows than one cell.
  return ends_file || behind_last < text.size() / 2 ? behind_last : std::nullopt;
}

}  // namespace tessera::engine
