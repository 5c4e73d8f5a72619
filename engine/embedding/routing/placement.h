// Chooses where each table's rows live.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/embedding/tables/embedding_spec.h"
#include "engine/embedding/tables/sharding.h"

namespace tessera::engine {

// What a job says of a table's place.
struct PlacementWish {
  std::optional<Placement> kind;
  std::optional<int> owner;  // Of a whole table.
};

// How much traffic is accepted to save memory on the fullest rank.
enum class Thrift : uint8_t { kNone, kNoPooling, kOnlySplitTables };

struct PlacementProblem {
  const EmbeddingSpec& spec;
  std::span<const PlacementWish> wishes;
  std::span<const uint64_t> table_bytes;  // If whole.
  std::span<const uint64_t> rank_limits;  // On the memory that holds the tables; 0 for none.
  int batch_size;
  bool has_bag_weights = false;
};

std::vector<TablePlacement> PlaceTables(const PlacementProblem& problem, Thrift thrift);

// What the average rank sends for a table in a training step, if keys are drawn evenly. Skewed ones send
// less.
struct TableTraffic {
  double exchanged = 0;
  double reduced = 0;
};
TableTraffic TrafficOf(const TableSpec& table, Placement placement, int batch_size, int ranks,
                       bool has_weights);

// What each rank sends to sum `floats` over all of them.
double AllReduceBytes(double floats, int ranks);

const char* PlacementName(Placement placement);

}  // namespace tessera::engine
