// Jobs of several ranks, as users run them, on every transport.
#include <gmock/gmock.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/exact_auc.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

struct Transport {
  const char* name;
  bool has_processes;
  bool has_gpus;
};

class RanksTest : public CliTest, public testing::WithParamInterface<Transport> {
 protected:
  void SetUp() override {
    if (GetParam().has_gpus && !RequireGpus(4)) return;
    if (GetParam().has_processes && !RequireLauncher()) return;
    scratch_.Write("train.csv", MixedTable(3000, 1));
    scratch_.Write("test.csv", MixedTable(201, 2));
  }

  static Command On(int ranks, const std::string& arguments) {
    const std::string all =
        arguments + " --set precision=FP32 --device " + (GetParam().has_gpus ? "cuda" : "cpu");
    if (!GetParam().has_processes) return absl::StrFormat("%s --ranks %d", all, ranks);
    return {all, absl::StrFormat("%s one-host -n %d", Launcher(), ranks)};
  }

  // Trains on one rank of the CPU and on `ranks`, and returns the latter's summary. With a summed loss, a row
  // that was skipped or repeated would move every prediction.
  nlohmann::json ExpectSameModel(int ranks, const std::string& job, const std::string& placement = "") {
    if (job != std::exchange(last_job_, job)) expected_ = TrainAndPredict(job + " --label y", "test.csv");
    Ok(On(ranks, "train --holdout 0 --job-dir job --restart --label y " + job + " " + placement));
    ExpectClose(Ok("predict --model job --files test.csv --device cpu"), expected_, 1e-4);
    return nlohmann::json::parse(scratch_.Read("job/summary.json"));
  }

  // Rows "y,x,color,tags,w" whose x is their number, from `first`.
  static std::string NumberedRows(int first, int count) {
    std::string text = "y,x,color,tags,w\n";
    for (int i = first; i < first + count; ++i)
      absl::StrAppendFormat(&text, "%d,%d,red,t%d,1\n", i % 3 == 0, i, i % 7);
    return text;
  }

  // Each of the `rows` numbered rows is predicted once and in order, and evaluated once.
  void ExpectScoredOnce(int ranks, const std::string& files, int rows) {
    const std::string scoring = " --model job --set input.block_size=100 --files " + files;
    const std::string output = Ok(On(ranks, "predict --keep x" + scoring));
    const std::vector<std::string> lines = Lines(output);
    ASSERT_EQ(std::ssize(lines), rows + 1);
    for (int i = 0; i < rows; ++i) ASSERT_EQ(std::stoi(lines[i + 1]), i);
    ExpectClose(output, Ok("predict --device cpu" + scoring), 1e-5);
    EXPECT_EQ(Json(On(ranks, "eval" + scoring))["rows"], rows);
  }

  std::string last_job_;
  std::string expected_;
};

TEST_P(RanksTest, EveryOptimizerAndPlacementAgreesWithOneRank) {
  constexpr std::array kPlacements = {"replicated", "split", "whole"};
  size_t turn = 0;
  for (const char* optimizer :
       {"sgd", "adagrad", "rowwise-adagrad", "ftrl", "adam --set training.optimizer.epsilon=1e-4"}) {
    for (const int ranks : {2, 3, 4}) {
      // Over the three rank counts, each table has each placement.
      std::string placement;
      for (const char* table : {"x", "color", "tags", "color:tags"}) {
        absl::StrAppendFormat(&placement, " --set machine.tables.%s.placement=%s", table,
                              kPlacements.at(turn++ % 3));
      }
      SCOPED_TRACE(optimizer + placement);
      const auto summary = ExpectSameModel(
          ranks,
          absl::StrFormat(
              "--train-files train.csv --weight w --train-steps 50 --train-batch-size 32 --hidden 8 "
              "--cross color:tags --set input.block_size=2KiB --optimizer %s",
              optimizer),
          placement);
      EXPECT_EQ(summary["ranks"], ranks);
    }
    ++turn;
  }
}

