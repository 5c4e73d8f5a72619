#pragma once

#include <cstdint>
#include <span>

#include "engine/embedding/tables/embedding_spec.h"
#include "engine/embedding/tables/recent_keys.h"
#include "engine/embedding/tables/sharding.h"

namespace tessera::engine {

// What an exact table has done with the keys of training.
struct ExactCounts {
  uint64_t rows = 0;
  uint64_t admitted = 0;
  uint64_t evicted = 0;
  uint64_t ids_without_row = 0;  // Not yet seen often enough, or in a step with more keys than the capacity.

  ExactCounts& operator+=(const ExactCounts& more) {
    return *this = {rows + more.rows, admitted + more.admitted, evicted + more.evicted,
                    ids_without_row + more.ids_without_row};
  }
};

// Which keys have rows in one rank's partitions of an exact table, and the numbers of those rows.
class KeyMap {
 public:
  // One id of a batch.
  struct Question {
    uint64_t key = 0;
    uint32_t position = 0;  // The caller's.
    uint32_t row = RecentKeys::kNone;
    uint32_t candidate = RecentKeys::kNone;
    bool takes_over = false;  // The row was another key's until now. True for one of a key's ids.
  };

  // For scoring, it has room for `saved_rows`.
  KeyMap(MemoryPlan& plan, const TableSpec& table, KeyShare share, Use use, uint64_t saved_rows);
  KeyMap(const KeyMap&) = delete;
  KeyMap& operator=(const KeyMap&) = delete;

  // Finds the rows of all of one step's ids that belong here, and reorders them. Training admits and evicts.
  void Answer(std::span<Question> ids, Use use);

  // Every key, in the order in which Restore takes them, with how often it was seen; 0 for one that has a
  // row. Stops when `visit` returns false.
  void ForEachKey(absl::FunctionRef<bool(uint64_t key, uint32_t sightings)> visit);
  void Restore(uint64_t key, uint32_t sightings);
  uint32_t Find(uint64_t key) const { return rows_.Find(key); }

  uint64_t KeyAt(uint32_t row) const { return rows_.KeyAt(row); }
  const ExactCounts& counts() const { return counts_; }

 private:
  void Admit(std::span<Question> uses);

  const Partitions partitions_;
  const Use use_;
  const uint32_t step_;
  const uint32_t admit_count_;
  RecentKeys rows_;
  // Keys that have been seen too rarely, as many as there can be rows, and how often.
  RecentKeys candidates_;
  std::span<uint32_t> sightings_;
  ExactCounts counts_;
};

}  // namespace tessera::engine
