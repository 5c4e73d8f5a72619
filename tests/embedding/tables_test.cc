// Penalties, decay, clipping, 16-bit rows and shared tables, on every back end, against the reference.
#include <cmath>
#include <random>

#include "engine/runtime/machine.h"
#include "tests/embedding/table_rig.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using Batches = std::vector<std::vector<Lookups>>;

constexpr std::array kRules = {Rule::kSgd, Rule::kAdagrad, Rule::kRowwiseAdagrad, Rule::kAdam, Rule::kFtrl};
constexpr std::array kPlacements = {Placement::kReplicated, Placement::kSplit, Placement::kWhole,
                                    Placement::kPooled};
constexpr std::array kRateFactors = {0.125F, 1.0F, 0.5F, 0.25F};

// A single table, a bag, and a narrower bag.
ModelSpec PlainSpec(int width, Rule rule, bool has_half_rows = false) {
  ModelSpec spec;
  spec.seed = 7;
  spec.embedding_init_range = 0.3F;
  spec.features.tables = {{"single", 23, width, true},
                          {"sum", 40, width, true},
                          {"mean", 9, width % 8 == 0 ? width : width / 2, true}};
  for (TableSpec& table : spec.features.tables) table.seed = HashBytes(table.name);
  spec.features.sparse_features = {{0}, {1}, {2, true}};
  spec.features.single_tables = 1;
  spec.features.has_half_rows = has_half_rows;
  spec.embedding_optimizer = spec.wide_optimizer = {{.kind = rule,
                                                     .rate = 0.0625F,
                                                     .initial_accumulator = 0.1F,
                                                     .epsilon = 1e-2F,
                                                     .beta1 = 0.8F,
                                                     .beta2 = 0.95F,
                                                     .l1 = 0.05F,
                                                     .l2 = 0.5F}};
  if (rule == Rule::kRowwiseAdagrad) spec.wide_optimizer.rule.kind = Rule::kAdagrad;
  return spec;
}

// The limits are such that some rows are clipped and some are not.
ModelSpec WithTerms(ModelSpec spec) {
  UpdateRule& embedding = spec.embedding_optimizer.rule;
  embedding.penalty = 0.7F;
  embedding.weight_decay = 0.9F;
  embedding.clip_norm = std::sqrt(static_cast<float>(spec.features.tables[0].dim));
  spec.wide_optimizer.rule.weight_decay = 2;
  spec.wide_optimizer.rule.clip_norm = 0.04F;
  spec.wide_optimizer.mean_loss = true;
  return spec;
}

// Each table of bags gets further features, which do not lie side by side and pool in both ways.
ModelSpec Shared(ModelSpec spec) {
  spec.features.sparse_features.insert(spec.features.sparse_features.end(), {{1, true}, {2}, {1}});
  spec.features.tables[1].sparse_features = 3;
  spec.features.tables[2].sparse_features = 2;
  return spec;
}

// All numbers are eighths, and bags have 0, 1, 2 or 4 keys, so that sums of gradients are exact.
Batches RandomBatches(const ModelSpec& spec, const std::vector<int>& sizes, bool has_weights = false) {
  std::mt19937 random(1);
  const auto eighths = [&] { return static_cast<float>(random() % 17) / 8 - 1; };
  Batches batches;
  for (const int size : sizes) {
    for (Lookups& example : batches.emplace_back(size)) {
      example.logit_gradient = eighths();
      for (int f = 0; f < spec.features.SparseFeatureCount(); ++f) {
        const TableSpec& table = spec.features.TableOfFeature(f);
        const bool is_single = f < spec.features.single_tables;
        Lookups::Feature& feature = example.sparse_features.emplace_back();
        feature.keys.resize(is_single ? std::min<size_t>(1, random() % 10) : (1U << random() % 4) / 2);
        for (uint64_t& key : feature.keys) {
          key = random() % 4 == 0 ? random() % 3 : random() % (table.is_exact() ? 60 : table.rows);
          feature.weights.push_back(has_weights && !is_single ? eighths() : 1);
        }
        for (int c = 0; c < table.dim; ++c) feature.gradient.push_back(eighths());
      }
    }
  }
  return batches;
}

TrainingStep StepOf(const Batches& batches, size_t index) {
  return {static_cast<int64_t>(index + 1), static_cast<int>(batches[index].size()),
          kRateFactors.at(index % kRateFactors.size())};
}

// Between the halves next to `value`.
double HalfSpacing(double value) {
  return std::ldexp(1, std::ilogb(std::max(std::abs(value), 0x1p-14)) - 10);
}

