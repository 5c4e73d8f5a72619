#include "engine/data/sparse_text.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/data/delimited_layout.h"

namespace tessera::engine {
namespace {

enum Column : uint8_t { kLabel, kQid, kComment, kFeatures, kFirstField };

constexpr std::string_view kFieldPrefix = "field";
constexpr size_t kMostFields = 1024;
constexpr size_t kNone = std::string_view::npos;

struct Line {
  std::string_view label;  // Files to predict on may have none.
  std::string_view weight = "1";
  std::string_view qid;
  std::string_view items;
  std::string_view comment;

  explicit Line(std::string_view text, bool has_weights = false) {
    if (const size_t mark = text.find('#'); mark != kNone) {
      comment = TrimPadding(text.substr(mark + 1));
      text = text.substr(0, mark);
    }
    items = text;
    if (const std::string_view word = TakeWord(text); word.find(':') == kNone || has_weights) {
      label = word.substr(0, word.find(':'));
      if (label.size() < word.size()) weight = word.substr(label.size() + 1);
      items = text;
    }
    text = items;
    if (const std::string_view word = TakeWord(text); word.starts_with("qid:")) {
      qid = word.substr(4);
      items = text;
    }
    items = TrimPadding(items);
  }
};

// Whether `item` is `numbers` whole numbers with a colon behind each, and then a value.
bool IsItem(std::string_view item, int numbers) {
  size_t i = 0;
  for (; numbers > 0; --numbers, ++i) {
    const size_t start = i;
    while (i < item.size() && absl::ascii_isdigit(item[i])) ++i;
    if (i == start || i == item.size() || item[i] != ':') return false;
  }
  return i < item.size() && std::find(item.begin() + i, item.end(), ':') == item.end();
}

bool IsNumber(std::string_view word) {
  return word.find_first_not_of("0123456789+-.,eE") == kNone && word.find_first_of("0123456789") != kNone;
}

// Whether a line starts with "label:weight" that cannot be an item.
bool ShowsLabelWeight(std::string_view line) {
  const std::string_view word = TakeWord(line);
  return word.find(':') != kNone && IsNumber(word.substr(0, word.find(':'))) && word.find(',') == kNone &&
         !IsItem(word, 1) && !IsItem(word, 2);
}

// The number that `text` starts with; 2^64 - 1 if there is none.
uint64_t LeadingNumber(std::string_view text) {
  uint64_t number = UINT64_MAX;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

std::string NameOfField(uint64_t field) { return std::string(kFieldPrefix) + std::to_string(field); }

// The cell that a well-formed libffm item goes to, and what of it goes there.
std::pair<size_t, std::string_view> PlaceItem(std::string_view item, const std::vector<uint64_t>& fields) {
  const uint64_t field = LeadingNumber(item);
  // Fields are usually numbered without gaps.
  size_t index = fields.empty() ? 0 : field - fields[0];
  if (index >= fields.size() || fields[index] != field) {
    index = std::lower_bound(fields.begin(), fields.end(), field) - fields.begin();
    if (index == fields.size() || fields[index] != field) return {kFeatures, item};
  }
  return {kFirstField + index, {std::find(item.begin(), item.end(), ':') + 1, item.end()}};
}

// A field's items need not be neighbours, so the first pass measures its cell, and the second fills it.
void GatherFields(std::string_view items, const Layout& layout, std::span<Cell> cells, char* spare) {
  const std::span bags = cells.subspan(kFeatures, 1 + layout.fields.size());
  std::fill(bags.begin(), bags.end(), std::string_view(spare, spare));
  for (std::string_view rest = items; !rest.empty();) {
    const auto [cell, text] = PlaceItem(TakeWord(rest), layout.fields);
    cells[cell] = std::string_view(spare, cells[cell].text_size() + text.size() + 1);
  }
  size_t used = 0;
  for (Cell& bag : bags) used += std::exchange(bag, std::string_view(spare + used, spare + used)).text_size();
  for (std::string_view rest = items; !rest.empty();) {
    const auto [cell, text] = PlaceItem(TakeWord(rest), layout.fields);
    const std::string_view bag = cells[cell].text();
    char* end = spare + (bag.data() - spare) + bag.size();
    if (!bag.empty()) *end++ = ' ';
    cells[cell] = std::string_view(bag.data(), std::copy(text.begin(), text.end(), end));
  }
}

}  // namespace

std::optional<Syntax> DetectSparseSyntax(std::string_view text) {
  size_t libsvm = 0;
  size_t libffm = 0;
  size_t others = 0;
  while (!text.empty() && libsvm + libffm + others < kHeadLines) {
    const std::string_view whole = TakeLine(text);
    Line line(whole, ShowsLabelWeight(whole));
    const bool has_number = line.label.find_first_not_of("0123456789+-.,eE") == kNone;
    if (has_number && line.items.empty()) continue;
    const std::string_view item = TakeWord(line.items);
    const bool may_be = has_number && !line.label.ends_with(',') && item.find_first_of(",;\"") == kNone;
    if (may_be && IsItem(item, 1)) {
      ++libsvm;
    } else if (may_be && IsItem(item, 2)) {
      ++libffm;
    } else if (libsvm + libffm == 0) {
      return std::nullopt;  // A header, above what may be times of day.
    } else {
      ++others;
    }
  }
  if (libsvm + libffm <= others) return std::nullopt;
  return libsvm >= libffm ? Syntax::kLibsvm : Syntax::kLibffm;
}

bool IsVowpalWabbit(std::string_view text) {
  const std::string_view line = TakeLine(text);
  const size_t bar = line.find('|');
  std::string_view before = line.substr(0, bar);
  if (bar == kNone || before.find_first_of(",;\t#") != kNone ||
      TrimPadding(line.substr(bar)).find(' ') == kNone)
    return false;
  const std::string_view label = TakeWord(before);
  return IsNumber(label.substr(0, label.find(':')));
}

bool HasLabelWeights(std::string_view text, const TextOptions& options) {
  size_t plain = 0;
  size_t paired = 0;
  std::set<std::string_view> labels;
  bool are_ones = true;
  bool has_order = true;  // Of the items behind the first word.
  bool breaks_order = false;
  for (size_t lines = 0; !text.empty() && lines < 8 * kHeadLines; ++lines) {
    const std::string_view whole = TakeLine(text);
    if (HasNoRow(whole) || TrimPadding(whole).starts_with("qid:")) continue;
    if (ShowsLabelWeight(whole)) return true;
    Line line(whole, true);
    const bool is_paired = Line(whole).label.empty();
    ++(is_paired ? paired : plain);
    if (!is_paired) continue;
    if (!line.qid.empty()) return true;
    labels.insert(line.label);
    are_ones &= line.weight == "1";
    uint64_t last = LeadingNumber(TakeWord(line.items));
    breaks_order |= last <= LeadingNumber(line.label);
    while (!line.items.empty()) {
      const uint64_t next = LeadingNumber(TakeWord(line.items));
      has_order &= std::exchange(last, next) < next;
    }
  }
  if (paired == 0) return options.has_weights;
  const bool needs_labels = options.optional_names.empty();
  const bool are_classes = labels == std::set<std::string_view>{"0", "1"};
  if (needs_labels) return options.has_weights || are_classes || (plain == 0 && has_order && breaks_order);
  return options.has_weights && (plain > 0 || (has_order && breaks_order) || (are_classes && !are_ones));
}

std::set<uint64_t> FieldsNamed(std::span<const std::string> columns) {
  std::set<uint64_t> fields;
  for (const std::string_view name : columns) {
    const uint64_t field = LeadingNumber(name.substr(std::min(kFieldPrefix.size(), name.size())));
    if (FoldName(name) == NameOfField(field)) fields.insert(field);
  }
  return fields;
}

void AddFields(std::string_view text, std::set<uint64_t>& fields) {
  while (!text.empty()) {
    for (std::string_view items = Line(TakeLine(text)).items;
         !items.empty() && fields.size() < kMostFields;) {
      const std::string_view item = TakeWord(items);
      if (IsItem(item, 2) && LeadingNumber(item) != UINT64_MAX) fields.insert(LeadingNumber(item));
    }
  }
}

Layout SparseLayout(Syntax syntax, const std::set<uint64_t>& fields, bool has_label_weights) {
  Layout layout{.dialect = {' ', false},
                .columns = {"label", "qid", "comment", "features"},
                .syntax = syntax,
                .kinds = {ColumnKind::kAside, ColumnKind::kAside, ColumnKind::kAside},
                .fields = {fields.begin(), fields.end()}};
  for (const uint64_t field : fields) layout.columns.push_back(NameOfField(field));
  layout.kinds.resize(layout.columns.size(), ColumnKind::kWeighted);
  layout.has_label_weights = has_label_weights;
  if (has_label_weights) {
    layout.columns.emplace_back(kLabelWeightColumn);
    layout.kinds.push_back(ColumnKind::kAside);
  }
  return layout;
}

bool HasNoRow(std::string_view line) {
  line = TrimPadding(line);
  return line.empty() || line[0] == '#';
}

std::optional<RowFault> SplitSparseLine(std::string_view line, const Layout& layout, std::span<Cell> cells,
                                        std::span<char> spare) {
  const Line parts(line, layout.has_label_weights);
  if (layout.has_label_weights) cells.back() = parts.weight;
  cells[kLabel] = parts.label;
  cells[kQid] = parts.qid;
  cells[kComment] = parts.comment;
  cells[kFeatures] = parts.items;
  const bool has_fields = layout.syntax == Syntax::kLibffm;
  for (std::string_view rest = parts.items; !rest.empty();) {
    const std::string_view item = TakeWord(rest);
    if (IsItem(item, has_fields ? 2 : 1)) continue;
    std::fill_n(cells.begin() + kFirstField, layout.fields.size(), std::string_view());
    return RowFault{-1, Quote(item) + (has_fields ? " is not field:index:value" : " is not index:value")};
  }
  if (has_fields) GatherFields(parts.items, layout, cells, spare.data());
  return std::nullopt;
}

}  // namespace tessera::engine
