// The step on several ranks, on every back end, against the reference.
#include "engine/runtime/machine.h"
#include "tests/model/model_checks.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

constexpr std::array kPlacements = {Placement::kReplicated, Placement::kSplit, Placement::kWhole,
                                    Placement::kPooled};

class ShardedModelTest : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override {
    if (GetParam() == DeviceKind::kCuda) RequireGpus(4);
  }

  static void OnWorkers(int ranks, absl::FunctionRef<void(const Worker&)> body) {
    pb::Job job;
    job.set_precision(pb::Job::FP32);
    job.mutable_machine()->set_device(GetParam() == DeviceKind::kCpu ? pb::Machine::CPU : pb::Machine::CUDA);
    job.mutable_machine()->set_ranks(ranks);
    job.mutable_machine()->set_threads(2 * ranks);
    Must(OnRanks(ranks, [&](const Rank& rank) {
      const Machine machine = Value(OpenMachine(rank, job, MachineUse::kRun));
      body({*machine.pool, *machine.backend, rank.peers, machine.nccl ? *machine.nccl : rank.peers});
      return absl::OkStatus();
    }));
  }

  // Table t is placed as number `first` + t * `step` of the placements.
  static std::vector<TablePlacement> Place(const ModelSpec& spec, int ranks, int first, int step) {
    std::vector<TablePlacement> placements(spec.features.tables.size());
    for (int t = 0; t < std::ssize(placements); ++t)
      placements[t] = {kPlacements.at((first + t * step) % kPlacements.size()), (t + 1) % ranks};
    return placements;
  }

  static void ExpectInEveryPlacement(int ranks, const ModelSpec& spec, const Batches& batches) {
    OnWorkers(ranks, [&](const Worker& worker) {
      for (int first = 0; first < std::ssize(kPlacements); ++first) {
        SCOPED_TRACE(testing::Message() << ranks << " ranks, placement " << first);
        ExpectLikeReference(worker, spec, batches, Place(spec, ranks, first, 0));
      }
    });
  }
};

TEST_P(ShardedModelTest, EveryOptimizerAndWidthInMixedPlacements) {
  OnWorkers(3, [](const Worker& worker) {
    int first = 0;
    for (const Rule rule : {Rule::kSgd, Rule::kAdagrad, Rule::kRowwiseAdagrad, Rule::kAdam, Rule::kFtrl}) {
      for (const int width : {1, 17, 131}) {
        SCOPED_TRACE(testing::Message() << "rule " << static_cast<int>(rule) << ", width " << width);
        const ModelSpec spec = Spec(width, rule);
        ExpectLikeReference(worker, spec, RandomBatches(spec, {50, 50, 50}), Place(spec, 3, first++, 1));
      }
    }
  });
}

TEST_P(ShardedModelTest, SumAndMeanBagsSpanRanks) {
  for (const int ranks : {2, 4}) ExpectInEveryPlacement(ranks, Spec(8), RandomBatches(Spec(8), {40, 41, 40}));
}

TEST_P(ShardedModelTest, WeightedBagsInEveryPlacement) {
  const ModelSpec spec = Spec(5);
  Batches batches = RandomBatches(spec, {40, 2, 41, 40});
  for (Example& example : batches[2]) example.bags[3].assign(9, 4);
  batches = WithKeyWeights(spec, batches);
  ExpectInEveryPlacement(3, spec, batches);
  OnWorkers(2, [&](const Worker& worker) {
    for (int first = 0; first < std::ssize(kPlacements); ++first)
      ExpectLikeReference(worker, spec, batches, Place(spec, 2, first, 1));
  });
}

TEST_P(ShardedModelTest, WeightedBagsInTiersAndExactTables) {
  const Scratch scratch;
  OnWorkers(2, [&](const Worker& worker) {
    for (const Placement placement : {Placement::kSplit, Placement::kWhole, Placement::kPooled}) {
      ExpectWeightsWorkInTiers(worker, placement, scratch.Path("spill"));
    }
    ExpectWeightsWorkInExactTables(worker);
  });
}

TEST_P(ShardedModelTest, SumsAndProductsOfEmbeddings) {
  ExpectInEveryPlacement(3, BlendedSpec(5), RandomBatches(BlendedSpec(5), {20, 2, 20}));
}

TEST_P(ShardedModelTest, EveryInteractionWithDropoutClippingAndSoftmax) {
  OnWorkers(3, [](const Worker& worker) {
    for (auto [name, spec] : InteractingSpecs(4)) {
      SCOPED_TRACE(name);
      spec.dropout = 0.25F;
      spec.dense_optimizer.rule.clip_norm = 2;
      for (const ModelSpec& each : {spec, WithClasses(spec, 3)}) {
        ExpectLikeReference(worker, each, RandomBatches(each, {20, 2, 20, 20}), Place(each, 3, 0, 1));
      }
    }
  });
}

TEST_P(ShardedModelTest, CrossLayersLargeEnoughForSeveralAllReduces) {
  const ModelSpec spec = InteractingSpecs(55)[1].second;
  OnWorkers(2, [&](const Worker& worker) {
    ExpectLikeReference(worker, spec, RandomBatches(spec, {6, 1, 6}), Place(spec, 2, 0, 1));
  });
}

