#include "engine/data/record_splitter.h"

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/data/record_splitter.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::engine::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kWordBytes = 64;

// A bit for each of kWordBytes.
struct Marks {
  uint64_t delimiters = 0;
  uint64_t stops = 0;  // Line feeds and quotes.
  uint64_t low = 0;    // Up to a space.
};

HWY_INLINE Marks MarksOf(const char* text, char delimiter, char quote) {
  const hn::CappedTag<uint8_t, kWordBytes> d;
  Marks marks;
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kWordBytes; lane += hn::MaxLanes(d)) {
    const auto bits_of = [&](auto mask) HWY_ATTR {
      uint64_t bits = 0;
      hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
      return bits << lane;
    };
    const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(text) + lane);
    marks.delimiters |= bits_of(hn::Eq(bytes, hn::Set(d, delimiter)));
    marks.stops |= bits_of(hn::Or(hn::Eq(bytes, hn::Set(d, '\n')), hn::Eq(bytes, hn::Set(d, quote))));
    marks.low |= bits_of(hn::Eq(hn::SaturatedSub(bytes, hn::Set(d, ' ')), hn::Zero(d)));
  }
  return marks;
}

// Splits `text` up to its first line feed or quote, and returns where that is.
size_t SplitUpToStop(std::string_view text, char delimiter, char quote, std::span<Cell> cells,
                     int& cell_count) {
  const char* start = text.data();
  size_t count = 0;
  uint64_t padding = 0;
  size_t offset = 0;
  for (bool stops = false; !stops;) {
    const char* const word = text.data() + offset;
    const char* marked = word;
    std::array<char, kWordBytes> last;
    if (text.size() - offset < kWordBytes) [[unlikely]] {
      last.fill('\n');
      std::copy(word, text.data() + text.size(), last.begin());
      marked = last.data();
    }
    const Marks marks = MarksOf(marked, delimiter, quote);
    const uint64_t before_stop = (marks.stops - 1) & ~marks.stops;
    padding |= marks.low & ~marks.delimiters & before_stop;
    for (uint64_t left = marks.delimiters & before_stop; left != 0; left &= left - 1, ++count) {
      const char* const end = word + std::countr_zero(left);
      if (count < cells.size()) [[likely]] {
        cells[count] = std::string_view(start, end);
      }
      start = end + 1;
    }
    stops = marks.stops != 0;
    offset += std::countr_zero(marks.stops);
  }
  if (count < cells.size()) cells[count] = std::string_view(start, text.data() + offset);
  cell_count = static_cast<int>(++count);
  for (size_t i = 0; padding != 0 && i < std::min(count, cells.size()); ++i) {
    cells[i] = TrimPadding(cells[i].text());
  }
  return offset;
}

}  // namespace
}  // namespace tessera::engine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::engine {

HWY_EXPORT(SplitUpToStop);

// Gives up, having moved nothing, at the first quote.
[[gnu::always_inline]] inline bool RecordSplitter::SplitPlain(std::span<Cell> cells, Record& record) {
  const std::string_view rest(text_.data() + position_, text_.size() - position_);
  int count = 0;
  const size_t length = HWY_DYNAMIC_DISPATCH(SplitUpToStop)(rest, dialect_.delimiter,
                                                            dialect_.quoting ? '"' : '\n', cells, count);
  if (length < rest.size() && rest[length] != '\n') return false;
  position_ += length + 1;
  record.cell_count = count;
  return true;
}

bool RecordSplitter::Next(std::span<Cell> cells, Record& record) {
  while (!at_end()) {
    record = {.offset = position_};
    if (dialect_.tail_bytes > 0 || !SplitPlain(cells, record)) SplitQuoted(cells, record);
    if (record.cell_count > 1 || !cells[0].empty() ||
        TrimPadding(view().substr(record.offset)).starts_with('"'))
      return true;
  }
  return false;
}

void RecordSplitter::SplitQuoted(std::span<Cell> cells, Record& record) {
  for (bool more = true; more; ++record.cell_count) {
    position_ = dialect_.SkipPadding(view(), position_);
    const bool quoted = dialect_.quoting && !at_end() && text_[position_] == '"';
    const std::string_view content = quoted ? TakeQuotedCell(record) : std::string_view();
    const size_t start = position_;
    while (!dialect_.EndsCellAt(view(), position_)) ++position_;
    const std::string_view bare = TrimPadding({text_.data() + start, position_ - start});
    if (quoted && !bare.empty() && record.fault == Record::Fault::kNone) {
      record.fault = Record::Fault::kTextAfterQuote;
      record.fault_cell = record.cell_count;
    }
    if (static_cast<size_t>(record.cell_count) < cells.size()) {
      cells[record.cell_count] = quoted ? content : bare;
    }
    more = !at_end() && text_[position_] != '\n';
    position_ += 1 + (more ? dialect_.tail_bytes : 0);
  }
}

// Leaves the position behind the closing quote.
std::string_view RecordSplitter::TakeQuotedCell(Record& record) {
  QuotedCell cell(dialect_, position_);
  const std::optional<size_t> closing = cell.FindClosingQuote(dialect_, view(), true);
  char* const content = text_.data() + position_ + 1;
  const std::string_view written(content, text_.data() + closing.value_or(text_.size()));
  record.has_quoted_line_break |= written.find('\n') != std::string_view::npos;
  position_ = closing ? *closing + 1 : text_.size();
  if (!closing) {
    record.fault = Record::Fault::kUnclosedQuote;
    record.fault_cell = record.cell_count;
    return written;
  }
  record.has_backslashes |= cell.has_backslashes();
  if (!cell.has_backslashes() && written.find('"') == std::string_view::npos) return written;
  size_t length = 0;
  for (size_t i = 0; i < written.size(); ++i) {
    const bool is_escape = written[i] == '"' || (cell.has_backslashes() && written[i] == '\\');
    if (is_escape && i + 1 < written.size() && (written[i + 1] == '"' || written[i + 1] == written[i])) ++i;
    content[length++] = written[i];
  }
  // What unescaping left behind must not show in a message, nor count as lines.
  content[length] = '"';
  std::fill(content + length + 1, text_.data() + position_, ' ');
  return {content, length};
}

}  // namespace tessera::engine
#endif
