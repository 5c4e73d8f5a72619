// Job directories of manifest version 1, with what the release that wrote them predicted. Never make them
// again.
#include <gmock/gmock.h>

#include <filesystem>

#include "absl/strings/str_replace.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class StoredJobsTest : public CliTest {
 protected:
  void SetUp() override {
    std::filesystem::copy(SourcePath("tests/fixtures/jobs-v1"), scratch_.Path(""),
                          std::filesystem::copy_options::recursive);
  }

  // The new rows have numbers and categories that training never saw.
  std::string Predict(const std::string& model) const {
    return Ok("predict --device cpu --model " + model + " --files new." + (model == "deep" ? "ffm" : "csv"));
  }
  void ExpectResumes(const std::string& job, const std::string& flags, int from) const {
    SCOPED_TRACE(job);
    ExpectClose(Predict(job), scratch_.Read(job + "/predictions.csv"), 1e-5);
    const auto summary = Json("train --job-dir " + job + common_ + flags);
    EXPECT_EQ(summary["resumed_from"], from);
    EXPECT_GT(summary["steps"], from);
    if (flags.find("--no-shuffle") == std::string::npos) return;  // That release shuffled otherwise.
    EXPECT_THAT(summary["warnings"].dump(), Not(HasSubstr("starts again")));
    ExpectClose(Predict(job), scratch_.Read(job + "/predictions-resumed.csv"), 1e-4);
  }

  const std::string common_ = " --device cpu --hidden 2 --embedding-dim 2 --keep-checkpoints 1 ";
  const std::string small_ = "--train-files rows.csv --ignore ip,kind,w,tags --learning-rate 0.5";
  const std::string in_order_ =
      "--train-files rows.csv --no-shuffle --train-batch-size 4 --set input.block_size=100 --set "
      "input.shuffle_window=256 --set input.max_ids_per_row=6 ";
  const std::string wide_ = in_order_ +
                            "--model-type wide --label Size --loss squared --weight w --optimizer ftrl "
                            "--ignore ip,kind --train-steps 20";
  const std::string deepfm_ = in_order_ +
                              "--model-type deepfm --ignore ip,kind,w --numeric-bins 2 --row-precision fp16 "
                              "--exact Town --cross Town:tags --optimizer adam --train-steps 20";
};

TEST_F(StoredJobsTest, AJobResumesDuringItsChecksAndDuringItsRefit) {
  ExpectResumes("checks", small_, 12);
  ExpectResumes("refit", small_, 45);
}

// The first of these began on one rank, and the second on two.
TEST_F(StoredJobsTest, UnshuffledJobsResumeAtTheirRowOnOneRank) {
  ExpectResumes("wide", wide_, 11);
  ExpectResumes("deepfm", deepfm_, 11);
}

TEST_F(StoredJobsTest, UnshuffledJobsResumeAtTheirRowOnSeveralRanks) {
  ExpectResumes("wide", wide_ + " --ranks 3 --set input.quoted_line_breaks=false", 11);
  ExpectResumes("deepfm", deepfm_ + " --ranks 3", 11);
}

TEST_F(StoredJobsTest, TheOtherTypesOfModelAndTableResume) {
  ExpectResumes("dlrm",
                "--train-files rows.csv --train-batch-size 8 --model-type dlrm --label kind --loss softmax "
                "--ignore w,label --numeric-bins 0 --ip-encoding octets --set "
                "columns.Town.encoding=QUOTIENT_REMAINDER --set columns.tags.encoding=MULTI_HASH --optimizer "
                "rowwise-adagrad --dropout 0.2 --decay cosine --decay-steps 9 --train-steps 9",
                4);
  ExpectResumes(
      "deep",
      "--train-files rows.ffm --train-batch-size 4 --model-type deep --optimizer sgd --shared-table "
      "field0,field1 --train-steps 9",
      4);
  ExpectResumes("warm", "--train-files rows.csv --train-batch-size 8 --warm-start checks --train-steps 9", 4);
}

TEST_F(StoredJobsTest, OnlyWhatIsGivenNowIsComparedAfterAnyNumberOfSaves) {
  const std::string train = "train --job-dir wide --device cpu ";
  for (int steps = 13; steps <= 15; steps += 2) {
    ExpectFailure(train + "--train-files rows.csv --optimizer sgd", 2, {"'training.optimizer.type'"});
    ExpectFailure(train + "--train-files rows.csv --hash-buckets 9", 2, {"'columns'"});
    Ok(train + absl::StrReplaceAll(wide_, {{"steps 20", "steps " + std::to_string(steps)}}));
  }
  EXPECT_EQ(Json(train + "--train-files rows.csv --train-steps 20")["resumed_from"], 15);
  ExpectClose(Predict("wide"), scratch_.Read("wide/predictions-resumed.csv"), 1e-4);
}

TEST_F(StoredJobsTest, ThePrintedJobTrainsAndResumes) {
  EXPECT_EQ(Json("train checks/job.txtpb --job-dir anew --extrapolate Size")["status"], "finished");
  EXPECT_EQ(Json("train checks/job.txtpb --job-dir checks")["resumed_from"], 12);
}

TEST_F(StoredJobsTest, ExportsOfLowerPrecisionOpenWithoutAWord) {
  for (const std::string model : {"fp16", "int8"}) {
    const Outcome outcome = Run("predict --device cpu --files new.csv --verbosity warning --model " + model);
    EXPECT_EQ(outcome.err, "");
    ExpectClose(outcome.out, scratch_.Read(model + "/predictions.csv"), 1e-5);
  }
}

TEST_F(StoredJobsTest, OnlyAJobThatSurelyHadStepsLeftIsCalledUnfinished) {
  const std::string predict = "predict --device cpu --files new.csv --verbosity warning --model ";
  for (const char* model : {"search/best", "wide"}) EXPECT_EQ(Run(predict + model).err, "") << model;
  for (const char* model : {"checks", "refit"})
    EXPECT_THAT(Run(predict + model).err, HasSubstr("has not finished"));
}

TEST_F(StoredJobsTest, ASearchGoesOn) {
  ExpectClose(Predict("search/best"), scratch_.Read("predictions-of-search.csv"), 1e-5);
  scratch_.Write("search.yaml",
                 absl::StrReplaceAll(scratch_.Read("search.yaml"), {{"Trials: 1", "Trials: 2"}}));
  const std::string first = scratch_.Read("search/trials/0001/trial.txtpb");
  EXPECT_EQ(Json("tune --config search.yaml --job-dir search --train-files rows.csv --eval-files new.csv "
                 "--ignore ip,kind,w,tags --epochs 2 --numeric-bins 0 --threads 1" +
                 common_)["trials"]
                .size(),
            2);
  EXPECT_EQ(scratch_.Read("search/trials/0001/trial.txtpb"), first);
}

TEST_F(StoredJobsTest, AWarmStartFromOneKeepsToItsOwnRanges) {
  for (const std::string parent : {"wide", "fp16"})
    EXPECT_THAT(Ok("init --train-files rows.csv --warm-start " + parent), Not(HasSubstr("extrapolate")));
}

}  // namespace
}  // namespace tessera::engine::test
