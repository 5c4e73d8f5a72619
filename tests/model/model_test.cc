// The whole step, on every back end, against the reference and against finite differences.
#include <algorithm>
#include <array>
#include <cmath>

#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/model/model_checks.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

constexpr std::array kWidths = {1, 2, 3, 17, 128, 512, 1025};

void ExpectAllCorrect(const Worker& worker, const ModelSpec& spec, const Batches& batches) {
  ExpectLikeReference(worker, spec, batches);
  ExpectGradientsAreSlopes(worker, spec, batches[0]);
}

void ExpectRuleAtEveryWidth(const Worker& worker, Rule rule) {
  for (const int width : kWidths) {
    SCOPED_TRACE(testing::Message() << "width " << width);
    const ModelSpec spec = Spec(width, rule);
    ExpectLikeReference(worker, spec, RandomBatches(spec, {100, 1, 100, 100}));
  }
}

using ModelTest = BackendTest;

TEST_P(ModelTest, SumsAndProductsOfEmbeddings) {
  for (const int width : {1, 16, 37}) {
    ExpectAllCorrect(worker(), BlendedSpec(width), RandomBatches(BlendedSpec(width), {40, 1, 40, 40}));
  }
}

TEST_P(ModelTest, Sgd) { ExpectRuleAtEveryWidth(worker(), Rule::kSgd); }
TEST_P(ModelTest, Adagrad) { ExpectRuleAtEveryWidth(worker(), Rule::kAdagrad); }
TEST_P(ModelTest, RowwiseAdagrad) { ExpectRuleAtEveryWidth(worker(), Rule::kRowwiseAdagrad); }
TEST_P(ModelTest, Adam) { ExpectRuleAtEveryWidth(worker(), Rule::kAdam); }
TEST_P(ModelTest, Ftrl) { ExpectRuleAtEveryWidth(worker(), Rule::kFtrl); }

TEST_P(ModelTest, GradientsAreSlopesAtEveryWidthAndBatchSize) {
  for (const int width : kWidths) {
    for (const int size : {1, 100}) {
      SCOPED_TRACE(testing::Message() << "width " << width << ", batch " << size);
      ExpectGradientsAreSlopes(worker(), Spec(width), RandomBatches(Spec(width), {size})[0]);
    }
  }
}

// The CPU has loops of their own for these.
TEST_P(ModelTest, AllTablesOfOneUsualWidth) {
  for (const int width : {8, 16, 32}) {
    for (const Rule rule : {Rule::kSgd, Rule::kAdagrad, Rule::kRowwiseAdagrad, Rule::kAdam, Rule::kFtrl}) {
      ModelSpec spec = Spec(width, rule);
      for (TableSpec& table : spec.features.tables) table.dim = width;
      ExpectLikeReference(worker(), spec, RandomBatches(spec, {30, 30, 30}));
    }
  }
}

TEST_P(ModelTest, EachPartHasItsOwnOptimizer) {
  ModelSpec spec = Spec(3, Rule::kRowwiseAdagrad);
  spec.wide_optimizer = Spec(3, Rule::kFtrl).wide_optimizer;
  spec.dense_optimizer = Spec(3, Rule::kAdam).dense_optimizer;
  ExpectLikeReference(worker(), spec, RandomBatches(spec, {30, 30, 30, 30}));
}

TEST_P(ModelTest, BatchesOfOne) {
  ExpectAllCorrect(worker(), Spec(17), RandomBatches(Spec(17), {1, 1, 1, 1, 1}));
}

TEST_P(ModelTest, EmptyBagsFirstLastAndEverywhere) {
  for (const auto& [first, last] : {std::pair{0, 2}, std::pair{38, 40}, std::pair{0, 40}}) {
    for (const int single_tables : {0, 2}) {
      SCOPED_TRACE(testing::Message()
                   << "examples " << first << " to " << last << ", single tables " << single_tables);
      ModelSpec spec = Spec(3);
      spec.features.single_tables = single_tables;
      Batches batches = RandomBatches(spec, {40, 40, 40, 40});
      for (const int batch : {0, 2, 3}) {
        for (int i = first; i < last; ++i) batches[batch][i].bags.assign(4, {});
      }
      ExpectAllCorrect(worker(), spec, batches);
    }
  }
}

