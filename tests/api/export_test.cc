#include <cstdlib>
#include <filesystem>

#include "engine/embedding/tiers/row_codec.h"
#include "tests/api/api_fixture.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using ExportTest = ApiTest;

TEST(RowCodecTest, EveryFiniteHalfUnpacksAsTheCompilerConvertsIt) {
  const RowCodec codec{RowPrecision::kFp16, 2, 0};
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const auto expected = static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
    std::array<float, 2> row{};
    codec.Unpack(reinterpret_cast<const char*>(&bits), row.data());
    if (std::isfinite(expected)) {
      ASSERT_EQ(std::bit_cast<uint32_t>(row[0]), std::bit_cast<uint32_t>(expected)) << bits;
    }
  }
}

TEST(RowCodecTest, Int8ScalesByTheLargestWeightAndHalfRefusesOverflow) {
  const std::array<float, 4> row = {-254, 101.1F, 0.9F, 1e6};  // The last is the wide weight.
  std::array<char, 12> packed{};
  std::array<float, 4> back{};
  const RowCodec int8{RowPrecision::kInt8, 3, 1};
  ASSERT_TRUE(int8.Pack(row.data(), packed.data()));
  int8.Unpack(packed.data(), back.data());
  EXPECT_THAT(back, testing::ElementsAre(-254, 102, 0, 1e6));
  EXPECT_TRUE((RowCodec{RowPrecision::kFp16, 3, 1}.Pack(row.data(), packed.data())));
  EXPECT_FALSE((RowCodec{RowPrecision::kFp16, 4, 0}.Pack(row.data(), packed.data())));
}

TEST_F(ExportTest, EveryPrecisionIsReadWhereverACheckpointIs) {
  TrainRichModel("job", "--ranks 2 --placement split");
  const Table table(scratch_.Read("test.csv"));
  std::vector<size_t> sizes;
  for (const auto& [precision, tolerance] : {std::pair{"fp32", 0.0}, {"fp16", 1e-3}, {"int8", 1e-2}}) {
    SCOPED_TRACE(precision);
    Ok(std::string("export --model job --out export --precision ") + precision);
    const std::string predictions = Predict("export");
    ExpectClose(predictions, Predict("job"), tolerance);
    EXPECT_EQ(ScoreAll(Get(tessera::Model::Open(scratch_.Path("export"))), table, 5), predictions);
    EXPECT_EQ(Predict("export", "--set machine.host_cache=1 --eval-batch-size 4"), predictions);
    ExpectClose(Predict("export", "--ranks 3"), predictions, 1e-6);
    sizes.push_back(scratch_.Read("export/model.safetensors").size());

    Ok("train --warm-start export --train-files train.csv --train-steps 1 --learning-rate 1e-12 --device cpu "
       "--job-dir warm --restart "
       "--train-batch-size 1");
    EXPECT_NEAR(Json("eval --device cpu --model warm --files test.csv")["auc"],
                Json("eval --device cpu --model export --files test.csv")["auc"], 0.01);
  }
  EXPECT_LT(std::max(sizes[1], sizes[2]), sizes[0]);
  EXPECT_THAT(scratch_.Read("export/model.safetensors"), testing::Not(testing::HasSubstr(scratch_.Path(""))));
}

TEST_F(ExportTest, AnExportScoresOnCuda) {
  TrainRichModel("job");
  Ok("export --model job --out export --precision int8");
  const Outcome outcome = Run("predict --model export --files test.csv --device cuda --set precision=FP32");
  if (outcome.err.find("--device cpu runs without a GPU") != std::string::npos)
    return SkipForLackOfGpus(1, outcome.err);
  ExpectClose(outcome.out, Predict("export"), 1e-5);
}

