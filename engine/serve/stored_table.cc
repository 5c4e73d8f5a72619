#include "engine/serve/stored_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <queue>

#include "engine/embedding/tables/sharding.h"

namespace tessera::engine {
namespace {

constexpr size_t kPageBytes = 4096;

// Of about `bytes`, and no larger than the section.
std::vector<char> BufferFor(const pb::Section& section, size_t bytes) {
  const size_t record_bytes = RecordBytes(section.row_floats());
  return std::vector<char>(std::min<uint64_t>(section.rows(), CeilDiv(bytes, record_bytes)) * record_bytes);
}

}  // namespace

absl::StatusOr<StoredTable> StoredTable::Open(SavedParts& parts, const SavedParts::Table& saved,
                                              const TableSpec& spec) {
  StoredTable table;
  table.spec_ = &spec;
  table.codec_ = saved.codec;
  table.record_bytes_ = RecordBytes(saved.rows[0]->row_floats());
  for (const pb::Section* section : saved.rows) {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader, parts.Open(*section));
    table.runs_.push_back(reader);
  }
  // A key loses its row only to another key's, which an increment then has.
  if (!spec.is_exact() || saved.rows.size() == saved.rows[0]->key_step()) return table;
  std::vector<uint64_t>& live = table.live_keys_.emplace();
  for (const pb::Section* section : saved.keys) {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader, parts.Open(*section));
    std::vector<char> buffer = BufferFor(*section, 16 * kPageBytes);
    RecordReader records(reader, RecordReader::Order::kAny, buffer);
    TESSERA_RETURN_IF_ERROR(records.ForEach([&](uint64_t key, const char* sightings) {
      constexpr std::array<char, 4> kHasRow{};
      if (std::memcmp(sightings, kHasRow.data(), kHasRow.size()) == 0) live.push_back(key);
      return absl::OkStatus();
    }));
  }
  live.shrink_to_fit();
  std::sort(live.begin(), live.end());
  return table;
}

uint64_t StoredTable::most_rows() const {
  uint64_t rows = 0;
  for (const SectionReader& run : runs_) rows += run.section().rows();
  return std::min(rows, spec_->rows);
}

bool StoredTable::IsLive(uint64_t key) const {
  return !live_keys_ || std::binary_search(live_keys_->begin(), live_keys_->end(), key);
}

absl::Status StoredTable::ForEachRow(Visit visit) const {
  constexpr size_t kBufferBytes = 1 << 20;  // For all runs together.
  std::vector<std::vector<char>> buffers(runs_.size());
  std::vector<RecordReader> cursors;
  cursors.reserve(runs_.size());
  // The least key comes first, and of equal ones that of the latest run.
  using Head = std::pair<uint64_t, int>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](int run) {
    TESSERA_ASSIGN_OR_RETURN(const bool has_row, cursors[run].Next());
    if (has_row) heads.emplace(cursors[run].key(), -run);
    return absl::OkStatus();
  };
  for (int run = 0; run < std::ssize(runs_); ++run) {
    buffers[run] = BufferFor(runs_[run].section(), std::max(kPageBytes, kBufferBytes / runs_.size()));
    cursors.emplace_back(runs_[run], RecordReader::Order::kAscending, buffers[run]);
    TESSERA_RETURN_IF_ERROR(advance(run));
  }
  uint64_t rows_left = most_rows();
  for (uint64_t last_key = kNoKey; !heads.empty();) {
    const uint64_t key = heads.top().first;
    const int run = -heads.top().second;
    heads.pop();
    if (key != std::exchange(last_key, key) && IsLive(key)) {
      if (rows_left-- == 0) return runs_[run].Damaged("it has more rows than the table");
      TESSERA_RETURN_IF_ERROR(visit(key, cursors[run].row()));
    }
    TESSERA_RETURN_IF_ERROR(advance(run));
  }
  return absl::OkStatus();
}

uint64_t StoredTable::FenceBytes(uint64_t stride) const {
  uint64_t fences = 0;
  for (const SectionReader& run : runs_) fences += CeilDiv(run.section().rows(), stride);
  return fences * sizeof(uint64_t);
}

uint64_t StoredTable::FenceStride(uint64_t bytes) const {
  return std::max({uint64_t{1}, kPageBytes / record_bytes_, CeilDiv(FenceBytes(1), bytes + 1)});
}

absl::StatusOr<StoredTable::Fences> StoredTable::FindFences(uint64_t stride,
                                                            absl::FunctionRef<absl::Status()> proceed) const {
  Fences fences{stride};
  for (const SectionReader& run : runs_) {
    std::vector<uint64_t>& keys = fences.keys.emplace_back();
    keys.reserve(CeilDiv(run.section().rows(), stride));
    std::vector<char> buffer = BufferFor(run.section(), 64 * kPageBytes);
    RecordReader records(run, RecordReader::Order::kAscending, buffer);
    uint64_t row = 0;
    TESSERA_RETURN_IF_ERROR(records.ForEach([&](uint64_t key, const char* /*row*/) {
      if (row++ % stride != 0) return absl::OkStatus();
      keys.push_back(key);
      return proceed();
    }));
  }
  return fences;
}

// Halves the rows from `first` to `end` until they fit a page, and reads that.
absl::StatusOr<bool> StoredTable::FindIn(const SectionReader& run, uint64_t key, uint64_t first, uint64_t end,
                                         char* row) const {
  std::array<char, kPageBytes> page;
  while (end - first > 1 && (end - first) * record_bytes_ > page.size()) {
    const uint64_t middle = first + (end - first) / 2;
    TESSERA_RETURN_IF_ERROR(run.Peek(middle * record_bytes_, {page.data(), sizeof(key)}));
    (KeyAt(page.data()) <= key ? first : end) = middle;
  }
  const size_t bytes = std::min<size_t>((end - first) * record_bytes_, page.size());
  TESSERA_RETURN_IF_ERROR(run.Peek(first * record_bytes_, {page.data(), bytes}));
  for (size_t place = 0; place < bytes; place += record_bytes_) {
    if (KeyAt(&page[place]) != key) continue;
    if (record_bytes_ <= page.size()) {
      std::memcpy(row, &page[place + sizeof(key)], codec_.Bytes());
    } else {
      TESSERA_RETURN_IF_ERROR(run.Peek(first * record_bytes_ + sizeof(key), {row, codec_.Bytes()}));
    }
    return true;
  }
  return false;
}

absl::StatusOr<bool> StoredTable::Find(uint64_t key, const Fences* fences, char* row) const {
  if (!IsLive(key)) return false;
  const uint64_t shared = SharedBy(*spec_, key);
  for (size_t index = runs_.size(); index-- > 0;) {
    const pb::Section& section = runs_[index].section();
    if (shared % section.key_step() != section.key_offset()) continue;
    uint64_t first = 0;
    uint64_t end = section.rows();
    if (fences != nullptr) {
      const std::vector<uint64_t>& keys = fences->keys[index];
      const uint64_t passed = std::upper_bound(keys.begin(), keys.end(), key) - keys.begin();
      if (passed == 0) continue;
      first = (passed - 1) * fences->stride;
      end = std::min(end, first + fences->stride);
    }
    TESSERA_ASSIGN_OR_RETURN(const bool found, FindIn(runs_[index], key, first, end, row));
    if (found) return true;
  }
  return false;
}

}  // namespace tessera::engine
