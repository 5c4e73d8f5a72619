// Whole jobs with 16-bit rows and shared tables: saved, resumed, exported, served and fed online.
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "engine/base/random.h"
#include "tests/api/api_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

// A single and a weighted column in blended tables, and a single column and a bag in an exact one.
constexpr const char* kShared =
    " --shared-table item,scores --shared-table user,words --set columns.words.capacity=150 ";
constexpr const char* kHalf = " --row-precision fp16 --embedding-l2 0.01 --weight-decay 0.1 --clip-norm 2 ";

class TableJobTest : public ApiTest {
 protected:
  // The label is whether `item` is even. The items in `seen` are other ones.
  void WriteItems() const {
    Random random(1);
    std::string apart = "y,item,seen\n";
    std::string together = "y,item+seen\n";
    for (int i = 0; i < 600; ++i) {
      const uint64_t item = random.Below(20);
      const std::string seen = absl::StrFormat("%d|%d", 10 + random.Below(200), 10 + random.Below(200));
      absl::StrAppendFormat(&apart, "%d,%d,%s\n", item % 2, item, seen);
      absl::StrAppendFormat(&together, "%d,%d|%s\n", item % 2, item, seen);
    }
    scratch_.Write("items.csv", apart);
    scratch_.Write("together.csv", together);
  }
};

class EachTableJobTest : public TableJobTest, public testing::WithParamInterface<std::string> {
 protected:
  std::string Train(const std::string& directory, const std::string& flags) const {
    Ok("train job.txtpb --train-files train.csv --no-shuffle --device cpu --job-dir " + directory +
       GetParam() + flags);
    return Predict(directory);
  }
};

TEST_P(EachTableJobTest, TiersRanksResumingAndOnlineTrainingChangeNothing) {
  WriteRichJob();
  const std::string tiers = " --set machine.host_cache=1";
  const std::string expected = Train("whole", "--train-steps 10");
  Train("resumed", "--train-steps 4 --checkpoint-steps 1");
  Train("resumed", "--train-steps 7 --checkpoint-steps 1" + tiers);
  EXPECT_EQ(Train("resumed", "--train-steps 10 --checkpoint-steps 1"), expected);
  // Another order of a sum may round a weight the other way.
  ExpectClose(Train("ranks", "--train-steps 10 --ranks 3"), expected, 1e-3);

  scratch_.Write(
      "whole.txtpb",
      Ok("init job.txtpb --train-files train.csv --no-shuffle --holdout 0 --device cpu" + GetParam()));
  Job job = Get(Job::Load(scratch_.Path("whole.txtpb")));
  Succeed(job.Set("job_dir", scratch_.Path("online")));
  const Table rows(scratch_.Read("train.csv"));
  for (const int first : {0, 250}) {
    Trainer trainer = Get(Trainer::Create(job, rows.All()));
    Get(trainer.Learn(rows.Slice(first, 250)));
    Succeed(trainer.Save());
  }
  EXPECT_EQ(Predict("online"), expected);
}

// TESSERA_PYTHON names an interpreter with numpy, safetensors and xxhash.
TEST_P(EachTableJobTest, EveryReaderScoresAlike) {
  TrainRichModel("job", GetParam());
  const Table table(scratch_.Read("test.csv"));
  const std::string expected = Predict("job");
  EXPECT_EQ(ScoreAll(Get(tessera::Model::Open(scratch_.Path("job"))), table, 5), expected);
  for (const auto& [precision, tolerance] : {std::pair{"fp32", 0.0}, {"fp16", 1e-3}, {"int8", 1e-2}}) {
    SCOPED_TRACE(precision);
    Ok(std::string("export --model job --out export --precision ") + precision);
    const std::string predictions = Predict("export");
    ExpectClose(predictions, expected, tolerance);
    EXPECT_EQ(ScoreAll(Get(tessera::Model::Open(scratch_.Path("export"))), table, 5), predictions);
    EXPECT_EQ(Predict("export", "--set machine.host_cache=1 --eval-batch-size 4"), predictions);
    if (const char* python = std::getenv("TESSERA_PYTHON")) {  // NOLINT(concurrency-mt-unsafe)
      const std::string script =
          std::string(python) + " '" + SourcePath("tools/examples/score_export.py") + "'";
      ExpectClose(Ok(Command::Other(script + " export test.csv")), predictions, 2e-6);
    }
  }
  EXPECT_EQ(nlohmann::json::parse(scratch_.Read("export/features.json"))["version"], 4);
}

INSTANTIATE_TEST_SUITE_P(, EachTableJobTest, testing::Values(kShared, std::string(kShared) + kHalf),
                         [](const auto& each) { return each.index == 0 ? "Shared" : "SharedAndHalf"; });