TEST_F(ExportTest, NothingButAnExportIsReplacedAndDamageIsNamed) {
  TrainRichModel("job");
  ExpectFailure("export --model job --out job", 2, {"holds a job's checkpoints"});
  ExpectFailure("export --model job --out train.csv", 2, {"not a directory"});
  ExpectFailure("export --model job --out x --precision bf16", 2, {"'bf16' is not one of"});
  ExpectFailure("export --model nowhere --out x", 2, {"nowhere holds no model"});
  EXPECT_FALSE(scratch_.Has("x"));
  scratch_.Write("features.json", "mine");
  ExpectFailure("export --model job --out .", 2, {"features.json", "would replace it"});
  EXPECT_EQ(scratch_.Read("features.json"), "mine");

  Ok("export --model job --out export");
  const std::string whole = scratch_.Read("export/model.safetensors");
  const auto expect_refusal = [&](const std::string& bytes, const std::string& phrase) {
    scratch_.Write("export/model.safetensors", bytes);
    ExpectFailure("predict --model export --files test.csv --device cpu", 3, {"model.safetensors", phrase});
  };
  const auto with = [&](const std::string& old, const std::string& replacement) {
    return std::string(whole).replace(whole.find(old), old.size(), replacement);
  };
  expect_refusal("", "cut short");
  expect_refusal(whole.substr(0, whole.size() - 1), "cut short");
  expect_refusal("not a model at all", "not a safetensors file");
  expect_refusal(with("dtype", "dtypo"), "header cannot be read");
  expect_refusal(with("table1/wide", "table1/wild"), "tensors are missing");
  expect_refusal(with("step: 30", "step: 31"), "checksum is wrong");
  expect_refusal(with(R"(version":"1")", R"(version":"2")"), "use a newer one");
  expect_refusal(whole.substr(0, whole.size() - 1) + "x", "checksum is wrong");
}

// Never make these again: they stand for what users have stored.
TEST_F(ExportTest, EveryExportVersionStillPredictsTheSame) {
  std::filesystem::create_directory_symlink(SourcePath("tests/fixtures"), scratch_.Path("stored"));
  ExpectClose(Ok("predict --model stored/export-v1 --files stored/checkpoint-v1/rows.csv --device cpu"),
              scratch_.Read("stored/export-v1/predictions.csv"), 1e-6);
  ExpectClose(Ok("predict --model stored/export-v2 --files stored/checkpoint-v1-dcn/rows.csv --device cpu"),
              scratch_.Read("stored/export-v2/predictions.csv"), 1e-6);
  ExpectClose(Ok("predict --model stored/export-v3 --files stored/checkpoint-v2/new.csv --device cpu"),
              scratch_.Read("stored/export-v3/predictions.csv"), 1e-5);
  ExpectClose(Ok("predict --model stored/export-v4 --files stored/checkpoint-v4/new.csv --device cpu"),
              scratch_.Read("stored/checkpoint-v4/predictions.csv"), 1e-5);
}

// TESSERA_PYTHON names an interpreter with numpy, safetensors and xxhash.
TEST_F(ExportTest, AScriptThatFollowsTheDocsReproducesThePredictions) {
  const char* python = std::getenv("TESSERA_PYTHON");  // NOLINT(concurrency-mt-unsafe)
  if (python == nullptr) GTEST_SKIP() << "TESSERA_PYTHON is not set";
  const std::string script = std::string(python) + " '" + SourcePath("tools/examples/score_export.py") + "'";
  std::string one_width = " --embedding-dim 4";
  for (const char* column : {"x", "color", "tags", "server"})
    one_width += std::string(" --set columns.") + column + ".embedding_dim=4";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "fp32"},
      {"--model-type wide", "int8"},
      {"--set columns.words.positions=3", "fp32"},
      {"--model-type deep", "int8"},
      {"--loss squared", "fp16"},
      {"--model-type deepfm" + one_width, "fp32"},
      {"--model-type dcn --cross-rank 3", "fp32"},
      {"--model-type dcn --set model.cross_structure=STACKED --loss softmax", "fp32"},
      {"--model-type dcn --cross-rank 3 --bottom-hidden 5", "fp32"},
      {"--model-type dlrm --bottom-hidden 5" + one_width, "fp32"},
      {"--model-type deepfm --loss softmax" + one_width, "int8"},
      {"--model-type wide --loss softmax", "fp32"}};
  for (const auto& [flags, precision] : cases) {
    SCOPED_TRACE(flags);
    TrainRichModel("job", std::string("--restart ") + flags);
    Ok(std::string("export --model job --out export --precision ") + precision);
    ExpectClose(Ok(Command::Other(script + " export test.csv")), Predict("export"), 1e-5);
  }
}

}  // namespace
}  // namespace tessera::engine::test