TEST_P(ShardedModelTest, BatchesSmallerThanTheRanks) {
  ExpectInEveryPlacement(4, Spec(3, Rule::kSgd), RandomBatches(Spec(3), {9, 1, 3, 2, 1}));
}

TEST_P(ShardedModelTest, TablesOfOneThreeAnd4091Rows) {
  ModelSpec spec = Spec(2, Rule::kAdam);
  spec.features.tables = {{"one", 1, 2, true},
                          {"three", 3, 2, true},
                          {"prime", 4091, 2, true},
                          {"bag of one", 1, 2, true, true},
                          {"bag of three", 3, 2, true}};
  spec.features.single_tables = 3;
  ExpectInEveryPlacement(4, spec, RandomBatches(spec, {30, 30, 30}));
}

TEST_P(ShardedModelTest, WideAloneAndDeepAlone) {
  for (const bool wide : {true, false}) {
    ModelSpec spec = Spec(16);
    spec.wide = wide;
    spec.deep = !wide;
    for (TableSpec& table : spec.features.tables)
      table = {table.name, table.rows, wide ? 0 : 16, wide, table.mean};
    ExpectInEveryPlacement(3, spec, RandomBatches(spec, {20, 20, 20}));
  }
}

// A reply without a wide weight ends where one of a wide weight alone starts.
TEST_P(ShardedModelTest, AWideTableFollowsADeepOne) {
  ModelSpec spec = Spec(4);
  spec.features.tables = {{"deep", 1, 4, false}, {"wide", 1, 0, true}};
  ExpectInEveryPlacement(2, spec, RandomBatches(spec, {1, 1, 1, 1, 1}));
}

// Rounding to 8 bits moves a prediction by up to a few thousandths. A CPU sends floats.
TEST_P(ShardedModelTest, EmbeddingsTravelInBf16) {
  ModelSpec spec = Spec(5, Rule::kSgd);
  spec.deep = false;
  spec.is_bf16 = true;
  spec.wide_optimizer.rule.rate = 3;
  for (TableSpec& table : spec.features.tables) table.dim = 0;
  const Batches batches = RandomBatches(spec, {41, 41, 41});
  OnWorkers(3, [&](const Worker& worker) {
    for (int first = 1; first < std::ssize(kPlacements); ++first) {
      ModelRig rig(worker, spec, batches, Place(spec, 3, first, 0));
      ReferenceModel reference(spec, rig.ReadAllWeights());
      double worst = 0;
      for (const std::vector<Example>& batch : batches) {
        const std::vector<ModelRig::Result> results = rig.Train(batch);
        for (size_t i = 0; i < batch.size(); ++i)
          worst = std::max(worst, std::abs(results[i].prediction - reference.Predict(batch[i])));
        reference.Train(batch);
      }
      EXPECT_LT(worst, 3e-3);
      EXPECT_EQ(worst > 3e-5, GetParam() == DeviceKind::kCuda);
    }
  });
}

TEST_P(ShardedModelTest, LayersLargeEnoughForSeveralAllReduces) {
  ModelSpec spec = Spec(3);
  spec.hidden = {180, 190, 5};
  OnWorkers(3, [&](const Worker& worker) {
    ExpectLikeReference(worker, spec, RandomBatches(spec, {8, 2, 8}), Place(spec, 3, 1, 0));
  });
}

TEST_P(ShardedModelTest, OneIdFillsABatchAndNoIdFillsTheNext) {
  const ModelSpec spec = Spec(5, Rule::kRowwiseAdagrad);
  Batches batches = RandomBatches(spec, {400, 20, 20});
  for (Example& example : batches[0]) example.bags = {{4}, {4}, {4, 4}, std::vector<uint64_t>(12, 4)};
  for (Example& example : batches[1]) example.bags.assign(4, {});
  ExpectInEveryPlacement(3, spec, batches);
}

// Far more than twice its share, so that it serves in rounds, which cut tables in the middle. The same rows
// are wanted by several ranks, and a whole table lies between the split ones.
TEST_P(ShardedModelTest, AllKeysBelongToOneRank) {
  ModelSpec spec = Spec(4, Rule::kAdam);
  spec.features.tables = {
      {"a", 800, 4, true}, {"b", 800, 9, true}, {"c", 50, 2, true, true}, {"d", 2000, 4, true, true}};
  const std::vector<TablePlacement> placements = {
      {Placement::kSplit, 1}, {Placement::kSplit, 1}, {Placement::kWhole, 2}, {Placement::kSplit, 1}};
  Batches batches = RandomBatches(spec, {60, 60, 60, 60});
  for (const int batch : {0, 2, 3}) {
    for (Example& example : batches[batch]) {
      for (std::vector<uint64_t>& bag : example.bags) {
        for (uint64_t& key : bag) key -= key % 4;
      }
    }
  }
  for (const int whole_on : {1, 2}) {
    std::vector<TablePlacement> moved = placements;
    moved[2].owner = whole_on;
    OnWorkers(4, [&](const Worker& worker) { ExpectLikeReference(worker, spec, batches, moved); });
  }
  batches = WithKeyWeights(spec, batches);
  OnWorkers(4, [&](const Worker& worker) { ExpectLikeReference(worker, spec, batches, placements); });
}

TESSERA_ON_EVERY_BACKEND(ShardedModelTest);

}  // namespace
}  // namespace tessera::engine::test