// After each step the reference goes on from the engine's rows, of which 16-bit ones may be either neighbour
// of its own.
void ExpectLikeReference(const Worker& worker, const ModelSpec& spec, const Batches& batches,
                         const TableRig::Setting& setting = {}) {
  TableRig rig(worker, spec, batches, setting);
  ReferenceTables reference(spec);
  // FTRL's state goes on from the weight as it was before rounding.
  const double spacings = spec.embedding_optimizer.rule.kind == Rule::kFtrl ? 3 : 1;
  double worst = 0;  // As a share of what is allowed. No rank may leave early.
  for (size_t step = 0; step < batches.size(); ++step) {
    const std::vector<std::vector<double>> pooled = rig.Train(batches[step], StepOf(batches, step));
    for (size_t i = 0; i < pooled.size(); ++i) {
      const std::vector<double> expected = reference.Pool(rig.OwnShare(batches[step])[i]);
      for (size_t c = 0; c < expected.size(); ++c) EXPECT_NEAR(pooled[i].at(c), expected[c], 1e-5);
    }
    const Rows before = reference.rows();
    reference.Train(batches[step], StepOf(batches, step));
    const Rows rows = rig.ReadRows();
    ASSERT_EQ(rows.size(), reference.rows().size());
    for (const auto& [name, expected] : reference.rows()) {
      for (size_t c = 0; c < expected.size(); ++c) {
        const bool is_half = spec.features.has_half_rows && c + 1 < expected.size();
        const bool was_rounded = spacings > 1 && before.contains(name);
        const double size = std::max(std::abs(expected[c]), was_rounded ? std::abs(before.at(name)[c]) : 0);
        const double allowed = 2e-6 + (is_half ? spacings * HalfSpacing(size) : 0);
        const double error = std::abs(rows.at(name)[c] - expected[c]) / allowed;
        worst = error <= worst || std::isnan(worst) ? worst : error;
      }
    }
    reference.rows() = rows;
  }
  EXPECT_LE(worst, 1);
}

Rows Trained(const Worker& worker, const ModelSpec& spec, const Batches& batches,
             const TableRig::Setting& setting = {}) {
  TableRig rig(worker, spec, batches, setting);
  EXPECT_TRUE(rig.has_caches() || setting.spill_directory.empty() || worker.hosts.ranks() > 1);
  for (size_t step = 0; step < batches.size(); ++step) rig.Train(batches[step], StepOf(batches, step));
  return rig.ReadRows();
}

void OnWorkers(DeviceKind device, int ranks, absl::FunctionRef<void(const Worker&)> body) {
  pb::Job job;
  job.mutable_machine()->set_device(device == DeviceKind::kCpu ? pb::Machine::CPU : pb::Machine::CUDA);
  job.mutable_machine()->set_ranks(ranks);
  job.mutable_machine()->set_threads(ranks);
  Must(OnRanks(ranks, [&](const Rank& rank) {
    const Machine machine = Value(OpenMachine(rank, job, MachineUse::kRun));
    body({*machine.pool, *machine.backend, rank.peers, machine.nccl ? *machine.nccl : rank.peers});
    return absl::OkStatus();
  }));
}

using TablesTest = BackendTest;

class ShardedTablesTest : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override {
    if (GetParam() == DeviceKind::kCuda) RequireGpus(3);
  }
};

TEST_P(TablesTest, EveryOptimizerWithEveryTermInBothPrecisions) {
  for (const Rule rule : kRules) {
    for (const int width : {1, 8, 131}) {
      for (const bool has_half_rows : {false, true}) {
        SCOPED_TRACE(testing::Message() << "rule " << static_cast<int>(rule) << ", width " << width
                                        << ", half " << has_half_rows);
        const ModelSpec spec = WithTerms(PlainSpec(width, rule, has_half_rows));
        ExpectLikeReference(worker(), spec, RandomBatches(spec, {12, 3, 12}));
      }
    }
  }
}

TEST_P(TablesTest, EachTermAloneAndNoneUnderAChangingRate) {
  for (const Rule rule : kRules) {
    for (float UpdateRule::* const term :
         {&UpdateRule::penalty, &UpdateRule::weight_decay, &UpdateRule::clip_norm, &UpdateRule::l2}) {
      for (OptimizerSpec ModelSpec::* const part :
           {&ModelSpec::embedding_optimizer, &ModelSpec::wide_optimizer}) {
        ModelSpec spec = PlainSpec(3, rule);
        (spec.*part).rule.*term = 0.8F;
        ExpectLikeReference(worker(), spec, RandomBatches(spec, {8, 8, 8}));
      }
    }
  }
}

TEST_P(TablesTest, FtrlWithoutItsPenaltiesFollowsAdagradUnderAChangingRate) {
  std::vector<Rows> results;
  for (const Rule rule : {Rule::kAdagrad, Rule::kFtrl}) {
    ModelSpec spec = WithTerms(PlainSpec(4, rule));
    for (UpdateRule* part : {&spec.embedding_optimizer.rule, &spec.wide_optimizer.rule})
      part->l1 = part->l2 = part->epsilon = 0;
    results.push_back(Trained(worker(), spec, RandomBatches(spec, std::vector(8, 6))));
  }
  for (const auto& [name, row] : results[0]) {
    for (size_t c = 0; c < row.size(); ++c) ASSERT_NEAR(results[1].at(name)[c], row[c], 1e-6);
  }
}

