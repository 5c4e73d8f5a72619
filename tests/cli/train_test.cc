// Training, evaluating and predicting, as users run them.
#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/exact_auc.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class TrainTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", MixedTable(5000, 1));
    scratch_.Write("test.csv", MixedTable(1001, 2, &best_auc_));
  }

  double best_auc_ = 0;
  const std::string data_ =
      " --train-files train.csv --eval-files test.csv --label y --weight w --holdout 0 ";
  const std::string train_ = "train --device cpu --job-dir job" + data_;
};

TEST_F(TrainTest, SummaryEvalAndPredictAgree) {
  Ok(train_ + "--epochs 3 --hash-buckets 500 --numeric-bins 0 --embedding-dim 4 --hidden 6,3");
  const auto summary = nlohmann::json::parse(scratch_.Read("job/summary.json"));
  EXPECT_EQ(summary["status"], "finished");
  EXPECT_EQ(summary["device"], "cpu");
  EXPECT_EQ(summary["steps"], 3 * 20);
  EXPECT_EQ(summary["train_rows"], 15000);
  EXPECT_EQ(summary["parameters"],
            (nlohmann::json{{"embedding", 4000}, {"wide", 1001}, {"dense", 10 * 6 + 7 * 3 + 4}}));
  EXPECT_EQ(summary["eval"]["rows"], 1001);
  EXPECT_GT(summary["eval"]["auc"], best_auc_ - 0.03);
  EXPECT_EQ(Json("eval --model job --files test.csv --device cpu"), summary["eval"]);

  const std::string output = Ok("predict --model job --files test.csv --keep y,w --device cpu");
  const std::vector<std::string> lines = Lines(output);
  ASSERT_EQ(lines.size(), 1002U);
  EXPECT_EQ(lines[0], "y,w,prediction");
  std::vector<Scored> scored;
  for (const double prediction : Predictions(output)) {
    const std::string& line = lines[scored.size() + 1];
    scored.push_back({prediction, line[0] == '1', std::stod(line.substr(2))});
  }
  EXPECT_NEAR(summary["eval"]["auc"], ExactAuc(scored), 1e-9);
}

TEST_F(TrainTest, EveryModelAndOptimizerLearnsAtItsDefaults) {
  for (const char* model : {"wide", "deep", "wide-deep"}) {
    for (const char* optimizer : {"sgd", "adagrad", "rowwise-adagrad", "adam", "ftrl"}) {
      const auto summary =
          Json(train_ + "--checkpoint-steps 0 --epochs 3 --train-batch-size 32 --model-type " + model +
               " --optimizer " + optimizer);
      EXPECT_GT(summary["eval"]["auc"], best_auc_ - 0.04) << model << " " << optimizer;
    }
  }
}

TEST_F(TrainTest, PredictionsRepeatByteForByteWhateverTheThreadsAndSaves) {
  const std::string job = data_ + "--cross color:tags --epochs 2 ";
  const std::string predictions = TrainAndPredict(job, "test.csv");
  EXPECT_EQ(TrainAndPredict(job, "test.csv"), predictions);
  EXPECT_EQ(TrainAndPredict(job + "--threads 1", "test.csv"), predictions);
  EXPECT_EQ(TrainAndPredict(job + "--threads 5 --checkpoint-steps 7", "test.csv --eval-batch-size 1"),
            predictions);
  EXPECT_NE(TrainAndPredict(job + "--seed 1", "test.csv"), predictions);
}

TEST_F(TrainTest, TheSameRowsInAnyFormGiveTheSameModel) {
  const std::string text = scratch_.Read("train.csv");
  const size_t half = text.find('\n', text.size() / 2) + 1;
  scratch_.Write("parts/1.csv.gz", "\xef\xbb\xbfMy export\n\n" + text.substr(0, half));
  scratch_.Write("parts/2.csv", absl::StrReplaceAll("y,x,color,tags,w\n" + text.substr(half),
                                                    {{", ", ", "}, {",", "\t"}, {"\n", "\r\n"}}));
  const std::string flags = " --label y --weight w --no-shuffle";
  EXPECT_EQ(TrainAndPredict("--train-files 'parts/*'" + flags, "test.csv"),
            TrainAndPredict("--train-files train.csv" + flags, "test.csv"));
}