TEST_P(ModelTest, OneIdFillsAWholeBatch) {
  for (const auto& [width, size] : {std::pair{17, 100}, std::pair{2, 2100}, std::pair{200, 70}}) {
    SCOPED_TRACE(testing::Message() << "width " << width << ", batch " << size);
    const ModelSpec spec = Spec(width, Rule::kRowwiseAdagrad);
    Batches batches = RandomBatches(spec, {size, size, 5});
    for (const int batch : {0, 1}) {
      for (Example& example : batches[batch]) example.bags = {{4}, {4}, {4, 4}, {4, 4, 4}};
    }
    ExpectLikeReference(worker(), spec, batches);
    if (size <= 100) ExpectGradientsAreSlopes(worker(), spec, batches[0]);
  }
}

// Long enough for the third level of a GPU's partial sums.
TEST_P(ModelTest, OneIdFillsVeryLongBags) {
  const ModelSpec spec = Spec(3);
  Batches batches = RandomBatches(spec, {300, 5});
  for (Example& example : batches[0]) example.bags[3].assign(256, 2);
  ExpectLikeReference(worker(), spec, batches);
}

TEST_P(ModelTest, WeightedBagsAtEveryKindOfWidth) {
  for (const ModelSpec& spec :
       {Spec(1), Spec(17, Rule::kRowwiseAdagrad), Spec(200, Rule::kAdam), BlendedSpec(5)}) {
    ExpectAllCorrect(worker(), spec, WithKeyWeights(spec, RandomBatches(spec, {40, 1, 40, 40})));
  }
  for (const int width : {0, 16}) {
    ModelSpec spec = Spec(width);
    spec.deep = width > 0;
    for (TableSpec& table : spec.features.tables) table.dim = width;
    ExpectAllCorrect(worker(), spec, WithKeyWeights(spec, RandomBatches(spec, {40, 40})));
  }
}

// Long enough for the second level of a GPU's partial sums.
TEST_P(ModelTest, WeightedBagsOfOneId) {
  const ModelSpec spec = Spec(3);
  Batches batches = RandomBatches(spec, {60, 5});
  for (Example& example : batches[0]) example.bags[3].assign(50, 2);
  ExpectAllCorrect(worker(), spec, WithKeyWeights(spec, batches));
}

TEST_P(ModelTest, WeightedBagsInTiers) {
  ExpectWeightsWorkInTiers(worker(), Placement::kWhole, Scratch().Path("spill"));
}

TEST_P(ModelTest, WeightedBagsInExactTables) { ExpectWeightsWorkInExactTables(worker()); }

TEST_P(ModelTest, WeightsOfOneDoNotChangeABit) {
  const ModelSpec spec = Spec(17);
  Batches batches = RandomBatches(spec, {50, 50});
  const auto train = [&] {
    ModelRig rig(worker(), spec, batches);
    for (const std::vector<Example>& batch : batches) rig.Train(batch);
    return rig.ReadWeights();
  };
  const Weights without = train();
  batches[0][0].key_weights[2].assign(batches[0][0].bags[2].size(), 1);
  EXPECT_TRUE(train() == without);
}

