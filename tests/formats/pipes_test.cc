// Standard input and named pipes.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "tests/cli/cli_fixture.h"
#include "tests/data/saved_text.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class PipesTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", MixedTable(6000, 1));
    scratch_.Write("test.csv", MixedTable(500, 2));
  }
  static Command Piped(const std::string& file, const std::string& arguments) {
    return {arguments, "sh -c 'cat " + file + R"( | "$0" "$@"')"};
  }

  const std::string job_ = "--label y --device cpu --epochs 2 ";
  const std::string predict_ = "predict --model trained --device cpu --files ";
};

TEST_F(PipesTest, TrainAsTheirFileDoes) {
  for (const std::string ranks : {"--ranks 1 ", "--ranks 2 "}) {
    const std::string expected = TrainAndPredict(job_ + ranks + "--train-files train.csv", "test.csv");
    Ok(Piped("train.csv", "train --job-dir trained --restart " + job_ + ranks + "--train-files -"));
    EXPECT_EQ(Ok(predict_ + "test.csv"), expected);
  }
  const auto summary =
      Json({"train --checkpoint-steps 0 --eval-every 10 " + job_,
            R"(bash -c '"$0" "$@" --train-files <(cat train.csv) --eval-files <(cat test.csv)')"});
  EXPECT_EQ(summary["train_rows"], 12000);
  EXPECT_EQ(summary["eval"]["rows"], 500);
}

TEST_F(PipesTest, ReachEveryProcessOfALauncher) {
  if (!RequireLauncher()) return;
  const std::string expected =
      TrainAndPredict(job_ + "--ranks 2 --threads 2 --train-files train.csv", "test.csv");
  Ok({"train --job-dir trained --restart --threads 1 " + job_ + "--train-files - <train.csv",
      Launcher() + " one-host -n 2"});
  ExpectClose(Ok(predict_ + "test.csv"), expected, 1e-6);
}

TEST_F(PipesTest, ResumeOnlyWithTheSameBytes) {
  const std::string expected = TrainAndPredict(job_ + "--train-files train.csv", "test.csv");
  const std::string train = "train --job-dir piped --label y --device cpu --train-files - ";
  Ok(Piped("train.csv", train + "--train-steps 7"));
  ExpectFailure(Piped("test.csv", train + "--epochs 2"), 2, {"standard input had"});
  EXPECT_EQ(Json(Piped("train.csv", train + "--epochs 2"))["resumed_from"], 7);
  EXPECT_EQ(Ok("predict --model piped --device cpu --files test.csv"), expected);
}

TEST_F(PipesTest, AreScoredWithoutACopy) {
  const std::string expected = TrainAndPredict(job_ + "--train-files train.csv", "train.csv");
  const std::string text = scratch_.Read("train.csv");
  scratch_.Write("train.gz", text);
  scratch_.Write("train.zst", Zstd(text));
  scratch_.Write("train.utf16", Utf16(std::string(kByteOrderMark) + text));
  for (const char* file : {"train.csv", "train.gz", "train.zst", "train.utf16"}) {
    EXPECT_EQ(Ok(Piped(file, predict_ + "- --spill-dir none")), expected) << file;
  }
  Ok(Piped("train.csv", predict_ + "/dev/stdin --spill-dir none --out out.csv"));
  EXPECT_EQ(scratch_.Read("out.csv"), expected);
  EXPECT_EQ(Json(Piped("test.csv",
                       "eval --model trained --device cpu --spill-dir none --files train.csv -"))["rows"],
            6500);
  ExpectClose(Ok(Piped("train.csv", predict_ + "- --ranks 2")), expected, 1e-6);
}

TEST_F(PipesTest, NameTheLineOfABadRow) {
  TrainAndPredict(job_ + "--train-files train.csv", "test.csv");
  scratch_.Write("bad.csv", "A title\n" + MixedTable(6000, 1) + "1,2,\"a\"\"\n\",,1\n\n1,1x,red,,1\n");
  const std::string place = "standard input, line 6006, column 2 ('x'): '1x'";
  ExpectFailure(Piped("bad.csv", predict_ + "-"), 3, {place});
  ExpectFailure(Piped("bad.csv", "train --checkpoint-steps 0 " + job_ + "--train-files -"), 3, {place});
}

TEST_F(PipesTest, RefusalsSayWhy) {
  const std::string train = "train --job-dir job " + job_ + "--train-files - ";
  ExpectFailure(Piped("train.csv", train + "--spill-dir none"), 2,
                {"standard input must be copied to a disk"});
  ExpectFailure(Piped("train.csv", train + "--label z"), 2, {"standard input has no column 'z'"});
  EXPECT_FALSE(scratch_.Has("job"));
  ExpectFailure(Piped("/dev/null", train), 3, {"standard input is empty"});
}

TEST_F(PipesTest, ASilentPipeCanBeInterrupted) {
  ASSERT_EQ(mkfifo(scratch_.Path("fifo").c_str(), 0600), 0);
  const pid_t process = Start("train --checkpoint-steps 0 " + job_ + "--train-files fifo");
  const int writer = open(scratch_.Path("fifo").c_str(), O_WRONLY | O_CLOEXEC);  // Waits for the reader.
  kill(process, SIGTERM);
  const Outcome outcome = Wait(process);
  close(writer);
  EXPECT_EQ(outcome.code, 128 + SIGTERM);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
}

}  // namespace
}  // namespace tessera::engine::test
