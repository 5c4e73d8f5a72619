#include "engine/data/delimited_layout.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "engine/base/text.h"
#include "engine/base/utf8.h"

namespace tessera::engine {
namespace {

constexpr size_t kCriteoCounts = 13;
constexpr size_t kCriteoCategories = 26;

struct Line {
  size_t begin;
  size_t end;
  std::vector<std::string_view> cells;
  bool has_quoted_line_break;
  bool starts_with_quote;

  size_t FilledCells() const {
    return std::count_if(cells.begin(), cells.end(), [](std::string_view cell) { return !cell.empty(); });
  }
};

// The first lines of a file under one delimiter. Owns a copy of the text, which splitting changes.
class Head {
 public:
  Head(std::string text, Dialect dialect) : text_(std::move(text)), dialect_(dialect) {
    RecordSplitter splitter(text_, dialect);
    const auto delimiters = static_cast<size_t>(std::count(text_.begin(), text_.end(), dialect.delimiter));
    std::vector<Cell> cells(std::min<size_t>(delimiters, kMaxColumns) + 1);
    std::map<size_t, size_t> votes;
    for (Record record; lines_.size() < kHeadLines && splitter.Next(cells, record);) {
      const auto count = std::min<ptrdiff_t>(record.cell_count, std::ssize(cells));
      std::vector<std::string_view> texts(count);
      std::ranges::transform(cells.begin(), cells.begin() + count, texts.begin(), &Cell::text);
      lines_.push_back({record.offset, std::min(splitter.position(), text_.size()), std::move(texts),
                        record.has_quoted_line_break && record.fault == Record::Fault::kNone,
                        text_[record.offset] == '"'});
      shows_backslashes_ |= record.has_backslashes;
      if (count > 1 && record.fault == Record::Fault::kNone) ++sound_;
      if (count > 1 && ++votes[count] > agreeing_) std::tie(width_, agreeing_) = *votes.find(count);
    }
  }

  const std::vector<Line>& lines() const { return lines_; }
  Dialect dialect() const { return dialect_; }
  // The commonest number of cells in a line.
  size_t width() const { return width_; }
  // The true delimiter gives the most lines of one width.
  bool IsLikelierThan(const Head& other) const {
    return std::tie(agreeing_, width_) > std::tie(other.agreeing_, other.width_);
  }
  size_t agreeing() const { return agreeing_; }
  size_t sound() const { return sound_; }
  bool shows_backslashes() const { return shows_backslashes_; }