TEST_F(TrainTest, InitPrintsAJobThatTrainsTheSameModel) {
  const std::string flags = data_ +
                            "--cross x:color --optimizer ftrl --dense-optimizer adam --num-layers 3 "
                            "--first-layer-size 100 --scale-factor 0.7";
  const std::string job = Ok("init" + flags);
  EXPECT_THAT(job, HasSubstr("hidden: [100, 70, 49]"));
  scratch_.Write("job.txtpb", job);
  const Outcome again = Run("init job.txtpb");
  EXPECT_EQ(again.out, job);
  EXPECT_THAT(again.err, testing::Not(HasSubstr("warning")));
  const std::string sizes = " --hash-buckets 77 --numeric-bins 3";
  EXPECT_EQ(Ok("init job.txtpb" + sizes), Ok("init" + flags + sizes));
  EXPECT_EQ(TrainAndPredict("job.txtpb", "test.csv"), TrainAndPredict(flags, "test.csv"));
}

TEST_F(TrainTest, FlagsOverrideAJsonJob) {
  scratch_.Write(
      "job.json",
      R"({"input": {"trainFiles": ["train.csv"]}, "label": {"column": "y"}, "model": {"hidden": [9]},
      "columns": [{"name": "x", "type": "CATEGORICAL"}], "training": {"epochs": 5, "dense_optimizer": {"type": "ADAM"}}})");
  const std::string job = Ok(
      "init job.json --train-steps 3 --num-layers 1 --optimizer sgd --numeric '[wx]' --set columns.x.bins=2");
  for (const char* phrase :
       {"train_steps: 3", "hidden: [64]", "type: SGD", "name: \"x\"\n  type: NUMERIC", "bins: 2\n"}) {
    EXPECT_THAT(job, HasSubstr(phrase));
  }
  for (const char* phrase : {"epochs", "ADAM"}) EXPECT_THAT(job, testing::Not(HasSubstr(phrase)));
}

TEST_F(TrainTest, TrainsExactlyAsLongAsAsked) {
  const auto summary =
      Json(train_ + "--train-steps 7 --train-batch-size 2000 --eval-steps 2 --eval-batch-size 10");
  EXPECT_EQ(summary["steps"], 7);
  EXPECT_EQ(summary["train_rows"], 12000);
  EXPECT_EQ(summary["eval"]["rows"], 20);
}

TEST_F(TrainTest, ASortedFileTrainsAsWellAsAMixedOne) {
  std::vector<std::string> lines = Lines(MixedTable(150000, 3));
  const auto train_on = [&](const std::string& name) {
    std::string text;
    for (const std::string& line : lines) (text += line) += '\n';
    scratch_.Write(name, text);
    return Json(
               "train --holdout 0 --device cpu --checkpoint-steps 0 --eval-files test.csv --label y --set "
               "input.block_size=1KiB --set input.max_ids_per_row=8"
               " --set input.shuffle_window=256KiB --set input.sample_rows=5000 --train-files " +
               name)["eval"]["log_loss"]
        .get<double>();
  };
  const double mixed = train_on("mixed.csv");
  std::partition(lines.begin() + 1, lines.end(), [](const std::string& line) { return line[0] == '0'; });
  EXPECT_NEAR(train_on("sorted.csv"), mixed, 0.01);
  EXPECT_NEAR(train_on("sorted.csv.gz"), mixed, 0.01);
  std::swap(lines[100], lines.back());
  EXPECT_NEAR(train_on("nearly.csv.gz"), mixed, 0.01);
}

TEST_F(TrainTest, AFileGroupedByACategoryGetsRoomForAllOfThem) {
  std::string text = "label,user\n";
  for (int i = 0; i < 400000; ++i) absl::StrAppendFormat(&text, "%d,u%d\n", i % 2, i / 200);
  for (const std::string name : {"grouped.csv", "grouped.csv.gz"}) {
    scratch_.Write(name, text);
    for (const char* flags : {"", " --set input.block_size=1KiB", " --no-shuffle"}) {
      EXPECT_GE(Json("plan --device cpu --train-files " + name + flags)["tables"][0]["rows"], 8 * 2000)
          << name << flags;
    }
  }
}

