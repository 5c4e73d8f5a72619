#pragma once

#include <array>
#include <optional>

#include "kernels/metric_operands.h"

namespace tessera::engine {

// How well the model did on some training rows before it learned from them. The AUC is coarse, and only for a
// curve.
class RecentMetrics {
 public:
  // Returns the batch's sums.
  MetricSums Add(const BatchTotals& totals) {
    for (size_t i = 0; i < bins_.size(); ++i)
      bins_[i] += static_cast<double>(static_cast<int64_t>(totals.bins[i]));
    const MetricSums sums = totals.Sum();
    sums_ += sums;
    return sums;
  }
  RecentMetrics& operator+=(const RecentMetrics& more) {
    sums_ += more.sums_;
    for (size_t i = 0; i < bins_.size(); ++i) bins_[i] += more.bins_[i];
    return *this;
  }

  double loss_sum() const { return sums_.loss; }
  double weight() const { return sums_.weight; }
  std::optional<double> Auc() const {
    double below = 0;
    double positives = 0;
    double ordered = 0;
    for (size_t i = 0; i < bins_.size(); i += 2) {
      ordered += bins_[i + 1] * (below + bins_[i] / 2);
      below += bins_[i];
      positives += bins_[i + 1];
    }
    return below * positives > 0 ? std::optional(ordered / (below * positives)) : std::nullopt;
  }

 private:
  MetricSums sums_{};
  std::array<double, size_t{2} * BatchTotals::kBins> bins_{};
};

}  // namespace tessera::engine
