// What ranks ask of each other's tables, and how much of it there can be.
//
// A request is for one distinct row of a split or replicated table, or for the sum of one bag of a whole
// table. Its reply is an embedding and then a wide weight, and its gradient later comes back in the same
// form. On the wire, the first kind is the key as its owner knows it, in ascending order; the second is the
// bag's size, its keys and, if the job's bags have weights, their bits. Requests go table by table, and
// replies in the order of the requests.
#pragma once

#include <cstdint>

#include "engine/batches/batch.h"
#include "engine/embedding/tables/embedding_tables.h"

namespace tessera::engine {

inline constexpr MemoryPlan::Purpose kExchangePurpose{
    "exchange between ranks", "lower `training.train_batch_size` and `training.eval_batch_size`"};

inline uint32_t ReplyFloats(const Table& table) { return table.dim + table.wide; }

// One rank's requests to another for one table.
struct Demand {
  uint32_t requests = 0;
  uint32_t words = 0;
};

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

  // Whether the requests for a whole table carry weights.
  bool SendsWeights(size_t table) const { return has_weights && table >= single_tables; }

  size_t single_tables = 0;
  bool has_weights = false;  // Whether any does.

  Volume asked;     // Of split and whole tables.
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
