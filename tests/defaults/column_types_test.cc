// Columns that real tables have, with no setting that names them.
#include <functional>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "tests/defaults/defaults_fixture.h"
#include "tests/stores/parquet_writer.h"

namespace tessera::engine::test {
namespace {

using Type = pb::Column;

std::string Quoted(const std::string& cell) {
  return '"' + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + '"';
}

// A cell's meaning, and how it may be written.
struct Drawn {
  explicit Drawn(Random& random)
      : seconds(1'700'000'000 + 60 * static_cast<int64_t>(random.Below(80'000))),
        tags({random.Below(20), 20 + random.Below(20), 40 + random.Below(20)}),
        numbers({std::round(random.Normal() * 100) / 100, std::round(random.Normal() * 100) / 100 + 0.005}) {}

  std::string Time(const char* format) const {
    return absl::FormatTime(format, absl::FromUnixSeconds(seconds), absl::UTCTimeZone());
  }
  std::string Tags(const char* before, const char* between, const char* behind) const {
    return before + absl::StrJoin(tags, between) + behind;
  }
  std::string Words() const {
    return absl::StrFormat("The %cat and a %cog: %cish!", 'a' + tags[0], 'a' + tags[1] - 20,
                           'a' + tags[2] - 40);
  }
  double Price() const { return 2000 + 500 * numbers[0]; }

  double ByHour() const { return seconds / 3600 % 2 == 0 ? 3 : -3; }
  double ByTag() const { return tags[1] % 2 == 0 ? 3 : -3; }
  double ByNumber() const { return 4 * numbers[0]; }

  int64_t seconds;
  std::array<uint64_t, 3> tags;
  std::array<double, 2> numbers;
};

struct Kind {
  const char* name;
  Type::Type type;
  double (Drawn::*logit)() const;
  std::string (*write)(const Drawn&);
};

// clang-format off
constexpr auto kKinds = std::to_array<Kind>({
    {"Iso", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("%Y-%m-%dT%H:%M:%S+00:00"); }},
    {"American", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("%m/%d/%Y %I:%M %p"); }},
    {"British", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("%d/%m/%y %H:%M"); }},
    {"Apache", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("[%d/%b/%Y:%H:%M:%S %z]"); }},
    {"Avazu", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("%y%m%d%H"); }},
    {"Nanoseconds", Type::TIME, &Drawn::ByHour, [](const Drawn& d) { return d.Time("%s000000000"); }},
    {"JsonList", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("[\"t", "\", \"t", "\"]"); }},
    {"NumPyList", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("[", " ", "]"); }},
    {"PostgresList", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("{t", ",t", "}"); }},
    {"Commas", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("", ",", ""); }},
    {"Semicolons", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("tag ", "; tag ", ""); }},
    {"Spaces", Type::MULTI, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("t", " t", ""); }},
    {"Weights", Type::WEIGHTED, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("t", ":0.5 t", ":1"); }},
    {"WeightsWithBars", Type::WEIGHTED, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("t ", ":0.5|t ", ":1"); }},
    {"WeightsWithCommas", Type::WEIGHTED, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("t", ":0.5,t", ":1"); }},
    {"JsonObject", Type::WEIGHTED, &Drawn::ByTag, [](const Drawn& d) { return d.Tags("{\"t", "\": 0.5, \"t", "\": 1}"); }},
    {"Prose", Type::TEXT, &Drawn::ByTag, [](const Drawn& d) { return d.Words(); }},
    {"Vector", Type::VECTOR, &Drawn::ByNumber, [](const Drawn& d) { return "[" + absl::StrJoin(d.numbers, ", ") + "]"; }},
    {"Coordinates", Type::VECTOR, &Drawn::ByNumber, [](const Drawn& d) { return absl::StrFormat("%.3f,%.3f", d.numbers[0], d.numbers[1]); }},
    {"SparseVector", Type::VECTOR, &Drawn::ByNumber, [](const Drawn& d) { return "(5,[1,3],[" + absl::StrJoin(d.numbers, ",") + "])"; }},
    {"Dollars", Type::NUMERIC, &Drawn::ByNumber, [](const Drawn& d) {
       return absl::StrFormat("$%d,%03d.50", static_cast<int>(d.Price()) / 1000 + 1, static_cast<int>(d.Price()) % 1000); }},
    {"Euros", Type::NUMERIC, &Drawn::ByNumber, [](const Drawn& d) {
       return absl::StrFormat("%d.%03d,50 €", static_cast<int>(d.Price()) / 1000 + 1, static_cast<int>(d.Price()) % 1000); }},
    {"Percent", Type::NUMERIC, &Drawn::ByNumber, [](const Drawn& d) { return absl::StrFormat("%.1f%%", d.numbers[0]); }},
    {"Kilograms", Type::NUMERIC, &Drawn::ByNumber, [](const Drawn& d) { return absl::StrFormat("%.0f kg", d.Price()); }},
    {"Accounts", Type::NUMERIC, &Drawn::ByNumber, [](const Drawn& d) {
       return d.numbers[0] < 0 ? absl::StrFormat("(%.2f)", -d.numbers[0]) : absl::StrFormat("%.2f", d.numbers[0]); }},
    {"Ports", Type::IP, &Drawn::ByTag, [](const Drawn& d) { return absl::StrFormat("10.%d.0.%d:%d", d.tags[1], d.tags[0], d.seconds % 65536); }},
});
// clang-format on