TEST_P(TablesTest, DenseWeightsTakeThePenaltyAndTheDecayButAreNotClipped) {
  constexpr size_t kCount = 37;
  for (const Rule rule : {Rule::kSgd, Rule::kAdagrad, Rule::kAdam, Rule::kFtrl}) {
    OptimizerSpec spec = WithTerms(PlainSpec(1, rule)).embedding_optimizer;
    OptimizerSpec unclipped = spec;
    unclipped.rule.clip_norm = 0;
    spec.rule.clip_norm = 1e-3F;
    MemoryPlan plan(backend().kind());
    Mirrored<float> values;  // Weights, gradients and state.
    plan.OnBoth(kBatchesPurpose, 4 * kCount, values);
    Must(plan.Allocate(backend()));
    std::ranges::fill(values.host, 0.0F);
    for (size_t i = 0; i < kCount; ++i) {
      values.host[i] = std::sin(static_cast<float>(i));
      values.host[kCount + i] = std::cos(static_cast<float>(3 * i));
      InitializeState(spec.rule, values.host[i], &values.host[2 * kCount], static_cast<int64_t>(i), kCount);
    }
    std::vector<double> expected(values.host.data(), &values.host[kCount]);
    const std::vector<double> gradient(&values.host[kCount], &values.host[2 * kCount]);
    values.Upload(backend(), Stream::kCompute, 4 * kCount);
    ReferenceOptimizer reference;
    for (int i = 0; i < 4; ++i) {
      const TrainingStep step{i + 1, 1, kRateFactors.at(i)};
      float* weights = values.device.data();
      backend().UpdateDense(spec.For(step), {weights, weights + 2 * kCount, weights + kCount, kCount});
      reference.Step(unclipped, step, gradient, expected.data());
    }
    values.Download(backend(), Stream::kCompute, kCount);
    Must(backend().Finish());
    for (size_t i = 0; i < kCount; ++i) ASSERT_NEAR(values.host[i], expected[i], 2e-6);
  }
}

// Every row is used in every step, with the same gradient.
Batches SteadyBatches(const ModelSpec& spec, int steps, float gradient) {
  std::vector<Lookups> batch;
  batch.reserve(spec.features.tables[0].rows);
  for (uint64_t key = 0; key < spec.features.tables[0].rows; ++key) {
    batch.push_back({{{{key}, {1}, std::vector(spec.features.tables[0].dim, gradient)}}});
  }
  return Batches(steps, batch);
}

TEST_P(TablesTest, UpdatesFarBelowTheSpacingOfHalvesAddUpAndLargeOnesSaturate) {
  ModelSpec spec = PlainSpec(64, Rule::kSgd, true);
  spec.features.tables.resize(1);
  spec.features.sparse_features.resize(1);
  spec.embedding_init_range = 0;
  spec.embedding_optimizer.rule.rate = 8;  // With the first factor, 1.
  Batches batches = SteadyBatches(spec, 41, -0x1p-17F);
  batches[0] = SteadyBatches(spec, 1, -1)[0];
  // In spacings of 2^-10, the later steps add 10 * (1 + 0.5 + 0.25 + 0.125) / 16.
  double sum = 0;
  double squares = 0;
  const Rows rows = Trained(worker(), spec, batches);
  for (const auto& [name, row] : rows) {
    for (int c = 0; c < 64; ++c) {
      sum += (row[c] - 1) * 0x1p10;
      squares += std::pow((row[c] - 1) * 0x1p10, 2);
    }
  }
  const double count = 64 * static_cast<double>(rows.size());
  EXPECT_NEAR(sum / count, 1.171875, 0.1);
  // That of independent draws, at each step and for each weight.
  EXPECT_NEAR(squares / count - std::pow(sum / count, 2), 1.12, 0.2);
  EXPECT_NE(rows.at({0, 0}), rows.at({0, 1}));
  EXPECT_EQ(Trained(worker(), spec, SteadyBatches(spec, 2, 1e20F)).at({0, 5})[9], -65504);
}

TEST_P(TablesTest, SharedRowsGetOneUpdateOfTheSummedGradient) {
  for (const Rule rule : kRules) {
    for (const bool has_weights : {false, true}) {
      SCOPED_TRACE(testing::Message() << "rule " << static_cast<int>(rule) << ", weights " << has_weights);
      const ModelSpec spec = Shared(PlainSpec(has_weights ? 8 : 5, rule));
      ExpectLikeReference(worker(), spec, RandomBatches(spec, {200, 1, 20}, has_weights),
                          {.has_weights = has_weights});
    }
  }
}

