// Where results may be written, and what a failed write leaves.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/checkpoint/job_fixture.h"

namespace tessera::engine::test {
namespace {

class OutputsTest : public JobTest {
 protected:
  void SetUp() override {
    JobTest::SetUp();
    Ok("train job.txtpb");
    Ok("export --model job --out export");
  }
  void Shell(const std::string& line) const { Ok(Command::Other("sh -c '" + line + "'")); }

  const std::string predict_ = "predict --device cpu --files new.csv --model ";
};

TEST_F(OutputsTest, NoneLandsOnAModelOrAnInput) {
  scratch_.Write("new.csv", MixedTable(9, 3));
  Shell(
      "ln -s job/model.txtpb soft; ln job/model-000001.rank0.bin hard; ln -s job folder; ln -s "
      "export/model.txtpb dangling");
  const auto all = [&] { return std::array{Files("job"), Files("export")}; };
  const auto before = all();
  for (const char* out :
       {"job/model.txtpb", "job/model-000001.rank0.bin", "job/model-best.txtpb", "job/summary.json", "soft",
        "folder/../job/model.txtpb", "export/model.safetensors", "export/features.json", "dangling"}) {
    ExpectFailure(predict_ + "job --out " + out, 2, {"would replace"});
    ExpectFailure(std::string("generate criteo-small --rows 1 --out ") + out, 2, {"would replace"});
  }
  for (const char* out : {"hard", "new.csv", "train.csv", "./test.csv"})
    ExpectFailure(predict_ + "job --out " + out, 2, {"would replace"});
  ExpectFailure("predict --model job --files - --out new.csv <new.csv", 2, {"an input file"});
  Shell("ln -s export alias");
  for (const char* out : {"export", "alias/", "job/../export"})
    ExpectFailure(std::string("export --model export --precision int8 --out ") + out, 2,
                  {"a file of the model"});
  ExpectFailure("train job.txtpb --job-dir export", 2, {"export/model.safetensors"});
  EXPECT_EQ(all(), before);

  Ok(predict_ + "job --out job/predictions.csv");
  Ok(predict_ + "job --out summary.json");
  Ok("export --model job --precision int8 --out export");
}

TEST_F(OutputsTest, NorOnWhatTrainingFoundByAPatternOrFromElsewhere) {
  scratch_.Write("new.csv", MixedTable(9, 3));
  scratch_.Write("away/train.svm", "1 1:1\n0 2:1\n1 1:1\n0 2:1\n");
  scratch_.Write("held/a.svm", "1 1:1\n0 2:1\n");
  scratch_.Write("copy/train.svm", scratch_.Read("away/train.svm"));
  scratch_.Write("copy/rows.csv", MixedTable(9, 4));
  Ok("train --device cpu --epochs 1 --job-dir sparse --train-files away --eval-files held");
  const std::string sparse = "predict --device cpu --model sparse --files away --out ";
  for (const char* out : {"held/a.svm", "copy/train.svm"})
    ExpectFailure(sparse + out, 2, {"the model's training"});
  ExpectFailure(predict_ + "job --out copy/rows.csv", 2, {"label column"});
  ExpectFailure(predict_ + "job --out job.txtpb", 2, {"a job file"});
  for (int run = 0; run < 2; ++run) {
    Ok(sparse + "held/scores.csv.gz");
    Ok(predict_ + "job --keep y --out scores.csv");
  }
}

TEST_F(OutputsTest, AReplacedFileKeepsItsPermissionsAndItsLinks) {
  scratch_.Write("new.csv", MixedTable(9, 3));
  Shell("touch out.csv; ln -s out.csv link; chmod 640 out.csv export/*");
  Ok(predict_ + "job --out link");
  Ok("export --model job --out export");
  EXPECT_EQ(Lines(scratch_.Read("out.csv")).size(), 10U);
  for (const char* name : {"out.csv", "export/model.safetensors", "export/features.json"})
    EXPECT_EQ(std::filesystem::status(scratch_.Path(name)).permissions(), std::filesystem::perms{0640})
        << name;
}

TEST_F(OutputsTest, AnOpenFileIsWrittenWhereItStands) {
  scratch_.Write("new.csv", MixedTable(9, 3));
  const std::string predictions = Ok(predict_ + "job");
  Shell("ln -s /dev/stdout link");
  for (const char* out : {"/dev/stdout", "/dev/fd/1", "link"}) {
    scratch_.Write("log", "before\n");
    Ok(predict_ + "job --out " + out + " >>log");
    EXPECT_EQ(scratch_.Read("log"), "before\n" + predictions) << out;
  }
  scratch_.Write("both.sh", "echo before; \"$@\"; echo after");
  EXPECT_EQ(Ok({predict_ + "job --out /dev/stdout", "sh both.sh"}), "before\n" + predictions + "after\n");
}

TEST_F(OutputsTest, AnExportThatFailsIsNamedAndLeavesNothing) {
  const auto before = Files("export");
  scratch_.Write("export/model.safetensors.partial-7", "of a killed export");
  for (const std::string out : {"export", "fresh/and/deep"}) {
    ExpectFailure({"export --model job --precision int8 --out " + out, "prlimit --fsize=2000"}, 1,
                  {"cannot write " + out, "ulimit -f"});
  }
  EXPECT_EQ(Files("export"), before);
  EXPECT_FALSE(scratch_.Has("fresh"));
}

TEST_F(OutputsTest, AFullDiskIsNamedAndNoPartStays) {
  if (Run(Command::Other("unshare -rm mount -t tmpfs none export")).code != 0)
    GTEST_SKIP() << "cannot mount here";
  // The parts of the later ranks fit, and the first rank's does not.
  scratch_.Write("full.sh", R"(mount -t tmpfs -o size=120k none export
      "$@" train job.txtpb --job-dir export/job --embedding-dim 256 --cross x:tags --ranks 3 --placement split
      ls export/job; "$@" status export/job)");
  const Outcome outcome = Run({"", "unshare -rm sh full.sh"});
  EXPECT_THAT(outcome.out,
              testing::ContainsRegex("Failed after step 26: .*No space left on device; free some"));
  EXPECT_THAT(outcome.out, testing::Not(testing::ContainsRegex(R"(\.bin\s|partial)"))) << outcome.err;
}

}  // namespace
}  // namespace tessera::engine::test