class ColumnTypeTest : public PlainJobTest {
 protected:
  void Write(const std::string& name, const Kind& kind, int rows) {
    WriteRows(name, "label,x", rows, [&](int row) {
      const Drawn drawn(random_);
      return absl::StrFormat("%d,%s", Label((drawn.*kind.logit)()),
                             row % 50 == 7 ? "NULL" : Quoted(kind.write(drawn)));
    });
  }
  Type::Type TypeOf(const std::string& name, const std::function<std::string(int)>& cell) {
    WriteRows("rows.csv", "label,other," + name, 1000,
              [&](int row) { return absl::StrFormat("%d,%d,%s", Label(0), row % 3, Quoted(cell(row))); });
    return Init("--train-files rows.csv").columns(1).type();
  }
};

class KindTest : public ColumnTypeTest, public testing::WithParamInterface<Kind> {};

TEST_P(KindTest, IsInferredAndLearned) {
  Write("train.csv", GetParam(), 1500);
  Write("test.csv", GetParam(), 400);
  EXPECT_EQ(Init("--train-files train.csv").columns(0).type(), GetParam().type);
  EXPECT_GT(Train("--epochs 6 --eval-files test.csv")["eval"]["auc"], 0.88);
}

INSTANTIATE_TEST_SUITE_P(All, KindTest, testing::ValuesIn(kKinds),
                         [](const auto& info) { return info.param.name; });