TEST_P(ShardedTablesTest, TermsApplyOnceInEveryPlacementToSharedAndHalfRows) {
  OnWorkers(GetParam(), 3, [](const Worker& worker) {
    size_t turn = 0;
    for (const Placement placement : kPlacements) {
      for (const bool is_shared : {false, true}) {
        for (const bool has_weights : {false, true}) {
          SCOPED_TRACE(testing::Message() << "turn " << turn);
          ModelSpec spec = WithTerms(PlainSpec(5, kRules.at(turn % kRules.size()), turn % 3 == 1));
          if (is_shared) spec = Shared(spec);
          ExpectLikeReference(worker, spec, RandomBatches(spec, {40, 2, 20}, has_weights),
                              {placement, "", has_weights});
          ++turn;
        }
      }
    }
  });
}

// In the first order, odd widths push the others off the borders of quads. In the second, those lie on them,
// and without wide weights so do the replies of other ranks.
TEST_P(ShardedTablesTest, MixedWidthsWithEveryOptimizerRepeatTheirBits) {
  size_t turn = 0;
  for (const std::vector<int>& widths :
       {std::vector{1, 100, 3, 128, 17, 1000}, {1000, 8, 16, 32, 64, 100, 128, 4}}) {
    for (const Rule rule : kRules) {
      SCOPED_TRACE(testing::Message() << "turn " << ++turn);
      ModelSpec spec = PlainSpec(1, rule, turn % 4 == 0);
      spec.features.tables.clear();
      spec.features.sparse_features.clear();
      for (const int width : widths) {
        spec.features.sparse_features.push_back(
            {static_cast<int>(spec.features.tables.size()), width == 128});
        spec.features.tables.push_back({std::to_string(width), 60, width, turn % 3 != 0});
      }
      spec.features.single_tables = 3;
      if (turn % 2 == 0) spec = WithTerms(spec);
      const Batches batches = RandomBatches(spec, {35, 3}, turn % 5 == 0);
      const TableRig::Setting setting{kPlacements.at(turn % kPlacements.size()), "", turn % 5 == 0};
      for (const int ranks : {1, 3}) {
        OnWorkers(GetParam(), ranks, [&](const Worker& worker) {
          ExpectLikeReference(worker, spec, batches, setting);
          if (turn % 3 == 1) {
            EXPECT_EQ(Trained(worker, spec, batches, setting), Trained(worker, spec, batches, setting));
          }
        });
      }
    }
  }
}

// On a GPU these rows are padded, and they are packed in the tiers below.
TEST_P(TablesTest, PaddedRowsKeepTheirBitsInTiers) {
  const Scratch scratch;
  for (const Rule rule : kRules) {
    ModelSpec spec = PlainSpec(32, rule, rule == Rule::kAdagrad);
    spec.features.tables[0].rows = spec.features.tables[1].rows = 400;
    const Batches batches = RandomBatches(spec, std::vector(60, 2));
    EXPECT_EQ(Trained(worker(), spec, batches, {.spill_directory = scratch.Path("spill")}),
              Trained(worker(), spec, batches));
  }
}

// SGD's products are exact here, so only the rounding to 16 bits could differ.
TEST_P(ShardedTablesTest, RoundingOwesNothingToRanksTiersOrTheBackEnd) {
  const Scratch scratch;
  for (const bool is_exact : {false, true}) {
    ModelSpec spec = Shared(PlainSpec(3, Rule::kSgd, true));
    spec.embedding_optimizer.rule.rate = 0x1p-9F;
    spec.features.tables[0].rows = 2000;
    spec.features.tables[1].rows = 400;
    spec.features.tables[1].admit_count = is_exact ? 1 : 0;
    const Batches batches = RandomBatches(spec, std::vector(40, 2));
    Rows expected;
    OnWorkers(DeviceKind::kCpu, 1, [&](const Worker& worker) {
      ExpectLikeReference(worker, spec, batches);
      expected = Trained(worker, spec, batches);
    });
    for (const int ranks : {1, 3}) {
      OnWorkers(GetParam(), ranks, [&](const Worker& worker) {
        for (const Placement placement : std::span(kPlacements).first(ranks == 1 ? 1 : kPlacements.size())) {
          EXPECT_EQ(Trained(worker, spec, batches, {placement}), expected);
          EXPECT_EQ(Trained(worker, spec, batches, {placement, scratch.Path("spill")}), expected);
        }
      });
    }
  }
}

TESSERA_ON_EVERY_BACKEND(TablesTest);
TESSERA_ON_EVERY_BACKEND(ShardedTablesTest);

}  // namespace
}  // namespace tessera::engine::test
