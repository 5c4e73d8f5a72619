#include "engine/data/record_splitter.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/data/record_splitter.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Sets a bit in `marks` for each byte of `text` that is a line feed, `first` or `second`. Returns whether any
// other may be padding.
bool MarkBytes(const uint8_t* text, size_t size, uint8_t first, uint8_t second, uint64_t* marks) {
  const hn::CappedTag<uint8_t, 64> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  auto low = hn::Zero(d);
  size_t i = 0;
  for (; i + 64 <= size; i += 64) {
    uint64_t word = 0;
    for (size_t lane = 0; lane < 64; lane += kLanes) {
      const auto bytes = hn::LoadU(d, text + i + lane);
      const auto found = hn::Or(hn::Eq(bytes, hn::Set(d, '\n')),
                                hn::Or(hn::Eq(bytes, hn::Set(d, first)), hn::Eq(bytes, hn::Set(d, second))));
      low = hn::Or(low, hn::IfThenZeroElse(found, hn::SaturatedSub(hn::Set(d, ' ' + 1), bytes)));
      uint64_t bits = 0;
      hn::StoreMaskBits(d, found, reinterpret_cast<uint8_t*>(&bits));
      word |= bits << lane;
    }
    marks[i / 64] = word;
  }
  bool has_padding = !hn::AllTrue(d, hn::Eq(low, hn::Zero(d)));
  if (i < size) marks[i / 64] = 0;
  for (; i < size; ++i) {
    const bool is_mark = text[i] == '\n' || text[i] == first || text[i] == second;
    marks[i / 64] |= static_cast<uint64_t>(is_mark) << (i % 64);
    has_padding |= !is_mark && text[i] <= ' ';
  }
  return has_padding;
}

}  // namespace
}  // namespace tessera::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::engine {

HWY_EXPORT(MarkBytes);

bool RecordSplitter::Next(std::span<std::string_view> cells, Record& record) {
  while (!at_end()) {
    record = {.offset = position_};
    if (!SplitPlain(cells, record)) {
      SplitQuoted(cells, record);
      return true;
    }
    if (record.cell_count > 1 || !cells[0].empty()) return true;
  }
  return false;
}

inline uint64_t RecordSplitter::MarksAt(size_t word) {
  if (const size_t strip = word / kStripWords; strip != strip_) {
    strip_ = strip;
    const size_t first = strip * kStripBytes;
    has_padding_ |= HWY_DYNAMIC_DISPATCH(MarkBytes)(
        reinterpret_cast<const uint8_t*>(&text_[first]), std::min(kStripBytes, text_.size() - first),
        dialect_.delimiter, dialect_.quoting ? '"' : '\n', marks_.data());
  }
  return marks_[word % kStripWords];
}

// Gives up, having changed nothing, at the first quote.
bool RecordSplitter::SplitPlain(std::span<std::string_view> cells, Record& record) {
  const char* const text = text_.data();
  const size_t size = text_.size();
  const char delimiter = dialect_.delimiter;
  size_t start = position_;
  size_t count = 0;
  size_t word = start / 64;
  uint64_t marks = MarksAt(word) & (~uint64_t{0} << (start % 64));
  for (char mark = delimiter; mark == delimiter; marks &= marks - 1) {
    while (marks == 0 && ++word * 64 < size) marks = MarksAt(word);
    const size_t end = marks == 0 ? size : word * 64 + std::countr_zero(marks);
    mark = end == size ? '\n' : text[end];
    if (mark == '"') return false;
    if (count < cells.size())
      cells[count] =
          has_padding_ ? TrimPadding(text + start, text + end) : std::string_view(text + start, end - start);
    ++count;
    start = end + 1;
  }
  position_ = start;
  record.cell_count = static_cast<int>(count);
  return true;
}

void RecordSplitter::SplitQuoted(std::span<std::string_view> cells, Record& record) {
  for (bool more = true; more; ++record.cell_count) {
    while (!at_end() && IsPadding(text_[position_], dialect_.delimiter)) ++position_;
    const bool quoted = !at_end() && text_[position_] == '"';
    const std::string_view content = quoted ? TakeQuotedCell(record) : std::string_view();
    const size_t start = position_;
    while (!at_end() && text_[position_] != dialect_.delimiter && text_[position_] != '\n') ++position_;
    const std::string_view bare = TrimPadding(text_.data() + start, text_.data() + position_);
    if (quoted && !bare.empty() && record.fault == Record::Fault::kNone) {
      record.fault = Record::Fault::kTextAfterQuote;
      record.fault_cell = record.cell_count;
    }
    if (static_cast<size_t>(record.cell_count) < cells.size()) {
      cells[record.cell_count] = quoted ? content : bare;
    }
    more = !at_end() && text_[position_] == dialect_.delimiter;
    ++position_;
  }
}

// Leaves the position behind the closing quote.
std::string_view RecordSplitter::TakeQuotedCell(Record& record) {
  char* const content = text_.data() + ++position_;
  size_t length = 0;
  while (!at_end()) {
    const char c = text_[position_++];
    if (c == '"') {
      if (at_end() || text_[position_] != '"') {
        // What unescaping left behind must not show in a message, nor count as lines.
        content[length] = '"';
        std::fill(content + length + 1, text_.data() + position_, ' ');
        return {content, length};
      }
      ++position_;
    }
    record.has_quoted_line_break |= c == '\n';
    content[length++] = c;
  }
  record.fault = Record::Fault::kUnclosedQuote;
  record.fault_cell = record.cell_count;
  return {content, length};
}

}  // namespace tessera::engine
#endif
