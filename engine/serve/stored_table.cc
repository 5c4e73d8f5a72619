#include "engine/serve/stored_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <queue>

#include "engine/embedding/tables/sharding.h"

namespace tessera::engine {
namespace {

constexpr size_t kPageBytes = 4096;

uint64_t KeyAt(const char* record) {
  uint64_t key = 0;
  std::memcpy(&key, record, sizeof(key));
  return key;
}

size_t RecordBytes(const pb::Section& section) {
  return sizeof(uint64_t) + section.row_floats() * sizeof(float);
}

}  // namespace

// Reads a section's records from the first to the last.
class StoredTable::Cursor {
 public:
  Cursor(const Run& run, size_t buffer_bytes)
      : reader_(run.start),
        record_bytes_(RecordBytes(*run.section)),
        unread_(run.section->rows()),
        piece_rows_(CeilDiv(buffer_bytes, record_bytes_)) {}

  // False behind the last, once the checksum has been found right.
  absl::StatusOr<bool> Next() {
    position_ += record_bytes_;
    if (position_ < piece_.size()) return true;
    if (unread_ == 0) {
      piece_ = std::vector<char>();
      TESSERA_RETURN_IF_ERROR(reader_.Verify());
      return false;
    }
    const uint64_t rows = std::min(unread_, piece_rows_);
    unread_ -= rows;
    position_ = 0;
    piece_.resize(rows * record_bytes_);
    TESSERA_RETURN_IF_ERROR(reader_.Read(piece_));
    return true;
  }
  // The same, for rows, whose keys must ascend.
  absl::StatusOr<bool> NextRow() {
    absl::StatusOr<bool> has_row = Next();
    if (!has_row.value_or(false)) return has_row;
    if (key() < least_key_ || key() == kNoKey) return reader_.Damaged("its keys are out of order");
    least_key_ = key() + 1;
    return true;
  }

  uint64_t key() const { return KeyAt(&piece_[position_]); }
  const char* row() const { return piece_.data() + position_ + sizeof(uint64_t); }

 private:
  SectionReader reader_;
  size_t record_bytes_;
  uint64_t unread_;
  uint64_t piece_rows_;
  std::vector<char> piece_;
  size_t position_ = 0;
  uint64_t least_key_ = 0;
};

absl::StatusOr<StoredTable> StoredTable::Open(SavedParts& parts, const SavedParts::Table& saved,
                                              const TableSpec& spec) {
  StoredTable table;
  table.spec_ = &spec;
  table.codec_ = saved.codec;
  table.record_bytes_ = RecordBytes(*saved.rows[0]);
  for (const pb::Section* section : saved.rows) {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader, parts.Open(*section));
    table.runs_.push_back({section, reader});
  }
  // A key loses its row only to another key's, which an increment then has.
  if (!spec.is_exact() || saved.rows.size() == saved.rows[0]->key_step()) return table;
  std::vector<uint64_t>& live = table.live_keys_.emplace();
  for (const pb::Section* section : saved.keys) {
    TESSERA_ASSIGN_OR_RETURN(const SectionReader reader, parts.Open(*section));
    Cursor cursor({section, reader}, 16 * kPageBytes);
    while (true) {
      TESSERA_ASSIGN_OR_RETURN(const bool has_key, cursor.Next());
      if (!has_key) break;
      constexpr std::array<char, 4> kHasRow{};
      if (std::memcmp(cursor.row(), kHasRow.data(), kHasRow.size()) == 0) live.push_back(cursor.key());
    }
  }
  live.shrink_to_fit();
  std::sort(live.begin(), live.end());
  return table;
}

uint64_t StoredTable::most_rows() const {
  uint64_t rows = 0;
  for (const Run& run : runs_) rows += run.section->rows();
  return std::min(rows, spec_->rows);
}

bool StoredTable::IsLive(uint64_t key) const {
  return !live_keys_ || std::binary_search(live_keys_->begin(), live_keys_->end(), key);
}

