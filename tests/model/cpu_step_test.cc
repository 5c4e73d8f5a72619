// The ways in which a CPU trains large batches: by distinct rows, and in tiles.
#include "hwy/targets.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/model/model_checks.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

// Single keys, which mostly repeat. The last table has over 512 distinct rows in a batch of 1,100.
ModelSpec RepeatingSpec(int width, Rule rule, int outputs) {
  ModelSpec spec = Spec(width, rule);
  spec.hidden = {outputs, 5};
  spec.features.tables[2].rows = 3;
  spec.features.tables[3] = {"many", 900, 3, true};
  spec.features.single_tables = 4;
  return spec;
}

struct Machine {
  explicit Machine(int threads) : pool(threads) {}
  Worker worker() { return lone.WorkerOn(pool, *backend); }

  ThreadPool pool;
  std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  LoneRank lone;
};

Weights Train(const ModelSpec& spec, const Batches& batches, int threads, const std::string& spill = "") {
  Machine machine(threads);
  ModelRig rig(machine.worker(), spec, batches, {}, {spill});
  for (const std::vector<Example>& batch : batches) rig.Train(batch);
  return rig.ReadWeights();
}

// Nothing but its rounding shows which way a step took.
TEST(CpuStepTest, OnlyLargeBatchesGoByRows) {
  Machine machine(1);
  const ModelSpec spec = RepeatingSpec(21, Rule::kSgd, 11);
  for (const std::vector<Example>& batch : RandomBatches(spec, {20, 600})) {
    ModelRig rig(machine.worker(), spec, {batch});
    const std::vector<ModelRig::Result> scored = rig.Score(batch);
    EXPECT_EQ(
        std::ranges::equal(scored, rig.Train(batch), {}, &ModelRig::Result::loss, &ModelRig::Result::loss),
        batch.size() == 20);
  }
}

TEST(CpuStepTest, EveryInstructionSetTrainsByRowsAsTheReferenceDoes) {
  Machine machine(2);
  const ModelSpec spec = RepeatingSpec(21, Rule::kAdagrad, 72);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    ExpectLikeReference(machine.worker(), spec, RandomBatches(spec, {1100, 30, 5}));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuStepTest, RowsTakeAnyOptimizerDropoutAndMissingParts) {
  Machine machine(2);
  for (const Rule rule : {Rule::kSgd, Rule::kRowwiseAdagrad, Rule::kAdam, Rule::kFtrl}) {
    ModelSpec spec = RepeatingSpec(32, rule, 11);
    spec.dropout = rule == Rule::kSgd ? 0.25F : 0;
    spec.features.numbers = rule == Rule::kAdam ? 0 : 9;
    spec.wide = rule != Rule::kRowwiseAdagrad;
    spec.features.tables[1].dim = spec.wide ? 0 : 1;
    for (TableSpec& table : spec.features.tables) table.wide = spec.wide;
    Batches batches = RandomBatches(spec, {530, 300, 5});
    for (Example& example : batches[1]) example.bags[0].clear();
    ExpectLikeReference(machine.worker(), spec, batches);
  }
}

TEST(CpuStepTest, RowsOfManyTablesAddUp) {
  ModelSpec spec = RepeatingSpec(16, Rule::kSgd, 8);
  spec.features.tables.resize(spec.features.single_tables = 70, spec.features.tables[2]);
  ExpectLikeReference(Machine(2).worker(), spec, RandomBatches(spec, {200, 200, 5}));
}

TEST(CpuStepTest, HalfRowsRoundAsWhenTheyArePooled) {
  ModelSpec spec = RepeatingSpec(32, Rule::kAdagrad, 11);
  spec.features.has_half_rows = true;
  const Batches batches = RandomBatches(spec, {1100});
  const Weights by_rows = Train(spec, batches, 2);
  spec.features.single_tables = 3;  // A bag keeps the step from going by rows.
  int unlike = 0;
  for (const auto& [name, expected] : Train(spec, batches, 2)) {
    for (size_t i = 0; i < expected.size(); ++i)
      unlike += std::abs(by_rows.at(name).at(i) - expected[i]) > 2e-5 ? 1 : 0;
  }
  EXPECT_LE(unlike, 5) << "only a value beside a rounding border may differ";
}

TEST(CpuStepTest, EveryKindOfModelTrainsInTilesAsTheReferenceDoes) {
  Machine machine(2);
  std::vector specs = InteractingSpecs(3);
  specs.emplace_back("blends", BlendedSpec(3));
  specs.emplace_back("classes", WithClasses(Spec(3), 3));
  for (auto& [name, spec] : specs) {
    SCOPED_TRACE(name);
    spec.dropout = 0.25F;
    ExpectLikeReference(machine.worker(), spec, RandomBatches(spec, {515, 5}));
  }
}

TEST(CpuStepTest, NeitherThreadsNorTiersChangeABit) {
  ModelSpec spec = RepeatingSpec(32, Rule::kAdagrad, 200);
  spec.features.tables[3].rows = 100'000;
  const Batches batches = RandomBatches(spec, {1100, 1100, 90, 700});
  const Weights alone = Train(spec, batches, 1);
  EXPECT_TRUE(Train(spec, batches, 5) == alone);
  EXPECT_TRUE(Train(spec, batches, 3, Scratch().Path("spill")) == alone);
}

}  // namespace
}  // namespace tessera::engine::test