TEST_P(RanksTest, FilesOf1000And10And0Rows) {
  scratch_.Write("d/1.csv", NumberedRows(0, 1000));
  scratch_.Write("d/2.csv.gz", NumberedRows(1000, 10));
  scratch_.Write("d/3.csv", NumberedRows(0, 0));
  scratch_.Write("d/4.csv", "");
  const auto summary = ExpectSameModel(3, "--train-files d --epochs 2 --set input.block_size=1KiB");
  EXPECT_EQ(summary["train_rows"], 2020);
  ExpectScoredOnce(3, "d", 1010);
}

TEST_P(RanksTest, ABatchAndOneRowAndBatchesSmallerThanTheRanks) {
  scratch_.Write("f.csv", NumberedRows(0, 17));
  for (const auto& [batch, steps] : {std::pair{16, 2}, std::pair{3, 6}}) {
    const auto summary =
        ExpectSameModel(4, absl::StrFormat("--train-files f.csv --train-batch-size %d", batch));
    EXPECT_EQ(summary["train_rows"], 17);
    EXPECT_EQ(summary["steps"], steps);
    ExpectScoredOnce(4, "f.csv", 17);
  }
}

TEST_P(RanksTest, TablesOfOneThreeAnd4091RowsAndBothPoolings) {
  std::string text = "y,one,three,prime,sum,mean\n";
  for (int i = 0; i < 300; ++i) {
    absl::StrAppendFormat(&text, "%d,0,%d,%d,%d|%d|7,%d|%d\n", i % 3 == 0, i % 3, 4090 - i * 13, i, i + 1,
                          i % 5, i % 11);
  }
  scratch_.Write("test.csv", text);
  const std::string job =
      "--train-files test.csv --train-batch-size 64 --set columns.one.identity_rows=1 --set "
      "columns.three.identity_rows=3 --set columns.prime.identity_rows=4091 --multi sum,mean --set "
      "columns.sum.pooling=sum";
  ExpectSameModel(4, job, "--placement split");
}

TEST_P(RanksTest, MetricsAreGlobalWhenARankSeesOnlyNegatives) {
  std::vector<std::string> lines = Lines(MixedTable(200, 3));
  std::sort(lines.begin() + 1, lines.end());
  std::string sorted;
  for (const std::string& line : lines) sorted += line + "\n";
  scratch_.Write("sorted.csv", sorted);
  scratch_.Write("test.csv", sorted);
  ASSERT_EQ(lines[70][0], '0');
  const auto summary =
      ExpectSameModel(4, "--train-files sorted.csv --eval-files test.csv --weight w --no-shuffle --epochs 3");
  std::vector<Scored> scored;
  for (const double prediction : Predictions(expected_)) {
    const std::string& line = lines[scored.size() + 1];
    scored.push_back({prediction, line[0] == '1', static_cast<double>(line.back() - '0')});
  }
  EXPECT_NEAR(summary["eval"]["auc"], ExactAuc(scored), 1e-4);
  const auto alone = nlohmann::json::parse(scratch_.Read("trained/summary.json"));
  for (const char* metric : {"rows", "log_loss", "accuracy", "rmse"}) {
    EXPECT_NEAR(summary["eval"][metric], alone["eval"][metric], 1e-5) << metric;
  }
}

TEST_P(RanksTest, QuotedLineBreaksAtBlockBorders) {
  std::string text = "y,x,color,tags,w\n";
  for (int i = 0; i < 200; ++i)
    absl::StrAppendFormat(&text, "%d,%d,\"a\n%d,1,b,c,1\n\",t1,1\n", i % 2, i, i % 2);
  scratch_.Write("f.csv", text);
  // As a stream, which is what inference picks, and at random.
  for (const char* reading : {"", " --set input.quoted_line_breaks=false"}) {
    const auto summary =
        ExpectSameModel(3, std::string("--train-files f.csv --set input.block_size=50") + reading);
    EXPECT_EQ(summary["train_rows"], 200);
  }
  ExpectScoredOnce(3, "f.csv", 200);
}

