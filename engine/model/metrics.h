#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/comm/host_communicator.h"
#include "engine/features/schema.h"
#include "engine/memory/memory_plan.h"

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

// The scores of an evaluation, for its AUC. Other losses need none.
struct MetricBuffers {
  MetricBuffers(MemoryPlan& plan, const LabelSpec& label);
  MetricBuffers(const MetricBuffers&) = delete;
  MetricBuffers& operator=(const MetricBuffers&) = delete;

  Mirrored<ScorePoint> points;
  std::span<ScoreRun> tiles;
  std::span<uint64_t> scratch;
};

// Weighted metrics over any number of examples, in fixed memory. The host sees no single example.
class MetricsAccumulator {
 public:
  // The references must outlive it. Labels and predictions are as the model sees them; the RMSE is in the
  // label's units.
  MetricsAccumulator(const LabelSpec& label, Backend& backend, const MetricBuffers& buffers)
      : label_(label), backend_(backend), buffers_(buffers) {}

  // Each batch goes to both: the first queues on the device, and the second takes what Backend::Tally gave.
  void AddScores(ScoredExamples examples);
  void AddSums(int64_t rows, const MetricSums& sums) {
    totals_.rows += rows;
    totals_.sums += sums;
  }
  // Over the examples of all ranks, each of which calls it.
  absl::StatusOr<Metrics> Finish(HostCommunicator& peers);
  absl::StatusOr<Metrics> Finish();

 private:
  struct Totals {
    int64_t rows = 0;
    MetricSums sums{};
  };

  void Merge();
  // On the host, in order, with each key once.
  absl::StatusOr<std::span<const ScorePoint>> FetchPoints();
  absl::Status AddPoints(std::span<const ScorePoint> points);

  const LabelSpec& label_;
  Backend& backend_;
  const MetricBuffers& buffers_;
  int points_ = 0;
  Totals totals_;
};

}  // namespace tessera::engine