 private:
  std::string text_;
  Dialect dialect_;
  std::vector<Line> lines_;
  size_t width_ = 1;
  size_t agreeing_ = 0;
  size_t sound_ = 0;
  bool shows_backslashes_ = false;
};

std::set<std::string> Folded(const std::vector<std::string>& names) {
  std::set<std::string> folded;
  for (const std::string& name : names) folded.insert(FoldName(name));
  return folded;
}

size_t CountNames(const Line& line, const std::set<std::string>& folded_names) {
  return std::count_if(line.cells.begin(), line.cells.end(),
                       [&](std::string_view cell) { return folded_names.contains(FoldName(cell)); });
}

bool IsNumber(std::string_view cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789+-.") == std::string_view::npos;
}

// A row must not pass for a title, so only a comment or a lone cell of words does.
bool IsTitle(const Line& line, size_t width, bool header_follows) {
  if (line.cells.size() == width) return header_follows && line.FilledCells() == 0;
  return line.cells[0].starts_with('#') || (line.FilledCells() <= 1 && !IsNumber(line.cells[0]));
}

// The bytes of a block of comments so long that it would outvote the rows. Its last line may be the header,
// and stays.
size_t SkipLongPreamble(std::string_view text) {
  size_t last = 0;
  size_t next = 0;
  size_t lines = 0;
  for (; next < text.size() && text[next] == '#'; ++lines) {
    if (text.find_first_of("# \r\n", next + 1) != next + 1) return 0;  // Such as the colour #ff0000.
    last = std::exchange(next, std::min(text.find('\n', next), text.size() - 1) + 1);
  }
  return lines >= kHeadLines / 4 && next < text.size() ? last : 0;
}

// A line as wide as the rows is the header, unless it has none of the job's names and a line that looks like
// a header has.
size_t FindHeader(const Head& head, size_t first, const TextOptions& options) {
  const std::vector<Line>& lines = head.lines();
  const std::set<std::string> expected = Folded(options.expected_names);
  // A name as the job spells it counts before one in another case, which may be a word of a title.
  const std::set<std::string_view> exact(options.expected_names.begin(), options.expected_names.end());
  auto named = std::ranges::find_if(lines, [&](const Line& line) {
    return line.cells.size() > 1 &&
           std::ranges::any_of(line.cells, [&](std::string_view cell) { return exact.contains(cell); });
  });
  const auto alike = std::ranges::find_if(
      lines, [&](const Line& line) { return line.cells.size() > 1 && CountNames(line, expected) > 0; });
  if (named == lines.end() || (alike < named && alike->cells.size() >= named->cells.size() &&
                               alike->FilledCells() >= named->FilledCells()))
    named = alike;
  if (named == lines.end()) return first;
  const bool is_full = lines[first].cells.size() == head.width() && lines[first].FilledCells() >= 2;
  const bool is_later_header = CountNames(lines[first], expected) == 0 &&
                               named->cells.size() == head.width() &&
                               std::none_of(named->cells.begin(), named->cells.end(), IsNumber);
  return !is_full || is_later_header ? named - lines.begin() : first;
}

// Whether most `rows` have `width` cells, and if asked, an empty last one.
bool MostHave(std::span<const Line> rows, size_t width, bool empty_last) {
  return 2 * std::count_if(rows.begin(), rows.end(),
                           [&](const Line& line) {
                             return line.cells.size() == width && (!empty_last || line.cells.back().empty());
                           }) >
         std::ssize(rows);
}

// R's write.table starts each row with its number, and gives that no cell in the header.
bool StartWithTheirNumbers(std::span<const Line> rows, size_t width) {
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].cells.size() != width || rows[i].cells[0] != std::to_string(i + 1)) return false;
  }
  return rows.size() > 2 || (!rows.empty() && rows[0].starts_with_quote);
}

// Sets the layout's columns. Returns the first line that is the header or a row, and whether it is the
// header.
std::pair<size_t, bool> FindColumns(const Head& head, const TextOptions& options, DelimitedHead& found) {
  Layout& layout = found.layout;
  const std::vector<Line>& lines = head.lines();
  size_t first = 0;
  while (first + 1 < lines.size() && IsTitle(lines[first], head.width(), options.column_names.empty())) {
    ++first;
  }
  bool has_header = options.column_names.empty();
  if (has_header) {
    first = FindHeader(head, first, options);
  } else {  // A file may have a header all the same.
    const std::set<std::string> given = Folded(options.column_names);
    const size_t names = CountNames(lines[first], given);
    has_header =
        2 * names > lines[first].cells.size() && names + options.optional_names.size() >= given.size();
  }

  std::vector<std::string>& columns = layout.columns;
  const std::span rows = std::span(lines).subspan(first + (has_header ? 1 : 0));
  if (has_header) {
    for (const std::string_view name : lines[first].cells) {
      columns.emplace_back(name);
    }
    if (columns.size() > 1) layout.header = columns;
    if (columns.size() > 1 && columns.back().empty() && MostHave(rows, columns.size() - 1, false)) {
      columns.pop_back();
    }
  } else {
    columns = options.column_names;
    if (head.width() + options.optional_names.size() == columns.size()) {
      for (const std::string& name : options.optional_names) std::erase(columns, name);
    }
  }
  layout.has_trailing_delimiter = MostHave(rows, columns.size() + 1, true);
  if (has_header && !columns[0].empty() && StartWithTheirNumbers(rows, columns.size() + 1)) {
    // Or else the first column counts too, and the rows end in a separator.
    const bool may_be_ids = !rows[0].starts_with_quote && std::ranges::all_of(rows, [](const Line& row) {
      return row.cells.back().empty();
    });
    found.is_ambiguous = may_be_ids && !FoldName(columns[0]).ends_with("id");
    layout.has_trailing_delimiter = may_be_ids;
    if (!may_be_ids) columns.emplace(columns.begin());
  }
  if (layout.has_trailing_delimiter) columns.emplace_back();
  return {first, has_header};
}