TEST_P(RanksTest, AModelLoadsOnAnyRanksAndRepeatsItsBits) {
  const std::string train =
      "train --job-dir job --restart --train-files train.csv --label y --train-steps 8 --checkpoint-steps 3 "
      "--set deterministic=true --set machine.tables.tags.placement=split --set machine.tables.color.rank=3";
  const std::string predict = "predict --model job --files test.csv ";
  Ok(On(4, train));
  const std::string expected = Ok(predict + "--device cpu");
  for (const auto& [ranks, placement] :
       {std::pair{2, "split"}, {3, "split"}, {3, "replicated"}, {4, "whole"}}) {
    ExpectClose(Ok(On(ranks, predict + "--placement " + placement)), expected, 1e-5);
  }
  Ok(On(4, train));
  EXPECT_EQ(Ok(predict + "--device cpu"), expected);
  Ok(On(2, "train --holdout 0 --job-dir job --restart --train-files test.csv --label y"));
  std::vector<std::string> names = scratch_.List("job");
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".bin"); });
  EXPECT_THAT(names, testing::ElementsAre("model-000007.rank0.bin", "model-000007.rank1.bin"));
}

TEST_P(RanksTest, AnErrorIsToldOnceWithItsExitCode) {
  scratch_.Write("train.csv", MixedTable(3000, 1) + "1,1x,red,t1,1\n");
  const std::string train =
      "train --holdout 0 --job-dir job --train-files train.csv --label y --numeric x --set "
      "input.block_size=4KiB ";
  for (const auto& [flags, code, phrase] :
       {std::tuple{"", 3, "train.csv, line 3002, column 2 ('x')"},
        {"--max-bad-rows 1 --optimizer sgd --learning-rate 1e30", 1, "diverged"},
        {"--placement split", 3, "train.csv, line 3002"},
        {"--placement whole", 3, "train.csv, line 3002"},
        {"--max-bad-rows 1 --optimizer sgd --learning-rate 1e30 --placement split", 1, "diverged"},
        {"--max-bad-rows 1 --optimizer sgd --learning-rate 1e30 --placement whole", 1, "diverged"},
        {"--host-memory 1MiB", 4, "the limit is 1.0 MiB"},
        {"--bogus", 2, "no flag '--bogus'"}}) {
    const Outcome outcome = Run(On(3, train + flags));
    EXPECT_EQ(outcome.code, code) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(phrase));
    EXPECT_EQ(std::vector<std::string>(absl::StrSplit(outcome.err, "error: ")).size(), 2U) << outcome.err;
  }
  EXPECT_THAT(scratch_.Read("job/summary.json"), HasSubstr("diverged"));
}

INSTANTIATE_TEST_SUITE_P(, RanksTest,
                         testing::Values(Transport{"Threads", false, false}, Transport{"Mpi", true, false},
                                         Transport{"CudaThreads", false, true},
                                         Transport{"CudaMpi", true, true}),
                         [](const auto& info) { return info.param.name; });

using SharedWorkTest = CliTest;

TEST_F(SharedWorkTest, EachRankReadsAndParsesItsShare) {
  scratch_.Write("f.csv", MixedTable(120000, 1));
  size_t gzip_bytes = 0;
  for (int i = 0; i < 8; ++i) {
    const std::string name = absl::StrFormat("gzip/%d.csv.gz", i);
    scratch_.Write(name, MixedTable(15000, i));
    gzip_bytes += scratch_.Read(name).size();
  }
  for (const std::string input : {"f.csv", "f.csv --no-shuffle", "gzip", "gzip --no-shuffle"}) {
    const size_t bytes = input.starts_with("gzip") ? gzip_bytes : scratch_.Read("f.csv").size();
    const auto summary = Json(
        "train --holdout 0 --device cpu --checkpoint-steps 0 --label y --model-type wide --ranks 4 "
        "--train-batch-size "
        "4096 --train-files " +
        input);
    double bytes_read = 0;
    int received = 0;
    for (const auto& rank : summary["by_rank"]) {
      EXPECT_NEAR(rank["rows_parsed"], 30000, 3000) << input;
      bytes_read += rank["bytes_read"].get<double>();
      if (!input.ends_with("shuffle")) received += rank["rows_received"].get<int>();
    }
    EXPECT_LT(received, 12000) << input;
    EXPECT_LT(bytes_read, 1.1 * static_cast<double>(bytes)) << input;
  }
}

