// A finished model stays until a finished one replaces it.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/api/api_fixture.h"
#include "tests/checkpoint/job_fixture.h"
#include "tests/support/faulty_file_system.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class RestartTest : public JobTest {
 protected:
  void SetUp() override {
    JobTest::SetUp();
    Ok("train job.txtpb");
    before_ = Files("job");
    predictions_ = Predict();
  }
  void ExpectUntouched() const {
    for (const auto& [name, bytes] : before_) EXPECT_EQ(scratch_.Read("job/" + name), bytes) << name;
    EXPECT_EQ(Predict(), predictions_);
  }

  std::map<std::string, std::string> before_;
  std::string predictions_;
};

TEST_F(RestartTest, OneThatIsInterruptedResumesAndThenTakesOver) {
  Configure("epochs: 3 seed: 1 checkpoint_steps: 4 keep_checkpoints: 1 eval_every: 9", 2);
  const Summary stopped = TrainUntil(Stopper(40), true);
  ExpectUntouched();
  EXPECT_NE(Predict("job/model-restart.txtpb"), predictions_);
  EXPECT_THAT(Ok("status job"), testing::AllOf(HasSubstr("Interrupted"), HasSubstr("earlier job")));

  EXPECT_EQ(Json("train job.txtpb")["resumed_from"], stopped.steps);
  Ok("train job.txtpb --job-dir whole");
  EXPECT_EQ(Predict(), Predict("whole"));
  EXPECT_EQ(Predict("job/model-best.txtpb"), Predict("whole/model-best.txtpb"));
  EXPECT_EQ(Json("status job")["summary"]["steps"], 39);
  EXPECT_THAT(scratch_.Read("job/metrics.jsonl"),
              testing::AllOf(HasSubstr("\"step\":9,"), HasSubstr("\"step\":39,")));
  for (const std::string name : {"_restart", "model-restart.txtpb", "model-000001.rank0.bin"})
    EXPECT_FALSE(scratch_.Has("job/" + name)) << name;
}

TEST_F(RestartTest, TheEarlierCommandStillMeansTheEarlierJob) {
  for (const char* mistake : {"epochs: 2 seed: 1", "epochs: 9"}) {
    Configure(mistake);
    TrainUntil(Stopper(4), true);
    Configure("epochs: 2");
    EXPECT_THAT(Run("train job.txtpb").err, HasSubstr("already trained this long"));
    EXPECT_EQ(Predict(), predictions_);
    EXPECT_EQ(Json("status job")["status"], "finished");
  }
}

TEST_F(RestartTest, SoDoesThatCommandInOtherWordsOrMadeLonger) {
  Configure("epochs: 500");
  TrainUntil(Stopper(60), true);
  Configure("epochs: 2");
  Ok("train job.txtpb --train-files ./train.csv");
  EXPECT_EQ(Predict(), predictions_);
  EXPECT_EQ(Json("train job.txtpb --epochs 3")["resumed_from"], 26);
}

TEST_F(RestartTest, TheEarlierJobFallsBackToItsOwnCheckpoint) {
  for (const char* restart : {"epochs: 500", "epochs: 500 seed: 1 checkpoint_steps: 2"}) {
    Configure(restart);
    TrainUntil(Stopper(9), true);
    scratch_.Write("job/model.txtpb", "damaged");
    Configure("epochs: 2");
    EXPECT_THAT(Run("train job.txtpb").err, HasSubstr("Falling back to the checkpoint of step 26"));
    EXPECT_EQ(Predict(), predictions_);
  }
}

TEST_F(RestartTest, AModelOfManifestVersion1Stays) {
  const std::string fixtures = SourcePath("tests/fixtures/jobs-v1/");
  for (const char* old : {"search/best", "refit", "checks"}) {
    std::filesystem::remove_all(scratch_.Path("job"));
    std::filesystem::copy(fixtures + old, scratch_.Path("job"), std::filesystem::copy_options::recursive);
    const std::string predict = "predict --device cpu --model job --files " + fixtures + "new.csv";
    const std::string before = Ok(predict);
    TrainUntil(Stopper(4), true);
    EXPECT_EQ(Ok(predict), before) << old;
  }
}

TEST_F(RestartTest, OneThatFailsOrSavesNothingChangesNothing) {
  EXPECT_THAT(Ok("train job.txtpb --restart --checkpoint-steps 0 --seed 1"),
              HasSubstr("still the earlier one"));
  ExpectUntouched();
  Ok("train job.txtpb --checkpoint-steps 0 --epochs 3");
  ExpectUntouched();
  ExpectFailure("train job.txtpb --restart --optimizer sgd --learning-rate 1e30", 1, {"diverged"});
  ExpectUntouched();
  EXPECT_THAT(Ok("status job"), HasSubstr("diverged"));
  scratch_.Write("bad.csv", scratch_.Read("test.csv") + "short\n");
  ExpectFailure("train job.txtpb --restart --seed 1 --eval-files bad.csv", 3, {"bad.csv"});
  ExpectUntouched();
}

TEST_F(RestartTest, AStreamTakesOverWithItsFirstSave) {
  const Table rows("y,color\n0,red\n1,blue\n0,red\n1,blue\n");
  const Job job = Get(Job::Load(scratch_.Path("job.txtpb")));
  Get(Get(Trainer::Create(job, rows.All(), {}, tessera::Start::kRestart)).Learn(rows.All()));
  ExpectUntouched();
  {
    Trainer trainer = Get(Trainer::Create(job, rows.All(), {}, tessera::Start::kRestart));
    Get(trainer.Learn(rows.All()));
    Succeed(trainer.Save());
  }
  EXPECT_NE(Predict(), predictions_);
  EXPECT_FALSE(scratch_.Has("job/_restart"));
  for (const std::string name : {"summary.json", "report.html"})
    EXPECT_THAT(scratch_.Read("job/" + name), HasSubstr("the caller feeds this job"));
}

TEST_F(RestartTest, WhicheverOperationFailsTheModelIsTheOldOrTheNew) {
  Configure("epochs: 1 seed: 1 checkpoint_steps: 8");
  Ok("train job.txtpb --job-dir whole");
  const std::string replaced = Predict("whole");
  std::filesystem::rename(scratch_.Path("job"), scratch_.Path("start"));
  Reporter quiet;
  int failing = 0;
  for (;; ++failing) {
    std::filesystem::remove_all(scratch_.Path("job"));
    std::filesystem::copy(scratch_.Path("start"), scratch_.Path("job"),
                          std::filesystem::copy_options::recursive);
    FaultyFileSystem faulty(failing, failing % 2 == 0);
    if (TrainHere(quiet, true, faulty).ok()) break;
    ASSERT_THAT(Predict(), testing::AnyOf(predictions_, replaced)) << failing;
    if (!scratch_.Has("job/model-restart.txtpb")) continue;
    Must(TrainHere(quiet).status());
    ASSERT_EQ(Predict(), replaced) << failing;
  }
  EXPECT_GT(failing, 25);
}

}  // namespace
}  // namespace tessera::engine::test
