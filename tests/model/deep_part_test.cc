// DeepFM, DCN, DLRM, softmax, dropout, clipping and bfloat16, against the reference and finite differences.
#include <cmath>

#include "kernels/cuda_plugin.h"
#include "tests/model/model_checks.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

class DeepPartTest : public BackendTest {
 protected:
  void ExpectCorrect(const ModelSpec& spec) {
    const Batches batches = RandomBatches(spec, {20, 1, 30, 20});
    ExpectLikeReference(worker(), spec, batches);
    ExpectGradientsAreSlopes(worker(), spec, batches[0]);
  }
};

TEST_P(DeepPartTest, EveryInteractionAtOddAndEvenWidths) {
  for (const int width : {1, 8, 19}) {
    for (const auto& [name, spec] : InteractingSpecs(width)) {
      SCOPED_TRACE(testing::Message() << name << ", width " << width);
      ExpectCorrect(spec);
    }
  }
}

// A GPU takes the vectors in groups of 32.
TEST_P(DeepPartTest, DotsOfManyEmbeddings) {
  for (const int count : {31, 32, 70}) {
    ModelSpec spec = InteractingSpecs(count == 32 ? 37 : 3)[3].second;
    spec.embedding_init_range = 0.1F;
    spec.features.tables.resize(count, spec.features.tables.back());
    for (int t = 0; t < count; ++t) spec.features.tables[t].seed = t;
    ExpectLikeReference(worker(), spec, RandomBatches(spec, {9, 2, 9}));
  }
}

// With more rows than one block of a GPU sums.
TEST_P(DeepPartTest, OneKernelPassesTheGradientThroughAReluAndSumsIt) {
  const bool is_gpu = GetParam() == DeviceKind::kCuda;
  const std::unique_ptr<Backend> gpu =
      is_gpu ? Value(CreateCudaBackend(0, Precision::kFp32, {.uses_gradient_epilogues = false})) : nullptr;
  ModelSpec spec = Spec(3, Rule::kSgd);
  spec.negative_slope = kRelu;
  spec.hidden = {130, 5};
  ExpectLikeReference({worker().pool, is_gpu ? *gpu : worker().backend, worker().hosts, worker().devices},
                      spec, RandomBatches(spec, {330, 7, 20}));
}

TEST_P(DeepPartTest, InteractionsOfBlendedEmbeddings) {
  for (const auto type : {pb::Model::DEEPFM, pb::Model::DCN, pb::Model::DLRM}) {
    ModelSpec spec = BlendedSpec(5);
    spec.architecture.set_type(type);
    spec.architecture.set_cross_layers(2);
    spec.wide = type == pb::Model::DEEPFM;
    for (TableSpec& table : spec.features.tables) table = {table.name, table.rows, 5, spec.wide, table.mean};
    ExpectCorrect(spec);
  }
}

TEST_P(DeepPartTest, SoftmaxInEveryModel) {
  auto specs = InteractingSpecs(3);
  specs.emplace_back("wide and deep", BlendedSpec(3));
  specs.emplace_back("wide", Spec(3)).second.deep = false;
  for (const auto& [name, spec] : specs) {
    for (const int classes : {2, 11}) {
      SCOPED_TRACE(testing::Message() << name << ", " << classes << " classes");
      ExpectCorrect(WithClasses(spec, classes));
    }
  }
}

TEST_P(DeepPartTest, DropoutActsInTrainingOnly) {
  for (const float slope : {kRelu, 0.1F}) {
    ModelSpec spec = Spec(3);
    spec.dropout = 0.3F;
    spec.negative_slope = slope;
    ExpectCorrect(spec);
  }
}

TEST_P(DeepPartTest, DropoutDropsItsShareAndKeepsTheMean) {
  constexpr int kRows = 200;
  constexpr int kColumns = 104;
  Backend& backend = worker().backend;
  MemoryPlan plan(backend.kind());
  Mirrored<float> values;
  plan.OnBoth({"values"}, uint64_t{kRows} * kColumns, values);
  Must(plan.Allocate(backend));
  std::fill(values.host.begin(), values.host.end(), 1.0F);
  values.Upload(backend, Stream::kCompute, values.host.size());
  backend.Dropout({Matrix<float>{values.device.data(), kRows, kColumns, kColumns}, 0.2F, 5});
  values.Download(backend, Stream::kCompute, values.host.size());
  Must(backend.Finish());
  const auto dropped = std::count(values.host.begin(), values.host.end(), 0.0F);
  EXPECT_NEAR(static_cast<double>(dropped) / (kRows * kColumns), 0.2, 0.01);
  EXPECT_EQ(std::count(values.host.begin(), values.host.end(), 1.25F), std::ssize(values.host) - dropped);
}

TEST_P(DeepPartTest, TheLayersGradientIsClippedAsAWhole) {
  for (const Rule rule : {Rule::kSgd, Rule::kAdagrad}) {
    for (const float limit : {0.05F, 1e6F}) {
      ModelSpec spec = Spec(17, rule);
      spec.dense_optimizer.rule.clip_norm = limit;
      ExpectLikeReference(worker(), spec, RandomBatches(spec, {30, 1, 30, 30}));
    }
  }
}

// Rounding to 8 bits moves a step by a percent or so of its length, which is far more than FP32 would. A CPU
// has no such layers.
TEST_P(DeepPartTest, Bf16LayersTakeNearlyTheReferencesSteps) {
  const bool is_gpu = GetParam() == DeviceKind::kCuda;
  const std::unique_ptr<Backend> gpu = is_gpu ? Value(CreateCudaBackend(0, Precision::kBf16)) : nullptr;
  const Worker own{worker().pool, is_gpu ? *gpu : worker().backend, worker().hosts, worker().devices};
  auto specs = InteractingSpecs(8);
  specs.emplace_back("softmax", WithClasses(Spec(5), 3)).second.dropout = 0.2F;
  for (auto& [name, spec] : specs) {
    spec.is_bf16 = true;
    spec.negative_slope = 0.9F;  // A unit that rounding moves across the kink must not matter much.
    spec.embedding_optimizer = spec.wide_optimizer = spec.dense_optimizer =
        Spec(1, Rule::kSgd).dense_optimizer;
    const Batches batches = RandomBatches(spec, {300, 300, 300});
    ModelRig rig(own, spec, batches);
    const Weights start = rig.ReadAllWeights();
    ReferenceModel reference(spec, start);
    for (const std::vector<Example>& batch : batches) {
      rig.Train(batch);
      reference.Train(batch);
    }
    double error = 0;
    double length = 0;
    for (const auto& [tensor, values] : rig.ReadAllWeights()) {
      for (size_t i = 0; i < values.size(); ++i) {
        error += std::pow(values[i] - reference.weights().at(tensor)[i], 2);
        length += std::pow(values[i] - start.at(tensor)[i], 2);
      }
    }
    EXPECT_LT(std::sqrt(error / length), is_gpu ? 0.03 : 2e-4) << name;
    EXPECT_GT(std::sqrt(error / length), is_gpu ? 5e-4 : 0) << name;
  }
}

TESSERA_ON_EVERY_BACKEND(DeepPartTest);

}  // namespace
}  // namespace tessera::engine::test
