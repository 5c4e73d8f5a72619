// The model of a job that has not finished.
#include <gmock/gmock.h>

#include <filesystem>

#include "tessera/model.h"
#include "tests/checkpoint/job_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

using UnfinishedTest = JobTest;

constexpr const char* kRefit = "holdout: 0.25 patience: 2 refit: true keep_checkpoints: 1";

TEST_F(UnfinishedTest, UntilARefitEndsTheModelIsTheBestOneChecked) {
  for (const int ranks : {1, 2}) {
    Configure("holdout: 0.25 patience: 2", ranks);
    Ok("train job.txtpb --restart --job-dir best");
    Configure(kRefit, ranks);
    const auto whole = Json("train job.txtpb --restart --job-dir whole");
    std::filesystem::remove_all(scratch_.Path("job"));
    const Summary stopped = TrainUntil(Stopper(2, "again, on all rows"));
    EXPECT_GT(stopped.steps, whole["early_stopping"]["step"]);
    EXPECT_EQ(stopped.model_step, whole["early_stopping"]["best_step"].get<int64_t>());
    EXPECT_EQ(stopped.holdout->log_loss, whole["holdout"]["log_loss"].get<double>());

    const std::string best = Predict("best");
    EXPECT_EQ(Predict(), best);
    EXPECT_EQ(Predict("job/model.txtpb"), best);
    EXPECT_THAT(Run("eval --model job --files test.csv").err, HasSubstr("best model so far"));
    EXPECT_THAT(Run("export --model job --out export").err, HasSubstr("has not finished"));
    EXPECT_EQ(Predict("export"), best);
    const ModelInfo served = tessera::Model::Open(scratch_.Path("job"))->Info();
    EXPECT_EQ(served.step, stopped.model_step);
    EXPECT_FALSE(served.is_finished);
    EXPECT_EQ(Json("status job")["model_step"], *stopped.model_step);
    Ok("train --device cpu --train-files train.csv --job-dir warm --restart --warm-start job --learning-rate "
       "1e-20");
    ExpectClose(Predict("warm"), best, 1e-6);

    EXPECT_EQ(Json("train job.txtpb")["model_step"], whole["steps"]);
    EXPECT_EQ(Predict(), Predict("whole"));
    EXPECT_EQ(Run("eval --model job --files test.csv --verbosity warning").err, "");
    EXPECT_THAT(scratch_.List("job"), testing::Contains(testing::EndsWith(".txtpb")).Times(2));
  }
}

TEST_F(UnfinishedTest, AJobWithPatienceLeavesItsBestModelAndThatOnesScores) {
  Configure("patience: 50");
  const Summary stopped = TrainUntil(Stopper(300));
  ASSERT_LT(stopped.best->step + 13, stopped.steps);
  EXPECT_EQ(stopped.model_step, stopped.best->step);
  EXPECT_EQ(Predict(), Predict("job/model-best.txtpb"));
  EXPECT_EQ(Json("eval --device cpu --model job --files test.csv")["log_loss"], *stopped.eval->log_loss);
}

TEST_F(UnfinishedTest, ScoresOfAnEarlierStepAreNotReported) {
  Configure("epochs: 50 holdout: 0.25 eval_every: 1000");
  const Summary stopped = TrainUntil(Stopper(0));
  EXPECT_EQ(stopped.model_step, stopped.steps);
  EXPECT_THAT(Run("predict --model job --files test.csv").err, HasSubstr("has not finished"));
  Configure("epochs: 50 holdout: 0.25 eval_every: 20");
  const Summary later = TrainUntil(Stopper(40), true);
  ASSERT_THAT(scratch_.Read("job/metrics.jsonl"), HasSubstr("holdout/auc"));
  ASSERT_NE(later.steps % 20, 0);
  EXPECT_FALSE(later.eval || later.holdout);
}

TEST_F(UnfinishedTest, AJobThatIsMadeLongerKeepsItsFinishedModelMeanwhile) {
  Ok("train job.txtpb");
  const std::string finished = Predict();
  Configure("epochs: 5 checkpoint_steps: 2 keep_checkpoints: 1");
  TrainUntil(Stopper(20));
  EXPECT_EQ(Predict(), finished);
  Ok("train job.txtpb");
  Ok("train job.txtpb --job-dir whole");
  EXPECT_EQ(Predict(), Predict("whole"));
}

TEST_F(UnfinishedTest, TheFirstLengthDoesNotPassAStoppedExtensionForFinished) {
  Ok("train job.txtpb");
  const std::string finished = Predict();
  Configure("epochs: 500");
  for (const int asks : {0, 40}) {
    TrainUntil(Stopper(asks));
    const auto before = Files("job");
    for (const std::string length : {"--epochs 2", "--train-steps 26"})
      ExpectFailure("train job.txtpb " + length, 2, {"past the length", "that of step 26"});
    EXPECT_EQ(Files("job"), before);
    EXPECT_EQ(Predict(), finished);
  }
  const std::string steps = Json("status job")["checkpoint_step"].dump();
  EXPECT_EQ(Json("train job.txtpb --train-steps " + steps)["model_step"].dump(), steps);
}

TEST_F(UnfinishedTest, NorDoesAShorterOneAStoppedRefit) {
  Configure("");
  TrainUntil(Stopper(4, "again, on all rows"));
  const std::string best = Predict();
  ExpectFailure("train job.txtpb --train-steps 1", 2, {"past the length"});
  EXPECT_EQ(Predict(), best);
}

TEST_F(UnfinishedTest, ItsExportDoesNotReplaceAFinishedOne) {
  Ok("train job.txtpb --job-dir whole");
  Ok("export --model whole --out served");
  const auto before = Files("served");
  TrainUntil(Stopper(5));
  ExpectFailure("export --model job --out served", 2, {"of job has not finished", "served holds a finished"});
  EXPECT_EQ(Files("served"), before);
  Ok("export --model job --out early");
  EXPECT_THAT(Run("export --model job --out early").err, HasSubstr("warning: the training of job has not"));
}

TEST_F(UnfinishedTest, WarningsOutlastTheRunThatGaveThem) {
  scratch_.Write("train.csv", scratch_.Read("train.csv") + "short\n");
  const std::string train = "train job.txtpb --max-bad-rows 9";
  const auto warnings = Json(train)["warnings"];
  ASSERT_THAT(warnings.dump(), HasSubstr("skipped"));
  EXPECT_EQ(Json(train)["warnings"], warnings);
  EXPECT_THAT(scratch_.Read("job/report.html"), HasSubstr("skipped"));
}

TEST_F(UnfinishedTest, AShorterLengthFinishesIt) {
  TrainUntil(Stopper(5));
  Ok("train job.txtpb --train-steps 1");
  EXPECT_EQ(Run("predict --model job --files test.csv --verbosity warning").err, "");
}

}  // namespace
}  // namespace tessera::engine::test
