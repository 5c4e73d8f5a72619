#pragma once

#include <span>
#include <vector>

#include "engine/embedding/routing/request_list.h"

namespace tessera::engine {

// The serving side: what all ranks ask of this one for one batch. The host lays it out from the counts.
class RequestInbox {
 public:
  RequestInbox(MemoryPlan& plan, const EmbeddingTables& tables, const RequestLimits& limits);
  RequestInbox(const RequestInbox&) = delete;
  RequestInbox& operator=(const RequestInbox&) = delete;

  // ---- Each rank's messages: its counts on the host, and after Expect its requests on the device ----

  std::span<Bundle> bundles(int asker) const {
    return bundles_.subspan(asker * table_count(), table_count());
  }
  void Expect();
  std::span<uint32_t> requests(int asker) const { return sent_[asker]; }
  std::span<uint32_t> replica_requests(int asker) const { return sent_[ranks_ + asker]; }

  // ---- Once the key stream will have the requests ----

  // Cuts the requests into rounds. A row is in only one of them, so that its gradients meet in one update.
  // Only if there are several does the host wait for the keys, and read them.
  absl::Status CutRounds(Backend& backend);
  int rounds() const { return static_cast<int>(cuts_.size()) - 1; }
  // For each possible round, the floats that `asker` gets. A round's replies lie asker after asker.
  std::span<uint32_t> reply_sizes(int asker) const {
    return reply_sizes_.subspan(static_cast<size_t>(asker) * limits_.rounds, limits_.rounds);
  }
  // These two queue their work on the key stream.
  void ListRound(Backend& backend, const Routing& routing, int round, RequestList& list) const;
  // Returns how many floats the replies have, from `first_reply` on.
  uint32_t ListReplicas(Backend& backend, const Routing& routing, uint32_t first_reply,
                        std::span<uint64_t> scratch, RequestList& list) const;

 private:
  // A round starts at this key of this table.
  struct Cut {
    size_t table = 0;
    uint32_t key = 0;
  };

  size_t table_count() const { return tables_.tables().size(); }
  bool Fits(const Volume& volume) const {
    return volume.keys <= limits_.round.keys && volume.floats <= limits_.round.floats;
  }
  Bundle PartBetween(int asker, size_t table, Cut from, Cut to) const;
  Volume VolumeBetween(size_t table, Cut from, Cut to) const;

  const EmbeddingTables& tables_;
  const RequestLimits& limits_;
  const int ranks_;
  std::span<Bundle> bundles_;  // [askers, tables]
  Mirrored<uint32_t> words_;
  std::span<uint32_t> reply_sizes_;  // [askers, rounds]
  std::vector<std::span<uint32_t>> sent_;
  std::vector<Cut> cuts_;
};

}  // namespace tessera::engine
