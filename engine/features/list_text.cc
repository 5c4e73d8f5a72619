#include "engine/features/list_text.h"

#include <utf8proc.h>

#include <array>
#include <cfloat>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"

namespace tessera::engine {
namespace {

constexpr size_t kNone = std::string_view::npos;

// Takes the hexadecimal number that `text` starts with, if it has so many digits.
std::optional<int32_t> TakeCode(std::string_view& text, size_t digits) {
  uint32_t code = 0;
  if (text.size() < digits ||
      std::from_chars(text.data(), text.data() + digits, code, 16).ptr != text.data() + digits)
    return std::nullopt;
  text.remove_prefix(digits);
  return static_cast<int32_t>(std::min<uint32_t>(code, 0x10ffff));
}

// JSON's escapes and Python's. Any other byte behind a backslash stands for itself.
void Unescape(std::string_view text, std::string& plain) {
  plain.clear();
  for (size_t slash = 0; (slash = text.find('\\')) != kNone && slash + 1 < text.size();) {
    plain += text.substr(0, slash);
    const char kind = text[slash + 1];
    text.remove_prefix(slash + 2);
    const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    std::optional<int32_t> code = digits > 0 ? TakeCode(text, digits) : std::nullopt;
    if (!code) {
      const size_t control = std::string_view("bfnrt").find(kind);
      plain += control == kNone ? kind : "\b\f\n\r\t"[control];
      continue;
    }
    if (*code >= 0xd800 && *code < 0xdc00 && text.starts_with("\\u")) {  // Half of a pair.
      text.remove_prefix(2);
      code = 0x10000 + ((*code & 0x3ff) << 10) + (TakeCode(text, 4).value_or(0) & 0x3ff);
    }
    std::array<uint8_t, 4> bytes{};
    plain.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(*code, bytes.data()));
  }
  plain += text;
}

// Goes through the items between a pair of brackets.
class ItemReader {
 public:
  explicit ItemReader(std::string_view text)
      : rest_(text.substr(1, text.size() - 2)),
        // NumPy has no commas, but quotes all that is no number.
        splits_at_spaces_(rest_.find_first_not_of("0123456789+-.eEna \t\r\n") == kNone) {}

  bool is_malformed() const { return is_malformed_; }
  bool was_quoted() const { return was_quoted_; }

  // Returns false at the end. A null is empty. The item is valid until the next call.
  bool Next(std::string_view& item, bool is_key = false) {
    while (!rest_.empty() && (rest_[0] == ',' || absl::ascii_isspace(rest_[0]))) rest_.remove_prefix(1);
    if (rest_.empty() || is_malformed_) return false;
    const size_t call = rest_.starts_with("np.") ? rest_.substr(0, 16).find('(') : kNone;  // np.float32(0.5)
    if (call != kNone) rest_.remove_prefix(call + 1);
    was_quoted_ = rest_.starts_with('"') || rest_.starts_with('\'');
    item = was_quoted_ ? TakeQuoted() : TakeBare(call != kNone ? ')' : is_key ? ':' : ',');
    if (call != kNone) Expect(')');
    if (is_key) Expect(':');
    is_malformed_ |= !is_key && !rest_.empty() && rest_[0] != ',' && !absl::ascii_isspace(rest_[0]);
    return !is_malformed_;
  }

 private:
  void Expect(char c) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    is_malformed_ |= !rest_.starts_with(c);
    if (!is_malformed_) rest_.remove_prefix(1);
  }

  std::string_view TakeQuoted() {
    size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    is_malformed_ = end >= rest_.size();
    const std::string_view written = rest_.substr(1, end - 1);
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    if (written.find('\\') == kNone) return TrimPadding(written);
    Unescape(written, unescaped_);
    return TrimPadding(unescaped_);
  }

