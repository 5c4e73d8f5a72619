#include "engine/features/ip_ranges.h"

#include <array>
#include <cstring>
#include <deque>
#include <queue>
#include <unordered_map>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/data/record_splitter.h"
#include "engine/features/cell.h"
#include "engine/io/byte_stream.h"

namespace tessera::engine {
namespace {

constexpr __uint128_t kLastAddress = ~__uint128_t{0};
constexpr const char* kForms = "write a CIDR block and a value, or a first address, a last one and a value";

struct Range {
  __uint128_t first = 0;
  __uint128_t last = 0;
  uint32_t number = 0;
  int64_t line = 0;
};

absl::StatusOr<Range> ParseBlock(std::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<IpAddress> address = ParseIpAddress(text.substr(0, slash));
  const std::optional<uint64_t> length = ParseId(text.substr(slash + 1));
  const uint64_t bits = text.find(':') == std::string_view::npos ? 32 : 128;
  if (!address || !length || *length > bits) return BadData("%s is not a CIDR block", Quote(text));
  const __uint128_t host = *length == bits ? 0 : kLastAddress >> (128 - bits + *length);
  return Range{address->bits & ~host, address->bits | host};
}

absl::StatusOr<Range> ParseEnds(std::string_view first_text, std::string_view last_text) {
  const std::optional<IpAddress> first = ParseIpAddress(first_text);
  const std::optional<IpAddress> last = ParseIpAddress(last_text);
  if (!first || !last)
    return BadData("%s is not an IP address; %s", Quote(first ? last_text : first_text), kForms);
  if (first->is_v4() != last->is_v4() || first->bits > last->bits) {
    return BadData("no range runs from %s to %s", Quote(first_text), Quote(last_text));
  }
  return Range{first->bits, last->bits};
}

class RangeList {
 public:
  // An IPv6 range such as ::/0 says nothing of IPv4.
  RangeList() { ranges_.push_back({IpAddress::kFirstV4, IpAddress::kFirstV4 | UINT32_MAX}); }

  bool empty() const { return numbers_.empty(); }

  absl::Status AddLine(std::span<char> line, int64_t line_number) {
    const std::string_view text = TrimPadding({line.data(), line.size()});
    if (text.find('\r') != std::string_view::npos)
      return BadData("lines end in CR alone; save it with LF or CRLF");
    if (text.find_first_not_of(",\t; ") == std::string_view::npos || text[0] == '#' || text[0] == ';')
      return absl::OkStatus();
    // What follows the first cell decides, since a value may hold any of these.
    const size_t mark = text.find_first_not_of(' ', text.find_first_of(",\t; "));
    const char delimiter =
        mark < text.size() && std::strchr(",\t;", text[mark]) != nullptr ? text[mark] : ' ';
    line = line.subspan(text.data() - line.data(), text.size());
    if (delimiter == ' ' || delimiter == '\t') {  // Aligned columns have runs of them.
      line = {line.begin(), std::unique(line.begin(), line.end(),
                                        [&](char a, char b) { return a == delimiter && b == a; })};
    }
    std::array<Cell, 3> cells;
    Record record;
    if (!RecordSplitter(line, {delimiter}).Next(cells, record)) return absl::OkStatus();
    if (record.fault != Record::Fault::kNone) return BadData("a quote is broken");
    const bool is_header =
        !std::exchange(has_begun_, true) && cells[0].text().find_first_of(".:/") == std::string_view::npos;
    if (is_header) return absl::OkStatus();

    const bool is_block = cells[0].text().find('/') != std::string_view::npos;
    TESSERA_ASSIGN_OR_RETURN(
        Range range, is_block ? ParseBlock(cells[0].text()) : ParseEnds(cells[0].text(), cells[1].text()));
    if (record.cell_count < (is_block ? 2 : 3)) return BadData("the range has no value; %s", kForms);
    if (const Cell value = cells[is_block ? 1 : 2]; !value.empty()) {
      range.number = numbers_.try_emplace(HashCategory(value), numbers_.size() + 1).first->second;
    }
    range.line = line_number;
    ranges_.push_back(range);
    return absl::OkStatus();
  }

