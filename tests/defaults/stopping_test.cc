// Schedules, held-out rows and early stopping, through the program.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class StoppingTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", MixedTable(300, 1));
    scratch_.Write("test.csv", MixedTable(200, 2));
  }

  std::string Predict(const std::string& model = "job") const {
    return Ok("predict --device cpu --files test.csv --model " + model);
  }
  // By step.
  std::map<int64_t, double> Logged(const char* name) const {
    std::map<int64_t, double> values;
    for (const std::string& text : Lines(scratch_.Read("job/metrics.jsonl"))) {
      const auto line = nlohmann::json::parse(text);
      if (line.contains(name)) values[line["step"]] = line[name];
    }
    return values;
  }
  static std::pair<int64_t, double> Least(const std::map<int64_t, double>& values) {
    return *std::min_element(values.begin(), values.end(),
                             [](const auto& a, const auto& b) { return a.second < b.second; });
  }

  // Leaves the job as a kill just after each of its saves would, and runs it to the end from there.
  void ExpectEveryCheckpointToResume(const std::string& flags) const {
    const std::string job = train_ + flags + " --keep-checkpoints 99 --checkpoint-steps 19";
    const auto whole = Json(job);
    const std::string expected = Predict();
    std::filesystem::rename(scratch_.Path("job"), scratch_.Path("whole"));
    const auto manifest = [](int generation) { return absl::StrFormat("model-%06d.txtpb", generation); };
    int generation = 1;
    for (; scratch_.Has("whole/" + manifest(generation)); ++generation) {
      std::filesystem::remove_all(scratch_.Path("job"));
      std::filesystem::copy(scratch_.Path("whole"), scratch_.Path("job"));
      for (int later = generation + 1; std::filesystem::remove(scratch_.Path("job/" + manifest(later)));)
        ++later;
      scratch_.Write("job/model.txtpb", scratch_.Read("job/" + manifest(generation)));
      const auto resumed = Json(job);
      EXPECT_EQ(Predict(), expected) << generation;
      for (const char* field : {"steps", "train_rows", "eval", "holdout", "early_stopping"})
        EXPECT_EQ(resumed[field], whole[field]) << field << " after save " << generation;
    }
    EXPECT_GT(generation, 4);
  }

  // It overfits within a few epochs. A slope of 1 keeps rounding from growing.
  const std::string flags_ =
      " --train-files train.csv --eval-files test.csv --label y --train-batch-size 24 --hidden 4 --cross "
      "x:color "
      "--learning-rate 0.2 --set precision=FP32 --set model.activation=LEAKY_RELU --set model.leaky_slope=1 "
      "--set input.block_size=700 --set input.shuffle_window=6KiB ";
  const std::string train_ = "train --job-dir job --device cpu" + flags_;
};

TEST_F(StoppingTest, TheScheduleScalesTheRatesAndIsLogged) {
  const std::string first_step = "--train-files train.csv --label y --train-steps 1 --optimizer sgd ";
  EXPECT_EQ(TrainAndPredict(first_step + "--learning-rate 1 --warmup-steps 4", "test.csv"),
            TrainAndPredict(first_step + "--learning-rate 0.25", "test.csv"));

  EXPECT_EQ(Json(train_ + "--epochs 2 --warmup-steps 6 --decay linear")["steps"], 26);
  const std::map<int64_t, double> rates = Logged("train/learning_rate");
  EXPECT_NEAR(rates.at(4), 0.2 * 4 / 6, 1e-6);
  EXPECT_NEAR(rates.at(12), 0.2 * (1 - 0.99 * 5 / 20), 1e-6);
  EXPECT_NEAR(Logged("train/rate_factor").at(26), 1 - 0.99 * 19 / 20, 1e-6);
  ExpectFailure(train_ + "--epochs 3 --warmup-steps 6 --decay linear", 2, {"training.decay_steps"});
}

