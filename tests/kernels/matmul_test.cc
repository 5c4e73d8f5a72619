// The CPU's matrix kernels, against sums in double precision and against each other.
#include "kernels/cpu/matmul.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "hwy/targets.h"
#include "kernels/cpu/operations.h"

namespace tessera::cpu {
namespace {

// Exactly as large as its shape, so that a sanitizer sees any overrun.
class RandomMatrix {
 public:
  RandomMatrix(std::mt19937& random, int rows, int columns, double nonzero = 1)
      : rows_(rows), columns_(columns), values_(static_cast<size_t>(rows) * columns) {
    for (float& value : values_) {
      if (std::bernoulli_distribution(nonzero)(random))
        value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
  }

  Matrix<float> view() { return {values_.data(), rows_, columns_, columns_}; }
  const std::vector<float>& values() const { return values_; }

 private:
  int rows_;
  int columns_;
  std::vector<float> values_;
};

void ExpectRight(const Product& p) {
  for (int i = 0; i < p.c.rows; ++i) {
    for (int j = 0; j < p.c.columns; ++j) {
      double sum = p.bias == nullptr ? 0 : p.bias[j];
      for (int k = 0; k < p.depth(); ++k) {
        sum += double{p.a_transposed ? p.a.Row(k)[i] : p.a.Row(i)[k]} *
               (p.b_transposed ? p.b.Row(j)[k] : p.b.Row(k)[j]);
      }
      if ((p.gate.data == nullptr ? sum : p.gate.Row(i)[j]) <= 0) sum *= p.slope;
      ASSERT_NEAR(p.c.Row(i)[j], sum, 2e-4) << "row " << i << ", column " << j;
    }
  }
}

class MatmulTest : public testing::TestWithParam<int64_t> {
 protected:
  MatmulTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~MatmulTest() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(InstructionSets, MatmulTest, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

TEST_P(MatmulTest, SkippingZerosChangesNoValue) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 36; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const bool a_transposed = trial % 3 == 1;
    const bool b_transposed = trial % 3 == 2;
    const int rows = a_transposed ? kColumnMultiple * up_to(14) : up_to(20);
    const int columns = kColumnMultiple * up_to(trial % 2 == 0 ? 4 : a_transposed ? 26 : 45);
    const int depth = a_transposed ? up_to(700) : kColumnMultiple * up_to(90);
    RandomMatrix a(random, a_transposed ? depth : rows, a_transposed ? rows : depth, trial % 4 / 3.0);
    RandomMatrix b(random, b_transposed ? columns : depth, b_transposed ? depth : columns, 0.5);
    RandomMatrix bias(random, 1, columns);
    RandomMatrix gate(random, rows, columns, 0.7);
    const auto result_of = [&](void (*multiply)(const Product&)) {
      RandomMatrix c(random, rows, columns);
      const Product product{a.view(),
                            a_transposed,
                            b.view(),
                            b_transposed,
                            c.view(),
                            trial % 3 == 0 ? bias.view().data : nullptr,
                            a_transposed ? kNoActivation : 0.25F,
                            b_transposed ? gate.view() : Matrix<float>()};
      multiply(product);
      if (multiply == Multiply) ExpectRight(product);
      return c.values();
    };
    const std::vector<float> dense = result_of(Multiply);
    EXPECT_EQ(result_of(MultiplySkippingZerosOfA), dense);
    if (a_transposed) {
      EXPECT_EQ(result_of(MultiplySkippingZerosOfB), dense);
    }
  }
}

TEST_P(MatmulTest, ANanIsNotSkipped) {
  std::mt19937 random(1);
  RandomMatrix a(random, 1, 72, 0);
  RandomMatrix b(random, 72, 64);
  RandomMatrix c(random, 1, 64);
  a.view().data[70] = NAN;
  MultiplySkippingZerosOfA({.a = a.view(), .b = b.view(), .c = c.view(), .slope = kRelu});
  for (const float value : c.values()) EXPECT_TRUE(std::isnan(value));
}

// Each shape exceeds some limit of a kernel's blocks, and each pair of densities picks other kernels.
TEST_P(MatmulTest, LayersAreCutIntoBlocksThatEachKernelTakes) {
  ThreadPool pool(3);
  std::mt19937 random(2);
  std::vector<float> scratch(kWeightGradientScratchFloats);
  for (const auto [examples, inputs, outputs] :
       {std::array{1100, 72, 24}, {9, 776, 424}, {70, 8, 200}, {3, 5000, 8}, {5, 8, 1000}}) {
    for (const auto [in_input, in_gradient] : {std::array{1.0, 1.0}, {0.05, 1.0}, {1.0, 0.05}}) {
      SCOPED_TRACE(testing::Message() << examples << " examples, " << in_input << ", " << in_gradient);
      RandomMatrix input(random, examples, inputs, in_input);
      RandomMatrix gradient(random, examples, outputs, in_gradient);
      RandomMatrix weights(random, inputs, outputs);
      RandomMatrix bias(random, 1, outputs);
      RandomMatrix output(random, examples, outputs);
      RandomMatrix by_input(random, examples, inputs);
      RandomMatrix by_weights(random, inputs, outputs);
      Forward(pool, {input.view(), weights.view(), bias.view().data, kRelu, output.view()});
      ExpectRight({input.view(), false, weights.view(), false, output.view(), bias.view().data, kRelu});
      InputGradient(pool, {gradient.view(), weights.view(), input.view(), kRelu, by_input.view()});
      ExpectRight(
          {gradient.view(), false, weights.view(), true, by_input.view(), nullptr, kRelu, input.view()});
      WeightGradient(pool,
                     {input.view(), gradient.view(), by_weights.view(), bias.view().data, scratch.data()});
      ExpectRight({input.view(), true, gradient.view(), false, by_weights.view()});
      const std::vector<float> ones(examples, 1);
      ExpectRight({{ones.data(), 1, examples, examples}, false, gradient.view(), false, bias.view()});
    }
  }
}

}  // namespace
}  // namespace tessera::cpu
