#include "tests/model/model_checks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

namespace tessera::engine::test {
namespace {

void UseRule(Rule kind, ModelSpec& spec) {
  const OptimizerSpec optimizer{{.kind = kind,
                                 .rate = kind == Rule::kAdam ? 0.003F : 0.02F,
                                 .initial_accumulator = 0.1F,
                                 .epsilon = 1e-4F,
                                 .beta1 = 0.8F,
                                 .beta2 = 0.95F,
                                 .l1 = 0.05F,
                                 .l2 = 0.5F},
                                kind == Rule::kSgd};
  spec.embedding_optimizer = spec.wide_optimizer = spec.dense_optimizer = optimizer;
  if (kind == Rule::kRowwiseAdagrad) {
    spec.wide_optimizer.rule.kind = spec.dense_optimizer.rule.kind = Rule::kAdagrad;
  }
  spec.wide_optimizer.rule.rate *= 3;
  spec.dense_optimizer.rule.rate /= 2;
}

void ExpectResults(const ReferenceModel& reference, const std::vector<Example>& batch,
                   const std::vector<ModelRig::Result>& results, Use use = Use::kScoring) {
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::optional<int> place = use == Use::kTraining ? std::optional<int>(i) : std::nullopt;
    const double loss = reference.Loss(batch[i], place);
    ASSERT_NEAR(results[i].prediction, reference.Predict(batch[i], place), 3e-5) << "example " << i;
    ASSERT_NEAR(results[i].loss, loss, 1e-4 * (1 + loss)) << "example " << i;
  }
}

void ExpectLikeReference(ModelRig& rig, const ModelSpec& spec, const Batches& batches) {
  ReferenceModel reference(spec, rig.ReadAllWeights());
  for (size_t step = 0; step + 1 < batches.size(); ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step + 1);
    ExpectResults(reference, batches[step], rig.Train(batches[step]), Use::kTraining);
    reference.Train(batches[step]);
  }
  ExpectResults(reference, batches.back(), rig.Score(batches.back()));
  const Weights weights = rig.ReadAllWeights();
  ASSERT_EQ(weights.size(), reference.weights().size());
  for (const auto& [name, expected] : reference.weights()) {
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(weights.at(name)[i], expected[i], 2e-5) << name << "[" << i << "]";
    }
  }
}

}  // namespace

ModelSpec Spec(int width, Rule rule) {
  ModelSpec spec;
  spec.hidden = {11, 5};
  spec.negative_slope = 0.1F;
  spec.seed = 7;
  spec.embedding_init_range = 0.3F;
  spec.initial_bias = -0.4F;
  spec.features.tables = {{"single", 37, width, true},
                          {"cross", 5, 0, true},
                          {"sum", 300, width, true},
                          {"mean", 9, (width + 1) / 2, true, true}};
  for (TableSpec& table : spec.features.tables) table.seed = HashBytes(table.name);
  spec.features.single_tables = 2;
  spec.features.numbers = 3;
  UseRule(rule, spec);
  return spec;
}

ModelSpec BlendedSpec(int width) {
  ModelSpec spec = Spec(width);
  spec.features.tables = {{"a0", 7, width, true},        {"a1", 5, width, true},      {"a2", 9, width, true},
                          {"plain", 11, 3, true},        {"b0", 6, 2, true},          {"b1", 40, 2, true},
                          {"c0", 30, width, true, true}, {"c1", 8, width, true, true}};
  spec.features.blends = {{0, 3, true}, {4, 2, false}, {6, 2, true}};
  spec.features.single_tables = 6;
  return spec;
}

std::vector<std::pair<std::string, ModelSpec>> InteractingSpecs(int width) {
  std::vector<std::pair<std::string, ModelSpec>> specs;
  const auto add = [&](const char* name, pb::Model::Type type, int numbers = 3) -> pb::Model& {
    ModelSpec& spec = specs.emplace_back(name, Spec(width)).second;
    spec.architecture.set_type(type);
    spec.features.numbers = numbers;
    const int eighths = 1 + width / 8;  // Wider embeddings start smaller, so that their products stay alike.
    spec.embedding_init_range /= std::sqrt(static_cast<float>(eighths));
    spec.wide = type == pb::Model::DEEPFM;
    if (type != pb::Model::DCN) spec.features.tables[3].dim = width;
    if (!spec.wide) spec.features.tables[1].dim = width;
    for (TableSpec& table : spec.features.tables) table.wide = spec.wide;
    return spec.architecture;
  };
  add("DeepFM", pb::Model::DEEPFM);
  add("DCN", pb::Model::DCN).set_cross_layers(3);
  pb::Model& stacked = add("DCN, stacked, of low rank and with bottom layers", pb::Model::DCN);
  stacked.add_bottom_hidden(6);
  stacked.set_cross_layers(2);
  stacked.set_cross_rank(3);
  stacked.set_cross_structure(pb::Model::STACKED);
  add("DLRM", pb::Model::DLRM).add_bottom_hidden(9);
  add("DLRM without numbers", pb::Model::DLRM, 0);
  return specs;
}

ModelSpec WithClasses(ModelSpec spec, int classes) {
  spec.features.label.classes.resize(classes);
  for (TableSpec& table : spec.features.tables) {
    table.dim = (spec.deep ? table.dim : 0) + spec.class_columns();
    table.wide = false;
  }
  return spec;
}