TEST_F(StoppingTest, FtrlWithoutPenaltiesDecaysLikeAdagrad) {
  const std::string job = flags_ + "--epochs 2 --decay cosine --model-type wide --optimizer ";
  ExpectClose(TrainAndPredict(job + "ftrl", "test.csv"), TrainAndPredict(job + "adagrad", "test.csv"), 1e-5);
}

TEST_F(StoppingTest, EveryRowIsEitherTrainedOnOrHeldOutHoweverItIsRead) {
  scratch_.Write("train.csv.gz", scratch_.Read("train.csv") + "bad\nbad\nbad\nbad\n");
  int64_t held = 0;
  for (const char* reading : {"", "--seed 5", "--no-shuffle", "--no-shuffle --ranks 3", "--ranks 2",
                              "--set input.train_files=train.csv.gz --max-bad-rows 4"}) {
    const auto summary = Json(train_ + "--restart --epochs 2 --holdout 0.3 " + reading);
    if (held == 0) held = summary["holdout"]["rows"];
    EXPECT_EQ(summary["holdout"]["rows"], held) << reading;
    EXPECT_EQ(summary["train_rows"], 2 * (300 - held)) << reading;
    EXPECT_EQ(summary["holdout"]["auc"], Logged("holdout/auc").at(summary["steps"]));
    EXPECT_EQ(Logged("holdout/log_loss").size(), 2);
  }
  EXPECT_NEAR(held, 90, 25);
  EXPECT_EQ(nlohmann::json::parse(scratch_.Read("job/summary.json"))["bad_rows"], 4);
}

TEST_F(StoppingTest, HeldOutRowsAreNotLearned) {
  std::string text = "label,key\n";
  for (int i = 0; i < 400; ++i) absl::StrAppendFormat(&text, "%d,k%d\n", i % 2, i);
  scratch_.Write("f.csv", text);
  scratch_.Write("g.csv", text);
  const auto summary = Json(
      "train --train-files f.csv --eval-files g.csv --exact key --epochs 5 --holdout 0.5 --model-type wide "
      "--checkpoint-steps 0 --device cpu");
  EXPECT_EQ(summary["holdout"]["auc"], 0.5);
  EXPECT_GT(summary["eval"]["auc"], 0.8);
}

TEST_F(StoppingTest, TheDirectoryHoldsTheBestModel) {
  const std::string job = train_ + "--patience 2 ";
  const auto summary = Json(job);
  const auto [step, loss] = Least(Logged("eval/log_loss"));
  EXPECT_EQ(summary["early_stopping"]["best_step"], step);
  EXPECT_EQ(summary["steps"], step + 2 * 13);
  EXPECT_EQ(summary["eval"]["log_loss"], loss);
  EXPECT_TRUE(summary["holdout"].is_null());
  const std::string best = TrainAndPredict(flags_ + "--train-steps " + std::to_string(step), "test.csv");
  EXPECT_EQ(Predict(), best);
  Ok("export --model job --out export");
  EXPECT_EQ(Predict("export"), best);

  const std::vector<std::string> files = scratch_.List("job");
  const std::string log = scratch_.Read("job/metrics.jsonl");
  const auto again = Json(job + "--epochs 500");
  for (const char* field : {"steps", "train_rows", "eval", "best", "early_stopping"})
    EXPECT_EQ(again[field], summary[field]) << field;
  EXPECT_EQ(scratch_.List("job"), files);
  EXPECT_EQ(scratch_.Read("job/metrics.jsonl"), log);
  ExpectFailure(job + "--eval-every 5", 2, {"training.eval_every"});
  EXPECT_EQ(Json(job + "--restart --checkpoint-steps 0")["eval"], summary["eval"]);
}

TEST_F(StoppingTest, AJobThatRanOutOfLengthGoesOnAsIfItHadNot) {
  const std::string job = train_ + "--holdout 0.3 --patience 50 --plateau-factor 0.5 --epochs ";
  EXPECT_LT(Json(job + "8")["early_stopping"]["best_epochs"], 8);
  const auto continued = Json(job + "10");
  const auto curve = Logged("holdout/log_loss");
  EXPECT_EQ(continued["holdout"], Json(job + "10 --restart")["holdout"]);
  EXPECT_EQ(curve, Logged("holdout/log_loss"));
  EXPECT_LE(Logged("train/rate_factor").rbegin()->second, 0.25);
}

