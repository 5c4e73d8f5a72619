#include "engine/data/json_lines.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

namespace json = simdjson::ondemand;
using simdjson::error_code;
using simdjson::SUCCESS;

constexpr size_t kLongestPath = 256;  // Each field of an object has it in its name.

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TESSERA_JSON(expression) \
  if (const error_code failure = (expression); failure != SUCCESS) return failure

// The first byte of a value tells its type. Unlike the library's test, it lets Python's NaN through.
char KindOf(json::value& value) { return value.raw_json_token()[0]; }

error_code ReadScalar(json::value& value, Cell& cell) {
  const std::string_view token = TrimPadding(value.raw_json_token());
  if (token.starts_with('"')) {
    std::string_view text = token.substr(1, token.size() - 2);
    if (text.find('\\') != std::string_view::npos) TESSERA_JSON(value.get_string().get(text));
    cell = text.empty() ? Cell::OfEmptyText() : text;
    return SUCCESS;
  }
  int64_t whole = 0;
  const auto [rest, range] = std::from_chars(token.begin(), token.end(), whole);
  double real = 0;
  if (rest == token.end() && !token.empty()) {
    cell = range == std::errc() ? Cell::OfInteger(whole) : Cell(token);  // A long id loses no digit.
  } else if (token == "true" || token == "false") {
    cell = token;
  } else if (token == "null") {
    cell = {};
  } else if (!token.empty() && std::from_chars(token.begin(), token.end(), real).ptr == token.end()) {
    // It leaves a number beyond a double at 0.
    const bool is_zero =
        token.substr(0, token.find_first_of("eE")).find_first_of("123456789") == std::string_view::npos;
    cell = real != 0 || is_zero ? Cell::OfReal(real) : Cell(token);
  } else {
    return simdjson::T_ATOM_ERROR;
  }
  return SUCCESS;
}

// Calls visit(value, is_inside) for each field of an object, with its name at the end of `path`. It goes into
// an object for which that sets `is_inside`.
template <typename Visit>
error_code Walk(json::object object, std::string& path, int level, const Visit& visit) {
  if (level > kMostJsonLevels || path.size() > kLongestPath) return simdjson::DEPTH_ERROR;
  const size_t start = path.size();
  for (auto each : object) {
    json::field field;
    TESSERA_JSON(std::move(each).get(field));
    const char* const raw = field.key().raw();
    const char* end = raw;
    while (*end != '"' && *end != '\\') ++end;
    std::string_view key(raw, end);
    if (*end == '\\') TESSERA_JSON(field.unescaped_key().get(key));
    if (start > 0) path.resize(start), path += key;
    bool goes_in = false;
    TESSERA_JSON(visit(start > 0 ? std::string_view(path) : key, field.value(), goes_in));
    if (!goes_in) continue;
    json::object inner;
    TESSERA_JSON(field.value().get_object().get(inner));
    if (start == 0) path = key;
    TESSERA_JSON(Walk(inner, path += '.', level + 1, visit));
  }
  return SUCCESS;
}

template <typename Visit>
error_code WalkLine(json::parser& parser, std::string_view line, std::string& path, const Visit& visit) {
  json::document document;
  TESSERA_JSON(
      parser.iterate(line.data(), line.size(), line.size() + simdjson::SIMDJSON_PADDING).get(document));
  json::object object;
  TESSERA_JSON(document.get_object().get(object));
  path.clear();
  TESSERA_JSON(Walk(object, path, 1, visit));
  return document.current_location().error() == SUCCESS ? simdjson::TRAILING_CONTENT : SUCCESS;
}

// What the first lines show of a key.
struct Key {
  size_t order = 0;
  double count = 0;
  double objects = 0;
  bool has_lists = false;
  bool has_nested_lists = false;
  bool has_scalars = false;
  std::optional<ValueType> type;

  void AddValue(Cell cell, char kind) {
    if (cell.empty() && kind != '"') return;
    const ValueType own = kind == 't' || kind == 'f'                                ? ValueType::kBoolean
                          : kind == '"' || (cell.is_text() && cell.text_size() > 4) ? ValueType::kText
                          : cell.kind() == Cell::Kind::kInteger                     ? ValueType::kInteger
                                                                                    : ValueType::kReal;
    const bool are_numbers = IsNumeric(own) && IsNumeric(type.value_or(own));
    type = own == type.value_or(own) ? own : are_numbers ? ValueType::kReal : ValueType::kText;
  }
  static bool IsNumeric(ValueType of) { return of == ValueType::kInteger || of == ValueType::kReal; }

