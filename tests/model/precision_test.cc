// The precisions that users run, with the real ReLU, against the reference; and divergence behind that ReLU.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "kernels/cuda_plugin.h"
#include "tests/cli/cli_fixture.h"
#include "tests/model/model_checks.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

struct Setting {
  Precision precision;
  int rows;
};

class CudaPrecisionTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it.
    if (GetParam().rows > 10000 && std::getenv("TESSERA_REAL_GPU") == nullptr)
      GTEST_SKIP() << "it needs TESSERA_REAL_GPU";
    if (RequireGpus(1)) gpu_ = Value(CreateCudaBackend(0, GetParam().precision));
  }

  LoneRank lone_;
  ThreadPool pool_{1};
  std::unique_ptr<Backend> gpu_;
};

double Distance(const std::vector<double>& a, const std::vector<double>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
  return std::sqrt(squares);
}

// All rows of a table count as one tensor.
Weights ByTensor(const Weights& weights) {
  Weights tensors;
  for (const auto& [name, values] : weights) {
    std::vector<double>& tensor = tensors[name.substr(0, name.rfind(' '))];
    tensor.insert(tensor.end(), values.begin(), values.end());
  }
  return tensors;
}

// Each step starts from the engine's own weights, so errors do not add up. Its examples keep clear of the
// kinks, where rounding may rightly switch a unit off. The last one weighs as much as all others, and so
// cannot get lost.
TEST_P(CudaPrecisionTest, EachStepIsTheReferences) {
  const auto [precision, rows] = GetParam();
  const double rounding = precision == Precision::kBf16 ? 0x1p-8 : 0x1p-10;
  ModelSpec spec = Spec(8, Rule::kSgd);
  spec.hidden = {40, 9};
  spec.negative_slope = kRelu;
  spec.is_bf16 = precision == Precision::kBf16;
  spec.embedding_optimizer = spec.wide_optimizer =
      spec.dense_optimizer = {{.kind = Rule::kSgd, .rate = 0.1F}, true};
  const std::vector<Example> candidates = RandomBatches(spec, {2000})[0];
  const Example longest{{{0}, {0}, {0, 0, 0, 0}, {0, 0, 0, 0}}};
  ModelRig rig(lone_.WorkerOn(pool_, *gpu_), spec, {std::vector(rows, longest)});

  for (int step = 0; step < 2; ++step) {
    const Weights start = rig.ReadAllWeights();
    ReferenceModel reference(spec, start);
    std::vector<Example> clear;
    std::ranges::copy_if(candidates, std::back_inserter(clear),
                         [&](const Example& each) { return reference.DistanceToKinks(each) > 3 * rounding; });
    ASSERT_GT(clear.size(), 200U);
    std::vector<Example> batch(rows);
    for (int i = 0; i < rows; ++i) batch[i] = clear[(step * 100 + i) % clear.size()];
    batch.back().weight = static_cast<float>(rows);

    const std::vector<ModelRig::Result> results = rig.Train(batch);
    for (int i = 0; i < rows; i += 1 + rows / 500)
      ASSERT_NEAR(results[i].prediction, reference.Predict(batch[i]), rounding) << "example " << i;
    reference.Train(batch);
    const Weights got = ByTensor(rig.ReadAllWeights());
    const Weights before = ByTensor(start);
    for (const auto& [name, expected] : ByTensor(reference.weights())) {
      EXPECT_LE(Distance(got.at(name), expected), 4 * rounding * Distance(before.at(name), expected) + 1e-6)
          << name << ", step " << step;
    }
  }
}

std::vector<Setting> Settings() {
  std::vector<Setting> settings;
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    for (const int rows : {1, 300, 4097, 8193, 131072}) settings.push_back({precision, rows});
  }
  return settings;
}

INSTANTIATE_TEST_SUITE_P(, CudaPrecisionTest, testing::ValuesIn(Settings()), [](const auto& info) {
  return absl::StrCat(NameOf(info.param.precision), "With", info.param.rows, "Rows");
});

using DivergenceTest = BackendTest;

TEST_P(DivergenceTest, ANanInTheLayersInputReachesTheLoss) {
  ModelSpec spec = Spec(3);
  spec.wide = false;
  spec.negative_slope = kRelu;
  spec.features.tables[1].dim = 1;
  for (TableSpec& table : spec.features.tables) table.wide = false;
  const Batches batches = RandomBatches(spec, {300});
  std::vector<Example> spoilt = batches[0];
  spoilt[101].numbers[1] = NAN;
  ModelRig rig(worker(), spec, batches);
  EXPECT_TRUE(std::isnan(rig.Score(spoilt)[101].prediction));
  EXPECT_TRUE(std::isfinite(rig.Score(batches[0])[101].prediction));
  rig.Train(spoilt);
  EXPECT_TRUE(std::isnan(rig.Train(batches[0])[0].loss));
}

TESSERA_ON_EVERY_BACKEND(DivergenceTest);

using CudaDivergenceTest = CliTest;

// Some of these make every sum of a layer overflow while all weights are finite. No save finds them out.
TEST_F(CudaDivergenceTest, AJobSaysSoWhereverTheCpuDoes) {
  if (!RequireGpus(1)) return;
  scratch_.Write("f.csv", MixedTable(1000, 1));
  for (const char* flags :
       {"1e8", "1e12", "1e15 --precision bf16", "1e20 --label color --loss softmax", "1e30 --model-type dlrm",
        "1e30 --hidden 64", "1e38 --hidden 64", "1e25 --hidden 64 --optimizer adam"}) {
    for (const char* device : {"cpu", "cuda"}) {
      ExpectFailure(absl::StrCat("train --train-files f.csv --label y --holdout 0 --checkpoint-steps 0 "
                                 "--model-type deep --hidden 64,64,64 "
                                 "--train-batch-size 100 --optimizer sgd --device ",
                                 device, " --learning-rate ", flags),
                    1, {"training diverged"});
    }
  }
}

}  // namespace
}  // namespace tessera::engine::test