// Bars are as often those of bags, so they must also divide the names.
bool HasBarsBetweenCells(const Head& head, const TextOptions& options) {
  if (const size_t names = options.column_names.size(); names > 0)
    return names > 1 && head.width() + options.optional_names.size() >= names && head.width() <= names + 1;
  const std::set<std::string> expected = Folded(options.expected_names);
  return std::ranges::any_of(head.lines(), [&](const Line& line) {
    return line.cells.size() == head.width() &&
           (&line == head.lines().data() || CountNames(line, expected) > 0);
  });
}

std::unique_ptr<Head> HeadOf(std::string_view text, Dialect dialect, const TextOptions& options) {
  dialect.has_backslashes = options.has_backslashes;
  auto plain = std::make_unique<Head>(std::string(text), dialect);
  if (dialect.has_backslashes || text.find("\\\"") == std::string_view::npos) return plain;
  dialect.has_backslashes = true;
  auto escaped = std::make_unique<Head>(std::string(text), dialect);
  const bool is_better =
      plain->shows_backslashes()
          ? escaped->sound() >= plain->sound()
          : escaped->sound() >= plain->sound() && escaped->agreeing() >= plain->agreeing() &&
                escaped->sound() + escaped->agreeing() > plain->sound() + plain->agreeing();
  return std::move(is_better ? escaped : plain);
}

std::unique_ptr<Head> LikeliestHead(std::string_view text, const TextOptions& options) {
  std::unique_ptr<Head> head;
  for (const char delimiter : options.delimiters) {
    if (head != nullptr && text.find(delimiter) == std::string_view::npos) continue;
    std::unique_ptr<Head> candidate = HeadOf(text, {delimiter, options.quoting}, options);
    if (head == nullptr || (delimiter == '|' ? candidate->agreeing() > head->agreeing() &&
                                                   HasBarsBetweenCells(*candidate, options)
                                             : candidate->IsLikelierThan(*head)))
      head = std::move(candidate);
  }
  if (options.separator.empty()) return head;
  // A saved model has it too, and may be given other files.
  std::unique_ptr<Head> given = HeadOf(text, Dialect::Of(options.separator, options.quoting), options);
  const bool fits = given->agreeing() > 0 && given->agreeing() >= head->agreeing();
  return std::move(fits ? given : head);
}

bool LooksLikeCriteo(const Head& head) {
  std::span<const std::string_view> cells = head.lines()[0].cells;
  constexpr size_t kWidth = 1 + kCriteoCounts + kCriteoCategories;
  if (cells.size() == kWidth + 1 && cells.back().empty()) cells = cells.first(kWidth);
  if (head.dialect().delimiter != '\t' || cells.size() != kWidth) return false;
  const auto is_count = [](std::string_view cell) {
    return cell.find_first_not_of("-0123456789") == std::string_view::npos;
  };
  return (cells[0] == "0" || cells[0] == "1") && std::all_of(&cells[1], &cells[1 + kCriteoCounts], is_count);
}

}  // namespace

std::vector<std::string> CriteoColumnNames() {
  std::vector<std::string> names = {"label"};
  for (size_t i = 1; i <= kCriteoCounts; ++i) names.push_back(absl::StrFormat("I%d", i));
  for (size_t i = 1; i <= kCriteoCategories; ++i) names.push_back(absl::StrFormat("C%d", i));
  return names;
}

std::optional<DelimitedHead> FindDelimitedLayout(std::string_view text, const TextOptions& options) {
  const size_t preamble = options.column_names.empty() ? SkipLongPreamble(text) : 0;  // They may be rows.
  const std::unique_ptr<Head> head = LikeliestHead(text.substr(preamble), options);
  if (head->lines().empty()) return std::nullopt;

  DelimitedHead found{.layout = {head->dialect()}, .looks_like_criteo = LooksLikeCriteo(*head)};
  const auto [first, has_header] = FindColumns(*head, options, found);
  const Line& line = head->lines()[first];
  found.rows_offset = preamble + (has_header ? line.end : line.begin);
  if (first > 0) found.title = Quote(head->lines()[0].cells[0]);
  if (preamble > 0) found.title = Quote(text.substr(0, text.find_first_of("\r\n")));
  for (const Line& each : head->lines()) found.has_quoted_line_break |= each.has_quoted_line_break;
  return found;
}

}  // namespace tessera::engine
