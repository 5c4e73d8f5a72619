// What only processes can do: differ from each other, die, and lose their network.
#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class HostsTest : public CliTest {
 protected:
  void SetUp() override {
    if (RequireLauncher()) scratch_.Write("train.csv", MixedTable(3000, 1));
  }

  static Command OnTwoHosts(const std::string& fault, const std::string& arguments) {
    return {arguments, Launcher() + " two-hosts " + fault};
  }
  // The second rank runs in the directory "other", and with `more` flags.
  Command WithOddRank(const std::string& arguments, const std::string& more = "") const {
    scratch_.Write("other/.keep", "");
    return {
        absl::StrFormat(R"(%s : -n 1 --wdir other %s %s %s)", arguments, Program("tessera"), arguments, more),
        Launcher() + " one-host -n 1"};
  }

  void ExpectEndInTime(const std::string& fault, const std::string& message) const {
    const Outcome outcome =
        Run(OnTwoHosts(fault, train_ + "--epochs 1000000 --timeout 10 --verbosity debug"));
    EXPECT_GT(outcome.code, 0) << outcome.err;
    EXPECT_THAT(outcome.err, ContainsRegex(message));
    EXPECT_LE(std::vector<std::string>(absl::StrSplit(outcome.err, "error: ")).size(), 2U) << outcome.err;
    EXPECT_LE(std::stoi(scratch_.Read(".ended")), 10000);
  }

  const std::string train_ =
      "train --holdout 0 --job-dir job --train-files train.csv --label y --device cpu ";
};

TEST_F(HostsTest, TwoHostsTrainTheSameModelOverTcp) {
  const std::string expected = TrainAndPredict("--train-files train.csv --label y", "train.csv");
  Ok(OnTwoHosts("none", train_));
  Ok(OnTwoHosts("none", "predict --model job --files train.csv --device cpu --out p.csv"));
  ExpectClose(scratch_.Read("p.csv"), expected, 1e-4);
}

TEST_F(HostsTest, AKilledRankIsNamed) {
  ExpectEndInTime("kill-1", "rank 1 .* on node 192.0.2.2 exited on signal 9");
}

TEST_F(HostsTest, AStoppedRankIsNamed) {
  ExpectEndInTime("stop-1", "error: rank 1 on host beta has been silent");
  EXPECT_THAT(scratch_.Read("job/summary.json"), HasSubstr("rank 1 on host beta has been silent"));
}

TEST_F(HostsTest, AStoppedFirstRankIsNamedByTheSecond) {
  ExpectEndInTime("stop-0", "error: rank 0 on host alpha has been silent");
}

TEST_F(HostsTest, ACutLinkEndsTheLauncher) { ExpectEndInTime("cut", "Remote daemon: .* on node 192.0.2.2"); }

TEST_F(HostsTest, ACutLinkEndsTheRanksWithoutTheLaunchersHelp) {
  ExpectEndInTime("cut-unnoticed",
                  "error: rank 1 on host beta has been silent.*cut off from rank 0 on host alpha");
}

TEST_F(HostsTest, CudaDoesNotWaitForAStoppedRank) {
  if (!RequireGpus(2)) return;
  // Each host sees one GPU of its own.
  const Outcome outcome =
      Run({train_ + "--epochs 1000000 --timeout 10 --verbosity debug --device cuda",
           Launcher() +
               R"( two-hosts stop-1 sh -c 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$0" "$@"')"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, HasSubstr("error: rank 1 on host beta has been silent"));
  EXPECT_LE(std::stoi(scratch_.Read(".ended")), 10000);
  ExpectFailure(OnTwoHosts("none", train_ + "--device cuda"), 1, {"would share a GPU"});
}

TEST_F(HostsTest, RanksMustHaveTheSameJobFilesAndDirectory) {
  const std::string text = scratch_.Read("train.csv");
  ExpectFailure(WithOddRank(train_), 2, {"rank 1 on host alpha: ", "train.csv"});
  scratch_.Write("other/train.csv", text + "1,100,red,t1,1\n");
  ExpectFailure(WithOddRank(train_), 3, {"rank 1 on host alpha: train.csv has", "bytes there"});
  scratch_.Write("other/train.csv", absl::StrReplaceAll(text, {{"red", "der"}}));
  ExpectFailure(WithOddRank(train_), 3, {"train.csv has other contents"});
  scratch_.Write("other/train.csv", text);
  ExpectFailure(WithOddRank(train_, "--seed 1"), 2, {"job differs", "'training.seed'"});
  ExpectFailure(WithOddRank(train_), 2, {"is not the directory that rank 0 on host alpha sees"});
  ExpectFailure(WithOddRank(train_ + "--ranks 3"), 2, {"the launcher started 2 processes"});
  ExpectFailure(WithOddRank(train_, "--host-memory 2MiB"), 4, {"host memory on rank 1"});
  Ok(WithOddRank(train_ + "--job-dir " + scratch_.Path("job"), "--threads 2 --host-memory 1GiB"));
}

TEST_F(HostsTest, ALauncherThatMpiDoesNotKnowIsRefused) {
  ExpectFailure({train_, Launcher() + " one-host -n 1 env OMPI_COMM_WORLD_SIZE=2"}, 1,
                {"started 2 processes, but MPI joins 1", "--mpi"});
}

}  // namespace
}  // namespace tessera::engine::test
