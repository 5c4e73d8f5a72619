#include "engine/embedding/routing/requests.h"

#include <algorithm>

namespace tessera::engine {
namespace {

// Requests for distinct rows, if each row can be asked for `askers` times. `held` counts only this rank's.
Volume MostRows(const EmbeddingTables& tables, Placement kind, const BatchCapacity& batch, uint64_t askers,
                bool held) {
  const FeatureSchema& features = tables.spec().features;
  Volume singles;
  Volume bags;
  uint64_t widest_bag = 0;
  for (int t = 0; t < std::ssize(features.tables); ++t) {
    if (tables.sharding().tables[t].kind != kind) continue;
    const Table& table = tables.tables()[t];
    const bool is_bag = t >= features.single_tables;
    const uint64_t rows = std::min(askers * (held ? table.key_count : features.tables[t].rows),
                                   is_bag ? batch.bag_keys : batch.examples);
    Volume& volume = is_bag ? bags : singles;
    volume = volume + Volume{rows, rows * ReplyFloats(table), rows};
    if (is_bag) widest_bag = std::max<uint64_t>(widest_bag, ReplyFloats(table));
  }
  // The bags share one allowance of keys.
  const uint64_t keys = std::min(bags.keys, batch.bag_keys);
  return singles + Volume{keys, std::min(bags.floats, keys * widest_bag), keys};
}

// Requests for bags. A pooled table's bag asks each rank at most once.
Volume MostBags(const EmbeddingTables& tables, const std::vector<Route>& routes, const BatchCapacity& batch,
                bool has_weights, bool held) {
  const FeatureSchema& features = tables.spec().features;
  const uint64_t examples = batch.examples;
  Volume volume;
  bool has_bags = false;
  uint64_t part_floats = 0;
  uint64_t widest_part = 0;
  for (int t = 0; t < std::ssize(routes); ++t) {
    const Table& table = tables.tables()[t];
    if (!routes[t].sends_bags() || (held && table.key_count == 0)) continue;
    const uint64_t keys = t < features.single_tables ? examples : 0;
    has_bags |= keys == 0;
    uint64_t requests = examples * features.tables[t].sparse_features;
    if (keys > 0 || held || routes[t].is_whole()) {
      volume = volume + Volume{keys, requests * ReplyFloats(table), keys + requests};
      continue;
    }
    requests = std::min(requests * tables.sharding().ranks, batch.bag_keys);
    volume.words += requests;
    part_floats += requests * ReplyFloats(table);
    widest_part = std::max<uint64_t>(widest_part, ReplyFloats(table));
  }
  volume.floats +=
      std::min(part_floats, batch.bag_keys * widest_part);  // The bags share one allowance of keys.
  return has_bags ? volume + Volume{batch.bag_keys, 0, (has_weights ? 2 : 1) * batch.bag_keys} : volume;
}

}  // namespace

RequestLimits::RequestLimits(const EmbeddingTables& tables, const BatchLimits& limits) {
  for (int t = 0; t < std::ssize(tables.tables()); ++t) {
    const Sharding& sharding = tables.sharding();
    Route& route = routes.emplace_back(
        sharding.tables[t], static_cast<uint32_t>(sharding.KeyRange(tables.spec().features.tables[t])));
    route.sends_weights =
        limits.format.has_bag_weights && t >= limits.format.single_tables && route.sends_bags();
    has_weights |= route.sends_weights;
    are_replies_aligned &= ReplyFloats(tables.tables()[t]) % kQuadFloats == 0;
  }
  const uint64_t ranks = tables.sharding().ranks;
  const BatchCapacity& whole = limits.whole;
  const Volume held_bags = MostBags(tables, routes, whole, has_weights, true);
  const Volume held_rows = MostRows(tables, Placement::kSplit, whole, ranks, true);
  asked = MostRows(tables, Placement::kSplit, limits.share, 1, false) +
          MostBags(tables, routes, limits.share, has_weights, false);
  received = held_rows + held_bags;

  const BatchCapacity twice_a_share{static_cast<int>(CeilDiv<uint64_t>(2 * whole.examples, ranks)),
                                    CeilDiv(2 * whole.bag_keys, ranks)};
  const Volume usual = MostRows(tables, Placement::kSplit, twice_a_share, ranks, true);
  // One row may be wanted by every rank, and cannot be served in two rounds.
  const uint64_t widest = tables.device_view().max_dim + 1;
  const Volume rows{std::min(held_rows.keys, std::max(usual.keys, ranks)),
                    std::min(held_rows.floats, std::max(usual.floats, ranks * widest))};
  // A cache fetches a whole batch at once.
  round = (tables.has_caches() ? held_rows : rows) + held_bags;
  // Any two rounds in a row overflow one of the two limits. Bags add as much to both sides.
  if (rows.keys > 0) {
    rounds +=
        static_cast<int>(2 * (CeilDiv(held_rows.keys, rows.keys) + CeilDiv(held_rows.floats, rows.floats)));
  }

  replicas_asked = MostRows(tables, Placement::kReplicated, limits.share, 1, false);
  replicas_received = MostRows(tables, Placement::kReplicated, whole, ranks, false);
  replicas_used = MostRows(tables, Placement::kReplicated, whole, 1, false);
}

}  // namespace tessera::engine