Batches RandomBatches(const ModelSpec& spec, const std::vector<int>& sizes) {
  std::mt19937 random(1);
  Batches batches;
  for (const int size : sizes) {
    for (Example& example : batches.emplace_back(size)) {
      for (const TableSpec& table : spec.features.tables) {
        const bool is_single = std::ssize(example.bags) < spec.features.single_tables;
        std::vector<uint64_t>& bag =
            example.bags.emplace_back(is_single ? std::min<size_t>(1, random() % 10) : random() % 5);
        for (uint64_t& key : bag) key = random() % 8 == 0 ? table.rows - 1 : random() % table.rows;
      }
      for (int i = 0; i < spec.features.numbers; ++i) {
        example.numbers.push_back(static_cast<float>(random() % 400) / 100 - 2);
      }
      example.label = static_cast<float>(random() % std::max(2, spec.outputs()));
      example.weight = static_cast<float>(1 + random() % 4) / 2;
    }
  }
  return batches;
}

Batches WithKeyWeights(const ModelSpec& spec, Batches batches) {
  std::mt19937 random(2);
  for (std::vector<Example>& batch : batches) {
    for (Example& example : batch) {
      for (size_t t = spec.features.single_tables; t < example.bags.size(); ++t) {
        for (float& weight : example.key_weights[t] = std::vector<float>(example.bags[t].size())) {
          weight = static_cast<float>(random() % 21) / 5 - 2;
        }
      }
    }
  }
  return batches;
}

void ExpectLikeReference(const Worker& worker, const ModelSpec& spec, const Batches& batches,
                         const std::vector<TablePlacement>& placements) {
  ModelRig rig(worker, spec, batches, placements);
  ExpectLikeReference(rig, spec, batches);
}

void ExpectGradientsAreSlopes(const Worker& worker, ModelSpec spec, const std::vector<Example>& batch) {
  spec.embedding_optimizer = spec.wide_optimizer = spec.dense_optimizer = {{.kind = Rule::kSgd, .rate = 1}};
  ModelRig rig(worker, spec, {batch});
  ReferenceModel reference(spec, rig.ReadAllWeights());
  rig.Train(batch);
  const auto loss_at = [&](double& weight, double value) {
    const double original = std::exchange(weight, value);
    double loss = 0;
    for (int place = 0; const Example& example : batch)
      loss += example.weight * reference.Loss(example, place++);
    weight = original;
    return loss;
  };
  const Weights trained = rig.ReadWeights();
  const size_t row_stride = 1 + trained.size() / 12;
  size_t rows_seen = 0;
  double steepest = 0;
  for (const auto& [name, after] : trained) {
    if (name.find('/') == std::string::npos && rows_seen++ % row_stride != 0) continue;
    for (const size_t i : {after.size() / 3, after.size() - 1}) {
      constexpr double kNudge = 1e-7;
      double& weight = reference.weights().at(name)[i];
      const double slope =
          (loss_at(weight, weight + kNudge) - loss_at(weight, weight - kNudge)) / (2 * kNudge);
      EXPECT_NEAR(weight - after[i], slope, 2e-5 * (1 + std::abs(slope))) << name << "[" << i << "]";
      steepest = std::max(steepest, std::abs(slope));
    }
  }
  EXPECT_GT(steepest, 0.01);
}

void ExpectWeightsWorkInTiers(const Worker& worker, Placement placement, const std::string& directory) {
  ModelSpec spec = Spec(3);
  spec.features.tables[2].rows = spec.features.tables[3].rows = 400;
  const Batches batches = WithKeyWeights(spec, RandomBatches(spec, std::vector(40, 3)));
  ModelRig rig(worker, spec, batches, std::vector(4, TablePlacement{placement}), {directory});
  EXPECT_TRUE(rig.has_caches() || worker.hosts.rank() > 0);
  ExpectLikeReference(rig, spec, batches);
}

void ExpectWeightsWorkInExactTables(const Worker& worker) {
  ModelSpec spec = Spec(3);
  for (const int t : {2, 3}) {
    spec.features.tables[t].rows = 120;
    spec.features.tables[t].admit_count = 1;
  }
  Batches batches = WithKeyWeights(spec, RandomBatches(spec, {30, 40}));
  ModelRig rig(worker, spec, batches, std::vector(4, TablePlacement{Placement::kSplit}));
  ReferenceModel reference(spec, rig.ReadAllWeights());
  ExpectResults(reference, batches[0], rig.Train(batches[0]));
  reference.Train(batches[0]);
  const std::vector<ModelRig::Result> scored = rig.Score(batches[1]);
  // To the reference, a key without a row is one that weighs nothing.
  for (const int t : {2, 3}) {
    std::set<uint64_t> trained;
    for (const Example& example : batches[0]) trained.insert(example.bags[t].begin(), example.bags[t].end());
    for (Example& example : batches[1]) {
      for (size_t i = 0; i < example.bags[t].size(); ++i) {
        if (!trained.contains(example.bags[t][i])) example.key_weights[t][i] = 0;
      }
    }
  }
  ExpectResults(reference, batches[1], scored);
}

}  // namespace tessera::engine::test
