// Parquet as a job's input.
#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/random.h"
#include "tests/cli/cli_fixture.h"
#include "tests/data/saved_text.h"
#include "tests/stores/parquet_writer.h"

namespace tessera::engine::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

struct Column {
  std::string name;
  std::string type;
  json values = json::array();
};
using Table = std::vector<Column>;

Table RandomTable(int rows, uint64_t seed) {
  Table table = {
      {"label", "int8"},        {"x", "double"},  {"shop", "int64"}, {"city", "dictionary<string>"},
      {"tags", "list<string>"}, {"paid", "bool"}, {"code", "string"}};
  constexpr std::array kCities = {"Köln", "a, \"b\"", "NA", "two\nlines"};
  constexpr std::array kCodes = {"007", "7", "6691e292"};
  Random random(seed);
  for (int i = 0; i < rows; ++i) {
    const auto or_null = [&](const json& value) { return random.Below(10) == 0 ? json() : value; };
    const double x = static_cast<double>(random.Below(1000)) / 8;
    json tags = json::array();
    for (uint64_t left = random.Below(4); left > 0; --left)
      tags.push_back("t" + std::to_string(random.Below(9)));
    const std::array<json, 7> row = {x > 100 * random.Uniform() ? 1 : 0,
                                     or_null(x),
                                     or_null(40 + random.Below(5)),
                                     or_null(kCities.at(random.Below(4))),
                                     or_null(tags),
                                     or_null(random.Below(2) == 0),
                                     kCodes.at(random.Below(3))};
    for (size_t c = 0; c < row.size(); ++c) table[c].values.push_back(row.at(c));
  }
  return table;
}

// As pandas would write it, with lists joined by '|'.
std::string Tsv(const Table& table) {
  std::string text;
  for (const Column& column : table) text += column.name + (&column == &table.back() ? "\n" : "\t");
  for (size_t row = 0; row < table[0].values.size(); ++row) {
    for (const Column& column : table) {
      const json& value = column.values[row];
      if (value.is_array()) text += absl::StrJoin(value.get<std::vector<std::string>>(), "|");
      if (value.is_number() || value.is_boolean()) text += value.dump() + (column.name == "shop" ? ".0" : "");
      if (value.is_string()) {
        text += '"';
        for (const char c : value.get<std::string>()) text.append(c == '"' ? 2 : 1, c);
        text += '"';
      }
      text += &column == &table.back() ? '\n' : '\t';
    }
  }
  return text;
}

class ParquetInputTest : public CliTest {
 protected:
  void SetUp() override { RequireArrow(); }

  void Write(const std::string& name, const Table& table, const ParquetTestOptions& options = {}) const {
    std::vector<ParquetTestColumn> columns;
    for (const Column& column : table) columns.push_back({column.name, column.type, column.values.dump()});
    WriteParquet(scratch_.Path(name), columns, options);
  }

  const std::string train_ = "train --holdout 0 --device cpu --checkpoint-steps 0 --train-files ";
  const std::string predict_ = "predict --model trained --device cpu --files ";
};

TEST_F(ParquetInputTest, TheSameRowsGiveTheSameBytesInEveryFormat) {
  const Table table = RandomTable(3000, 1);
  Write("rows", table, {.rows_per_group = 700, .page_bytes = 500});
  scratch_.Write("rows.tsv", Tsv(table));
  scratch_.Write("rows.gz", Tsv(table));
  scratch_.Write("rows.zst", Zstd(Tsv(table)));
  const std::string job = "--no-shuffle --epochs 2 --categorical shop --cross tags:paid --train-files ";
  const std::string keep = " --keep city,tags";
  const std::string expected = TrainAndPredict(job + "rows.tsv", "rows.tsv" + keep);
  for (const std::string file : {"rows", "rows.gz", "rows.zst"}) {
    EXPECT_EQ(TrainAndPredict(job + file, file + keep), expected) << file;
  }
  EXPECT_EQ(TrainAndPredict(job + "rows --format parquet", "rows.tsv" + keep), expected);
  EXPECT_EQ(Ok(predict_ + "- <rows" + keep), expected);
}

TEST_F(ParquetInputTest, DenormalNumbersAreNotTakenForZero) {
  Table table = RandomTable(200, 1);
  table[1].values[0] = 5e-324;
  Write("rows", table);
  EXPECT_THAT(TrainAndPredict("--epochs 1 --train-files rows", "rows --keep x"), HasSubstr("5e-324"));
}

