// Which rows are held out.
#include "engine/batches/holdout.h"

#include "tests/defaults/defaults_fixture.h"

namespace tessera::engine::test {
namespace {

class HoldoutTest : public PlainJobTest {
 protected:
  // 500 visits of 8 rows, whose one label nothing else tells. Row i belongs to visit(i).
  template <typename Visit>
  void WriteVisits(const Visit& visit) {
    WriteRows("train.csv", "label,visit,x", 4000, [&](int i) {
      const int own = visit(i);
      return absl::StrFormat("%d,v%d,%.2f", KeyedRandom(1, own) % 2, own, random_.Normal());
    });
  }
};

TEST_F(HoldoutTest, VisitsStayWholeAlsoWhereTheyOverlap) {
  for (const int at_once : {1, 10}) {
    WriteVisits([&](int i) { return i / (8 * at_once) * at_once + i % at_once; });
    const nlohmann::json summary = Train();
    EXPECT_LT(summary["holdout"]["auc"], 0.62) << at_once;
    EXPECT_EQ(summary["holdout"]["rows"].get<int>() % 8, 0);
    EXPECT_LE(summary["early_stopping"]["best_epochs"], 2);
  }
  EXPECT_GT(Train("--epochs 5 --holdout 0.2 --holdout-by ''")["holdout"]["auc"], 0.95);
}

TEST_F(HoldoutTest, VisitsAreFoundAcrossShardsAndInAnIgnoredColumn) {
  for (const char* name : {"a.csv", "b.csv", "c.csv"})
    WriteRows(name, "label,visit,x", 800,
              [&](int i) { return absl::StrFormat("%d,v%d,%.2f", Label(0), i / 2, random_.Normal()); });
  EXPECT_EQ(Init("--train-files a.csv b.csv c.csv --ignore visit").training().holdout_by(), "visit");
}

TEST_F(HoldoutTest, IdsThatRecurThroughoutAreGroupsOnlyIfNamed) {
  WriteVisits([](int i) { return i % 500; });
  EXPECT_GT(Train("--epochs 5 --holdout 0.2")["holdout"]["auc"], 0.95);
  const nlohmann::json alone = Train("--epochs 5 --holdout-by VISIT")["holdout"];
  EXPECT_LT(alone["auc"], 0.62);
  EXPECT_EQ(Train("--epochs 1 --holdout-by visit --ignore visit --ranks 2")["holdout"]["rows"],
            alone["rows"]);
  ExpectFailure("init --train-files train.csv --holdout-by vist", 2, {"--holdout-by", "'visit'"});
  ExpectFailure("init --train-files train.csv --holdout-by label", 2, {"is the label"});
}

TEST_F(HoldoutTest, TheLatestTimesAreHeldOutWhereverTheyStand) {
  // The days from the 17th are a fifth of the rows, and have every positive label but a few.
  for (const bool is_date : {false, true}) {
    WriteRows("train.csv", "label,day,x", 2000, [&](int i) {
      const int day = 1 + i / 100;
      const std::string cell = is_date ? absl::StrFormat("2024-03-%02dT08:00:00Z", day) : std::to_string(day);
      return absl::StrFormat("%d,%s,%.2f", (day >= 17) != (i % 100 == 0) ? 1 : 0, cell, random_.Normal());
    });
    // The second sample has only the first day.
    for (const char* sample : {"", "--no-shuffle --set input.sample_rows=100"}) {
      const nlohmann::json held =
          Train(std::string("--epochs 3 --holdout-by day --ignore day ") + sample)["holdout"];
      EXPECT_EQ(held["rows"], 400);
      EXPECT_NEAR(held["accuracy"], 0.01, 1e-9);
    }
  }
}

TEST_F(HoldoutTest, DatesWithoutAnOrderAreRefusedAndAPrintedJobTakesLaterRows) {
  const auto write = [&](const char* year_first, const char* year_last) {
    WriteRows("train.csv", "label,day,x", 200, [&](int i) {
      return absl::StrFormat("%d,%s01/%02d%s,%d.5", i % 2, year_first, 1 + i / 20, year_last, i % 7);
    });
  };
  write("", "/2024");
  ExpectFailure("init --train-files train.csv --holdout-by day", 3, {"'day'", "--time-format"});
  write("2024/", "");
  scratch_.Write("job.txtpb", Ok("init --train-files train.csv --holdout-by day --epochs 1"));
  write("2025/", "");
  EXPECT_EQ(Json("train job.txtpb --job-dir job --device cpu")["holdout"]["rows"], 40);
}

TEST_F(HoldoutTest, CopiesOfARowStayOnOneSide) {
  WriteRows("train.csv", "row,label,a,b", 1800, [](int i) {
    const uint64_t row = KeyedRandom(1, i % 600);
    return absl::StrFormat("%d,%d,a%d,b%d", i, row % 2, i % 600, row / 2 % 300);
  });
  const nlohmann::json held = Train()["holdout"];
  EXPECT_LT(held["auc"], 0.65);
  EXPECT_EQ(held["rows"].get<int>() % 3, 0);
}

TEST(TimeOfTest, ReadsIso8601AndNumbers) {
  for (const char* noon :
       {"1709294400", "2024-03-01 12:00", "2024-03-01 12:00:00", "2024-03-01T12:00:00.000Z",
        "2024-03-01T14:00:00+02:00", "2024-03-01 12:00:00 UTC"})
    EXPECT_EQ(TimeOf(noon, ','), 1709294400) << noon;
  EXPECT_EQ(TimeOf("2024-03-01", ','), 1709251200);
  for (const char* other : {"", "01/03/2024", "2024-13-01", "v123"})
    EXPECT_EQ(TimeOf(other, ','), std::nullopt) << other;
}

}  // namespace
}  // namespace tessera::engine::test