TEST_F(TrainTest, ACrossLetsAWideModelLearnExclusiveOr) {
  std::string text = "label,a,b\n";
  for (int i = 0; i < 2000; ++i) {
    absl::StrAppendFormat(&text, "%s,a%d,b%d\n", i % 2 != i / 2 % 2 ? "Yes" : "no", i % 2, i / 2 % 2);
  }
  scratch_.Write("xor.csv", text);
  scratch_.Write("too.csv", text);
  const std::string train =
      "train --holdout 0 --train-files xor.csv --eval-files too.csv --model-type wide --checkpoint-steps 0 "
      "--device cpu";
  EXPECT_LT(Json(train)["eval"]["auc"], 0.8);
  EXPECT_EQ(Json(train + " --cross a:b")["eval"]["auc"], 1);
}

TEST_F(TrainTest, WeightsAndTheSquaredLossGiveWeightedMeansInTheLabelsUnits) {
  std::string text = "price,kind,w\n";
  for (int i = 0; i < 500; ++i) text += "100000,0,3\n200000,0,1\n500000,1,1\n";
  scratch_.Write("prices.csv", text);
  scratch_.Write("new.csv", "kind\n0\n1\n");
  const std::vector<double> predictions =
      Predictions(TrainAndPredict("--train-files prices.csv --label price --weight w --set "
                                  "model.loss=squared --set columns.kind.identity_rows=2 --epochs 20",
                                  "new.csv"));
  EXPECT_THAT(predictions,
              testing::ElementsAre(testing::DoubleNear(125000, 3000), testing::DoubleNear(500000, 3000)));
}

TEST_F(TrainTest, BagsBeyondThePlanEndABatchEarlyAndLoseNothing) {
  const Outcome outcome =
      Run(train_ + "--json --set input.planned_ids_per_row=1 --set input.max_ids_per_row=4");
  EXPECT_THAT(outcome.err, HasSubstr("batches ended early"));
  const auto summary = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(summary["train_rows"], 5000);
  EXPECT_EQ(summary["eval"]["rows"], 1001);
  EXPECT_GT(summary["steps"], 20);
}

TEST_F(TrainTest, PredictKeepsALineForEveryRow) {
  Ok(train_);
  scratch_.Write("new.csv", "tags,id,color,x\nt1,=cmd(),red,1\nt1,b,red,1x\n,\"c,d\",,\n");
  const std::vector<std::string> lines =
      Lines(Ok("predict --model job --files new.csv --keep 'i*' --max-bad-rows 1"));
  EXPECT_THAT(lines, testing::ElementsAre("id,prediction", testing::StartsWith("'=cmd(),0."), "b,",
                                          testing::StartsWith("\"c,d\",0.")));
  scratch_.Write("old.csv", "kept");
  std::filesystem::create_symlink("old.csv", scratch_.Path("link.csv"));
  ExpectFailure("predict --model job --files new.csv --out link.csv", 3, {});
  ExpectFailure("predict --model job --files new.csv --out old.csv", 3, {"new.csv, line 3, column 4 ('x')"});
  EXPECT_EQ(scratch_.Read("old.csv"), "kept");
  ExpectFailure("predict --model job --files new.csv --out ./new.csv", 2, {"would replace an input"});
  ExpectFailure("predict --model job --files test.csv >/dev/full", 1, {"No space left"});
}

TEST_F(TrainTest, CriteoTextIsDetectedAndNeedsNoLabelToPredict) {
  const auto made = nlohmann::json::parse(Ok("generate criteo --rows 3000 --seed 1 --out clicks.tsv"));
  EXPECT_NEAR(made["best_auc"], 0.8, 0.04);
  std::string unlabelled;
  for (const std::string& line : Lines(scratch_.Read("clicks.tsv"))) (unlabelled += line.substr(2)) += '\n';
  scratch_.Write("new.tsv", unlabelled);
  const std::string predictions =
      TrainAndPredict("--train-files clicks.tsv --hash-buckets 1000", "clicks.tsv");
  EXPECT_EQ(Lines(predictions).size(), 3001U);
  EXPECT_EQ(Ok("predict --model trained --files new.tsv --device cpu"), predictions);
}