TEST_F(ParquetInputTest, KeptColumnsAreCopiedExactly) {
  const std::vector<std::pair<ParquetTestColumn, std::array<std::string, 3>>> cases = {
      {{"id", "string", R"([" a ", "", null])"}, {R"(" a ")", R"("")", "null"}},
      {{"big", "uint64", "[18446744073709551615, 0, null]"}, {"18446744073709551615", "0", "null"}},
      {{"small", "float", "[0.1, -0.0, null]"}, {"0.1", "-0", "null"}},
      {{"price", "decimal_30_4", R"(["-12345678901234567890.1230", "0.0000", null])"},
       {"-12345678901234567890.123", "0", "null"}},
      {{"at", "timestamp_us", "[1500, -1, null]"},
       {R"("1970-01-01T00:00:00.0015Z")", R"("1969-12-31T23:59:59.999999Z")", "null"}},
      {{"day", "date32", "[1, null, -1]"}, {R"("1970-01-02")", "null", R"("1969-12-31")"}},
      {{"tags", "list<string>", R"([[null, "", " b"], [], null])"}, {R"([null,""," b"])", "[]", "null"}},
      {{"likes", "map<double>", R"([[["k", 0.5], ["", null]], [], null])"},
       {R"({"k":0.5,"":null})", "{}", "null"}},
      {{"v", "spark_vector", "[[0, 5, [3], [0.5]], [1, null, null, [1, 2]], null]"},
       {R"({"type":0,"size":5,"indices":[3],"values":[0.5]})",
        R"({"type":1,"size":null,"indices":null,"values":[1,2]})", "null"}},
      {{"user", "struct<list<int8>>", "[[[-1], null], [[], null], null]"}, {"[-1]", "[]", "null"}}};
  std::vector<ParquetTestColumn> columns = {{"label", "bool", "[true, false, true]"}};
  std::string keep;
  std::array<std::string, 3> starts;
  for (const auto& [column, values] : cases) {
    columns.push_back(column);
    const std::string name = column.name == "user" ? "user.a" : column.name;
    keep += (keep.empty() ? " --keep " : ",") + name;
    for (size_t row = 0; row < 3; ++row)
      starts.at(row) += (starts.at(row).empty() ? "{\"" : ",\"") + name + "\":" + values.at(row);
  }
  WriteParquet(scratch_.Path("t/p=1/rows"), columns,
               {.rows_per_group = 1700, .repeats = 1000, .page_bytes = 500});
  TrainAndPredict(
      "--epochs 1 --categorical id --ignore big,small,price,at,day,tags,likes,v,user.*,p --train-files t",
      "t");
  Ok(predict_ + "t --ranks 2 --out out.parquet" + keep + ",p");
  for (const std::string files : {"t", "out.parquet"}) {
    Ok(absl::StrFormat("%s%s --out out.jsonl%s,p", predict_, files, keep));
    const std::vector<std::string> lines = Lines(scratch_.Read("out.jsonl"));
    ASSERT_EQ(lines.size(), 3000U);
    for (size_t row = 0; row < lines.size(); ++row)
      ASSERT_THAT(lines[row], testing::StartsWith(starts.at(row % 3) + R"(,"p":"1","prediction":0.)"))
          << files;
  }
}

TEST_F(ParquetInputTest, AColumnThatFilesStoreDifferentlyIsKeptByItsValues) {
  WriteParquet(scratch_.Path("t/a"), {{"label", "bool", "[true, false]"}, {"n", "int8", "[-1, 2]"}});
  WriteParquet(scratch_.Path("t/b"), {{"label", "bool", "[true]"}, {"n", "int64", "[5000000000]"}});
  TrainAndPredict("--epochs 1 --train-files t", "t");
  Ok(predict_ + "t --keep n,label --out out.parquet");
  EXPECT_THAT(Lines(Ok(predict_ + "out.parquet --keep n,label")),
              testing::ElementsAre("n,label,prediction", testing::StartsWith("-1,true,"),
                                   testing::StartsWith("2,false,"), testing::StartsWith("5000000000,true,")));
}

TEST_F(ParquetInputTest, PartitionDirectoriesBecomeColumns) {
  Table table = RandomTable(300, 1);
  table.erase(table.begin());
  Write("t/label=0/day=a%2Fb/part-0.snappy.parquet", table);
  Write("t/label=1/day=__HIVE_DEFAULT_PARTITION__/part-0.snappy.parquet", table);
  for (Column& column : table) column.values.clear();
  Write("t/label=1/day=c/part-0.snappy.parquet", table);
  scratch_.Write("t/_SUCCESS", "{}");
  scratch_.Write("t/label=0/.part-0.snappy.parquet.crc", std::string("crc\0", 4));
  for (const std::string files : {"t", "'t/*'", "'t/label=*/*/*.parquet'"}) {
    const std::vector<std::string> lines =
        Lines(TrainAndPredict("--epochs 9 --train-files " + files, "t --keep label,day"));
    ASSERT_EQ(lines.size(), 601U);
    EXPECT_THAT(lines[1], testing::MatchesRegex("0,a/b,0.[0-3].*"));
    EXPECT_THAT(lines[600], testing::MatchesRegex("1,,0.[6-9].*"));
  }
  // A directory that the path spells out is there for a model that needs it, but no feature of a new one.
  EXPECT_EQ(Lines(Ok(predict_ + "t/label=0/day=a%2Fb")).size(), 301U);
  EXPECT_THAT(Run(train_ + "t/label=0/day=a%2Fb t/label=1/day=__HIVE_DEFAULT_PARTITION__").err,
              HasSubstr("'day': IGNORE"));
}

