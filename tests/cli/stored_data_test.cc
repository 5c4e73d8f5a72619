// Data that the tests do not make: models saved by earlier releases, and public data sets.
#include <gmock/gmock.h>
#include <filesystem>

#include "tests/cli/public_data_fixture.h"
#include "tests/support/exact_auc.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

class SavedModelTest : public CliTest {
 protected:
  // Of a job that was stopped after step 4 by a release that read rows in another order.
  void ExpectEpochStartsAgain() const {
    const auto summary = Json("train job.txtpb --train-steps 9");
    EXPECT_EQ(summary["resumed_from"], 4);
    EXPECT_EQ(summary["steps"], 9);
    EXPECT_THAT(summary["warnings"].dump(), testing::HasSubstr("epoch 1 starts again"));
    EXPECT_THAT(Run("train job.txtpb --train-steps 11").err,
                testing::Not(testing::HasSubstr("starts again")));
  }
};

// Never make these again: they stand for what users have stored.
TEST_F(SavedModelTest, EveryFormatVersionStillPredictsTheSame) {
  std::filesystem::create_directory_symlink(SourcePath("tests/fixtures/model-v1"), scratch_.Path("v1"));
  ExpectClose(Ok("predict --model v1 --files v1/rows.csv --device cpu"), scratch_.Read("v1/predictions.csv"),
              1e-6);
}

// Two ranks' full save and increment, with an exact table, a range table and the place in the data.
TEST_F(SavedModelTest, ACheckpointOfEveryFormatVersionStillResumes) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v1"), scratch_.Path(""));
  const std::string predict = "predict --model . --files rows.csv --device cpu";
  ExpectClose(Ok(predict), scratch_.Read("predictions.csv"), 1e-6);
  ExpectEpochStartsAgain();
}

// With several classes, a shared table and 16-bit rows, whose rounding may go the other way on another CPU.
TEST_F(SavedModelTest, AStoredCrossNetworkStillResumes) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v1-dcn"), scratch_.Path(""));
  const std::string predict = "predict --model . --files rows.csv --device cpu";
  ExpectClose(Ok(predict), scratch_.Read("predictions.csv"), 1e-6);
  ExpectEpochStartsAgain();
}

// With ranges and vocabularies, beyond both of which the new rows go.
TEST_F(SavedModelTest, AStoredRegressionOfVersion2StillResumes) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v2"), scratch_.Path(""));
  const std::string predict = "predict --model . --files new.csv --device cpu";
  ExpectClose(Ok(predict), scratch_.Read("predictions.csv"), 1e-5);
  ExpectEpochStartsAgain();
}

// It stopped inside a later window of three streams and a plain file.
TEST_F(SavedModelTest, Version3GoesOnWithItsNextRow) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v3"), scratch_.Path(""));
  const std::string predict = "predict --model . --files rows-0.csv --device cpu";
  ExpectClose(Ok(predict), scratch_.Read("predictions.csv"), 1e-5);
  const auto summary = Json("train job.txtpb --train-steps 40 --ranks 2");
  EXPECT_EQ(summary["resumed_from"], 11);
  EXPECT_TRUE(summary["warnings"].empty()) << summary["warnings"];
  ExpectClose(Ok(predict), scratch_.Read("predictions-at-40.csv"), 1e-4);
}

// With a column of each type that it added, and new rows in other spellings.
TEST_F(SavedModelTest, Version4PredictsAndResumes) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v4"), scratch_.Path(""));
  ExpectClose(Ok("predict --model . --files new.csv --device cpu"), scratch_.Read("predictions.csv"), 1e-5);
  EXPECT_EQ(Json("train job.txtpb --train-steps 9")["resumed_from"], 4);
}

TEST_F(SavedModelTest, AnEarlierModelKeepsSpellingsApartAndTakesAnEncoding) {
  std::filesystem::copy(SourcePath("tests/fixtures/checkpoint-v2"), scratch_.Path(""));
  EXPECT_THAT(Ok("init --warm-start . --train-files rows.csv"), testing::HasSubstr("fold_spellings: false"));
  EXPECT_EQ(Json("train job.txtpb --train-steps 9 --encoding windows-1252")["resumed_from"], 4);
}

