#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/embedding/routing/requests.h"
#include "kernels/cpu/sort_uses.h"
#include "kernels/cpu/thread_pool.h"

namespace tessera::engine {

// The asking side: turns the keys of this rank's examples into requests, on the host.
//
// The replies arrive in one staging array, owner after owner and then the replicated rows. To the kernels,
// that array is a set of tables: a key is the number of a request, and its slot is where the reply starts.
class KeyRouter {
 public:
  // `tables` and `requests` must outlive it.
  KeyRouter(MemoryPlan& plan, const EmbeddingTables& tables, const BatchLimits& limits,
            const RequestLimits& requests);
  void Start(Backend& backend);

  // ---- For one batch at a time, in this order ----

  // Replaces the batch's keys by the numbers of their requests.
  void Route(ThreadPool& pool, Batch& batch);
  // For `owner`: a demand for each table, and the requests. Those for replicated rows go to every rank.
  std::span<Demand> demands(int owner) {
    return std::span(demands_).subspan(owner * table_count(), table_count());
  }
  std::span<uint32_t> requests(int owner) const {
    return words_.subspan(first_word_[owner], first_word_[owner + 1] - first_word_[owner]);
  }
  std::span<uint32_t> replica_requests() const { return replica_words_.first(replica_word_count_); }
  // Finds this rank's replicated rows among those that all ranks use, whose segments count from the first.
  void PlaceReplicas(ThreadPool& pool, const Batch& batch, const KeyBatch& used);
  void Upload(Backend& backend, const Batch& batch, Use use);

  // ---- For each batch in flight ----

  // Where the replies of `owner` start; behind the last owner, those for the replicated rows.
  uint32_t FirstFloat(const Batch& batch, int owner) const { return slots_[batch.slot()].first_float[owner]; }
  TableSet StagedTables(const Batch& batch, float* staged) const;
  KeyGroups Groups(const Batch& batch) const;

 private:
  struct Slot {
    Mirrored<uint32_t> directory;
    Mirrored<RowUses> rows;
    Mirrored<uint32_t> row_count;
    Mirrored<uint32_t> examples;
    Mirrored<RowUses> chunks;
    Mirrored<float> weights;
    std::vector<uint32_t> first_float;
  };
  struct TableWork {
    uint32_t first_use = 0;
    std::span<cpu::KeyUse> sorted;  // The segments are positions in the batch's keys.
    uint32_t first_request = 0;
    uint32_t requests = 0;
    uint32_t first_replica_word = 0;
  };
  // Of one table and one owner: first how much there is, and then where the next goes.
  struct Cursor {
    uint32_t requests = 0;
    uint32_t word = 0;
    uint32_t reply = 0;
  };

  size_t table_count() const { return work_.size(); }
  const TablePlacement& placement(size_t table) const { return tables_.sharding().tables[table]; }
  std::span<Cursor> CursorsOf(size_t table) { return std::span(cursors_).subspan(table * ranks_, ranks_); }

  void CountRows(int table, const KeyBatch& batch, uint64_t* keys);
  void CountBags(int table, const KeyBatch& batch);
  void LayOut(Slot& slot);
  void ListRows(int table, const KeyBatch& batch, uint64_t* keys, const Slot& slot);
  void ListBags(int table, Batch& batch, const Slot& slot);

  const EmbeddingTables& tables_;
  const RequestLimits& requests_;
  const uint32_t ranks_;
  Mirrored<Table> staged_tables_;
  Mirrored<Table> staged_features_;
  std::array<Slot, kBatchesInFlight> slots_;

  std::span<cpu::KeyUse> uses_;
  std::span<uint32_t> words_;
  std::span<uint32_t> replica_words_;
  uint32_t replica_word_count_ = 0;
  std::vector<TableWork> work_;
  std::vector<Cursor> cursors_;  // [tables, owners]
  std::vector<Demand> demands_;  // [owners, tables]
  std::vector<uint32_t> first_word_;
};

}  // namespace tessera::engine
