// What lies beyond the training data is scored as the nearest that was seen.
#include "tests/defaults/defaults_fixture.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::Le;

class SeenRangesTest : public PlainJobTest {
 protected:
  // x is from 10 to 20, but for one row at each of 0 and 30.
  void SetUp() override {
    WriteRows("train.csv", "label,x,fee", 1500, [&](int i) {
      const double x = i == 700 ? 0 : i == 1200 ? 30 : 10 + 10 * random_.Uniform();
      return absl::StrFormat("%d,%.3f,%s", Label((x - 15) / 3), x,
                             i % 2 == 0 ? "0.3" : "0.30000000000000004");
    });
  }
  void ExpectRangeOfAllRows(const std::string& flags = "") const {
    const std::vector<double> p =
        Score("x,fee\n-9999,0.3\n0,0.3\n5,0.3\n25,0.3\n30,0.3\n1e30,0.3\n30,500\n", flags);
    EXPECT_NEAR(p[0], p[1], 1e-6);
    EXPECT_LT(p[1], p[2]);
    EXPECT_LT(p[3], p[4]);
    EXPECT_NEAR(p[5], p[4], 1e-6);
    EXPECT_NEAR(p[6], p[4], 1e-6);
  }
  // Trains on the mornings of Wednesday 2024-01-31 and Thursday 2024-02-01.
  void ExpectUnseenPartsOfTimesToBeTheLatest(const std::string& flags) {
    WriteRows("train.csv", "label,at", 1500, [&](int i) {
      return absl::StrFormat("%d,2024-%s %02d:%02d:00", Label(i % 12 / 3.0 - 2), i < 700 ? "01-31" : "02-01",
                             i % 12, i % 60);
    });
    Ok("train --train-files train.csv --job-dir job --restart --epochs 2 " + flags);
    const std::vector<double> p = Score(
        "at\n2029-02-01 03:00:00\n2024-09-14 03:00:00\n2029-02-01 11:00:00\n2029-02-01 20:00:00\n2024-02-07 "
        "03:00:00\n");
    EXPECT_EQ(p[1], p[0]) << "the first is a Thursday too";
    EXPECT_EQ(p[3], p[2]);
    EXPECT_LT(p[0] + 0.1, p[2]);
    EXPECT_NE(p[4], p[0]) << "a Wednesday was seen";
    ExpectEveryReaderToAgree();
  }
};

TEST_F(SeenRangesTest, UnseenPartsOfTimesAreScoredAsTheLatest) {
  ExpectUnseenPartsOfTimesToBeTheLatest("--device cpu --ranks 2");
}

TEST_F(SeenRangesTest, NumbersStayWithinAllTrainingRowsForEveryReader) {
  Train("--epochs 2 --set input.sample_rows=100");
  ExpectRangeOfAllRows();
  ExpectEveryReaderToAgree();
}

TEST_F(SeenRangesTest, RanksResumesAndWarmStartsKeepTheWholeRange) {
  Train("--epochs 1 --ranks 3 --set input.sample_rows=100");
  ExpectRangeOfAllRows("--ranks 2");

  const std::string job = "train --train-files train.csv --device cpu --no-shuffle --train-batch-size 100 ";
  Ok(job + "--job-dir resumed --train-steps 10");
  Ok(job + "--job-dir resumed --train-steps 15");
  WriteRows("train.csv", "label,x,fee", 100,
            [](int i) { return absl::StrFormat("%d,%d,0.3", i % 2, 14 + i % 2); });
  Train("--warm-start resumed");
  ExpectRangeOfAllRows();
}

TEST_F(SeenRangesTest, BinsThatNoRowFilledAreNotUsed) {
  Train("--epochs 2 --set columns.x.bin_boundaries=-50,15,50");
  ExpectRangeOfAllRows();
  ExpectEveryReaderToAgree();
}

TEST_F(SeenRangesTest, AJobsOwnEvaluationSeesWhatPredictDoes) {
  scratch_.Write("far.csv", "label,x,fee\n1,-9999,7\n0,9999,7\n1,16,0.3\n");
  const double during = Train("--epochs 2 --ranks 2 --eval-files far.csv")["eval"]["log_loss"];
  EXPECT_NEAR(during, Json("eval --model job --files far.csv --device cpu")["log_loss"], 1e-5);
}

TEST_F(SeenRangesTest, ARegressionStaysWithinItsLabelsUnlessAskedNotTo) {
  WriteRows("train.csv", "label,x", 2000, [&](int /*i*/) {
    const double x = 10 * random_.Uniform();
    return absl::StrFormat("%.2f,%.2f", std::clamp(7 * (x - 5), 0.0, 30.0), x);
  });
  const std::string rows = "x\n-100\n0\n10\n100\n";
  const std::string line = "--epochs 3 --model-type wide --numeric-bins 0 ";
  Train(line);
  EXPECT_THAT(Score(rows), Each(testing::AllOf(Ge(0), Le(30))));
  EXPECT_LT(Score(rows)[0], 1e-5);
  ExpectEveryReaderToAgree(false);

  Train(line + "--extrapolate label");
  const std::vector<double> free_label = Score(rows);
  EXPECT_LT(free_label[1], -3);
  EXPECT_EQ(free_label[0], free_label[1]);
  Train(line + "--extrapolate label,x");
  EXPECT_THAT(Score(rows), ElementsAre(Le(-200), free_label[1], testing::_, Ge(200)));
  ExpectEveryReaderToAgree(false);
}

TEST_F(SeenRangesTest, WeightsOfIdsStayWithinTheirColumns) {
  WriteRows("train.csv", "label,bag", 1000, [&](int i) {
    const double weight = i % 5 + 0.5;
    return absl::StrFormat("%d,a:%g", Label(weight - 2.5), weight);
  });
  Train("--epochs 8 --set columns.bag.type=WEIGHTED");
  const std::vector<double> p = Score("bag\na:-9999\na:0.5\na:4.5\na:9999\n");
  EXPECT_THAT(p, ElementsAre(p[1], Le(0.4), Ge(0.6), p[2]));
  ExpectEveryReaderToAgree();
}

TEST_F(SeenRangesTest, TheyHoldOnCuda) {
  const Outcome outcome =
      Run("train --train-files train.csv --job-dir job --device cuda --epochs 3 --hidden 8");
  if (outcome.err.find("--device cpu runs without a GPU") != std::string::npos)
    return SkipForLackOfGpus(1, outcome.err);
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  ExpectRangeOfAllRows();
  ExpectClose(Ok("predict --model job --files test.csv --device cuda --set precision=FP32"), Predict("job"),
              1e-5);
  ExpectUnseenPartsOfTimesToBeTheLatest("--device cuda --hidden 8");
}

}  // namespace
}  // namespace tessera::engine::test
