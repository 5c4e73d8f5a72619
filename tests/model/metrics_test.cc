#include "engine/model/metrics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/base/random.h"
#include "engine/model/model_spec.h"
#include "engine/model/recent_metrics.h"
#include "tests/support/backends.h"
#include "tests/support/exact_auc.h"

namespace tessera::engine::test {
namespace {

struct Example {
  float label;
  float weight;
  float prediction;
  float loss = 0;
};

class MetricsTest : public BackendTest {
 protected:
  // Positives have a logit that is higher by 1, before `to_score`.
  static std::vector<Scored> Draw(int count, double positive_rate,
                                  const std::function<double(double)>& to_score) {
    Random random(count);
    std::vector<Scored> examples(count);
    for (Scored& example : examples) {
      example.positive = random.Uniform() < positive_rate;
      example.score = static_cast<float>(to_score(random.Normal() + (example.positive ? 1 : 0)));
    }
    return examples;
  }

  // In batches of a size that does not divide the buffer.
  Metrics Measure(std::span<const Example> examples, const LabelSpec& label = {}) {
    constexpr size_t kBatch = 70001;
    MemoryPlan plan(backend().kind());
    MetricBuffers buffers(plan, label);  // NOLINT(misc-const-correctness): the plan fills it in.
    std::array<Mirrored<float>, 4> columns;
    Mirrored<BatchTotals> totals;
    for (Mirrored<float>& column : columns) plan.OnBoth({"examples"}, kBatch, column);
    plan.OnBoth({"totals"}, 1, totals);
    Must(plan.Allocate(backend()));
    MetricsAccumulator accumulator(label, backend(), buffers);
    for (size_t count = 0; (count = std::min(kBatch, examples.size())) > 0;
         examples = examples.subspan(count)) {
      for (int i = 0;
           const auto member : {&Example::label, &Example::weight, &Example::prediction, &Example::loss}) {
        std::ranges::transform(examples.first(count), columns.at(i).host.begin(), member);
        columns.at(i++).Upload(backend(), Stream::kCompute, count);
      }
      const ScoredExamples scored{LossOf(label),
                                  static_cast<int>(count),
                                  columns[0].device.data(),
                                  columns[1].device.data(),
                                  columns[2].device.data(),
                                  columns[3].device.data()};
      accumulator.AddScores(scored);
      backend().Tally(scored, totals.device.data());
      totals.Download(backend(), Stream::kCompute, 1);
      Must(backend().Finish());
      accumulator.AddSums(scored.count, recent_.Add(totals.host[0]));
    }
    return Value(accumulator.Finish());
  }

  double AucError(const std::vector<Scored>& scored) {
    std::vector<Example> examples;
    examples.reserve(scored.size());
    for (const Scored& e : scored)
      examples.push_back(
          {e.positive ? 1.0F : 0.0F, static_cast<float>(e.weight), static_cast<float>(e.score)});
    return std::abs(Measure(examples).auc.value_or(-1) - ExactAuc(scored));
  }

  RecentMetrics recent_;
};

// The back ends share their formulas, so the slower cases run on one.
class CpuMetricsTest : public MetricsTest {};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_P(MetricsTest, SmallCaseByHand) {
  const Metrics metrics = Measure(
      std::to_array<Example>({{1, 2, 0.75F, 1}, {1, 1, 0.25F, 2}, {0, 1, 0.25F, 4}, {0, 0, 0.99F, 9}}));
  EXPECT_EQ(recent_.Auc(), 2.5 / 3);
  EXPECT_EQ(metrics.rows, 4);
  EXPECT_EQ(metrics.auc, 2.5 / 3);
  EXPECT_EQ(metrics.log_loss, 2);
  EXPECT_EQ(metrics.accuracy, 0.75);
  EXPECT_EQ(metrics.rmse, std::sqrt(0.75 / 4));
}

TEST_P(MetricsTest, OneClassHasNoAucAndNumbersOnlyAnRmse) {
  EXPECT_FALSE(Measure(std::array{Example{1, 1, 0.9F, 0.1F}}).auc);
  const Metrics numbers = Measure(std::array{Example{1, 1, 3, 2}}, {.is_class = false, .stddev = 10});
  EXPECT_EQ(numbers.rmse, 20);
  EXPECT_FALSE(numbers.accuracy);
}

TEST_P(MetricsTest, AucOfMoreScoresThanFit) {
  const std::vector<Scored> examples = Draw(270000, 0.3, Sigmoid);
  EXPECT_LT(AucError(examples), 1e-5);
  EXPECT_NEAR(recent_.Auc().value_or(-1), ExactAuc(examples), 1e-3);
}

TEST_P(CpuMetricsTest, AucIsExactWhileDistinctScoresFit) {
  EXPECT_LT(AucError(Draw(600000, 0.3, [](double x) { return std::round(Sigmoid(x) * 65535) / 65535; })),
            1e-12);
}

TEST_P(CpuMetricsTest, AucWithRarePositives) {
  EXPECT_LT(AucError(Draw(600000, 0.001, [](double x) { return Sigmoid(x - 7); })), 1e-4);
}

TEST_P(CpuMetricsTest, AucWithHeavyTiesAmongManyScores) {
  EXPECT_LT(AucError(Draw(600000, 0.4, [](double x) { return Sigmoid(x < 0 ? std::round(x) : x); })), 1e-4);
}

TEST_P(CpuMetricsTest, AucWithScoresInANarrowRange) {
  EXPECT_LT(AucError(Draw(600000, 0.5, [](double x) { return 0.001 + 1e-5 * x; })), 1e-4);
}

TEST_P(CpuMetricsTest, AucWithSortedScoresAndWeights) {
  std::vector<Scored> examples = Draw(600000, 0.5, Sigmoid);
  std::sort(examples.begin(), examples.end(),
            [](const Scored& a, const Scored& b) { return a.score > b.score; });
  for (size_t i = 0; i < examples.size(); ++i) examples[i].weight = static_cast<double>(i % 7);
  EXPECT_LT(AucError(examples), 1e-4);
}

TEST_P(MetricsTest, CurvesFollowRatesThatAreTrueProbabilities) {
  std::vector<Example> examples;
  for (int i = 0; i < 2000; ++i) {
    const float p = (static_cast<float>(i) + 0.5F) / 2000;
    examples.push_back({p, 1, p});
  }
  const Metrics metrics = Measure(examples, {.has_rates = true});
  EXPECT_NEAR(metrics.accuracy.value_or(-1), 0.75, 1e-6);
  for (const auto [x, y] : metrics.calibration) EXPECT_NEAR(y, x, 1e-5);
  // Above a threshold t lie (1 - t)^2 of the negatives and 1 - t^2 of the positives.
  for (const auto [x, y] : metrics.roc) EXPECT_NEAR(y, 1 - std::pow(1 - std::sqrt(x), 2), 1e-4);
  EXPECT_NEAR(metrics.roc[49].x, 0.25, 1e-3);
}

TESSERA_ON_EVERY_BACKEND(MetricsTest);
INSTANTIATE_TEST_SUITE_P(, CpuMetricsTest, testing::Values(DeviceKind::kCpu), BackendTest::Name);

}  // namespace
}  // namespace tessera::engine::test
