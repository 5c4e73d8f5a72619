// How much ranks can ask of each other. kernels/routing_operands.h has the protocol.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/batches/batch.h"
#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kExchangePurpose{
    "exchange between ranks", "lower `training.train_batch_size` and `training.eval_batch_size`"};

struct Volume {
  uint64_t keys = 0;
  uint64_t floats = 0;  // Of the replies.
  uint64_t words = 0;   // On the wire.

  Volume operator+(const Volume& more) const {
    return {keys + more.keys, floats + more.floats, words + more.words};
  }
};

// The most that a batch within the limits can cause on this rank.
struct RequestLimits {
  RequestLimits(const EmbeddingTables& tables, const BatchLimits& limits);

  std::vector<Route> routes;        // For each table.
  bool has_weights = false;         // Whether any sends them.
  bool are_replies_aligned = true;  // Whether all are whole quads.

  Volume asked;     // Of the tables that are not replicated.
  Volume received;  // For those that this rank holds.
  // What is served at a time. Requests that crowd on one rank, beyond twice its share, take several rounds.
  Volume round;
  int rounds = 1;  // On any rank.

  // Every rank hears which replicated rows each of the others uses, and serves itself all of them.
  Volume replicas_asked;
  Volume replicas_received;
  Volume replicas_used;
};

}  // namespace tessera::engine
