// Which files a folder or a glob stands for.
#include <gmock/gmock.h>

#include <filesystem>

#include "engine/data/text_file.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/memory_bucket.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class FileChoiceTest : public CliTest {
 protected:
  void SetUp() override {
    for (const int day : {1, 2, 3})
      scratch_.Write(absl::StrFormat("logs/day%d.csv", day), MixedTable(100 * day, day));
  }
  int RowsTrainedOn(const std::string& files) const {
    return Json(train_ + files + " --restart")["train_rows"];
  }

  const std::string job_ = " --label y --device cpu --epochs 1 --job-dir job --train-files ";
  const std::string train_ = "train" + job_;
};

TEST_F(FileChoiceTest, AnEvaluationFileIsNotTrainedOnUnderAnyPath) {
  std::filesystem::create_symlink("logs/day3.csv", scratch_.Path("soft.csv"));
  std::filesystem::create_hard_link(scratch_.Path("logs/day3.csv"), scratch_.Path("hard.csv"));
  std::filesystem::create_directory_symlink("logs", scratch_.Path("other"));
  for (const std::string eval : {"logs/../logs/day3.csv", "soft.csv", "hard.csv", "'other/*3.csv'"}) {
    EXPECT_EQ(RowsTrainedOn("'logs/*.csv' --eval-files " + eval), 300) << eval;
  }
  EXPECT_EQ(RowsTrainedOn("logs soft.csv --ranks 2 --eval-files hard.csv"), 300);
  EXPECT_THAT(Run("plan" + job_ + "logs --eval-files soft.csv").err,
              HasSubstr("Left out of training, as evaluation files: logs/day3.csv"));
  ExpectFailure(train_ + "logs --eval-files other --restart", 2,
                {"no training file remains", "logs/day1.csv and 2 more"});
  ExpectFailure({train_ + "- --eval-files - --restart", R"(sh -c 'cat soft.csv | "$0" "$@"')"}, 2,
                {"no training file remains"});
}

TEST_F(FileChoiceTest, AFileThatIsFoundTwiceCountsOnce) {
  std::filesystem::create_symlink("day3.csv", scratch_.Path("logs/latest.csv"));
  EXPECT_EQ(RowsTrainedOn("logs 'logs/day[12].csv'"), 600);
  EXPECT_THAT(Run("plan" + job_ + "logs").err, HasSubstr("is read once; left out: logs/latest.csv"));
  EXPECT_EQ(Json("eval --model job --device cpu --files logs")["rows"], 600);
  EXPECT_EQ(Predictions(Ok("predict --model job --device cpu --files logs/day1.csv logs/day1.csv")).size(),
            200U);
}

TEST_F(FileChoiceTest, AJobsOwnFilesAreNeverItsData) {
  for (const std::string flags : {"logs --job-dir logs/job --spill-dir logs/spill",
                                  "'logs/*' --job-dir logs/second", "logs --job-dir logs --ranks 2"}) {
    EXPECT_EQ(Json(train_ + flags)["train_rows"], 600) << flags;
    const Outcome again = Run(train_ + flags + " --epochs 2");
    EXPECT_EQ(again.code, 0) << again.err;
    EXPECT_THAT(again.err, HasSubstr("Resuming from"));
  }
  Ok("export --model logs/job --out logs/export");
  EXPECT_EQ(Predictions(Ok("predict --model logs/job --device cpu --files logs")).size(), 600U);
  scratch_.Write("logs/trials/clinical.csv", MixedTable(50, 4));
  EXPECT_EQ(RowsTrainedOn("logs"), 650);
}

TEST_F(FileChoiceTest, NorWhenTheShellListsThem) {
  for (const std::string flags : {"logs/* --job-dir logs/runs/j", "logs/* --job-dir logs"}) {
    for (int run = 0; run < 2; ++run) EXPECT_EQ(Json(train_ + flags)["train_rows"], 600) << flags;
  }
  EXPECT_EQ(Predictions(Ok("predict --model logs --device cpu --files logs/*")).size(), 600U);
  ExpectFailure(train_ + "logs/runs logs/summary.json", 2, {"matches no file"});
}

