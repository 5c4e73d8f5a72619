// Serving, against the command line.
#include <atomic>
#include <filesystem>
#include <thread>

#include "absl/strings/str_format.h"
#include "tests/api/api_fixture.h"

namespace tessera::engine::test {
namespace {

using Code = Status::Code;
using tessera::Model;
using tessera::Value;
using ServingTest = ApiTest;

TEST(ValueTest, ThreadsShareAndCopyANumber) {
  const std::vector<Value> values(2000, Value(0.25));
  const auto read = [&] {
    for (const Value& value : values) {
      EXPECT_EQ(Value(value).text(), "0.25");
      EXPECT_EQ(value.text(), "0.25");
    }
  };
  const std::jthread other(read);
  read();
  Value changed = 1;
  EXPECT_EQ(changed.text(), "1");
  changed = values[0];
  EXPECT_EQ(changed.text(), "0.25");
}

TEST(NoticeTest, CallbacksTakePlainText) {
  std::string heard;
  const RunOptions options{.on_warning = [&](const std::string& text) { heard += text; }};
  options.on_warning("a");
  const std::function<void(const std::string&)> copy = options.on_warning;
  copy("b");
  EXPECT_EQ(heard, "ab");
}

TEST(ValueTest, NumbersAreSpelledAsFilesSpellThem) {
  EXPECT_EQ(Value(42).text(), "42");
  EXPECT_EQ(Value(100000.0).text(), "100000");
  EXPECT_EQ(Value(0.1F).text(), "0.1");
  EXPECT_EQ(Value(-2.2250738585072014e-308).text(), "-2.2250738585072014e-308");
  EXPECT_EQ(Value(UINT64_MAX).text(), "18446744073709551615");
  EXPECT_EQ(Value(true).text(), "true");
  EXPECT_EQ(Value(0.0001).text(), "0.0001");
  EXPECT_EQ(Value(0.0001F).text(), "0.0001");
  EXPECT_EQ(Value(-0.00012345678901234567).text(), "-0.00012345678901234567");
  EXPECT_EQ(Value(NAN).text(), "");
  const std::vector<Value> copies(2, Value(7));
  EXPECT_EQ(copies[1].text(), "7");
}

TEST_F(ServingTest, PredictionsHaveTheCommandLinesBitsAtAnyBatchSize) {
  for (const char* flags : {"--ranks 3 --placement split", "--model-type wide",
                            "--model-type deep --optimizer adam", "--set model.loss=SQUARED"}) {
    SCOPED_TRACE(flags);
    TrainRichModel("job", std::string("--restart ") + flags);
    ASSERT_THAT(scratch_.Read("job/model.txtpb"), testing::HasSubstr("increments {"));
    scratch_.Write("test.csv", RichTable(4200, 2));
    const Table table(scratch_.Read("test.csv"));
    const std::string expected = Predict("job", "--eval-batch-size 4096");
    EXPECT_TRUE(Predict("job", "--eval-batch-size 1") == expected);
    const Model model = Get(Model::Open(scratch_.Path("job")));
    const bool is_class = !std::string_view(flags).ends_with("SQUARED");
    EXPECT_TRUE(ScoreAll(model, table, 4096, is_class) == expected);  // Starts while the tables load.
    Succeed(model.WaitUntilLoaded());
    EXPECT_TRUE(ScoreAll(model, table, 1, is_class) == expected);
  }
}

TEST_F(ServingTest, AModelLargerThanItsLimitGivesTheSameBits) {
  std::string csv = "label,id,small\n";
  for (int i = 0; i < 5000; ++i) absl::StrAppendFormat(&csv, "%d,u%d,%d\n", i % 2, i % 4000, i % 3);
  scratch_.Write("train.csv", csv);
  scratch_.Write("test.csv", csv.substr(0, csv.find("u300,") - 2) + "0,unseen,1\n");
  const Table table(scratch_.Read("test.csv"));
  // Rows that share a page, and rows that are longer than one.
  for (const char* width : {"200", "1100"}) {
    Ok(std::string(
           "train --holdout 0 --train-files train.csv --device cpu --job-dir job --restart --categorical "
           "id,small --hidden 2 "
           "--hash-buckets 100000 --optimizer sgd --checkpoint-steps 8 --embedding-dim ") +
       width);
    Ok("export --model job --out export");
    for (const char* path : {"job", "export"}) {
      constexpr uint64_t kLimit = 4 << 20;
      const Model model = Get(Model::Open(scratch_.Path(path), {.memory_limit = kLimit, .concurrency = 1}));
      Succeed(model.WaitUntilLoaded());
      EXPECT_EQ(model.Info().tables_on_disk, 1);
      EXPECT_LE(model.Info().memory_bytes, kLimit);
      EXPECT_EQ(ScoreAll(model, table, 7), Predict("job")) << path << width;
    }
  }
  ExpectError(Model::Open(scratch_.Path("job"), {.memory_limit = 1 << 20}).status(), Code::kDoesNotFit,
              {"the limit is 1"});
}

TEST_F(ServingTest, ABadExampleGetsItsOwnErrorAndABadBatchIsRefused) {
  scratch_.Write("train.csv", MixedTable(500, 1));
  Ok("train --holdout 0 --train-files train.csv --label y --weight w --device cpu --job-dir job");
  const Model model = Get(Model::Open(scratch_.Path("job")));
  EXPECT_THAT(model.Info().columns, testing::ElementsAre("x", "color", "tags"));

  const std::vector<std::string> columns = {"tags", "unused", "color", "x"};
  const std::vector<Value> values = {"t1|t2", 0,     "red",   90.5, "t1",  0,
                                     "red",   "12o", "t1|t2", "?",  "red", "90.50"};
  std::vector<Prediction> predictions(3);
  Succeed(model.Score({columns, values}, predictions));
  ExpectError(predictions[1].status, Code::kBadData, {"column 'x'", "'12o' is not a finite number"});
  EXPECT_TRUE(predictions[0].status.ok() && predictions[2].status.ok());
  EXPECT_GT(predictions[0].value, 0);
  EXPECT_EQ(predictions[0].value, predictions[2].value);

  const std::vector<std::string> misspelled = {"tags", "unused", "colour", "x"};
  ExpectError(model.Score({misspelled, values}, predictions), Code::kBadData,
              {"no column 'color'", "'colour'"});
  EXPECT_TRUE(!predictions[0].status.ok() && std::isnan(predictions[0].value));
  ExpectError(model.Score({columns, std::span(values).first(7)}, predictions), Code::kBadJob,
              {"7 values", "4 columns"});
  ExpectError(model.Score({columns, values}, std::span(predictions).first(2)), Code::kBadJob,
              {"3 examples", "room for 2"});
  Succeed(model.Score({}, {}));
  Succeed(model.Score({columns, values}, predictions));
  ExpectError(Model::Open(scratch_.Path("nowhere")).status(), Code::kBadJob, {"nowhere holds no model"});
}

TEST_F(ServingTest, EmbeddingsArePooledAndBlendedAsTheFirstLayerSeesThem) {
  TrainRichModel("job", "--set columns.tags.combine=SUM");
  const Model model = Get(Model::Open(scratch_.Path("job")));
  const std::vector<float> a = Get(model.Embedding("tags", "t1"));
  const std::vector<float> b = Get(model.Embedding("tags", "t2"));
  ASSERT_EQ(a.size(), 2);
  EXPECT_NE(a, b);
  EXPECT_THAT(
      Get(model.Embedding("tags", "t1|t2")),
      testing::Pointwise(testing::FloatNear(1e-6), std::vector{(a[0] + b[0]) / 2, (a[1] + b[1]) / 2}));
  EXPECT_EQ(Get(model.Embedding("color", 42)), Get(model.Embedding("color", "42.0")));
  EXPECT_EQ(Get(model.Embedding("user", "never seen")), std::vector<float>(8));
  EXPECT_EQ(Get(model.Embedding("client", "10.1.2.3")).size(), 4 * 4);  // Three prefixes and a range.
  ExpectError(model.Embedding("count", 1).status(), Code::kBadJob, {"no embedding"});
  ExpectError(model.Embedding("colour", 1).status(), Code::kBadJob, {"did you mean 'color'"});
  ExpectError(model.Embedding("shelf", 9).status(), Code::kBadData, {"not an id"});
}

TEST_F(ServingTest, EightThreadsScoreWhileTheModelIsSwappedAHundredTimes) {
  TrainRichModel("a", "--train-steps 5");
  TrainRichModel("job", "--train-steps 9 --hidden 7");
  Ok("export --model job --out b --precision int8");
  const Table table(RichTable(60, 2));
  const std::array<std::string, 2> paths = {scratch_.Path("a"), scratch_.Path("b")};
  const std::array<std::string, 2> expected = {ScoreAll(Get(Model::Open(paths[0])), table, 60),
                                               ScoreAll(Get(Model::Open(paths[1])), table, 60)};
  ASSERT_NE(expected[0], expected[1]);

  Model model = Get(Model::Open(paths[0]));
  std::array<std::atomic<int>, 3> answers{};  // Of each model, and of neither.
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        ++answers.at(std::find(expected.begin(), expected.end(), ScoreAll(model, table, 60)) -
                     expected.begin());
        std::this_thread::sleep_for(
            std::chrono::milliseconds(1));  // Leaves some of a small machine to the swaps.
      }
    });
  }
  for (int swap = 1; swap <= 100; ++swap) {
    Succeed(model.Reload(paths.at(swap % 2)));
    ASSERT_EQ(ScoreAll(model, table, 60), expected.at(swap % 2));
  }
  threads.clear();
  EXPECT_GT(answers[0], 0);
  EXPECT_GT(answers[1], 0);
  EXPECT_EQ(answers[2], 0);
}

