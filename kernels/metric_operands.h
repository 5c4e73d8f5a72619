// Operands of the operations that reduce examples to metrics, and the formulas that both back ends share.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/formulas/loss.h"

namespace tessera {

// What the loss left of some examples.
struct ScoredExamples {
  LossKind kind = LossKind::kLogistic;
  int count = 0;
  const float* labels = nullptr;  // For the logistic loss, the share of the weight that is positive.
  const float* weights = nullptr;
  const float* predictions = nullptr;
  const float* losses = nullptr;
  // Finite predictions are held within these.
  float least_prediction = -HUGE_VALF;
  float most_prediction = HUGE_VALF;
};

// Of weighted examples. All zeros stand for none.
struct MetricSums {
  double weight;
  double loss;
  double correct;
  double squared_error;
  double not_finite;  // How many predictions.

  TESSERA_HOST_DEVICE void operator+=(const MetricSums& more) {
    weight += more.weight;
    loss += more.loss;
    correct += more.correct;
    squared_error += more.squared_error;
    not_finite += more.not_finite;
  }
};

// What a batch adds up to. Its size does not depend on the batch's.
struct BatchTotals {
  static constexpr int kPieces = 32;
  static constexpr int kBins = 256;
  static constexpr float kUnitsPerWeight = 1 << 24;

  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array is host-only.
  MetricSums pieces[kPieces];
  // For the logistic loss: the weight of negatives and of positives, by prediction. They are integers so that
  // threads may add in any order.
  uint64_t bins[2 * kBins];
  // NOLINTEND(modernize-avoid-c-arrays)

  MetricSums Sum() const {
    MetricSums sum{};
    for (const MetricSums& piece : pieces) sum += piece;
    return sum;
  }
};

// Adds an example to `sums`, and calls add_to_bin(index, units).
template <typename AddToBin>
TESSERA_HOST_DEVICE void TallyExample(const ScoredExamples& op, int example, MetricSums& sums,
                                      const AddToBin& add_to_bin) {
  const float label = op.labels[example];
  const double weight = op.weights[example];
  float prediction = op.predictions[example];
  sums.weight += weight;
  sums.loss += weight * op.losses[example];
  if (!(fabsf(prediction) < HUGE_VALF)) {
    sums.not_finite += 1;
    return;
  }
  prediction = prediction < op.least_prediction  ? op.least_prediction
               : prediction > op.most_prediction ? op.most_prediction
                                                 : prediction;
  const double error = static_cast<double>(prediction) - label;
  sums.squared_error += weight * error * error;
  if (op.kind == LossKind::kSoftmax) sums.correct += prediction == label ? weight : 0;
  if (op.kind != LossKind::kLogistic) return;
  sums.correct += weight * (prediction > 0.5F ? label : 1 - label);
  // The root spreads out the small predictions that rare positives bring.
  const auto place = static_cast<int>(sqrtf(prediction) * BatchTotals::kBins);
  const int bin = place < BatchTotals::kBins ? place : BatchTotals::kBins - 1;
  const double units = (weight < 0x1p20 ? weight : 0x1p20) * BatchTotals::kUnitsPerWeight;
  add_to_bin(2 * bin, static_cast<int64_t>(units * (1 - label)));
  add_to_bin(2 * bin + 1, static_cast<int64_t>(units * label));
}

// The weight that one class has at or near a score. Points are in the order of the 128-bit numbers that their
// bits make: the negatives, the positives and the empty ones.
struct alignas(16) ScorePoint {
  static constexpr uint64_t kPositive = 1U << 30;  // No float up to 1 has this bit.
  static constexpr uint64_t kEmpty = 1U << 31;

  double weight;
  uint64_t key;

