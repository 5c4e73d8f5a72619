// What ranks ask of each other's tables. All pointers are to device memory.
//
// A request is for one distinct row of a split or replicated table, or for the sum of what one rank holds
// of one bag of a whole or pooled table. Its reply is an embedding and then a wide weight, and its gradient
// later comes back in the same form. Requests travel in bundles, one for each destination and table, and
// replies in the order of the requests. A bundle for rows lists their keys as the owner knows them, in
// ascending order. One for bags lists where each bag ends, then all keys and, if the job's bags have weights,
// their bits.
#pragma once

#include <cstdint>

#include "kernels/sparse_operands.h"

namespace tessera {

enum class Placement : uint8_t {
  kReplicated,  // Every rank has every row.
  kSplit,       // Keys go round the ranks.
  kWhole,       // One rank has every row, and pools the bags.
  kPooled,      // Keys go round the ranks, and each pools its part of the bags.
};

struct TablePlacement {
  Placement kind = Placement::kWhole;
  int owner = 0;  // Of a whole table; of key 0 of a split one; and who saves a replicated one.

  TESSERA_HOST_DEVICE bool splits_rows() const {
    return kind == Placement::kSplit || kind == Placement::kPooled;
  }
  TESSERA_HOST_DEVICE int SplitOwner(uint32_t key, uint32_t ranks) const {
    const uint32_t rank = key % ranks + owner;
    return static_cast<int>(rank < ranks ? rank : rank - ranks);
  }
  bool operator==(const TablePlacement& other) const { return kind == other.kind && owner == other.owner; }
};

TESSERA_HOST_DEVICE uint32_t AtMost(uint32_t value, uint32_t limit) { return value < limit ? value : limit; }

TESSERA_HOST_DEVICE uint32_t ReplyFloats(const Table& table) { return table.dim + table.wide; }

// Where the keys of a table go.
struct Route {
  TablePlacement placement;
  uint32_t key_range = 0;  // A batch's keys are below this.
  bool sends_weights = false;

  TESSERA_HOST_DEVICE bool is_whole() const { return placement.kind == Placement::kWhole; }
  TESSERA_HOST_DEVICE bool sends_bags() const { return is_whole() || placement.kind == Placement::kPooled; }
  TESSERA_HOST_DEVICE bool is_replicated() const { return placement.kind == Placement::kReplicated; }
  // A rank; or `ranks`, which stands for all.
  TESSERA_HOST_DEVICE int Destination(uint32_t key, int ranks) const {
    return is_replicated() ? ranks : is_whole() ? placement.owner : placement.SplitOwner(key, ranks);
  }
  TESSERA_HOST_DEVICE uint32_t OwnersKey(uint32_t key, uint32_t ranks) const {
    return placement.splits_rows() ? key / ranks : key;
  }
  TESSERA_HOST_DEVICE uint32_t Words(uint32_t requests, uint32_t keys) const {
    return sends_bags() ? requests + (sends_weights ? 2 : 1) * keys : requests;
  }
};

struct Bundle {
  uint32_t requests = 0;
  uint32_t keys = 0;  // On the wire.
  uint32_t first_word = 0;
  uint32_t first_reply = 0;  // In floats.
  uint32_t first_request = 0;
  uint32_t first_use = 0;
};

// The asking side. Its replies arrive in one array, owner after owner. To the other kernels that array is a
// set of tables: a key is the number of a request, and its slot is where the reply starts.
struct Routing {
  // Those tables. Each has as many ids as the keys that one destination knows, or if it sends bags as
  // segments.
  TableSet tables;
  const Route* routes = nullptr;  // [features]
  int ranks = 0;

  // The batch's own. Its keys become the numbers of their requests. A bag that is sent keeps its length,
  // which a mean divides by: its first key for each rank stands for that rank's weighted sum, and the rest
  // for nothing.
  uint64_t* keys = nullptr;
  uint32_t* narrow_keys = nullptr;
  float* weights = nullptr;

