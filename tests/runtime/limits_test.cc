// Whole jobs against their memory limits.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/file_groups.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

// `plan` runs one rank, and cannot know that the sanitizer holds 1.4 MiB for the thread of each further one.
#ifdef __SANITIZE_ADDRESS__
constexpr int kSanitizerMib = 12;
#else
constexpr int kSanitizerMib = 0;
#endif

class LimitsTest : public CliTest {
 protected:
  // Trains within what `plan` advises.
  nlohmann::json TrainAsAdvised(const std::string& flags) const {
    const std::string job = "--device cpu --label y --job-dir job " + flags;
    return Json(absl::StrFormat("train %s --host-memory %dMiB", job, SuggestedHostMib(job) + kSanitizerMib));
  }
};

TEST_F(LimitsTest, WhatThePlanAdvisesIsEnoughToTrainAndToResume) {
  scratch_.Write("train.csv", MixedTable(1000, 1));
  for (const char* machine :
       {"--threads 16 --spill-dir none", "--ranks 3", "--ranks 8", "--ranks 3 --placement whole"}) {
    const std::string flags = std::string("--train-files train.csv --hash-buckets 1000000 ") + machine;
    std::filesystem::remove_all(scratch_.Path("job"));
    EXPECT_EQ(TrainAsAdvised(flags + " --epochs 1")["train_rows"], 1000) << machine;
    EXPECT_EQ(TrainAsAdvised(flags + " --epochs 2")["train_rows"], 2000) << machine;
  }
}

TEST(FileGroupsTest, AnyChangeShowsAndAStoredListCanBeGroupedAgain) {
  google::protobuf::RepeatedPtrField<pb::FileFingerprint> files;
  for (int i = 0; i < 2500; ++i) files.Add()->set_hash(i);
  const auto groups = Grouped(files);
  ASSERT_EQ(groups.size(), 834);
  EXPECT_EQ(Grouped(groups)[500].DebugString(), groups[500].DebugString());
  files.SwapElements(1501, 1502);
  EXPECT_NE(Grouped(files)[500].hash(), groups[500].hash());
}

TEST_F(LimitsTest, ManyFilesStayWithinThePlan) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's own memory is in no plan";
#endif
  const auto path_of = [](int i) { return absl::StrFormat("data/%s-%05d.csv", std::string(150, 'x'), i); };
  std::filesystem::create_directory(scratch_.Path("data"));
  for (int i = 0; i < 10000; ++i) std::ofstream(scratch_.Path(path_of(i))) << MixedTable(2, i);
  const std::string job = "--train-files data --holdout 0.1 --checkpoint-steps 10 --eval-every 10 ";
  for (const std::string length : {"--train-steps 30", "--train-steps 60"}) {
    const auto host = TrainAsAdvised(job + length)["memory"]["host"];
    EXPECT_LE(host["peak"], host["planned"]) << length;
  }
  EXPECT_LT(scratch_.Read("job/model.txtpb").size(), 500'000U);
  scratch_.Write(path_of(5003), MixedTable(2, 2));
  ExpectFailure("train --device cpu --label y --job-dir job " + job + "--train-steps 90", 2,
                {"05000.csv with the 9 files after it"});
}

}  // namespace
}  // namespace tessera::engine::test