TEST_F(ColumnTypeTest, TheLibraryAnExportAndItsScriptAgreeOnAllKinds) {
  std::vector<std::string> columns = {"label", "flag", "kind"};
  for (const Kind& kind : kKinds) columns.emplace_back(kind.name);
  std::vector<std::string> cells;
  const auto write = [&](const char* name, int rows, std::array<const char*, 4> flags,
                         std::array<const char*, 4> kinds) {
    cells.clear();
    WriteRows(name, absl::StrJoin(columns, ","), rows, [&](int row) {
      const Drawn drawn(random_);
      std::vector<std::string> own = {std::to_string(Label(drawn.ByTag() + row % 4)), flags.at(row % 4),
                                      kinds.at(row % 4)};
      for (const Kind& kind : kKinds) own.push_back(random_.Below(20) == 0 ? "\\N" : kind.write(drawn));
      cells.insert(cells.end(), own.begin(), own.end());
      return absl::StrJoin(own, ",",
                           [](std::string* line, const std::string& cell) { *line += Quoted(cell); });
    });
  };
  write("train.csv", 600, {"True", "False", "", "True"}, {"100000", "Köln", "", "a"});
  write("test.csv", 60, {"t", "0", "NULL", "yes"}, {"1e+05", "Ko\u0308ln", "\\N", "a"});
  Train("--epochs 2 --cross Iso/hour:kind --cross Avazu:flag --cross Prose:flag");
  const std::string expected = Predict("job");
  Ok("export --model job --out export");
  EXPECT_EQ(Predict("export"), expected);

  const std::vector<tessera::Value> values(cells.begin(), cells.end());
  std::vector<Prediction> predictions(60);
  Succeed(Get(tessera::Model::Open(scratch_.Path("export"))).Score({columns, values}, predictions));
  for (size_t i = 0; const double value : Predictions(expected))
    EXPECT_NEAR(predictions.at(i++).value, value, 1e-7);
  if (const char* python = std::getenv("TESSERA_PYTHON")) {  // NOLINT(concurrency-mt-unsafe)
    const std::string script = SourcePath("tools/examples/score_export.py");
    ExpectClose(Ok(Command::Other(absl::StrFormat("%s '%s' export test.csv", python, script))), expected,
                1e-5);
  }
}