  error_code AddScalar(json::value& value) {
    const char kind = KindOf(value);
    const bool has_point = kind != '"' && value.raw_json_token().find('.') != std::string_view::npos;
    Cell cell;
    TESSERA_JSON(ReadScalar(value, cell));
    AddValue(has_point ? Cell::OfReal(0.5) : cell, kind);
    return SUCCESS;
  }

  error_code Add(json::value& value) {
    ++count;
    const char kind = KindOf(value);
    objects += kind == '{' ? 1 : 0;
    has_lists |= kind == '[';
    has_scalars |= kind != '{' && kind != '[' && kind != 'n';
    if (kind != '[') return kind == '{' ? SUCCESS : AddScalar(value);
    json::array array;
    TESSERA_JSON(value.get_array().get(array));
    for (auto each : array) {
      json::value element;
      TESSERA_JSON(std::move(each).get(element));
      const bool is_nested = KindOf(element) == '{' || KindOf(element) == '[';
      has_nested_lists |= is_nested;
      if (!is_nested) TESSERA_JSON(AddScalar(element));
    }
    return SUCCESS;
  }
};

using Keys = std::map<std::string, Key, std::less<>>;

bool HasKnownFields(const std::string& name, const std::set<std::string>& known) {
  const std::string prefix = FoldName(name) + '.';
  const auto below = known.lower_bound(prefix);
  return below != known.end() && below->starts_with(prefix);
}

// Whether the fields below `name` are all numbers, of which an object has under half.
bool IsMap(const Keys& keys, const std::string& name) {
  const std::string prefix = name + '.';

  double fields = 0;
  double values = 0;
  for (auto field = keys.lower_bound(prefix); field != keys.end() && field->first.starts_with(prefix);
       ++field) {
    const Key& key = field->second;
    if (key.objects > 0 || key.has_lists || !Key::IsNumeric(key.type.value_or(ValueType::kReal)))
      return false;
    ++fields;
    values += key.count;
  }
  return fields > 2 && 2 * values < fields * keys.at(name).objects;
}

}  // namespace

bool StartsAsJsonLines(std::string_view text, bool must_be_sound) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  while (text.starts_with('#') || text.starts_with("//") || text.starts_with("```"))
    TakeLine(text);  // They will be bad rows.
  const std::string_view line = TrimPadding(text.substr(0, text.find('\n')));
  simdjson::dom::parser parser;
  if (must_be_sound)
    return line.starts_with('{') && parser.parse(line.data(), line.size()).error() == SUCCESS;
  return line == "{}" || (line.starts_with('{') && TrimPadding(line.substr(1)).starts_with('"') &&
                          line.find(':') != std::string_view::npos);
}

Layout FindJsonLayout(std::string_view text, std::span<const std::string> known) {
  std::set<std::string> folded;
  for (const std::string& name : known) folded.insert(FoldName(name));
  const simdjson::padded_string padded(text);
  json::parser parser;
  std::string path;
  Keys keys;
  for (std::string_view rest(padded.data(), padded.size()); !rest.empty();) {
    static_cast<void>(
        WalkLine(parser, TakeLine(rest), path, [&](std::string_view name, json::value& value, bool& goes_in) {
          auto key = keys.find(name);
          if (key == keys.end() && keys.size() > 2 * size_t{kMaxColumns}) return SUCCESS;
          if (key == keys.end()) key = keys.emplace(name, Key{keys.size()}).first;
          goes_in = KindOf(value) == '{' && !folded.contains(FoldName(name));
          return key->second.Add(value);
        }));
  }

  std::map<size_t, Keys::const_iterator> columns;
  Layout layout{.dialect = {',', false}, .syntax = Syntax::kJsonLines};
  std::set<std::string, std::less<>> maps;
  const auto is_in_map = [&](std::string_view name) {
    for (size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string_view::npos;) {
      if (maps.contains(name.substr(0, dot))) return true;
    }
    return false;
  };
  for (auto each = keys.cbegin(); each != keys.cend(); ++each) {
    const auto& [name, key] = *each;
    if (is_in_map(name) || (!folded.contains(FoldName(name)) && HasKnownFields(name, folded))) continue;
    if (key.objects > 0 && !folded.contains(FoldName(name))) {
      if (!IsMap(keys, name)) continue;
      maps.insert(name);
    }
    if (key.has_nested_lists) {
      layout.unreadable.emplace(name, "a list of lists or objects");
    } else {
      columns.emplace(key.order, each);
    }
  }
  for (const auto& [order, each] : columns) {
    const auto& [name, key] = *each;
    layout.columns.push_back(name);
    layout.kinds.push_back(key.has_lists && !key.has_scalars ? ColumnKind::kList
                           : maps.contains(name)             ? ColumnKind::kWeighted
                                                             : ColumnKind::kPlain);
    layout.types.push_back(key.objects > 0 && !key.has_scalars ? ValueType::kJson
                           : key.has_lists && key.has_scalars  ? ValueType::kText
                                                               : key.type.value_or(ValueType::kText));
  }
  return layout;
}