TEST_F(SavedModelTest, AJobWithRetiredFieldsStillTrains) {
  std::filesystem::copy(SourcePath("tests/fixtures/init-v1"), scratch_.Path(""));
  EXPECT_EQ(Json("train job.txtpb --job-dir job")["steps"], 5);
}

// Its release compared text as bytes, and took a pandas index for a feature.
TEST_F(SavedModelTest, AModelOfRawBytesPredictsAsItDidAndResumes) {
  std::filesystem::copy(SourcePath("tests/formats/bytes-v1"), scratch_.Path(""));
  const std::string predict = "predict --model . --files rows.csv --device cpu";
  ExpectClose(Ok(predict), scratch_.Read("predictions.csv"), 1e-6);
  EXPECT_THAT(Ok(predict + " --keep 'gr*'"), testing::HasSubstr("K\xF6ln"));
  EXPECT_EQ(Json("train --device cpu --job-dir warm --train-files rows.csv --warm-start .")["train_rows"],
            16);
  const auto summary = Json("train job.txtpb --train-steps 9");  // It had just ended an epoch.
  EXPECT_EQ(summary["resumed_from"], 4);
  EXPECT_THAT(summary["warnings"].dump(), testing::Not(testing::HasSubstr("starts again")));
}

class PublicDataTest : public PublicDataFixture {
 protected:
  // `positive` is how the lines of the positive class start, with `label` kept.
  void ExpectAuc(const std::string& job, const std::string& test_file, const std::string& label,
                 const std::string& positive, double least) {
    const double auc =
        Json("train " + job + " --device cpu --job-dir job --eval-files " + test_file)["eval"]["auc"];
    EXPECT_GE(auc, least);
    const std::string output =
        Ok("predict --device cpu --model job --files " + test_file + " --keep " + label);
    const std::vector<std::string> lines = Lines(output);
    std::vector<Scored> scored;
    for (const double prediction : Predictions(output)) {
      scored.push_back({prediction, lines[scored.size() + 1].starts_with(positive)});
    }
    EXPECT_NEAR(ExactAuc(scored), auc, 1e-4);
  }

  const std::string adult_ = "jobs/adult.txtpb --train-files data/adult/adult.data";
};

TEST_F(PublicDataTest, AnInt8ExportOfAdultKeepsItsAuc) {
  const double auc = Json("train " + adult_ +
                          " --device cpu --job-dir job --eval-files data/adult/adult.test")["eval"]["auc"];
  Ok("export --model job --out export --precision int8");
  EXPECT_NEAR(Json("eval --model export --device cpu --files data/adult/adult.test")["auc"], auc, 0.001);
}

TEST_F(PublicDataTest, Adult) { ExpectAuc(adult_, "data/adult/adult.test", "income", ">", 0.920); }

TEST_F(PublicDataTest, AmazonAccess) {
  ExpectAuc("jobs/amazon_access.txtpb --train-files data/amazon_access/train.csv",
            "data/amazon_access/test.csv", "ACTION", "1", 0.860);
}

TEST_F(PublicDataTest, AddressesNeverSeenInTraining) {
  const std::string files = ".txtpb --train-files data/ip_reputation/train.csv";
  const std::string test = "data/ip_reputation/test.csv";
  ExpectAuc("jobs/ip_reputation_octets" + files, test, "label", "1", 0.730);
  ExpectAuc("--restart jobs/ip_reputation_prefixes" + files, test, "label", "1", 0.803);
  ExpectAuc(
      "--restart jobs/ip_reputation_prefixes" + files + " --ip-ranges data/ip_ranges/ipasn6_20151101.dat.gz",
      test, "label", "1", 0.810);
}

TEST_F(PublicDataTest, CriteoTerabyte) {
  const auto summary =
      Json("train --holdout 0 --train-files data/criteo_terabyte/criteoTab.csv --job-dir job --device cpu");
  EXPECT_EQ(summary["train_rows"], 1000);
  EXPECT_EQ(summary["bad_rows"], 0);
}

TEST_F(PublicDataTest, CudaMatchesTheCpuOnAdult) {
  if (!RequireGpus(1)) return;
  const std::string job = adult_ + " --train-steps 50 --set precision=FP32";
  const std::string expected = TrainAndPredict(job, "data/adult/adult.test");
  ExpectClose(TrainAndPredict(job, "data/adult/adult.test", "cuda"), expected, 1e-4);
}

}  // namespace
}  // namespace tessera::engine::test
