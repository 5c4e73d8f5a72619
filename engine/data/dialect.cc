#include "engine/data/dialect.h"

namespace tessera::engine {

bool Dialect::StartsCell(std::string_view text, size_t at) const {
  for (;; --at) {
    if (at == 0 || text[at - 1] == '\n' || (at > tail_bytes && SeparatesAt(text, at - 1 - tail_bytes)))
      return true;
    if (!IsPadding(text[at - 1])) return false;
  }
}

std::optional<size_t> QuotedCell::FindClosingQuote(const Dialect& dialect, std::string_view text,
                                                   bool is_whole) {
  for (size_t quote = 0; (quote = text.find('"', position_)) != std::string_view::npos;) {
    position_ = quote;
    const bool is_doubled = quote + 1 < text.size() && text[quote + 1] == '"';
    bool is_escaped = text[quote - 1] == '\\' && (quote - text.find_last_not_of('\\', quote - 1)) % 2 == 0;
    if (is_escaped && !has_backslashes_) {  // It is, if RFC 4180 has no other reading of it.
      if (!is_whole && !is_doubled && text.find('\n', quote) == std::string_view::npos) return std::nullopt;
      has_backslashes_ = is_escaped = !is_doubled && !dialect.MayEndCell(text, quote + 1);
    }
    if (!is_escaped && !is_doubled)
      return is_whole || quote + 1 < text.size() ? std::optional(quote) : std::nullopt;
    position_ += is_escaped ? 1 : 2;
  }
  position_ = text.size();
  return std::nullopt;
}

}  // namespace tessera::engine