TEST_F(ServingTest, CountsOfMissingAndUnknownValuesOutliveAReload) {
  std::string csv = "label,n,plain,city,tags,ip,when,v,note\n";
  for (int i = 0; i < 200; ++i) {
    absl::StrAppendFormat(&csv, "%d,%d.5,%d.5,c%d,a|t%d,10.0.0.%d,2024-01-%02d,[1 %d],good day\n", i % 2, i,
                          i, i % 3, i % 3, i % 3, 1 + i % 28, i);
  }
  scratch_.Write("train.csv", csv);
  const std::string train =
      "train --holdout 0 --train-files train.csv --device cpu --epochs 1 --hash-buckets 1000000 --multi tags "
      "--time when "
      "--vector v --text note --set columns.plain.bins=0 --job-dir ";
  Ok(train + "job");
  Ok(train + "fewer --ignore n");
  // Known, empty, missing by its spelling, new, and a bad example, which is not counted.
  std::string rows = "note,v,when,ip,tags,city,plain,n\n";
  for (int i = 0; i < 20; ++i) {
    rows +=
        "good day,[1 2],2024-01-02,10.0.0.1,a|t1,c1,1,1\n"
        ",,,,,,,\n"
        "NULL,NA,0000-00-00,NA,[],NULL,?,NA\n"
        "bad night,[9 9],2030-06-01,99.1.1.1,a|x|y,Oslo,1e9,1e9\n"
        ",,,,,Oslo,12o,\n";
  }
  const Table table(rows);
  std::vector<Prediction> predictions(100);
  Model model = Get(Model::Open(scratch_.Path("job"), {.counts_values = true}));
  Succeed(model.Score(table.All(), predictions));
  Get(model.Embedding("city", "Oslo"));
  Succeed(model.Reload(scratch_.Path("fewer")));
  Succeed(model.Score(table.All(), predictions));

  std::vector<std::string> found;
  for (const std::vector<std::string> names = model.Info().columns;
       const ColumnCounts& counts : model.Counts())
    found.push_back(
        absl::StrFormat("%s %d %d %d", names[found.size()], counts.examples, counts.missing, counts.unknown));
  EXPECT_THAT(found,
              testing::UnorderedElementsAre("n 80 40 0", "plain 160 80 0", "city 160 80 40", "tags 160 80 40",
                                            "ip 160 80 40", "when 160 80 0", "v 160 80 0", "note 160 80 40"));
}

