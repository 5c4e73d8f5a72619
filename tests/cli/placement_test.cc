// What `plan` says of several ranks.
#include <gmock/gmock.h>

#include <map>

#include "absl/strings/str_format.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class PlacementTest : public CliTest {
 protected:
  void SetUp() override {
    std::string text = "y,small,large,long1,long2,short\n";
    for (int row = 0; row < 100; ++row) {
      std::string bag = "0";
      for (int i = 1; i < 40; ++i) absl::StrAppendFormat(&bag, "|%d", row * i);
      absl::StrAppendFormat(&text, "%d,%d,%d,%s,%s,%s\n", row % 2, row % 10, row, bag, bag,
                            row % 2 == 0 ? "a" : "");
    }
    scratch_.Write("f.csv", text);
  }

  std::map<std::string, nlohmann::json> Tables(const std::string& flags) const {
    std::map<std::string, nlohmann::json> tables;
    const auto plan = Json(plan_ + flags);
    for (const auto& table : plan["tables"]) tables[table["name"]] = table;
    return tables;
  }

  const std::string plan_ =
      "plan --train-files f.csv --label y --multi 'long*,short' --set columns.small.identity_rows=10 "
      "--categorical "
      "large --spill-dir none --hash-buckets 10000000 --embedding-dim 16 --train-batch-size 1024 "
      "--host-memory 64GiB --device "
      "cuda ";
};

TEST_F(PlacementTest, FollowsSizeAndTraffic) {
  auto tables = Tables("--ranks 2 --device-memory 16GiB");
  EXPECT_EQ(tables["small"]["placement"], "replicated");
  EXPECT_EQ(tables["large"]["placement"], "split");
  EXPECT_EQ(tables["short"]["placement"], "split");
  EXPECT_EQ(tables["long1"]["placement"], "whole");
  EXPECT_EQ(tables["long1"]["rank"].get<int>() + tables["long2"]["rank"].get<int>(), 1);
  // Half of 512 examples each send a key, and get 17 floats and return as many.
  EXPECT_NEAR(tables["large"]["bytes_per_step"], 256 * 35 * 4, 10);
  EXPECT_THAT(Ok(plan_ + "--ranks 2 --device-memory 16GiB"),
              testing::AllOf(HasSubstr("whole on 1"), HasSubstr("Memory of each rank"), HasSubstr("a step")));
}

TEST_F(PlacementTest, SplitsATableThatNoRankHasRoomFor) {
  const std::string flags =
      "--ranks 2 --hash-buckets 1000000 --set columns.long1.hash_buckets=30000000 --device-memory ";
  EXPECT_EQ(Tables(flags + "16GiB")["long1"]["placement"], "whole");
  EXPECT_EQ(Tables(flags + "5GiB")["long1"]["placement"], "split");
}

TEST_F(PlacementTest, PoolsLongBagsOnAllRanksIfThoseAreMoreThanTheTables) {
  auto tables = Tables("--ranks 8 --device-memory 16GiB");
  EXPECT_EQ(tables["long1"]["placement"], "pooled");
  EXPECT_EQ(tables["long2"]["placement"], "pooled");
  EXPECT_EQ(tables["short"]["placement"], "split");
  // For 128 examples, to each of 7 other ranks: 5 keys and, nearly always, the bag's end and twice 17 floats.
  EXPECT_NEAR(tables["long1"]["bytes_per_step"], 128 * 7 * (5 + 0.995 * 35) * 4, 100);
}

TEST_F(PlacementTest, AJobOverridesIt) {
  const std::string flags = "--ranks 3 --device-memory 16GiB ";
  auto tables = Tables(
      flags +
      "--placement split --set 'machine.tables.l*.placement=replicated' --set machine.tables.long2.rank=2");
  EXPECT_EQ(tables["small"]["placement"], "split");
  EXPECT_EQ(tables["large"]["placement"], "replicated");
  EXPECT_EQ(tables["long2"]["rank"], 2);
  ExpectFailure(plan_ + flags + "--set machine.tables.larg.rank=0", 2,
                {"no table 'larg'", "did you mean 'large'"});
  ExpectFailure(plan_ + flags + "--set machine.tables.large.rank=3", 2, {"'large': rank is 3"});
  ExpectFailure(
      plan_ + flags + "--set machine.tables.large.rank=1 --set machine.tables.large.placement=split", 2,
      {"only a WHOLE table has a rank"});
}

TEST_F(PlacementTest, GivesTheFewestRanksThatFit) {
  for (const char* buckets : {"60000000", "900000000"}) {
    const std::string plan = plan_ + "--device-memory 8GiB --host-memory 1TiB --hash-buckets " + buckets;
    const Outcome outcome = Run(plan + " --json");
    EXPECT_EQ(outcome.code, 4);
    const int fewest = nlohmann::json::parse(outcome.out)["fewest_ranks"];
    EXPECT_THAT(outcome.err, HasSubstr(absl::StrFormat("--ranks %d", fewest)));
    EXPECT_EQ(Json(absl::StrFormat("%s --ranks %d", plan, fewest))["by_rank"].size(), fewest);
    EXPECT_EQ(Run(absl::StrFormat("%s --ranks %d", plan, fewest - 1)).code, 4);
  }
  // Midway between what two and three need, since a sanitizer makes the program itself larger.
  ExpectFailure(plan_ + "--device cpu --host-memory 2400MiB", 4,
                {"fits on 3 ranks that are processes", "mpirun -n 3"});
}

}  // namespace
}  // namespace tessera::engine::test
