#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/comm/host_communicator.h"
#include "engine/features/schema.h"

namespace tessera::engine {

struct Metrics {
  int64_t rows = 0;
  int64_t bad_rows = 0;
  // For classes only. The AUC also needs the logistic loss, and both classes.
  std::optional<double> auc;
  std::optional<double> log_loss;
  std::optional<double> accuracy;
  std::optional<double> rmse;

  // With the AUC. The true positive rate by the false one, up to (1, 1); and the share of positives by the
  // mean prediction, in groups of equal weight, where a group that a tie has emptied has an x of -1.
  struct Point {
    float x = -1;
    float y = 0;
  };
  std::array<Point, 100> roc;
  std::array<Point, 20> calibration;
};

// The distribution of one class's scores, in fixed memory.
//
// It is exact until half of its points hold distinct scores. Beyond that, neighbouring scores are merged into
// points of about 4 / capacity of the weight. Unlike a histogram's bins, they follow the scores, however
// narrow their range, and a heavily tied score keeps its exact value.
class ScoreSketch {
 public:
  // Neither is negative, so points are in the order of the 128-bit numbers that their bits make.
  struct alignas(16) Point {
    double weight;
    double score;
  };

  explicit ScoreSketch(std::span<Point> points) : points_(points) {}

  void Add(double score, double weight);
  // In ascending order, each score once.
  std::span<const Point> Sorted();
  double total_weight() const { return total_weight_; }

 private:
  void MergeNeighbours(double most_weight);

  std::span<Point> points_;
  size_t size_ = 0;
  double total_weight_ = 0;
};

// Weighted metrics over any number of examples.
class MetricsAccumulator {
 public:
  static constexpr size_t kPoints = 1 << 18;

  // `points` has kPoints. Labels and predictions are as the model sees them; the RMSE is in the label's
  // units.
  MetricsAccumulator(const LabelSpec& label, std::span<ScoreSketch::Point> points);

  void Add(float label, float weight, float prediction, float loss);
  // Over the examples of all ranks, each of which calls it.
  absl::StatusOr<Metrics> Finish(HostCommunicator& peers);
  Metrics Finish();

 private:
  struct Sums {
    int64_t rows = 0;
    double weight = 0;
    double loss = 0;
    double correct = 0;
    double squared_error = 0;
  };

  void TraceCurves(Metrics& metrics);

  bool is_class_;
  bool has_many_classes_;
  double label_stddev_;
  ScoreSketch positives_;
  ScoreSketch negatives_;
  Sums sums_;
};

}  // namespace tessera::engine