TEST_P(ModelTest, EveryModelLossAndActivation) {
  for (int variant = 0; variant < 12; ++variant) {
    SCOPED_TRACE(testing::Message() << "variant " << variant);
    ModelSpec spec = Spec(2);
    spec.wide = variant % 3 != 0;
    spec.deep = variant % 3 != 1;
    spec.features.label.is_class = variant / 3 % 2 == 0;
    spec.features.label.extrapolates = true;
    spec.negative_slope = variant % 2 == 0 ? kRelu : 0.2F;
    spec.features.numbers = variant < 6 ? 9 : 0;
    spec.features.tables[1].dim = 1;
    for (TableSpec& table : spec.features.tables) {
      table.wide = spec.wide;
      table.dim *= spec.deep ? 1 : 0;
    }
    ExpectAllCorrect(worker(), spec, RandomBatches(spec, {20, 20, 20}));
  }
}

TEST_P(ModelTest, NumbersAlone) {
  ModelSpec spec = Spec(1);
  spec.features = {.numbers = 20};
  ExpectAllCorrect(worker(), spec, RandomBatches(spec, {20, 20, 20}));
}

// Large enough for several blocks, passes and shares in every product.
TEST_P(ModelTest, LargeLayersAndBatches) {
  ModelSpec spec = Spec(8, Rule::kSgd);
  spec.hidden = {300, 40};
  ExpectLikeReference(worker(), spec, RandomBatches(spec, {1100, 7}));
}

TEST_P(ModelTest, OnlyTrainingCreatesRowsAndOnlyTheBatchsChange) {
  const ModelSpec spec = Spec(2, Rule::kAdam);
  const auto batch_with = [](uint64_t key) {
    return std::vector<Example>{{{{key}, {}, {}, {}}, {1, 2, 3}, 1}};
  };
  ModelRig rig(worker(), spec, {batch_with(0)});
  rig.Train(batch_with(1));
  const Weights before = rig.ReadWeights();
  rig.Train(batch_with(2));
  rig.Score(batch_with(3));
  const Weights after = rig.ReadWeights();
  EXPECT_EQ(after.size(), before.size() + 2);
  EXPECT_TRUE(after.contains(EmbeddingName(0, 2)));
  EXPECT_EQ(after.at(EmbeddingName(0, 1)), before.at(EmbeddingName(0, 1)));
  EXPECT_EQ(after.at(WideName(0, 1)), before.at(WideName(0, 1)));
}

TEST_P(ModelTest, FtrlSetsWeakWeightsToExactlyZero) {
  ModelSpec spec = Spec(2, Rule::kFtrl);
  spec.wide_optimizer.rule.l1 = 3;
  ModelRig rig(worker(), spec, {std::vector<Example>(21)});
  std::vector<Example> batch(21, {{{1}, {}, {}, {}}, {0, 0, 0}, 1});
  batch[0].bags[0] = {2};
  rig.Train(batch);
  EXPECT_GT(rig.ReadWeights().at(WideName(0, 1))[0], 0);
  EXPECT_EQ(rig.ReadWeights().at(WideName(0, 2))[0], 0);
}

TESSERA_ON_EVERY_BACKEND(ModelTest);

TEST(CpuModelTest, EveryInstructionSetAgreesWithTheReference) {
  ThreadPool pool(2);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const Rule rule : {Rule::kRowwiseAdagrad, Rule::kFtrl}) {
      ModelSpec spec = Spec(147, rule);
      spec.hidden = {50, 17};
      ExpectLikeReference(LoneRank().WorkerOn(pool, *CreateCpuBackend(pool)), spec,
                          RandomBatches(spec, {61, 8, 9, 10, 11}));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuModelTest, ThreadsDoNotChangeABit) {
  ModelSpec spec = Spec(40);
  spec.hidden = {200, 33};
  const Batches batches = RandomBatches(spec, {1500, 90});
  const auto train_on = [&](int threads) {
    ThreadPool pool(threads);
    const auto backend = CreateCpuBackend(pool);
    LoneRank lone;
    ModelRig rig(lone.WorkerOn(pool, *backend), spec, batches);
    for (const std::vector<Example>& batch : batches) rig.Train(batch);
    return rig.ReadWeights();
  };
  EXPECT_TRUE(train_on(1) == train_on(5));
}

}  // namespace
}  // namespace tessera::engine::test
