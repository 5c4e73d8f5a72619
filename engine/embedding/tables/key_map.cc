#include "engine/embedding/tables/key_map.h"

#include <algorithm>

namespace tessera::engine {
namespace {

constexpr uint32_t kNone = RecentKeys::kNone;

template <typename Body>
void ForEachRun(std::span<KeyMap::Question> sorted, const Body& body) {
  for (size_t first = 0, end = 0; first < sorted.size(); first = end) {
    while (end < sorted.size() && sorted[end].key == sorted[first].key) ++end;
    body(sorted.subspan(first, end - first));
  }
}

}  // namespace

KeyMap::KeyMap(MemoryPlan& plan, const TableSpec& table, KeyShare share, Use use, uint64_t saved_rows)
    : partitions_(table.rows),
      use_(use),
      step_(share.step),
      admit_count_(use == Use::kTraining ? table.admit_count : 1),
      rows_(plan, use == Use::kTraining ? CeilDiv(partitions_.count, step_) : 1,
            use == Use::kTraining ? partitions_.most_in_one() : saved_rows, use == Use::kTraining),
      candidates_(plan, admit_count_ > 1 ? CeilDiv(partitions_.count, step_) : 0, partitions_.most_in_one(),
                  true) {
  plan.OnHost(kExactPurpose, admit_count_ > 1 ? share.count : 0, sightings_);
}

void KeyMap::ForEachKey(absl::FunctionRef<bool(uint64_t, uint32_t)> visit) {
  if (!rows_.ForEach([&](uint32_t row) { return visit(rows_.KeyAt(row), 0); })) return;
  candidates_.ForEach(
      [&](uint32_t candidate) { return visit(candidates_.KeyAt(candidate), sightings_[candidate]); });
}

void KeyMap::Restore(uint64_t key, uint32_t sightings) {
  if (use_ == Use::kScoring) {
    if (sightings == 0) rows_.Claim(0, kNone, key);
    return;
  }
  const uint32_t partition = partitions_.Of(key);
  RecentKeys& keys = sightings == 0 ? rows_ : candidates_;
  const uint32_t number = keys.Claim(partition / step_, partitions_.CapacityOf(partition), key).number;
  keys.EndStep();
  if (sightings > 0) sightings_[number] = sightings;
  counts_.rows += static_cast<uint64_t>(sightings == 0);
}

// For the uses of a key that has no row.
void KeyMap::Admit(std::span<Question> uses) {
  Question& first = uses.front();
  const uint32_t partition = partitions_.Of(first.key);
  const uint32_t capacity = partitions_.CapacityOf(partition);
  const uint64_t seen = uses.size() + (first.candidate == kNone ? 0 : sightings_[first.candidate]);
  if (seen >= admit_count_) {
    const RecentKeys::Claimed claimed = rows_.Claim(partition / step_, capacity, first.key);
    first.row = claimed.number;
    first.takes_over = claimed.evicted;
  }
  if (first.row != kNone) {
    ++counts_.admitted;
    counts_.rows += static_cast<uint64_t>(!first.takes_over);
    counts_.evicted += static_cast<uint64_t>(first.takes_over);
    if (first.candidate != kNone) candidates_.Drop(std::exchange(first.candidate, kNone));
    return;
  }
  counts_.ids_without_row += uses.size();
  if (admit_count_ == 1) return;
  if (first.candidate == kNone)
    first.candidate = candidates_.Claim(partition / step_, capacity, first.key).number;
  if (first.candidate != kNone) sightings_[first.candidate] = std::min<uint64_t>(seen, admit_count_);
}

void KeyMap::Answer(std::span<Question> ids, Use use) {
  constexpr size_t kAhead = 12;
  size_t missing = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + 2 * kAhead < ids.size()) {
      rows_.PrefetchBucket(ids[i + 2 * kAhead].key);
      rows_.PrefetchKey(ids[i + kAhead].key);
    }
    const uint32_t row = ids[i].row = rows_.Find(ids[i].key);
    if (use != Use::kTraining) continue;
    row == kNone ? std::swap(ids[missing++], ids[i]) : rows_.Renew(row);
  }
  if (use != Use::kTraining) return;

  // In ascending order, so that the order of the ids decides nothing.
  std::ranges::sort(ids.first(missing), {}, &Question::key);
  if (admit_count_ > 1) {
    ForEachRun(ids.first(missing), [&](std::span<Question> uses) {
      const uint32_t candidate = uses.front().candidate = candidates_.Find(uses.front().key);
      if (candidate != kNone) candidates_.Renew(candidate);
    });
  }
  ForEachRun(ids.first(missing), [&](std::span<Question> uses) {
    Admit(uses);
    for (Question& each : uses) each.row = uses.front().row;
  });
  rows_.EndStep();
  candidates_.EndStep();
}

}  // namespace tessera::engine