TEST_F(ParquetInputTest, AListsValuesMayHoldTheSeparator) {
  Write("rows", {{"label", "bool", {true, false}},
                 {"tags", "list<string>", json::parse(R"([["a|b"], ["a", "b"]])")}});
  const std::vector<double> predictions =
      Predictions(TrainAndPredict("--train-files rows --epochs 20", "rows"));
  EXPECT_GT(predictions[0], predictions[1] + 0.2);
  ExpectFailure(train_ + "rows --categorical tags", 3, {"'tags' holds lists"});
}

TEST_F(ParquetInputTest, OnlyTheNeededColumnsAreRead) {
  Table table = RandomTable(20, 1);
  table.push_back({"page", "string", json(20, std::string(2000, 'x'))});
  table.push_back({"extras", "map<string>", json(20, json::array())});
  table.push_back({"__index_level_0__", "int64", json(20, 1)});
  Write("rows", table);
  const std::string limit = " --set input.max_row_size=1000";
  ExpectFailure(train_ + "rows" + limit, 3, {"rows", "input.max_row_size"});
  const Outcome outcome =
      Run("train --holdout 0 --job-dir trained --device cpu --train-files rows --ignore page" + limit);
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("column 'extras' is not used"));
  EXPECT_THAT(outcome.err, HasSubstr("'__index_level_0__': IGNORE"));
  EXPECT_EQ(Lines(Ok(predict_ + "rows")).size(), 21U);
  ExpectFailure(train_ + "rows --categorical extras", 2, {"'extras'", "cannot be read"});
  ExpectFailure(predict_ + "rows --keep pages", 2, {"did you mean 'page'?"});
}

TEST_F(ParquetInputTest, AConstantColumnMayBeAbsentFromTheEvaluation) {
  Table table = RandomTable(50, 1);
  Write("test", table);
  table.push_back({"c", "double", json(50, 1.0)});
  Write("train", table);
  const Outcome outcome = Run(train_ + "train --eval-files test");
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.err, HasSubstr("column 'c' is ignored"));
  table.back().values[3] = 2;
  Write("train", table);
  ExpectFailure(train_ + "train --eval-files test", 3, {"test has no column 'c'"});
}

TEST_F(ParquetInputTest, ErrorsNameFileRowAndColumn) {
  Table table = RandomTable(5000, 1);
  table[0].values[4320] = 7;
  Write("rows", table, {.rows_per_group = 3000});
  for (const std::string flags : {"", " --no-shuffle", " --ranks 2"}) {
    ExpectFailure(train_ + "rows" + flags, 3, {"rows, row 4321, column 'label': the label '7'"});
  }
  EXPECT_EQ(Json(train_ + "rows --max-bad-rows 1")["train_rows"], 4999);
  scratch_.Write("cut", scratch_.Read("rows").substr(0, 5000));
  ExpectFailure(train_ + "cut", 3, {"cut"});
}

TEST_F(ParquetInputTest, RowsSortedByLabelTrainWellAndResume) {
  Table sorted = {{"label", "int8"}, {"x", "double"}};
  Random random(1);
  constexpr int kRows = 30000;
  for (int i = 0; i < kRows; ++i) {
    sorted[0].values.push_back(2 * i / kRows);
    sorted[1].values.push_back(random.Uniform());
  }
  const std::string job =
      "--model-type wide --set input.shuffle_window=100KiB --set input.block_size=2KiB --train-files rows ";
  for (const int rows_per_group : {kRows, kRows / 40}) {
    Write("rows", sorted, {.rows_per_group = rows_per_group});
    const std::string expected = TrainAndPredict(job, "rows");
    EXPECT_NEAR(Predictions(expected)[0], 0.5, 0.15) << rows_per_group;
    TrainAndPredict(job + "--train-steps 50", "rows");
    EXPECT_EQ(Json("train --job-dir trained --device cpu --epochs 1 " + job)["train_rows"], kRows);
    EXPECT_EQ(Ok(predict_ + "rows"), expected);
  }
}

using WithoutArrowTest = CliTest;

TEST_F(WithoutArrowTest, ParquetSaysWhatToInstall) {
  scratch_.Write("rows", std::string("PAR1\x15\x04\x15\x10"));
  // A copy of the program has no plug-ins beside it.
  const Outcome outcome =
      Run({"init --train-files rows", R"(sh -c 'mkdir bin && cp "$0" bin && exec bin/tessera "$@"')"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("cannot read rows"), HasSubstr("Arrow")));
}

}  // namespace
}  // namespace tessera::engine::test
