#include "engine/embedding/routing/placement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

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

// The ids of an example, times the floats that each has.
double WorkOf(const TableSpec& table) { return std::max(1.0, table.ids_per_row) * ReplyFloats(table); }

// Where a table goes unless one rank has it whole.
Placement Spread(const PlacementProblem& problem, size_t t, int ranks, Thrift thrift) {
  const TableSpec& table = problem.spec.features.tables[t];
  // Where each rank uses most rows in every step, copies cost no more traffic, and nobody waits for them.
  const bool is_small = static_cast<double>(table.rows) * ranks <= problem.batch_size * table.ids_per_row;
  const Placement by_rows =
      is_small && thrift != Thrift::kOnlySplitTables ? Placement::kReplicated : Placement::kSplit;
  const bool pools = thrift == Thrift::kNone &&
                     std::cmp_greater_equal(t, problem.spec.features.single_tables) &&
                     Bytes(problem, table, Placement::kPooled, ranks) < Bytes(problem, table, by_rows, ranks);
  return pools ? Placement::kPooled : by_rows;
}

// A bag travels least if one rank has its whole table. But that rank then does all of the table's work, and
// the busiest sets the pace. So the heaviest stay spread: as many as makes that rank's step shortest.
void ChooseWholeTables(const PlacementProblem& problem, int ranks, std::vector<TablePlacement>& placements) {
  // Times are in the bytes that memory moves meanwhile. An id moves about four rows, and NVLink has about an
  // eighth of the speed.
  constexpr double kMovesPerId = 4;
  constexpr double kLinkSlowness = 8;
  struct Candidate {
    double on_owner;  // If it is whole.
    double saved;     // For every rank, if it is whole.
    size_t table;
  };
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  std::vector<Candidate> candidates;
  for (size_t t = problem.spec.features.single_tables; t < tables.size(); ++t) {
    const double whole = kLinkSlowness * Bytes(problem, tables[t], Placement::kWhole, ranks);
    const double spread = kLinkSlowness * Bytes(problem, tables[t], placements[t].kind, ranks);
    const double work = kMovesPerId * kWordBytes * problem.batch_size * WorkOf(tables[t]);
    // The owner sends half of what all ranks do.
    if (!problem.wishes[t].kind && whole < spread)
      candidates.push_back({work + whole / 2 * ranks, work / ranks + spread - whole / 2, t});
  }
  std::ranges::sort(candidates, std::greater(),
                    [](const Candidate& each) { return std::pair(each.on_owner, each.table); });

  std::span<const Candidate> best;
  double least = 0;
  for (std::span<const Candidate> whole = candidates; !whole.empty(); whole = whole.subspan(1)) {
    std::vector<double> loads(std::min<size_t>(ranks, whole.size()));
    double saved = 0;
    for (const Candidate& each : whole) {
      *std::ranges::min_element(loads) += each.on_owner;
      saved += each.saved;
    }
    if (const double time = std::ranges::max(loads) - saved; time < least) {
      least = time;
      best = whole;
    }
  }
  for (const Candidate& each : best) placements[each.table].kind = Placement::kWhole;
}

// The busiest table first, each to the rank that is then least full, be it of lookups or of bytes.
void ChooseOwners(const PlacementProblem& problem, std::vector<TablePlacement>& placements) {
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  const auto work_of = [&](size_t t) { return WorkOf(tables[t]); };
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
  if (placement == Placement::kSplit) return {elsewhere * kWordBytes * rows * (1 + reply_and_gradient)};
  // A pooled table's bag asks each rank that holds one of its keys.
  const double requests =
      placement == Placement::kWhole
          ? table.sparse_features
          : table.sparse_features * ranks *
                (1 - std::pow(elsewhere, std::max(1.0, table.ids_per_row / table.sparse_features)));
  return {elsewhere * kWordBytes * examples *
          (requests * (1 + reply_and_gradient) + (has_weights ? 2 : 1) * table.ids_per_row)};
}

std::vector<TablePlacement> PlaceTables(const PlacementProblem& problem, Thrift thrift) {
  const std::vector<TableSpec>& tables = problem.spec.features.tables;
  const auto ranks = static_cast<int>(problem.rank_limits.size());
  std::vector<TablePlacement> placements(tables.size());
  if (ranks == 1) return placements;
  for (size_t t = 0; t < tables.size(); ++t) {
    // Key 0 is often the busiest, so each table's goes to another rank.
    placements[t] = {problem.wishes[t].kind.value_or(Spread(problem, t, ranks, thrift)),
                     static_cast<int>(t % ranks)};
  }
  if (thrift == Thrift::kNone) ChooseWholeTables(problem, ranks, placements);
  ChooseOwners(problem, placements);
  return placements;
}

const char* PlacementName(Placement placement) {
  constexpr std::array kNames = {"replicated", "split", "whole", "pooled"};
  return kNames.at(static_cast<size_t>(placement));
}

}  // namespace tessera::engine