TEST_F(ServingTest, ADamagedOrDifferentModelDoesNotReplaceAGoodOne) {
  TrainRichModel("job");
  Ok("export --model job --out damaged");
  std::string bytes = scratch_.Read("damaged/model.safetensors");
  bytes[bytes.size() / 2] ^= 1;
  scratch_.Write("damaged/model.safetensors", bytes);
  scratch_.Write("other.csv", MixedTable(100, 1));
  Ok("train --holdout 0 --train-files other.csv --label y --device cpu --job-dir other");

  const Table table(scratch_.Read("test.csv"));
  const std::string expected = Predict("job");
  Model model = Get(Model::Open(scratch_.Path("job")));
  ExpectError(model.Reload(scratch_.Path("damaged")), Code::kBadData, {"model.safetensors", "checksum"});
  ExpectError(model.Reload(scratch_.Path("other")), Code::kBadJob, {"needs the new column"});
  TrainRichModel("squared", "--train-steps 1 --set model.loss=SQUARED");
  ExpectError(model.Reload(scratch_.Path("squared")), Code::kBadJob, {"another loss"});
  // A model with fewer columns can come, and go again.
  TrainRichModel("fewer", "--train-steps 1 --ignore server");
  Succeed(model.Reload(scratch_.Path("fewer")));
  EXPECT_THAT(model.Info().columns, testing::Contains("server"));
  Succeed(model.Reload(scratch_.Path("job")));
  std::filesystem::remove_all(scratch_.Path("job"));
  EXPECT_EQ(ScoreAll(model, table, 64), expected);

  const Model damaged = Get(Model::Open(scratch_.Path("damaged")));
  ExpectError(damaged.WaitUntilLoaded(), Code::kBadData, {"checksum"});
  std::vector<Prediction> predictions(1);
  ExpectError(damaged.Score(table.Slice(0, 1), predictions), Code::kBadData, {"checksum"});
}

}  // namespace
}  // namespace tessera::engine::test
