#include "engine/data/record_boundary.h"

#include <algorithm>

namespace tessera::engine {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool StartsCell(std::string_view text, size_t position, char delimiter) {
  while (position > 0 && IsPadding(text[position - 1], delimiter)) --position;
  return position == 0 || text[position - 1] == delimiter || text[position - 1] == '\n';
}

bool MayEndCell(std::string_view text, size_t position, char delimiter) {
  while (position < text.size() && IsPadding(text[position], delimiter)) ++position;
  return position == text.size() || text[position] == delimiter || text[position] == '\n';
}

}  // namespace

std::optional<size_t> RecordEndFinder::Find(std::string_view text, size_t from) {
  while (position_ < text.size()) {
    const size_t quote = dialect_.quoting ? text.find('"', position_) : kNone;
    if (!open_quote_) {
      const size_t line_feed = text.substr(0, quote).find('\n', std::max(position_, from));
      if (line_feed != kNone) return position_ = line_feed + 1;
    }
    if (quote == kNone) {
      position_ = text.size();
    } else if (!open_quote_) {
      if (StartsCell(text, quote, dialect_.delimiter)) open_quote_ = quote;
      position_ = quote + 1;
    } else if (quote + 1 == text.size()) {
      position_ = quote;  // The next byte decides whether it is doubled.
      break;
    } else if (text[quote + 1] == '"') {
      position_ = quote + 2;
    } else {
      open_quote_.reset();
      position_ = quote + 1;
    }
  }
  return std::nullopt;
}

std::optional<size_t> FindOutsideQuotes(std::string_view text, bool ends_file, Dialect dialect) {
  std::optional<size_t> behind_last;
  for (size_t first = text.find('"'); first != kNone;) {
    const size_t end = std::min(text.find_first_not_of('"', first), text.size());
    if (end == text.size() && !ends_file) return std::nullopt;
    // An even run of quotes is an empty cell or escaped quotes, and changes nothing.
    if ((end - first) % 2 == 1) {
      if (!StartsCell(text, first, dialect.delimiter)) return end;
      if (!MayEndCell(text, end, dialect.delimiter)) return first;
      behind_last = end;
    }
    first = text.find('"', end);
  }
  // A long range without quotes is far likelier to be rows than one cell.
  return ends_file || behind_last < text.size() / 2 ? behind_last : std::nullopt;
}

}  // namespace tessera::engine