  std::string_view TakeBare(char stop) {
    size_t end = 0;
    for (; end < rest_.size(); ++end) {
      const char c = rest_[end];
      if (c == ',' || c == stop || (splits_at_spaces_ && absl::ascii_isspace(c))) break;
      is_malformed_ |= c == '[' || c == ']' || c == '{' || c == '}';
    }
    const absl::string_view bare = absl::StripAsciiWhitespace({rest_.data(), end});
    rest_.remove_prefix(end);
    const std::string_view item(bare.data(), bare.size());
    return IsNull(item) || item == "None" || item == "nan" || item == "NaN" ? "" : item;
  }

  std::string_view rest_;
  const bool splits_at_spaces_;
  bool is_malformed_ = false;
  bool was_quoted_ = false;
  std::string unescaped_;
};

// Whether `cell` is a number, or missing.
bool ReadEntry(Cell cell, double& value) {
  const NumberKind kind = ParseNumber(cell, ',', value);
  if (kind == NumberKind::kMissing) value = NAN;
  return kind == NumberKind::kNumber || kind == NumberKind::kMissing;
}

std::optional<size_t> ForEachSparseEntry(std::string_view text, absl::FunctionRef<void(size_t, double)> use) {
  const size_t first = text.find('[');
  const size_t first_end = text.find(']');
  const size_t second = text.rfind('[');
  if (first == kNone || first > first_end || first_end > second) return std::nullopt;
  const std::optional<uint64_t> size = ParseId(TrimPadding(text.substr(1, text.find(',') - 1)));
  ItemReader indices(text.substr(first, first_end + 1 - first));
  ItemReader values(text.substr(second, text.size() - 1 - second));
  std::string_view item;
  while (size && indices.Next(item)) {
    const uint64_t index = ParseId(item).value_or(UINT64_MAX);
    double value = 0;
    if (index >= *size || !values.Next(item) || !ReadEntry(item, value)) return std::nullopt;
    use(index, value);
  }
  return values.Next(item) || indices.is_malformed() || values.is_malformed() ? std::nullopt : size;
}

// Takes the first item off `text`. In a column with a separator of its own, an id may hold spaces.
std::string_view TakeItem(std::string_view& text, char bar, char separator) {
  const auto separates = [&](char c) { return c == bar || (c == separator && c != 0); };
  const auto is_padding = [](char c) { return static_cast<unsigned char>(c) <= ' ' && IsPadding(c); };
  size_t first = 0;
  while (first < text.size() && (separates(text[first]) || is_padding(text[first]))) ++first;
  size_t end = first;
  for (bool ends_at_padding = separator == 0; end < text.size(); ends_at_padding |= text[end++] == ':') {
    if (separates(text[end]) || (ends_at_padding && is_padding(text[end]))) break;
  }
  const std::string_view item = text.substr(first, end - first);
  text.remove_prefix(end);
  return item;
}

}  // namespace

bool IsPrintedList(std::string_view text) {
  if (!IsBracketed(text)) return false;
  ItemReader items(text);
  for (std::string_view item; items.Next(item);) {
  }
  return !items.is_malformed();
}

bool HasEllipsis(std::string_view list) {
  if (list.find("...") == kNone) return false;
  ItemReader items(list);
  for (std::string_view item; items.Next(item);) {
    if (!items.was_quoted() && (item == "..." || item.starts_with("... ") || item.starts_with("...\n")))
      return true;
  }
  return false;
}

bool ForEachFoldedValue(Cell cell, const Notation& notation, char separator,
                        absl::FunctionRef<bool(Cell)> use) {
  const auto folded = [&](Cell value) {
    value = notation.Fold(value);
    return value.empty() || use(value);
  };
  const char bar = notation.multi_separator;
  const std::string_view text = cell.is_text() ? cell.text() : "";
  // (a)|(b) is a plain bag.
  const bool has_bars = text.starts_with('(') && text.find(std::string{')', bar}) != kNone;
  if (!has_bars && IsPrintedList(text)) {
    ItemReader items(text);
    for (std::string_view item; items.Next(item);) {
      if (!folded(item)) return false;
    }
    return true;
  }
  if (separator == 0 || !cell.is_text()) return ForEachBagValue(cell, bar, folded);
  return ForEachBagValue(cell, bar, [&](Cell piece) { return ForEachBagValue(piece, separator, folded); });
}