  TESSERA_HOST_DEVICE static ScorePoint Of(int label, float score, double weight) {
    uint32_t bits = 0;
    memcpy(&bits, &score, sizeof(bits));
    return {weight, weight > 0 ? label * kPositive + bits % kPositive : kEmpty};
  }
  TESSERA_HOST_DEVICE int label() const { return static_cast<int>(key / kPositive); }
  TESSERA_HOST_DEVICE float score() const {
    const auto bits = static_cast<uint32_t>(key % kPositive);
    float score = 0;
    memcpy(&score, &bits, sizeof(score));
    return score;
  }
};

// Writes a point for each example, or with `has_rates` one for each of its classes.
struct ScoreListing {
  ScoredExamples examples;
  bool has_rates = false;
  ScorePoint* points = nullptr;

  TESSERA_HOST_DEVICE void List(int example) const {
    const float label = examples.labels[example];
    const double weight = examples.weights[example];
    const float score = examples.predictions[example];
    if (has_rates) {
      points[2 * example] = ScorePoint::Of(0, score, weight * (1 - label));
      points[2 * example + 1] = ScorePoint::Of(1, score, weight * label);
    } else {
      points[example] = ScorePoint::Of(label != 0 ? 1 : 0, score, weight);
    }
  }
};

// What is left of a run of points.
struct ScoreRun {
  double negative_weight;
  double positive_weight;
  int count;
};

// Merges sorted points that have one key, and neighbours of one class while they weigh at most that class's
// weight in `most` together. The others move to the front, and empty ones fill the rest.
TESSERA_HOST_DEVICE ScoreRun MergeNeighbours(ScorePoint* points, int count, ScoreRun most) {
  ScoreRun run{};
  int next = 0;
  while (next < count && points[next].key != ScorePoint::kEmpty) {
    const ScorePoint first = points[next];
    const double most_weight = first.label() == 0 ? most.negative_weight : most.positive_weight;
    double weight = first.weight;
    double moment = 0;
    for (++next; next < count && points[next].label() == first.label() &&
                 (points[next].key == first.key || weight + points[next].weight <= most_weight);
         ++next) {
      weight += points[next].weight;
      moment += points[next].weight * (points[next].score() - first.score());
    }
    points[run.count++] =
        ScorePoint::Of(first.label(), static_cast<float>(first.score() + moment / weight), weight);
    (first.label() == 0 ? run.negative_weight : run.positive_weight) += weight;
  }
  for (int i = run.count; i < next; ++i) points[i] = {0, ScorePoint::kEmpty};
  return run;
}

// Sorts points and merges them, so that at most kMostLeft come before the empty ones.
//
// Nothing is lost up to kExact distinct points. Beyond that, neighbouring scores become points of about
// 4 / kExact of their class's weight. Unlike a histogram's bins, they follow the scores, however narrow their
// range, and a heavily tied score keeps its exact value.
struct ScoreMerge {
  static constexpr int kCapacity = 1 << 18;
  static constexpr int kExact = kCapacity / 2;
  // Each is merged by one thread, so a point may remain on both sides of a border.
  static constexpr int kTilePoints = 256;
  static constexpr int kTiles = kCapacity / kTilePoints;
  static constexpr int kMostLeft = kExact + kTiles + 2;

  ScorePoint* points = nullptr;
  int count = 0;
  ScoreRun* tiles = nullptr;  // [kTiles]

  TESSERA_HOST_DEVICE int tile_count() const { return CeilDiv(count, kTilePoints); }
  TESSERA_HOST_DEVICE ScoreRun MergeTile(int tile, ScoreRun most) const {
    const int rest = count - tile * kTilePoints;
    return MergeNeighbours(points + tile * kTilePoints, rest < kTilePoints ? rest : kTilePoints, most);
  }
  // Once `tiles` has what merging the ties left. Any two neighbours will then weigh more than this together.
  TESSERA_HOST_DEVICE ScoreRun MostWeights() const {
    ScoreRun all{};
    for (int i = 0; i < tile_count(); ++i) {
      all = {all.negative_weight + tiles[i].negative_weight, all.positive_weight + tiles[i].positive_weight,
             all.count + tiles[i].count};
    }
    const double share = all.count > kMostLeft ? 4.0 / kExact : 0;
    return {share * all.negative_weight, share * all.positive_weight, all.count};
  }
};

}  // namespace tessera