TEST_F(TrainTest, EveryWorkloadIsRepeatableAndTrains) {
  for (const std::string workload : {"clicks1400", "onehot4000", "multihot", "ip20m"}) {
    for (const char* rest : {"1 --out a.csv", "1 --out b.csv", "2 --out c.csv.gz"}) {
      Ok("generate " + workload + " --rows 50 --seed " + rest);
    }
    EXPECT_EQ(scratch_.Read("a.csv"), scratch_.Read("b.csv"));
    const auto summary = Json(
        "train --holdout 0 --train-files a.csv --eval-files c.csv.gz --checkpoint-steps 0 --hash-buckets 100 "
        "--device "
        "cpu");
    EXPECT_EQ(summary["train_rows"], 50) << workload;
    EXPECT_EQ(summary["eval"]["rows"], 50) << workload;
  }
}

TEST_F(TrainTest, ASignalSavesTheModelAndSetsTheExitCode) {
  for (const auto& [signal, ranks] : {std::pair{SIGINT, "1"}, {SIGTERM, "1"}, {SIGTERM, "3"}}) {
    scratch_.Write(".err", "");
    const pid_t process = Start(train_ + "--restart --epochs 1000000 --verbosity debug --ranks " + ranks);
    for (int i = 0; i < 6000 && scratch_.Read(".err").find("rows/s") == std::string::npos; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    kill(process, signal);
    kill(process, signal);
    EXPECT_EQ(Wait(process).code, 128 + signal);
    const auto summary = nlohmann::json::parse(scratch_.Read("job/summary.json"));
    EXPECT_EQ(summary["status"], "interrupted");
    EXPECT_THAT(scratch_.Read("job/model.txtpb"), HasSubstr("\nstep: " + summary["steps"].dump() + "\n"));
    EXPECT_EQ(Json("eval --model job --files test.csv")["rows"], 1001);
  }
}

// With some seeds a unit comes within rounding of its ReLU's kink, and the two models part ways there.
TEST_F(TrainTest, CudaMatchesTheCpuAfter50Steps) {
  if (!RequireGpus(1)) return;
  for (const char* optimizer :
       {"sgd", "rowwise-adagrad", "ftrl", "adam --set training.optimizer.epsilon=1e-4"}) {
    SCOPED_TRACE(optimizer);
    const std::string job = data_ +
                            "--train-steps 50 --seed 1 --checkpoint-steps 20 --cross color:tags --set "
                            "precision=FP32 --optimizer " +
                            optimizer;
    const std::string expected = TrainAndPredict(job, "test.csv");
    ExpectClose(TrainAndPredict(job, "test.csv", "cuda"), expected, 1e-4);
    ExpectClose(Ok("predict --model trained --files test.csv --device cpu"), expected, 1e-4);
  }
}

TEST_F(TrainTest, CudaMatchesTheCpuOnCriteo) {
  if (!RequireGpus(1)) return;
  Ok("generate criteo --rows 7000 --seed 1 --out train.tsv");
  Ok("generate criteo --rows 500 --seed 2 --out test.tsv");
  const std::string job =
      "--train-files train.tsv --hash-buckets 1000000 --embedding-dim 16 --numeric-bins 0 --train-batch-size "
      "128 --train-steps 50 --set precision=FP32";
  const std::string expected = TrainAndPredict(job, "test.tsv");
  ExpectClose(TrainAndPredict(job, "test.tsv", "cuda"), expected, 1e-4);
}

TEST_F(TrainTest, CudaRepeatsItsBitsAndKeepsToItsPlan) {
  if (!RequireGpus(1)) return;
  const std::string job = data_ + "--device-memory 1GiB";
  EXPECT_EQ(TrainAndPredict(job, "test.csv", "cuda"), TrainAndPredict(job, "test.csv", "auto"));
  const auto summary = nlohmann::json::parse(scratch_.Read("trained/summary.json"));
  EXPECT_EQ(summary["device"], "cuda");
  const nlohmann::json& memory = summary["memory"]["device"];
  EXPECT_EQ(memory["limit"], 1 << 30);
  EXPECT_GT(memory["peak"], 0);
  EXPECT_LE(memory["peak"], memory["planned"]);
  const std::string train = "train --device cuda --job-dir job" + data_;
  ExpectFailure(train + "--device-memory 32MiB", 4, {"GPU memory", "CUDA context"});
  ExpectFailure(train + "--device-memory 100TiB", 4, {"are free"});
}

}  // namespace
}  // namespace tessera::engine::test