absl::Status StoredTable::ForEachRow(Visit visit) const {
  constexpr size_t kBufferBytes = 1 << 20;  // For all runs together.
  std::vector<Cursor> cursors;
  cursors.reserve(runs_.size());
  // The least key comes first, and of equal ones that of the latest run.
  using Head = std::pair<uint64_t, int>;
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  const auto advance = [&](int run) {
    TESSERA_ASSIGN_OR_RETURN(const bool has_row, cursors[run].NextRow());
    if (has_row) heads.emplace(cursors[run].key(), -run);
    return absl::OkStatus();
  };
  for (int run = 0; run < std::ssize(runs_); ++run) {
    cursors.emplace_back(runs_[run], std::max(kPageBytes, kBufferBytes / runs_.size()));
    TESSERA_RETURN_IF_ERROR(advance(run));
  }
  uint64_t rows_left = most_rows();
  for (uint64_t last_key = kNoKey; !heads.empty();) {
    const uint64_t key = heads.top().first;
    const int run = -heads.top().second;
    heads.pop();
    if (key != std::exchange(last_key, key) && IsLive(key)) {
      if (rows_left-- == 0) return runs_[run].start.Damaged("it has more rows than the table");
      TESSERA_RETURN_IF_ERROR(visit(key, cursors[run].row()));
    }
    TESSERA_RETURN_IF_ERROR(advance(run));
  }
  return absl::OkStatus();
}

uint64_t StoredTable::FenceBytes(uint64_t stride) const {
  uint64_t fences = 0;
  for (const Run& run : runs_) fences += CeilDiv(run.section->rows(), stride);
  return fences * sizeof(uint64_t);
}

uint64_t StoredTable::FenceStride(uint64_t bytes) const {
  return std::max({uint64_t{1}, kPageBytes / record_bytes_, CeilDiv(FenceBytes(1), bytes + 1)});
}

absl::StatusOr<StoredTable::Fences> StoredTable::FindFences(uint64_t stride,
                                                            absl::FunctionRef<absl::Status()> proceed) const {
  Fences fences{stride};
  for (const Run& run : runs_) {
    std::vector<uint64_t>& keys = fences.keys.emplace_back();
    keys.reserve(CeilDiv(run.section->rows(), stride));
    Cursor cursor(run, 64 * kPageBytes);
    for (uint64_t row = 0;; ++row) {
      TESSERA_ASSIGN_OR_RETURN(const bool has_row, cursor.NextRow());
      if (!has_row) break;
      if (row % stride != 0) continue;
      keys.push_back(cursor.key());
      TESSERA_RETURN_IF_ERROR(proceed());
    }
  }
  return fences;
}

// Halves the rows from `first` to `end` until they fit a page, and reads that.
absl::StatusOr<bool> StoredTable::FindIn(const Run& run, uint64_t key, uint64_t first, uint64_t end,
                                         char* row) const {
  std::array<char, kPageBytes> page;
  while (end - first > 1 && (end - first) * record_bytes_ > page.size()) {
    const uint64_t middle = first + (end - first) / 2;
    TESSERA_RETURN_IF_ERROR(run.start.Peek(middle * record_bytes_, {page.data(), sizeof(key)}));
    (KeyAt(page.data()) <= key ? first : end) = middle;
  }
  const size_t bytes = std::min<size_t>((end - first) * record_bytes_, page.size());
  TESSERA_RETURN_IF_ERROR(run.start.Peek(first * record_bytes_, {page.data(), bytes}));
  for (size_t place = 0; place < bytes; place += record_bytes_) {
    if (KeyAt(&page[place]) != key) continue;
    if (record_bytes_ <= page.size()) {
      std::memcpy(row, &page[place + sizeof(key)], codec_.Bytes());
    } else {
      TESSERA_RETURN_IF_ERROR(run.start.Peek(first * record_bytes_ + sizeof(key), {row, codec_.Bytes()}));
    }
    return true;
  }
  return false;
}

absl::StatusOr<bool> StoredTable::Find(uint64_t key, const Fences* fences, char* row) const {
  if (!IsLive(key)) return false;
  const uint64_t shared = SharedBy(*spec_, key);
  for (size_t index = runs_.size(); index-- > 0;) {
    const pb::Section& section = *runs_[index].section;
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