class JsonLineSplitter::State {
 public:
  explicit State(const Layout& layout) : layout_(layout) {}

  std::optional<RowFault> Split(std::string_view line, std::span<Cell> cells) {
    std::ranges::fill(cells, Cell());
    lists_.clear();
    lists_.reserve(3 * line.size() + Cell::kPackingBytes);  // So that no list moves. "0.1," packs worst.
    next_ = 0;
    const error_code error =
        WalkLine(parser_, line, path_, [&](std::string_view name, json::value& value, bool& goes_in) {
          const size_t column = ColumnOf(name);
          goes_in = column == cells.size() && KindOf(value) == '{';
          if (column < cells.size()) return Read(value, layout_.KindOf(column), cells[column]);
          if (unknown_key_.empty() && !goes_in && KindOf(value) != 'n' &&
              !layout_.unreadable.contains(std::string(name)))
            unknown_key_ = name;
          return SUCCESS;
        });
    if (error == SUCCESS) return std::nullopt;
    std::ranges::fill(cells, Cell());
    const std::string cause =
        error == simdjson::DEPTH_ERROR
            ? absl::StrFormat("has over %d levels of objects, or one whose path is over %d bytes",
                              kMostJsonLevels, kLongestPath)
        : error == simdjson::N_ATOM_ERROR ? "has a list or an object inside a list"
                                          : "is not one whole JSON object";
    return RowFault{-1, absl::StrFormat("the line %s: %s", cause, Quote(line))};
  }

  const std::string& unknown_key() const { return unknown_key_; }

 private:
  // Keys mostly come in the order of the columns. Their number, for one that is none.
  size_t ColumnOf(std::string_view name) {
    const std::vector<std::string>& columns = layout_.columns;
    if (next_ < columns.size() && columns[next_] == name) return next_++;
    for (size_t i = places_.size(); i < columns.size(); ++i) places_.emplace(columns[i], i);
    const auto found = places_.find(name);
    if (found == places_.end()) return columns.size();
    next_ = found->second + 1;
    return found->second;
  }

  error_code Read(json::value& value, ColumnKind kind, Cell& cell) {
    const char first = KindOf(value);
    if (first != '[' && first != '{') return ReadScalar(value, cell);
    if (first == '{' || kind != ColumnKind::kList) {
      std::string_view text;
      TESSERA_JSON(simdjson::to_json_string(value).get(text));
      cell = text;
      return SUCCESS;
    }
    json::array array;
    TESSERA_JSON(value.get_array().get(array));
    const size_t start = lists_.size();
    for (auto each : array) {
      json::value element;
      TESSERA_JSON(std::move(each).get(element));
      if (KindOf(element) == '[' || KindOf(element) == '{') return simdjson::N_ATOM_ERROR;
      TESSERA_JSON(ReadScalar(element, cell));
      cell.AppendPacked(lists_);
    }
    cell = Cell::OfList(std::string_view(lists_).substr(start));
    return SUCCESS;
  }

  const Layout& layout_;
  std::string unknown_key_;
  json::parser parser_;
  std::string path_;
  std::string lists_;
  size_t next_ = 0;
  absl::flat_hash_map<std::string_view, size_t> places_;
};

JsonLineSplitter::JsonLineSplitter(const Layout& layout) : state_(std::make_unique<State>(layout)) {}
JsonLineSplitter::JsonLineSplitter(JsonLineSplitter&&) noexcept = default;
JsonLineSplitter& JsonLineSplitter::operator=(JsonLineSplitter&&) noexcept = default;
JsonLineSplitter::~JsonLineSplitter() = default;

const std::string& JsonLineSplitter::unknown_key() const { return state_->unknown_key(); }

std::optional<RowFault> JsonLineSplitter::Split(std::string_view line, std::span<Cell> cells) {
  return state_->Split(line, cells);
}

}  // namespace tessera::engine
