// Public data sets in libsvm, libffm and Parquet, as their authors published them.
#include "tests/cli/public_data_fixture.h"
#include "tests/stores/parquet_writer.h"

namespace tessera::engine::test {
namespace {

class PublicFilesTest : public PublicDataFixture {
 protected:
  double Auc(const std::string& set, const std::string& train, const std::string& test) const {
    const std::string folder = " data/" + set + "/";
    return Json("train jobs/" + set + ".txtpb --device cpu --checkpoint-steps 0 --train-files" + folder +
                train + " --eval-files" + folder + test)["eval"]["auc"];
  }
};

TEST_F(PublicFilesTest, A9a) { EXPECT_GE(Auc("a9a", "a9a", "a9a.t"), 0.900); }

TEST_F(PublicFilesTest, A9aAsLibffm) { EXPECT_GE(Auc("a9a_ffm", "train.ffm", "test.ffm"), 0.903); }

TEST_F(PublicFilesTest, CriteoAttribution) {
  EXPECT_GE(Auc("criteo_attribution", "train.tsv.gz", "test.tsv.gz"), 0.650);
}

TEST_F(PublicFilesTest, CriteoAttributionIsTheSameAsParquet) {
  if (!RequireArrow()) return;
  const std::string folder = "data/criteo_attribution/";
  const std::string job = "jobs/criteo_attribution.txtpb --no-shuffle --epochs 1 --train-files " + folder;
  EXPECT_EQ(TrainAndPredict(job + "small_train.parquet", folder + "small_valid.parquet"),
            TrainAndPredict(job + "train.tsv.gz", folder + "test.tsv.gz"));
}

TEST_F(PublicFilesTest, AdultAsParquet) {
  if (!RequireArrow()) return;
  const auto summary = Json(
      "train --holdout 0 --train-files data/adult/adult.parquet.brotli --label income "
      "--positive-label '>50K' --checkpoint-steps 0 --device cpu");
  EXPECT_EQ(summary["train_rows"], 48842);
}

}  // namespace
}  // namespace tessera::engine::test