TEST_F(ColumnTypeTest, WhatOnlyLooksLikeOneOfThemStaysAsItWas) {
  EXPECT_EQ(TypeOf("school",
                   [](int row) {
                     return absl::StrFormat("School %c, North", 'A' + row % 26) + (row % 3 == 0 ? " B" : "");
                   }),
            Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("version", [](int row) { return absl::StrFormat("1.%d.%d", row % 12 + 1, row % 7 + 10); }),
            Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("host", [](int row) { return absl::StrFormat("h%d:8080", row % 40); }), Type::CATEGORICAL);
  EXPECT_EQ(
      TypeOf("mass", [](int row) { return absl::StrFormat("%d %s", row % 40, row % 3 == 0 ? "kg" : "lb"); }),
      Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("net", [](int row) { return std::array{"3G", "4G", "5G", "WiFi", "Cable"}.at(row % 5); }),
            Type::CATEGORICAL);
  EXPECT_EQ(
      TypeOf("object", [](int row) { return absl::StrFormat(R"({"color": "%c", "n": 1})", 'a' + row % 5); }),
      Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("length", [](int row) { return absl::StrFormat("%d:%02d", row % 7, row % 60); }),
            Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("release", [](int row) { return absl::StrFormat("1%d.1%d.12", row % 3, row % 2); }),
            Type::CATEGORICAL);
  EXPECT_EQ(TypeOf("ids",
                   [](int row) {
                     return absl::StrFormat("1%02d,2%02d", row % 23, row % 19) + (row % 2 == 0 ? ",300" : "");
                   }),
            Type::MULTI);
  EXPECT_EQ(
      TypeOf("wait", [](int row) { return absl::StrFormat("%d day%s", row % 90, row % 90 == 1 ? "" : "s"); }),
      Type::NUMERIC);
  EXPECT_NE(TypeOf("user", [](int row) { return std::to_string(1'300'000'000 + row % 50 * 7919); }),
            Type::TIME);
  EXPECT_EQ(TypeOf("tweet_id",
                   [](int row) {
                     return std::to_string(1'700'000'000'000'000'000 + row * int64_t{7'919'000'000'011});
                   }),
            Type::IGNORE);
  EXPECT_EQ(
      TypeOf("codes", [](int row) { return absl::StrFormat("genre:%d|genre:%d", row % 7, row % 5 + 7); }),
      Type::MULTI);
}

TEST_F(ColumnTypeTest, DayAndMonthThatCannotBeToldApartAskForTheFormat) {
  const auto write = [&](const char* name, const char* format) {
    WriteRows(name, "label,day", 200, [&](int row) {
      const absl::Time time =
          absl::FromCivil(absl::CivilDay(2024, 1 + row % 12, 1 + row % 11), absl::UTCTimeZone());
      return absl::StrFormat("%d,%s", row % 12 < 5 ? 1 : 0,
                             absl::FormatTime(format, time, absl::UTCTimeZone()));
    });
  };
  write("train.csv", "%Y-%m-%d");
  write("local.csv", "%d/%m/%Y");
  ExpectFailure("init --train-files local.csv", 3,
                {"column 'day'", "day or its month first", "--time-format %d/%m/%Y"});
  write("short.csv", "%y/%m/%d");
  ExpectFailure("init --train-files short.csv", 3, {"may start with its year"});
  const std::string expected = TrainAndPredict("--epochs 3 --train-files train.csv", "train.csv");
  const std::string predict = "predict --device cpu --model trained --files local.csv";
  ExpectFailure(predict, 3, {"local.csv, line 13, column 2 ('day')", "--time-format"});
  EXPECT_EQ(Ok(predict + " --time-format %d/%m/%Y"), expected);
  EXPECT_EQ(TrainAndPredict("--epochs 3 --train-files local.csv --time-format %d/%m/%Y", "local.csv"),
            expected);
}

TEST_F(ColumnTypeTest, LaterFilesMayPutMarksBetweenThousands) {
  WriteRows("train.csv", "label,x,c", 200,
            [&](int row) { return absl::StrFormat("%d,%d,a", Label(row / 50.0 - 2), 17 * row); });
  Train("--epochs 3 --numeric x");
  const std::vector<double> expected = Score("x,c\n1234,a\n987,a\n");
  EXPECT_EQ(Score("x,c\n\"1,234\",a\n987,a\n"), expected);
  EXPECT_EQ(Score("x;c\n1.234;a\n987;a\n"), expected);
}

TEST_F(ColumnTypeTest, AVectorOfAnotherSizeIsABadRow) {
  WriteRows("train.csv", "label,v", 100,
            [](int row) { return absl::StrFormat("%d,[%d.5 2 3]", row % 2, row); });
  Train("--epochs 1");
  const std::string predict = "predict --device cpu --model job --files test.csv";
  scratch_.Write("test.csv", "v\n[1 2]\n");
  ExpectFailure(predict, 3, {"line 2", "not a vector of 3 numbers"});
  scratch_.Write("test.csv", "v\n[1 ... 2]\n");
  ExpectFailure(predict, 3, {"line 2", "NumPy"});
  ExpectFailure("init --train-files train.csv --cross v:v", 2, {"is a vector"});
  WriteRows("train.csv", "label,v", 10,
            [](int row) { return absl::StrFormat("%d,\"(5000,[1],[0.5])\"", row % 2); });
  ExpectFailure("init --train-files train.csv --vector v", 3, {"the limit is 4096"});
  EXPECT_EQ(Init("--train-files train.csv").columns(0).type(), Type::WEIGHTED);
}

TEST_F(ColumnTypeTest, ParquetsTimesListsMapsAndSparkVectorsAreTheirText) {
  if (!RequireArrow()) return;
  std::array<nlohmann::json, 5> values;
  WriteRows("train.csv", "label,when,v,m,spark", 300, [&](int row) {
    const Drawn d(random_);
    const bool is_sparse = row % 2 == 0;
    const nlohmann::json gap = row % 9 == 0 ? nlohmann::json() : nlohmann::json(d.numbers[0]);
    values[0].push_back(Label(d.ByNumber()));
    values[1].push_back(d.seconds * 1000);
    values[2].push_back({gap, d.numbers[1]});
    values[3].push_back(nlohmann::json::array());
    for (size_t i = 0; i < static_cast<size_t>(row % 3); ++i)
      values[3].back().push_back({"k\"" + std::to_string(d.tags.at(i)), 0.5});
    values[4].push_back(is_sparse ? nlohmann::json{0, 3, {2}, {d.numbers[1]}}
                                  : nlohmann::json{1, nullptr, nullptr, {d.numbers[0], 1, 2}});
    nlohmann::json object = nlohmann::json::object();
    for (const auto& pair : values[3].back()) object[pair[0]] = pair[1];
    const nlohmann::json dense = is_sparse ? nlohmann::json{0, 0, d.numbers[1]} : values[4].back()[3];
    return absl::StrJoin({values[0].back().dump(), d.Time("%F %T"), Quoted(values[2].back().dump()),
                          Quoted(object.dump()), Quoted(dense.dump())},
                         ",");
  });
  WriteParquet(scratch_.Path("train.parquet"),
               {{"label", "int8", values[0].dump()},
                {"when", "timestamp_ms", values[1].dump()},
                {"v", "list<float>", values[2].dump()},
                {"m", "map<double>", values[3].dump()},
                {"spark", "spark_vector", values[4].dump()}},
               {.rows_per_group = 70});
  const std::string flags = "--no-shuffle --epochs 2 --train-files ";
  const std::string expected = TrainAndPredict(flags + "train.csv", "train.csv");
  ExpectClose(Ok("predict --device cpu --model trained --files train.parquet"), expected, 1e-6);
  ExpectClose(TrainAndPredict(flags + "train.parquet", "train.parquet"), expected, 1e-5);
}

TEST_F(ColumnTypeTest, BooleansAndNullsOfOtherProgramsScoreAlike) {
  constexpr std::array kValues = {"", "100000", "x"};
  WriteRows("train.csv", "label,word,digit,flag,kind,address", 400, [&](int row) {
    return absl::StrFormat("%d,%s,%d,%d,%s,10.0.0.1",
                           Label(row % 2 + row % 3 + row / 2 % 2 + row / 4 % 2 - 2), row % 2 == 0 ? "f" : "t",
                           row / 2 % 2, row / 4 % 2, kValues.at(row % 3));
  });
  Train("--epochs 3 --categorical digit,kind");
  const std::string header = "word,digit,flag,kind,address\n";
  const std::vector<double> expected = Score(header + "t,1,1,,\nf,0,0,100000,\n");
  EXPECT_EQ(Score(header + "True,t,yes,\\N,NULL\n0,FALSE,f,1e+05,-\n"), expected);
  for (const char* other : {"f,1,1,,\n", "t,0,1,,\n", "t,1,0,,\n", "t,1,1,x,\n"})
    EXPECT_NE(Score(header + other)[0], expected[0]) << other;
}

TEST_F(ColumnTypeTest, RatesWithCountsTeachWhatSingleRowsWould) {
  WriteRows("train.csv", "label,views,ad", 300, [](int row) {
    return absl::StrFormat("%s,a%d", row % 2 == 1 ? "0.9,1" : row % 4 == 0 ? "0.1,9" : "50%,1", row % 2);
  });
  Train("--loss logistic --weight views --epochs 60");
  const std::vector<double> predictions = Score("ad\na0\na1\n");
  EXPECT_NEAR(predictions[0], 0.14, 0.02);
  EXPECT_NEAR(predictions[1], 0.9, 0.03);
  // Of every 4 rows, a0 has 1.4 positives and 8.6 negatives, and a1 has 1.8 and 0.2.
  EXPECT_NEAR(Json("eval --device cpu --model job --files train.csv")["auc"],
              (1.8 * 8.6 + (1.4 * 8.6 + 1.8 * 0.2) / 2) / (3.2 * 8.8), 1e-6);
  scratch_.Write("test.csv", "label,ad\n1.5,a0\n");
  ExpectFailure("eval --device cpu --model job --files test.csv", 3, {"line 2", "not a rate from 0 to 1"});
}

}  // namespace
}  // namespace tessera::engine::test
