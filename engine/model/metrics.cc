#include "engine/model/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engine/base/wire.h"
#include "hwy/contrib/sort/vqsort.h"

namespace tessera::engine {

void ScoreSketch::Add(double score, double weight) {
  if (weight == 0) return;
  if (size_ == points_.size() && Sorted().size() > points_.size() / 2) {
    // Any two neighbours then weigh more than this together, so at most half of the points are left, and one.
    MergeNeighbours(4 * total_weight_ / static_cast<double>(points_.size()));
  }
  points_[size_++] = {weight, score};
  total_weight_ += weight;
}

std::span<const ScoreSketch::Point> ScoreSketch::Sorted() {
  static_assert(std::endian::native == std::endian::little);
  hwy::Sorter()(reinterpret_cast<hwy::uint128_t*>(points_.data()), size_, hwy::SortAscending());
  MergeNeighbours(0);
  return points_.first(size_);
}

// Merges equal scores, and others while they weigh at most `most_weight` together.
void ScoreSketch::MergeNeighbours(double most_weight) {
  size_t kept = 0;
  for (const Point point : points_.first(size_)) {
    Point* last = kept > 0 ? &points_[kept - 1] : nullptr;
    if (last != nullptr && (last->score == point.score || last->weight + point.weight <= most_weight)) {
      last->weight += point.weight;
      last->score += (point.score - last->score) * point.weight / last->weight;
    } else {
      points_[kept++] = point;
    }
  }
  size_ = kept;
}

MetricsAccumulator::MetricsAccumulator(const LabelSpec& label, std::span<ScoreSketch::Point> points)
    : is_class_(label.is_class),
      has_many_classes_(label.outputs() > 1),
      label_stddev_(label.stddev),
      positives_(points.first(points.size() / 2)),
      negatives_(points.subspan(points.size() / 2)) {}

void MetricsAccumulator::Add(float label, float weight, float prediction, float loss) {
  const double error = static_cast<double>(prediction) - label;
  ++sums_.rows;
  sums_.weight += weight;
  sums_.loss += static_cast<double>(weight) * loss;
  sums_.squared_error += weight * error * error;
  if (has_many_classes_ && prediction == label) sums_.correct += weight;
  if (!is_class_ || has_many_classes_) return;
  if ((prediction > 0.5F) == (label != 0)) sums_.correct += weight;
  (label != 0 ? positives_ : negatives_).Add(prediction, weight);
}

absl::StatusOr<Metrics> MetricsAccumulator::Finish(HostCommunicator& peers) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Sums> all, peers.AllGatherValues(sums_));
  sums_ = {};
  for (const Sums& more : all) {
    sums_ = {sums_.rows + more.rows, sums_.weight + more.weight, sums_.loss + more.loss,
             sums_.correct + more.correct, sums_.squared_error + more.squared_error};
  }
  // The first rank's sketches take in the others', a piece at a time.
  constexpr size_t kPiecePoints = 1 << 13;
  for (ScoreSketch* sketch : {&positives_, &negatives_}) {
    auto unsent = peers.rank() == 0 ? std::span<const ScoreSketch::Point>() : sketch->Sorted();
    for (size_t first = 0; peers.ranks() > 1 && first < kPoints / 2; first += kPiecePoints) {
      const auto piece = unsent.first(std::min(kPiecePoints, unsent.size()));
      unsent = unsent.subspan(piece.size());
      TESSERA_RETURN_IF_ERROR(peers.Funnel(WireWriter().List(piece).bytes(), [&](std::string_view points) {
        for (const auto [weight, score] : WireReader(points).List<ScoreSketch::Point>())
          sketch->Add(score, weight);
        return absl::OkStatus();
      }));
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<Metrics> metrics, peers.AllGatherValues(Finish()));
  return metrics[0];
}

// Takes the scores from the highest to the lowest.
void MetricsAccumulator::TraceCurves(Metrics& metrics) {
  struct Group {
    double weight = 0;
    double positive = 0;
    double score = 0;
  };
  std::array<Group, std::tuple_size_v<decltype(metrics.calibration)>> groups;
  std::array classes = {negatives_.Sorted(), positives_.Sorted()};
  const std::array totals = {negatives_.total_weight(), positives_.total_weight()};
  std::array<double, 2> seen{};
  size_t traced = 0;
  while (!classes[0].empty() || !classes[1].empty()) {
    double score = -HUGE_VAL;
    for (const auto points : classes) score = points.empty() ? score : std::max(score, points.back().score);
    const double share = (seen[0] + seen[1]) / (totals[0] + totals[1]);
    Group& group = groups.at(std::min(groups.size() - 1, static_cast<size_t>(share * groups.size())));
    for (size_t label = 0; label < classes.size(); ++label) {
      if (classes[label].empty() || classes[label].back().score != score) continue;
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

Metrics MetricsAccumulator::Finish() {
  Metrics metrics{.rows = sums_.rows};
  if (sums_.weight == 0) return metrics;
  if (!has_many_classes_) metrics.rmse = std::sqrt(sums_.squared_error / sums_.weight) * label_stddev_;
  if (!is_class_) return metrics;
  metrics.log_loss = sums_.loss / sums_.weight;
  metrics.accuracy = sums_.correct / sums_.weight;
  const double pairs = positives_.total_weight() * negatives_.total_weight();
  if (pairs == 0) return metrics;

  const std::span<const ScoreSketch::Point> negatives = negatives_.Sorted();
  auto negative = negatives.begin();
  double below = 0;
  double ordered = 0;
  for (const ScoreSketch::Point& positive : positives_.Sorted()) {
    for (; negative != negatives.end() && negative->score < positive.score; ++negative) {
      below += negative->weight;
    }
    const bool tied = negative != negatives.end() && negative->score == positive.score;
    ordered += positive.weight * (below + (tied ? negative->weight / 2 : 0));
  }
  metrics.auc = ordered / pairs;
  TraceCurves(metrics);
  return metrics;
}

}  // namespace tessera::engine
