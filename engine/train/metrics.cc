#include "engine/train/metrics.h"

#include <algorithm>
#include <cmath>

namespace tessera {

void ScoreSketch::Add(float score, float weight) {
  if (weight == 0) return;
  if (size_ == points_.size() && Sorted().size() > points_.size() / 2) {
    // Any two neighbours then weigh more than this together, so at most half of the points are left, and one.
    MergeNeighbours(4 * total_weight_ / static_cast<double>(points_.size()));
  }
  points_[size_++] = {score, weight};
  total_weight_ += weight;
}

std::span<const ScoreSketch::Point> ScoreSketch::Sorted() {
  std::sort(points_.data(), points_.data() + size_,
            [](const Point& a, const Point& b) { return a.score < b.score; });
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
      label_stddev_(label.stddev),
      positives_(points.first(points.size() / 2)),
      negatives_(points.subspan(points.size() / 2)) {}

void MetricsAccumulator::Add(float label, float weight, float prediction, float loss) {
  const double error = static_cast<double>(prediction) - label;
  ++rows_;
  weight_ += weight;
  loss_ += static_cast<double>(weight) * loss;
  squared_error_ += weight * error * error;
  if (!is_class_) return;
  if ((prediction > 0.5F) == (label != 0)) correct_ += weight;
  (label != 0 ? positives_ : negatives_).Add(prediction, weight);
}

Metrics MetricsAccumulator::Finish() {
  Metrics metrics{.rows = rows_};
  if (weight_ == 0) return metrics;
  metrics.rmse = std::sqrt(squared_error_ / weight_) * label_stddev_;
  if (!is_class_) return metrics;
  metrics.log_loss = loss_ / weight_;
  metrics.accuracy = correct_ / weight_;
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
  return metrics;
}

}  // namespace tessera
