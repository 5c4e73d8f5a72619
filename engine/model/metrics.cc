#include "engine/model/metrics.h"

#include <algorithm>
#include <cmath>

#include "engine/base/wire.h"
#include "engine/model/model_spec.h"

namespace tessera::engine {
namespace {

using Points = std::span<const ScorePoint>;
using Classes = std::array<Points, 2>;  // The negatives first.

// Takes the scores from the highest to the lowest.
void TraceCurves(Classes classes, std::array<double, 2> totals, Metrics& metrics) {
  struct Group {
    double weight = 0;
    double positive = 0;
    double score = 0;
  };
  std::array<Group, std::tuple_size_v<decltype(metrics.calibration)>> groups;
  std::array<double, 2> seen{};
  size_t traced = 0;
  while (!classes[0].empty() || !classes[1].empty()) {
    float score = -HUGE_VALF;
    for (const auto points : classes) score = points.empty() ? score : std::max(score, points.back().score());
    const double share = (seen[0] + seen[1]) / (totals[0] + totals[1]);
    Group& group = groups.at(std::min(groups.size() - 1, static_cast<size_t>(share * groups.size())));
    for (size_t label = 0; label < classes.size(); ++label) {
      if (classes[label].empty() || classes[label].back().score() != score) continue;
      const double weight = classes[label].back().weight;
      classes[label] = classes[label].first(classes[label].size() - 1);
      seen[label] += weight;
      group = {group.weight + weight, group.positive + (label == 1 ? weight : 0),
               group.score + weight * score};
    }
    // Evenly along the curve, which is 2 long.
    const Metrics::Point point{static_cast<float>(seen[0] / totals[0]),
                               static_cast<float>(seen[1] / totals[1])};
    const auto reached =
        static_cast<size_t>((point.x + point.y) / 2 * static_cast<float>(metrics.roc.size()));
    while (traced < std::min(reached, metrics.roc.size())) metrics.roc.at(traced++) = point;
  }
  while (traced < metrics.roc.size()) metrics.roc.at(traced++) = {1, 1};
  for (size_t i = 0; i < groups.size(); ++i) {
    const Group& group = groups.at(i);
    if (group.weight == 0) continue;
    metrics.calibration.at(i) = {static_cast<float>(group.score / group.weight),
                                 static_cast<float>(group.positive / group.weight)};
  }
}

void AddAuc(Points points, Metrics& metrics) {
  std::array<double, 2> totals{};
  for (const ScorePoint& point : points) totals.at(point.label()) += point.weight;
  if (totals[0] * totals[1] == 0) return;
  const auto border = std::ranges::lower_bound(points, ScorePoint::kPositive, {}, &ScorePoint::key);
  auto negative = points.begin();
  double below = 0;
  double ordered = 0;
  for (const ScorePoint& positive : Points(border, points.end())) {
    for (; negative != border && negative->score() < positive.score(); ++negative) below += negative->weight;
    const bool tied = negative != border && negative->score() == positive.score();
    ordered += positive.weight * (below + (tied ? negative->weight / 2 : 0));
  }
  metrics.auc = ordered / (totals[0] * totals[1]);
  TraceCurves({Points(points.begin(), border), Points(border, points.end())}, totals, metrics);
}

}  // namespace

MetricBuffers::MetricBuffers(MemoryPlan& plan, const LabelSpec& label) {
  if (LossOf(label) != LossKind::kLogistic) return;
  constexpr MemoryPlan::Purpose kPurpose{"evaluation"};
  plan.OnBoth(kPurpose, ScoreMerge::kCapacity, points);
  plan.OnDevice(kPurpose, ScoreMerge::kTiles, tiles);
  if (plan.device() != DeviceKind::kCpu)
    plan.OnDevice(kPurpose, GroupingScratchWords(plan.device(), ScoreMerge::kCapacity), scratch);
}

void MetricsAccumulator::Merge() {
  backend_.MergeScores({buffers_.points.device.data(), points_, buffers_.tiles.data()}, buffers_.scratch);
  points_ = std::min(points_, ScoreMerge::kMostLeft);
}

void MetricsAccumulator::AddScores(ScoredExamples examples) {
  const int each = label_.has_rates ? 2 : 1;
  for (int left = examples.kind == LossKind::kLogistic ? examples.count : 0; left > 0;
       left -= examples.count) {
    if (points_ + each > ScoreMerge::kCapacity) Merge();
    examples.count = std::min(left, (ScoreMerge::kCapacity - points_) / each);
    backend_.ListScores({examples, label_.has_rates, buffers_.points.device.data() + points_});
    points_ += each * examples.count;
    for (const float** values : {&examples.labels, &examples.weights, &examples.predictions})
      *values += examples.count;
  }
}

absl::StatusOr<Points> MetricsAccumulator::FetchPoints() {
  if (points_ == 0) return Points();
  Merge();
  buffers_.points.Download(backend_, Stream::kCompute, points_);
  TESSERA_RETURN_IF_ERROR(backend_.Finish());
  return buffers_.points.host.first(MergeNeighbours(buffers_.points.host.data(), points_, {}).count);
}

absl::Status MetricsAccumulator::AddPoints(Points points) {
  if (points.empty()) return absl::OkStatus();
  if (points_ + std::ssize(points) > ScoreMerge::kCapacity) Merge();
  const Mirrored<ScorePoint> rest{buffers_.points.host.subspan(points_),
                                  buffers_.points.device.subspan(points_)};
  std::ranges::copy(points, rest.host.begin());
  rest.Upload(backend_, Stream::kCompute, points.size());
  points_ += static_cast<int>(points.size());
  return backend_.Finish();
}

absl::StatusOr<Metrics> MetricsAccumulator::Finish(HostCommunicator& peers) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Totals> all, peers.AllGatherValues(totals_));
  totals_ = {};
  for (const Totals& more : all) AddSums(more.rows, more.sums);
  // The first rank takes in the others' points, a piece at a time.
  constexpr size_t kPiecePoints = 1 << 13;
  const bool is_first = peers.rank() == 0;
  TESSERA_ASSIGN_OR_RETURN(Points unsent, is_first ? Points() : FetchPoints());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<size_t> counts, peers.AllGatherValues(unsent.size()));
  for (size_t first = 0; first < std::ranges::max(counts); first += kPiecePoints) {
    const Points piece = unsent.first(std::min(kPiecePoints, unsent.size()));
    unsent = unsent.subspan(piece.size());
    TESSERA_RETURN_IF_ERROR(peers.Funnel(WireWriter().List(piece).bytes(), [&](std::string_view points) {
      return AddPoints(WireReader(points).List<ScorePoint>());
    }));
  }
  TESSERA_ASSIGN_OR_RETURN(const Metrics own, is_first ? Finish() : Metrics());
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Metrics> metrics, peers.AllGatherValues(own));
  return metrics[0];
}

absl::StatusOr<Metrics> MetricsAccumulator::Finish() {
  Metrics metrics{.rows = totals_.rows};
  const MetricSums& sums = totals_.sums;
  if (sums.weight == 0) return metrics;
  if (label_.outputs() == 1) metrics.rmse = std::sqrt(sums.squared_error / sums.weight) * label_.stddev;
  if (!label_.is_class) return metrics;
  metrics.log_loss = sums.loss / sums.weight;
  metrics.accuracy = sums.correct / sums.weight;
  TESSERA_ASSIGN_OR_RETURN(const Points points, FetchPoints());
  AddAuc(points, metrics);
  return metrics;
}

}  // namespace tessera::engine