TEST_F(StoppingTest, ARefitIsAPlainJobOfTheLengthFound) {
  const auto summary = Json(train_ + "--numeric-bins 32");
  const auto [step, loss] = Least(Logged("holdout/log_loss"));
  EXPECT_EQ(summary["early_stopping"]["best_step"], step);
  EXPECT_EQ(summary["holdout"]["log_loss"], loss);
  EXPECT_EQ(summary["early_stopping"]["refit"], true);
  const std::string epochs = summary["early_stopping"]["best_epochs"].dump();
  EXPECT_EQ(Predict(), TrainAndPredict(flags_ + "--epochs " + epochs, "test.csv"));
  const std::vector<std::string> files = scratch_.List("job");
  EXPECT_THAT(Run(train_ + "--numeric-bins 32").err, HasSubstr("already trained this long"));
  EXPECT_EQ(scratch_.List("job"), files);

  const std::string found = Predict();
  const std::string longer = " --epochs " + std::to_string(std::stoi(epochs) + 2);
  Ok(train_ + "--numeric-bins 32" + longer);
  EXPECT_EQ(Predict(), TrainAndPredict(flags_ + longer, "test.csv"));
  Ok(train_ + "--numeric-bins 32 --restart --eval-every 1000");
  EXPECT_EQ(Predict(), found);
}

TEST_F(StoppingTest, EarlyStoppingSurvivesAKill) {
  ExpectEveryCheckpointToResume("--patience 3 --plateau-factor 0.5 --eval-every 9 --warmup-steps 5");
}

TEST_F(StoppingTest, ARefitSurvivesAKill) {
  ExpectEveryCheckpointToResume(
      "--exact tags --set columns.tags.capacity=8 --holdout 0.25 --patience 2 --set training.refit=true "
      "--plateau-factor 0.5 --decay cosine "
      "--decay-steps 90");
}

TEST_F(StoppingTest, RanksAndTiersStopAlike) {
  for (const std::string job :
       {"--holdout 0.2", "--patience 2 --holdout 0.2 --plateau-factor 0.5 --decay linear"}) {
    const std::string expected = TrainAndPredict(flags_ + job, "test.csv");
    ExpectClose(TrainAndPredict(flags_ + job + " --ranks 3", "test.csv"), expected, 1e-4);
    EXPECT_EQ(TrainAndPredict(flags_ + job + " --set machine.host_cache=1", "test.csv"), expected);
  }
}

TEST_F(StoppingTest, CudaRanksStopLikeTheCpu) {
  if (!RequireGpus(2)) return;
  for (const std::string job :
       {"--holdout 0.2 --patience 1 --set training.refit=true", "--patience 1 --warmup-steps 9"}) {
    ExpectClose(TrainAndPredict(flags_ + job + " --ranks 2", "test.csv", "cuda"),
                TrainAndPredict(flags_ + job, "test.csv"), 1e-4);
  }
}

TEST_F(StoppingTest, SettingsThatCannotWorkAreExplained) {
  const std::string train = "train --train-files train.csv --label y --job-dir job --device cpu ";
  ExpectFailure(train + "--holdout 1", 2, {"--holdout", "0.9"});
  ExpectFailure(train + "--holdout 0 --patience 2", 2, {"--eval-files"});
  ExpectFailure(train + "--holdout 1e-9", 3, {"train.csv", "too few rows"});
  ExpectFailure(train + "--plateau-factor 2", 2, {"--plateau-factor"});
  EXPECT_THAT(Run(train + "--epochs 1 --decay-steps 5").err, HasSubstr("training.decay_steps has no effect"));
}

}  // namespace
}  // namespace tessera::engine::test