TEST_F(FileChoiceTest, DataThatOnlyHasSuchANameIsRead) {
  int seed = 3;
  for (const char* name : {"rank_2024.json", "features.json/part", "summary.json", "heartbeats/rank0.json"})
    scratch_.Write(std::string("logs/") + name, MixedTable(10, ++seed));
  for (const char* files : {"logs", "'logs/*'", "logs/*"}) EXPECT_EQ(RowsTrainedOn(files), 640) << files;
}

TEST_F(FileChoiceTest, NorAreASearchs) {
  const auto search = [&](int trials) {
    scratch_.Write("search.yaml",
                   absl::StrFormat("hyperparameters: {maxTrials: %d, params: [{parameterName: learning-rate, "
                                   "type: DOUBLE, minValue: 0.01, maxValue: 0.1}]}",
                                   trials));
    return Json("tune --config search.yaml" + job_ + "logs --job-dir logs/search")["trials"];
  };
  const auto first = search(1);
  const auto more = search(2);
  ASSERT_EQ(more.size(), 2U);
  EXPECT_EQ(more[0]["metric"], first[0]["metric"]);
  EXPECT_EQ(more[1]["status"], "finished");
  scratch_.Write("logs/a/b/c/day4.csv", MixedTable(50, 4));
  EXPECT_EQ(RowsTrainedOn("'logs/*/*/*/*'"), 50);
}

constexpr auto kTables = std::to_array<std::pair<const char*, const char*>>({
    {"a Delta table", "_delta_log/00000000000000000001.json"},
    {"an Iceberg table", "metadata/v2.metadata.json"},
    {"an Iceberg table", "metadata/00001-0a1b.gz.metadata.json"},
    {"a Hudi table", ".hoodie/hoodie.properties"},
});

TEST_F(FileChoiceTest, FoldersInAndAboveATableAreRefused) {
  Ok(train_ + "logs");
  std::filesystem::create_directory_symlink("lake/t/data/day=1", scratch_.Path("link"));
  std::filesystem::create_directory(scratch_.Path("links"));
  std::filesystem::create_symlink("../lake/t/data/day=1/old", scratch_.Path("links/part"));
  for (const auto& [kind, log] : kTables) {
    std::filesystem::remove_all(scratch_.Path("lake"));
    for (const std::string part : {"old", "new"})
      scratch_.Write("lake/t/data/day=1/" + part, MixedTable(20, 1));
    scratch_.Write(std::string("lake/t/") + log, "{}");
    for (const char* files :
         {"lake", "lake/t/data/day=1/", "'lake/*/*/*/*'", "link", "links", "link/old link/new"}) {
      ExpectFailure("plan" + job_ + files, 3, {kind, "lake/t"});
    }
    ExpectFailure("plan" + job_ + "logs --eval-files link", 3, {kind});
    ExpectFailure("eval --model job --files link", 3, {kind});
    ExpectFailure("predict --model job --files lake/t", 3, {kind});
  }
  Ok("predict --model job --files link/new");
  scratch_.Write("metadata/logs.metadata.json", "{}");
  Ok("predict --model job --files logs");
}

TEST(StoreChoiceTest, TablesOwnFilesAndEvaluationFilesAreKnownThereToo) {
  const auto inspect = [](MemoryBucket& bucket, const std::string& pattern, const TextOptions& options = {}) {
    return InspectFiles(*bucket.Connect(), {&pattern, 1}, options);
  };
  for (const auto& [kind, log] : kTables) {
    for (const std::string table : {"lake/t/", ""}) {
      MemoryBucket bucket;
      bucket.Set(table + "day=1/part.csv", "a,b\n1,2\n");
      bucket.Set(table + log, "{}");
      for (const std::string& pattern : {std::string(), table + "day=1", table + "*/*.csv"}) {
        EXPECT_THAT(inspect(bucket, "s3://b/" + pattern).status().ToString(), HasSubstr(kind)) << pattern;
      }
    }
  }
  MemoryBucket bucket;
  for (const char* name : {"d/1.csv", "d/2.csv", "d/job/summary.json", "d/job/job.lock.7"})
    bucket.Set(name, "a,b\n1,2\n");
  const absl::StatusOr<TextFiles> files = inspect(bucket, "s3://b/d", {.evaluated = {"s3a://b//d/1.csv"}});
  ASSERT_TRUE(files.ok()) << files.status();
  ASSERT_EQ(files->files.size(), 1U);
  EXPECT_EQ(files->files[0].path, "s3://b/d/2.csv");
}

}  // namespace
}  // namespace tessera::engine::test