TEST_F(SharedWorkTest, TheRankWithALargeStreamKeepsAllItsRows) {
  for (int i = 0; i < 8; ++i)
    scratch_.Write(absl::StrFormat("gzip/%d.csv.gz", i), MixedTable(i == 3 ? 200000 : 50, i));
  const auto summary = Json(
      "train --holdout 0 --device cpu --checkpoint-steps 0 --label y --model-type wide --ranks 4 --epochs 3 "
      "--train-batch-size 4096 --train-files gzip");
  int64_t parsed = 0;
  for (const auto& rank : summary["by_rank"]) parsed += rank["rows_parsed"].get<int64_t>();
  EXPECT_EQ(parsed, 200350);
}

TEST_F(SharedWorkTest, TheNumberOfStreamsIsSavedAndTooFewAreNamed) {
  for (int i = 0; i < 4; ++i) scratch_.Write(absl::StrFormat("gzip/%d.csv.gz", i), MixedTable(100, i));
  const std::string job = "train --holdout 0 --device cpu --label y --train-files gzip ";
  Ok(job + "--job-dir job --train-steps 1");
  EXPECT_EQ(Json(job + "--job-dir job --train-steps 2 --set input.parallel_streams=32")["resumed_from"], 1);
  EXPECT_THAT(
      Json(job + "--job-dir other --train-steps 1 --ranks 3 --set input.parallel_streams=2")["warnings"]
          .dump(),
      testing::HasSubstr("only 2 of the 3 ranks read"));
}

TEST_F(SharedWorkTest, BagsOfVeryUnevenLengthAreCutAlikeOnAnyRanks) {
  std::string text = "y,tags\n";
  for (int i = 0; i < 400; ++i) {
    absl::StrAppendFormat(&text, "%d,t", i % 2);
    for (int tag = 0; i % 100 < 9 && tag < 199; ++tag) absl::StrAppendFormat(&text, "|%d", tag + i);
    text += '\n';
  }
  scratch_.Write("f.csv", text);
  const std::string job =
      "--train-files f.csv --label y --multi tags --no-shuffle --train-batch-size 64 --set "
      "input.planned_ids_per_row=20 --set input.max_ids_per_row=200";
  const std::string expected = TrainAndPredict(job, "f.csv");
  for (const char* placement : {"split", "whole", "replicated"}) {
    ExpectClose(TrainAndPredict(job + " --ranks 7 --placement " + placement, "f.csv --ranks 5"), expected,
                1e-5);
  }
}

TEST_F(SharedWorkTest, CudaTrainsOnFourGpusWhatOneRefuses) {
  if (!RequireGpus(4)) return;
  Ok("generate criteo --rows 2000 --seed 1 --out f.tsv");
  const std::string train =
      "train --holdout 0 --device cuda --spill-dir none --job-dir job --train-files f.tsv --hash-buckets "
      "2000000 "
      "--embedding-dim 32 --numeric-bins 0 --hidden 8 --device-memory 8GiB";
  ExpectFailure(train, 4, {"GPU memory", "As it is, it fits on"});
  const auto summary = Json(train + " --ranks 4");
  ASSERT_EQ(summary["by_rank"].size(), 4U);
  for (const auto& rank : summary["by_rank"]) {
    EXPECT_GT(rank["device_peak"], uint64_t{3} << 30);
    EXPECT_LE(rank["device_peak"], rank["device_planned"]);
    EXPECT_LE(rank["device_planned"], uint64_t{8} << 30);
  }
  ExpectFailure(train + " --ranks 17", 1, {"17 ranks on one host need 17 GPUs"});
}

}  // namespace
}  // namespace tessera::engine::test