TEST_F(TableJobTest, AWarmStartConvertsRowsEitherWayAndKeepsTheirState) {
  TrainRichModel("floats", kShared);
  const auto go_on = [&](const std::string& from, const std::string& to, const std::string& flags) {
    Ok("train --train-files train.csv --device cpu --train-steps 3 --train-batch-size 50 --seed 3 "
       "--warm-start " +
       from + " --job-dir " + to + " " + flags);
    return Predict(to);
  };
  const std::string halves = go_on("floats", "halves", "--row-precision fp16");
  const std::string floats = go_on("floats", "more", "");
  EXPECT_NE(halves, floats);
  ExpectClose(halves, floats, 1e-3);
  ExpectClose(go_on("halves", "back", "--row-precision fp32"), go_on("more", "most", ""), 1e-3);
}

TEST_F(TableJobTest, ThePlanHalvesTheWeightsAndOffersThatAsARemedy) {
  WriteItems();
  const std::string plan =
      "plan --train-files items.csv --label y --multi seen --ignore item --model-type deep --optimizer "
      "sgd "
      "--hash-buckets 4000000 --embedding-dim 64 --device cpu --threads 1 ";
  constexpr int64_t kRows = 4000000;
  EXPECT_EQ(Json(plan)["tables"][0]["bytes"], kRows * (256 + 4));
  EXPECT_EQ(Json(plan + "--row-precision fp16")["tables"][0]["bytes"], kRows * (128 + 4));

  const std::string tight = plan + "--host-memory 900MiB ";
  const Outcome refused = Run(tight + "--spill-dir none --json");
  EXPECT_THAT(refused.err,
              testing::ContainsRegex("With --row-precision fp16, it needs .* MiB of host memory, and fits"));
  const double offered = nlohmann::json::parse(refused.out)["with_fp16_rows"]["host"];
  const double planned = Json(tight + "--spill-dir none --row-precision fp16")["memory"]["host"]["planned"];
  EXPECT_NEAR(offered, planned, 8 << 20);  // The reader takes what is left.
  EXPECT_THAT(Ok(tight + "--spill-dir ."), HasSubstr("With --row-precision fp16 and no tiers"));
  EXPECT_THAT(Ok(plan + "--host-memory 2GiB"), testing::Not(HasSubstr("fp16")));
}

TEST_F(TableJobTest, SharedWideWeightsAreThoseOfOneBagOfAllValues) {
  WriteItems();
  const std::string flags =
      "--label y --model-type wide --hash-buckets 100 --pooling sum --no-shuffle --train-batch-size 32 "
      "--train-files ";
  ExpectClose(TrainAndPredict(flags + "items.csv --shared-table item,seen", "items.csv"),
              TrainAndPredict(flags + "together.csv", "together.csv"), 1e-6);
}

TEST_F(TableJobTest, ASharedTableIsSizedForAllColumnsAndCountedOnce) {
  WriteItems();
  const std::string job =
      " --train-files items.csv --label y --device cpu --embedding-dim 8 --shared-table item,seen";
  const nlohmann::json plan = Json("plan" + job);
  ASSERT_EQ(plan["tables"].size(), 1);
  EXPECT_EQ(plan["tables"][0]["name"], "item+seen");
  const int64_t rows = plan["tables"][0]["rows"];
  EXPECT_GT(rows, 10 * 210);
  EXPECT_EQ(plan["parameters"]["embedding"], 8 * rows);

  Ok("train --job-dir job --multi seen --set columns.seen.identity_rows=210" + job);
  const tessera::Model model = Get(tessera::Model::Open(scratch_.Path("job")));
  EXPECT_EQ(Get(model.Embedding("item", "3")), Get(model.Embedding("seen", "3")));
  EXPECT_NE(Get(model.Embedding("item", "3")), Get(model.Embedding("item", "4")));
}

TEST_F(TableJobTest, SettingsThatClashOrDoNothingAreNamed) {
  WriteItems();
  const std::string job =
      "plan --train-files items.csv --label y --device cpu --multi seen --shared-table item";
  for (const std::string setting : {"hash_buckets", "embedding_dim", "identity_rows"}) {
    ExpectFailure(
        absl::StrFormat("%s,seen --set columns.item.%s=300 --set columns.seen.%s=400", job, setting, setting),
        2, {"'item' and 'seen' share the table 'item+seen'", setting + " is 300 and 400"});
  }
  ExpectFailure(job + ",seen --exact item --set columns.seen.encoding=MULTI_HASH", 2,
                {"EXACT and MULTI_HASH"});
  ExpectFailure(job + ",sen", 2, {"no column 'sen'", "'seen'"});
  ExpectFailure(job + ",seen --shared-table seen,y", 2, {"--shared-table twice"});
  EXPECT_THAT(Run(job).err, HasSubstr("nothing is shared"));
  EXPECT_THAT(Run(job + ",seen --numeric item").err, HasSubstr("shared_table has no effect"));
  EXPECT_THAT(Run(job + ",seen --model-type wide --row-precision fp16").err,
              HasSubstr("row_precision has no effect"));
}

}  // namespace
}  // namespace tessera::engine::test