  // Sweeps over the addresses, with the ranges that have begun in a heap: the narrowest, and then the latest,
  // on top.
  IpRanges::Compiled Flatten() {
    std::ranges::sort(ranges_, {}, &Range::first);
    const auto loses = [](const Range* a, const Range* b) {
      return std::pair(a->last - a->first, b->line) > std::pair(b->last - b->first, a->line);
    };
    std::priority_queue<const Range*, std::vector<const Range*>, decltype(loses)> open(loses);
    std::string stored;
    auto next = ranges_.begin();
    std::optional<uint32_t> previous;
    for (__uint128_t at = 0;;) {
      while (next != ranges_.end() && next->first == at) open.push(&*next++);
      while (!open.empty() && open.top()->last < at) open.pop();
      if (const uint32_t number = open.empty() ? 0 : open.top()->number;
          std::exchange(previous, number) != number) {
        stored.append(reinterpret_cast<const char*>(&at), sizeof(at));
        stored.append(reinterpret_cast<const char*>(&number), sizeof(number));
      }
      __uint128_t last = open.empty() ? kLastAddress : open.top()->last;
      if (next != ranges_.end()) last = std::min(last, next->first - 1);
      if (last == kLastAddress) break;
      at = last + 1;
    }
    constexpr uint64_t kBytesPerValue = 64;
    const uint64_t peak =
        ranges_.size() * sizeof(Range) * 9 / 8 + numbers_.size() * kBytesPerValue + 4 * stored.size();
    return {std::move(stored), peak};
  }

 private:
  std::deque<Range> ranges_;
  std::unordered_map<uint64_t, uint32_t> numbers_;  // By the value's hash.
  bool has_begun_ = false;
};

}  // namespace

absl::StatusOr<IpRanges::Compiled> IpRanges::Compile(FileSystem& file_system, const std::string& path) {
  TESSERA_ASSIGN_OR_RETURN(const FileInfo info, file_system.Stat(path));
  if (info.kind != FileInfo::Kind::kFile) return BadJob("%s (`features.ip_ranges`) is not a file", path);
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<ByteStream> stream, ByteStream::Open(file_system, path));
  RangeList ranges;
  std::vector<char> buffer(64 << 10);
  int64_t line = 0;
  size_t held = 0;
  for (bool at_end = false; !at_end;) {
    TESSERA_ASSIGN_OR_RETURN(const size_t bytes, stream->Read(std::span(buffer).subspan(held)));
    at_end = held + bytes < buffer.size();
    std::span<char> rest(buffer.data(), held + bytes);
    if (line == 0 && std::string_view(rest.data(), rest.size()).starts_with("\xef\xbb\xbf"))
      rest = rest.subspan(3);
    while (!rest.empty()) {
      const auto end = std::find_if(rest.begin(), rest.end(), [](char c) { return c == '\n'; });
      if (end == rest.end() && !at_end) break;
      const std::span text(rest.begin(), end);
      rest = rest.subspan(std::min(text.size() + 1, rest.size()));
      const absl::Status status = ranges.AddLine(text, ++line);
      if (!status.ok()) return BadData("%s, line %d: %s", path, line, status.message());
    }
    if (rest.size() == buffer.size())
      return BadData("%s, line %d: it is too long; %s", path, line + 1, kForms);
    std::memmove(buffer.data(), rest.data(), held = rest.size());
  }
  if (ranges.empty())
    return BadData("%s has no ranges: it needs UTF-8 text with one on each line; %s", path, kForms);
  Compiled compiled = ranges.Flatten();
  compiled.peak_bytes += stream->footprint();
  return compiled;
}

std::shared_ptr<const IpRanges> IpRanges::FromStored(std::string stored) {
  auto ranges = std::make_shared<IpRanges>();
  ranges->stored_ = std::move(stored);
  if (ranges->size() == 0 || ranges->FirstOf(0) != 0) return nullptr;
  for (size_t i = 0; i < ranges->size(); ++i) {
    if (i > 0 && ranges->FirstOf(i) <= ranges->FirstOf(i - 1)) return nullptr;
    ranges->numbers_ = std::max(ranges->numbers_, ranges->NumberOf(i) + uint64_t{1});
  }
  return ranges;
}

__uint128_t IpRanges::FirstOf(size_t record) const {
  __uint128_t first = 0;
  std::memcpy(&first, &stored_[record * kRecordBytes], sizeof(first));
  return first;
}

uint32_t IpRanges::NumberOf(size_t record) const {
  uint32_t number = 0;
  std::memcpy(&number, &stored_[record * kRecordBytes + sizeof(__uint128_t)], sizeof(number));
  return number;
}

uint32_t IpRanges::Find(IpAddress address) const {
  size_t first = 0;
  for (size_t count = size(); count > 1; count -= count / 2) {
    if (FirstOf(first + count / 2) <= address.bits) first += count / 2;
  }
  return NumberOf(first);
}

}  // namespace tessera::engine