  // [ranks + 1, tables], and one more, whose first word and reply are the ends. Replicated rows have no
  // replies yet, and only their requests are sure to be numbered on from first_request.
  Bundle* bundles = nullptr;
  uint32_t* words = nullptr;
  KeyGroups groups;  // Its rows are the requests.

  TESSERA_HOST_DEVICE const Route& RouteOf(int table) const { return routes[tables.tables[table].feature]; }
  TESSERA_HOST_DEVICE int BundleCount() const { return (ranks + 1) * tables.count; }
  TESSERA_HOST_DEVICE uint32_t WordsOf(int bundle) const {
    return RouteOf(bundle % tables.count).Words(bundles[bundle].requests, bundles[bundle].keys);
  }
  TESSERA_HOST_DEVICE uint32_t ReplyFloatsOf(int bundle) const {
    const int table = bundle % tables.count;
    return RouteOf(table).is_replicated() ? 0 : bundles[bundle].requests * ReplyFloats(tables.tables[table]);
  }
  TESSERA_HOST_DEVICE void SetReply(uint32_t request, uint32_t first_float) const {
    tables.directory[request] = first_float + 1;
    groups.rows[request].slot = first_float;
  }
};

// The serving side: from bundles to what Backend::Gather takes. If NCCL is aborted, work that is already
// queued runs on words that never came, so no word may lead out of bounds.
struct RequestListing {
  Routing routing;
  // [tables, askers]. Requests are numbered through them all, and first_use is a position in `keys`.
  const Bundle* bundles = nullptr;
  uint32_t requests = 0;
  const uint32_t* words = nullptr;

  uint32_t key_count = 0;
  uint64_t* keys = nullptr;
  uint32_t* segments = nullptr;
  float* weights = nullptr;  // Null if no request has any.

  TESSERA_HOST_DEVICE int BundleCount() const { return routing.tables.count * routing.ranks; }

  // Request number `i` of a bundle of `table`.
  TESSERA_HOST_DEVICE void List(const Table& table, const Route& route, const Bundle& bundle,
                                uint32_t i) const {
    const uint32_t* ends = words + bundle.first_word;
    const uint32_t* sent = route.sends_bags() ? ends + bundle.requests : ends;
    const auto start_of = [&](uint32_t request) {
      if (request == 0 || !route.sends_bags()) return request;
      return request < bundle.requests ? AtMost(ends[request - 1], bundle.keys) : bundle.keys;
    };
    const Bag bag{start_of(i), start_of(i + 1)};
    const uint32_t last_key = route.OwnersKey(route.key_range - 1, routing.ranks);
    const uint32_t segment = bundle.first_reply + i * ReplyFloats(table) + table.dim;
    for (uint32_t k = bag.begin; k < bag.end; ++k) {
      keys[bundle.first_use + k] = AtMost(sent[k], last_key);
      segments[bundle.first_use + k] = segment;
      if (weights != nullptr)
        weights[bundle.first_use + k] = route.sends_weights ? half::BitCast<float>(sent[bundle.keys + k]) : 1;
    }
  }
};

// Every rank hears which replicated rows the others use, and serves itself all of them. So that the host
// need not wait to hear how many those are, a table gets a place for each request or for each of its rows,
// whichever are fewer. All bundles of a table have the reply of its first place.
struct ReplicaListing : RequestListing {
  int rank = 0;
  const uint32_t* table_starts = nullptr;  // [tables + 1]: places.

  TESSERA_HOST_DEVICE uint32_t ReplyAt(int table, uint32_t place) const {
    return bundles[static_cast<int64_t>(table) * routing.ranks].first_reply +
           (place - table_starts[table]) * ReplyFloats(routing.tables.tables[table]);
  }
  TESSERA_HOST_DEVICE uint32_t FirstOwnRequest(int table) const {
    return routing.bundles[routing.ranks * routing.tables.count + table].first_request;
  }
};

}  // namespace tessera
