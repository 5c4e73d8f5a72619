#include "engine/embedding/routing/placement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

namespace tessera::engine {
namespace {

constexpr double kWordBytes = 4;

double Distinct(double draws, const TableSpec& table) {
  const auto rows = static_cast<double>(table.rows);
  return -rows * std::expm1(-draws / rows);
}

double ReplyFloats(const TableSpec& table) { return table.dim + (table.wide ? 1 : 0); }

double Bytes(const PlacementProblem& problem, const TableSpec& bag, Placement placement, int ranks) {
  const TableTraffic traffic = TrafficOf(bag, placement, problem.batch_size, ranks, problem.has_bag_weights);
  return traffic.exchanged + traffic.reduced;
}

// Pooling at the owner pays for long bags. But a few whole tables crowd their traffic onto a few ranks, and
// the busiest sets the pace.
std::vector<bool> ChooseWholeTables(const PlacementProblem& problem, int ranks) {
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  std::vector<std::pair<double, size_t>> savings;  // As a factor, and of which table.
  for (size_t t = problem.spec.features.single_tables; t < tables.size(); ++t) {
    if (problem.wishes[t].kind) continue;
    savings.emplace_back(Bytes(problem, tables[t], Placement::kSplit, ranks) /
                             Bytes(problem, tables[t], Placement::kWhole, ranks),
                         t);
  }
  std::sort(savings.rbegin(), savings.rend());
  while (!savings.empty()) {
    const auto count = static_cast<int>(savings.size());
    if (savings.back().first > static_cast<double>(RoundUp(count, ranks)) / count) break;
    savings.pop_back();
  }
  std::vector<bool> is_whole(tables.size());
  for (const auto& [saving, table] : savings) is_whole[table] = true;
  return is_whole;
}

// The busiest table first, each to the rank that is then least full, be it of lookups or of bytes.
void ChooseOwners(const PlacementProblem& problem, std::vector<TablePlacement>& placements) {
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  const auto work_of = [&](size_t t) {
    return std::max(1.0, tables[t].ids_per_row) * ReplyFloats(tables[t]);
  };
  std::vector<size_t> whole;
  double all_work = 0;
  for (size_t t = 0; t < tables.size(); ++t) {
    if (placements[t].kind != Placement::kWhole) continue;
    whole.push_back(t);
    all_work += work_of(t);
  }
  const auto urgency = [&](size_t t) {
    return std::tuple(problem.wishes[t].owner.has_value(), work_of(t), problem.table_bytes[t], ~t);
  };
  std::sort(whole.begin(), whole.end(), [&](size_t a, size_t b) { return urgency(a) > urgency(b); });

  std::vector<double> work(problem.rank_limits.size());
  std::vector<double> bytes(work.size());
  for (const size_t t : whole) {
    const auto table_bytes = static_cast<double>(problem.table_bytes[t]);
    const auto fullness = [&](size_t rank) {
      const auto limit = static_cast<double>(problem.rank_limits[rank]);
      return std::max((work[rank] + work_of(t)) / all_work,
                      limit > 0 ? (bytes[rank] + table_bytes) / limit : 0);
    };
    int best = 0;
    for (int rank = 1; rank < std::ssize(work); ++rank) best = fullness(rank) < fullness(best) ? rank : best;
    const int owner = placements[t].owner = problem.wishes[t].owner.value_or(best);
    work[owner] += work_of(t);
    bytes[owner] += table_bytes;
  }
}

}  // namespace

double AllReduceBytes(double floats, int ranks) { return 2 * kWordBytes * floats * (ranks - 1) / ranks; }

TableTraffic TrafficOf(const TableSpec& table, Placement placement, int batch_size, int ranks,
                       bool has_weights) {
  const double examples = static_cast<double>(batch_size) / ranks;
  const double elsewhere = static_cast<double>(ranks - 1) / ranks;
  const double rows = Distinct(examples * table.ids_per_row, table);
  if (placement == Placement::kReplicated) {
    return {rows * kWordBytes * (ranks - 1),
            AllReduceBytes(Distinct(batch_size * table.ids_per_row, table) * ReplyFloats(table), ranks)};
  }
  const double reply_and_gradient = 2 * ReplyFloats(table);
  return {elsewhere * kWordBytes *
          (placement == Placement::kSplit ? rows * (1 + reply_and_gradient)
                                          : examples * (table.sparse_features * (1 + reply_and_gradient) +
                                                        (has_weights ? 2 : 1) * table.ids_per_row))};
}

std::vector<TablePlacement> PlaceTables(const PlacementProblem& problem, Thrift thrift) {
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  const auto ranks = static_cast<int>(problem.rank_limits.size());
  std::vector<TablePlacement> placements(tables.size());
  if (ranks == 1) return placements;
  const std::vector<bool> is_whole = ChooseWholeTables(problem, ranks);
  for (size_t t = 0; t < tables.size(); ++t) {
    // Where each rank uses most rows in every step, copies cost no more traffic, and nobody waits for them.
    const bool is_small =
        static_cast<double>(tables[t].rows) * ranks <= problem.batch_size * tables[t].ids_per_row;
    Placement kind = Placement::kSplit;
    if (is_small && thrift != Thrift::kOnlySplitTables) kind = Placement::kReplicated;
    if (is_whole[t] && thrift == Thrift::kNone) kind = Placement::kWhole;
    // Key 0 is often the busiest, so each table's goes to another rank.
    placements[t] = {problem.wishes[t].kind.value_or(kind), static_cast<int>(t % ranks)};
  }
  ChooseOwners(problem, placements);
  return placements;
}

const char* PlacementName(Placement placement) {
  constexpr std::array kNames = {"replicated", "split", "whole"};
  return kNames.at(static_cast<size_t>(placement));
}

}  // namespace tessera::engine
