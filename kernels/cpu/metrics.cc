#include <algorithm>
#include <bit>

#include "hwy/contrib/sort/vqsort.h"
#include "kernels/cpu/operations.h"

namespace tessera::cpu {

void Tally(const ScoredExamples& op, BatchTotals& totals) {
  totals = {};
  MetricSums sums{};
  for (int i = 0; i < op.count; ++i)
    TallyExample(op, i, sums, [&](int bin, uint64_t units) { totals.bins[bin] += units; });
  totals.pieces[0] = sums;
}

void MergeScores(const ScoreMerge& op) {
  static_assert(std::endian::native == std::endian::little);
  hwy::Sorter()(reinterpret_cast<hwy::uint128_t*>(op.points), op.count, hwy::SortAscending());
  for (int tile = 0; tile < op.tile_count(); ++tile) op.tiles[tile] = op.MergeTile(tile, {});
  const ScoreRun most = op.MostWeights();
  for (int tile = 0; tile < op.tile_count(); ++tile) op.MergeTile(tile, most);
  const std::span points(op.points, op.count);
  std::ranges::fill(std::ranges::remove(points, ScorePoint::kEmpty, &ScorePoint::key),
                    ScorePoint{0, ScorePoint::kEmpty});
}

}  // namespace tessera::cpu