std::optional<size_t> ForEachVectorEntry(Cell cell, absl::FunctionRef<void(size_t, double)> use) {
  if (IsSparseVector(cell)) return ForEachSparseEntry(cell.text(), use);
  size_t size = 0;
  const auto add = [&](Cell entry) {
    double value = 0;
    const bool is_entry = ReadEntry(entry, value);
    if (is_entry) use(size++, value);
    return is_entry;
  };
  if (cell.kind() == Cell::Kind::kList) {
    for (std::string_view rest = cell.bytes(); !rest.empty();) {
      if (!add(Cell::Unpack(rest))) return std::nullopt;
    }
    return size;
  }
  Digits digits;
  const std::string_view text = cell.Text(digits);
  if (IsBracketed(text)) {
    ItemReader items(text);
    for (std::string_view item; items.Next(item);) {
      if (!add(item)) return std::nullopt;
    }
    return items.is_malformed() ? std::nullopt : std::optional(size);
  }
  const auto separates = [](char c) { return c == ',' || c == ';' || c == '|' || absl::ascii_isspace(c); };
  for (auto next = text.begin(); (next = std::find_if_not(next, text.end(), separates)) != text.end();) {
    const auto first = std::exchange(next, std::find_if(next, text.end(), separates));
    if (!add(std::string_view(first, next))) return std::nullopt;
  }
  return size;
}

std::optional<std::string> ForEachItem(Cell cell, const Notation& notation, char separator, UseItem use) {
  std::optional<std::string> malformed;
  Digits digits;
  Digits id_digits;
  // Returns whether to go on.
  const auto add = [&](std::string_view id, Cell written, std::string_view item) {
    double weight = 0;
    const NumberKind kind =
        id.empty() ? NumberKind::kInvalid : ParseNumber(written, notation.delimiter, weight);
    if (kind == NumberKind::kNumber && std::abs(weight) <= FLT_MAX)
      return weight == 0 || use(notation.Fold(id).Text(id_digits), weight);
    if ((kind == NumberKind::kInvalid || kind == NumberKind::kNumber) && !malformed) malformed = item;
    return true;
  };
  if (cell.kind() == Cell::Kind::kList || (notation.folds && IsSparseVector(cell))) {
    bool goes_on = true;
    const auto size = ForEachVectorEntry(cell, [&](size_t index, double value) {
      const std::string_view id = Cell::OfInteger(static_cast<int64_t>(index)).Text(digits);
      goes_on = goes_on && add(id, Cell::OfReal(value), id);
    });
    return size ? malformed : cell.ToString(',');
  }
  std::string_view text = cell.Text(digits);
  if (notation.folds && IsNull(text)) return std::nullopt;
  if (notation.folds && text.starts_with('{') && text.ends_with('}')) {
    ItemReader items(text);
    for (std::string_view key, value; items.Next(key, true);) {
      const std::string id(key);
      if (!items.Next(value)) return std::string(text);
      if (!id.empty() && !add(id, value, text)) break;
    }
    return items.is_malformed() ? std::string(text) : malformed;
  }
  const bool has_words = separator == 0 && !(notation.folds && text.find(notation.multi_separator) != kNone);
  while (!text.empty()) {
    const std::string_view item =
        has_words ? TakeWord(text) : TakeItem(text, notation.multi_separator, separator);
    const size_t colon = item.rfind(':');
    const bool has_both = colon != kNone && colon + 1 != item.size();
    if (!item.empty() && !add(has_both ? item.substr(0, colon) : "", item.substr(colon + 1), item)) break;
  }
  return malformed;
}

}  // namespace tessera::engine
