// What plan says of tables and of a shared GPU.
#include <gmock/gmock.h>

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;
using AdviceTest = CliTest;

TEST_F(AdviceTest, CollisionsAndUsesFollowFromTheData) {
  std::string text = "label,a,id\n";
  for (int i = 0; i < 100000; ++i) absl::StrAppendFormat(&text, "%d,a%d,u%06d\n", i % 2, i % 1000, i);
  scratch_.Write("f.csv", text);
  const auto tables =
      Json("plan --train-files f.csv --set columns.a.hash_buckets=1000 --set columns.id.hash_buckets=1000000")
          ["tables"];
  EXPECT_NEAR(tables[0]["collisions"], 1 - std::exp(-1), 0.01);
  EXPECT_NEAR(tables[0]["uses_per_row"], 100 / (1 - std::exp(-1)), 8);
  EXPECT_NEAR(tables[1]["collisions"], 1 - std::exp(-0.1), 0.01);
  EXPECT_NEAR(tables[1]["rows_used"], 95163, 5000);
}

TEST_F(AdviceTest, TheOfferedFlagsGiveTheOfferedSizes) {
  Ok("generate ip20m --rows 3000 --seed 1 --out f.csv");
  scratch_.Write("f.csv", absl::StrReplaceAll(scratch_.Read("f.csv"), {{",ip,", ",it's $(exit),"}}));
  const std::string plan =
      "plan --train-files f.csv --categorical 'it*' --model-type deep --numeric-bins 0 --hash-buckets "
      "20000000 "
      "--embedding-dim 512 --optimizer sgd --device cpu --host-memory 512MiB ";
  const Outcome outcome = Run(plan);
  EXPECT_THAT(outcome.err, HasSubstr("most rows will be seen once or never"));
  EXPECT_THAT(outcome.out, HasSubstr("octets, which carry over to new addresses (16,384 parameters)"));
  const auto report = Json(plan);
  EXPECT_EQ(report["parameters"]["embedding"], uint64_t{20000000} * 512);
  ASSERT_EQ(report["advice"][0]["options"].size(), 5U);
  for (const auto& option : report["advice"][0]["options"]) {
    EXPECT_EQ(Json(plan + option["flags"].get<std::string>())["parameters"]["embedding"],
              option["parameters"]);
  }
  EXPECT_TRUE(Json(plan + "--hash-buckets 1000")["advice"].empty());
}

TEST_F(AdviceTest, PlansForAGpuThatOthersShare) {
  scratch_.Write("f.csv", MixedTable(100, 1));
  const std::string plan = "plan --train-files f.csv --label y --device cuda --device-memory 16GiB ";
  const auto alone = Json(plan);
  const uint64_t planned = alone["memory"]["device"]["planned"];
  EXPECT_EQ(alone["jobs_per_gpu"], (uint64_t{16} << 30) / planned);
  const auto beside = Json(plan + "--beside 13x819MiB --beside 4GiB");
  EXPECT_EQ(beside["memory"]["device"]["limit"], (16384 - 13 * 819 - 4096) << 20);
  EXPECT_EQ(beside["jobs_per_gpu"], 2);
  ExpectFailure(plan + "--beside 13x819MiB,5100MiB", 4,
                {"the limit is 637.0 MiB (--device-memory less --beside)"});
  ExpectFailure(plan + "--beside 21x819MiB", 4, {"hold 16.80 GiB", "of the 16.00 GiB"});
  ExpectFailure(plan + "--beside 13x", 2, {"write it like"});
}

TEST_F(AdviceTest, CudaHoldsToItsShareAndRefusesMoreThanIsFree) {
  if (!RequireGpus(1)) return;
  Ok("generate ip20m --rows 300 --seed 1 --out f.csv.gz");
  const std::string train =
      "train --holdout 0 --train-files f.csv.gz --checkpoint-steps 0 --categorical ip --hash-buckets 2000000 "
      "--embedding-dim "
      "64 "
      "--device cuda --host-memory 2GiB --device-memory ";
  const auto memory = Json(train + "819MiB")["memory"]["device"];
  EXPECT_LE(memory["peak"], memory["planned"]);
  EXPECT_LE(memory["planned"], 819 << 20);
  ExpectFailure(train + "1TiB", 4, {"asks for 1.00 TiB, but only", "are free"});
}

}  // namespace
}  // namespace tessera::engine::test
