// JSON Lines as a job's input, and the typed formats of predictions.
#include <gmock/gmock.h>

#include "absl/strings/str_format.h"
#include "engine/base/random.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/parquet_writer.h"

namespace tessera::engine::test {
namespace {

using nlohmann::ordered_json;
using testing::HasSubstr;

class JsonLinesTest : public CliTest {
 protected:
  // The same rows in both files. Nulls are written, or left out as Spark does.
  void SetUp() override {
    Random random(1);
    std::string csv = "label,user.age,user.home.city,id,paid,tags,likes\n";
    std::string lines;
    for (int i = 0; i < 3000; ++i) {
      const double age = static_cast<double>(random.Below(300)) / 4;
      const int label = age > 75 * random.Uniform() ? 1 : 0;
      const std::string city = i % 3 == 0 ? "Köln" : "a\\b";
      const std::string id = std::to_string(UINT64_MAX - random.Below(5));
      const std::string like = std::to_string(random.Below(30));
      ordered_json row = {{"label", label},
                          {"user", {{"age", age}, {"home", {{"city", city}}}}},
                          {"id", std::stoull(id)},
                          {"paid", i % 2 == 0},
                          {"tags", {"t" + like, i % 5}},
                          {"likes", {{like, 0.5}}}};
      if (i % 7 == 3) row["user"] = nullptr;
      if (i % 11 == 5) row.erase("tags");
      lines += row.dump(-1, ' ', i % 2 == 0) + (i % 100 == 0 ? "\r\n\n" : "\n");
      absl::StrAppendFormat(
          &csv, "%d,%s,%s,%s,%s,%s:0.5|-:0\n", label, i % 7 == 3 ? "," : absl::StrFormat("%g,%s", age, city),
          id, i % 2 == 0 ? "true" : "false", i % 11 == 5 ? "" : absl::StrFormat("t%s|%d", like, i % 5), like);
    }
    scratch_.Write("rows.jsonl", lines);
    scratch_.Write("rows.csv", csv);
    expected_ = TrainAndPredict(flags_ + "rows.csv", "rows.csv");
  }

  const std::string flags_ = "--no-shuffle --epochs 1 --weighted likes --train-files ";
  const std::string predict_ = "predict --device cpu --model trained --files ";
  std::string expected_;
};

TEST_F(JsonLinesTest, GivesTheModelOfTheSameRowsAsCsv) {
  EXPECT_EQ(Ok(predict_ + "rows.jsonl"), expected_);
  EXPECT_EQ(Ok(predict_ + "- < rows.jsonl"), expected_);
  EXPECT_EQ(TrainAndPredict("--no-shuffle --epochs 1 --train-files rows.jsonl", "rows.csv"), expected_);
  EXPECT_EQ(Json("train --device cpu --checkpoint-steps 0 --epochs 1 --ranks 3 --train-files rows.jsonl")
                ["train_rows"],
            3000);
}

TEST_F(JsonLinesTest, AKeyThatNoLineHasIsMissingWithAWarning) {
  scratch_.Write("new.jsonl", R"({"paid": true, "user": {"age": NaN}, "more": [{"a": 1}]})");
  scratch_.Write("new.csv", "user.age,user.home.city,id,paid,tags,likes\n,,,true,,\n");
  const Outcome outcome = Run(predict_ + "new.jsonl");
  EXPECT_EQ(outcome.out, Ok(predict_ + "new.csv"));
  EXPECT_THAT(outcome.err, HasSubstr("no line at its start has the key 'user.home.city'"));
  scratch_.Write("new.jsonl", R"({"other": 1})");
  ExpectFailure(predict_ + "new.jsonl", 3, {"has no column"});
}

TEST_F(JsonLinesTest, WhatComesOnlyBehindTheFirstLines) {
  std::string head;
  for (int i = 0; i < 1100; ++i)
    head += R"({"user":null,"paid":true,"label":1,"more":")" + std::string(1000, 'x') + "\"}\n";
  const std::string last = R"({"user":{"age":70},"paid":true,"label":0,"late":1})";
  scratch_.Write("late.jsonl", head + last);
  scratch_.Write("last.jsonl", last);
  EXPECT_EQ(Lines(Ok(predict_ + "late.jsonl")).back(), Lines(Ok(predict_ + "last.jsonl")).back());
  EXPECT_THAT(Run("init --train-files late.jsonl").err, HasSubstr("the key 'late' is not used"));
}

TEST_F(JsonLinesTest, WhatIsWrongIsNamed) {
  const auto expect = [&](const std::string& line, const std::string& phrase) {
    scratch_.Write("odd.jsonl", scratch_.Read("rows.jsonl") + line + "\n");
    ExpectFailure(predict_ + "odd.jsonl", 3, {"odd.jsonl, line 3031", phrase});
  };
  for (const char* line :
       {R"({"paid": tru})", R"({"paid": true)", R"({"paid": true} {"paid": true})", "[1]", R"({"id": "a})"})
    expect(line, "not one whole JSON object");
  expect("{\"id\": \"K\xf6ln\"}", "--encoding");
  std::string deep;
  for (int i = 0; i < 5000; ++i) deep += R"({"a":)";
  expect(deep + "1" + std::string(5000, '}'), "over 32 levels");
  expect(R"({"id": ")" + std::string(2 << 20, 'x') + "\"}", "longer than 1.0 MiB");
  scratch_.Write("odd.jsonl", scratch_.Read("rows.jsonl") + R"({"tags": [[1]]})");
  ExpectFailure(predict_ + "odd.jsonl", 3, {"'tags' is a list of lists"});
  for (const char* document : {"[{\"paid\": true}]", "{\n \"paid\": true\n}"}) {
    scratch_.Write("odd.json", document);
    ExpectFailure(predict_ + "odd.json", 3, {"one JSON document"});
  }
}

TEST_F(JsonLinesTest, TypedOutputKeepsColumnsExactly) {
  const std::string kept =
      R"({"id":"=1+\"\u0001é","paid":true,"user.age":1.5,"tags":["007","",null],"likes":{"3":0.5},"n":7,)";
  const std::string gaps = R"({"id":"","paid":null,"user.age":2,"tags":[],"likes":null,"n":null,)";
  scratch_.Write("new.jsonl",
                 kept + R"("user.home.city":"x"})" + "\n" + gaps + R"("user.home.city":"x"})" + "\n");
  const std::string keep = " --keep id,paid,user.age,tags,likes,n --out ";
  const std::vector<std::string> scores = Lines(Ok(predict_ + "new.jsonl"));
  const std::string expected =
      kept + "\"prediction\":" + scores[1] + "}\n" + gaps + "\"prediction\":" + scores[2] + "}\n";
  Ok(predict_ + "new.jsonl --ranks 2" + keep + "out.jsonl");
  EXPECT_EQ(Lines(scratch_.Read("out.jsonl")).size(), 2U);
  Ok(predict_ + "new.jsonl" + keep + "out.jsonl");
  EXPECT_EQ(scratch_.Read("out.jsonl"), expected);

  const Outcome guarded = Run(predict_ + "new.jsonl --keep id");
  EXPECT_THAT(guarded.out, HasSubstr("\"'=1+"));
  EXPECT_THAT(guarded.err,
              testing::AllOf(HasSubstr("1 cell got a leading apostrophe"), HasSubstr("--keep-exact")));
  EXPECT_THAT(Ok(predict_ + "new.jsonl --keep id --keep-exact"), HasSubstr("\n\"=1+"));
}

TEST_F(JsonLinesTest, ParquetOutputReadsBackWithItsTypes) {
  if (!RequireArrow()) return;
  Ok(predict_ + "rows.jsonl --keep '*' --out out.parquet");
  EXPECT_EQ(Ok(predict_ + "out.parquet"), expected_);
  Ok(predict_ + "out.parquet --keep label,paid,user.*,id --out again.jsonl");
  Ok(predict_ + "rows.jsonl --keep label,paid,user.*,id --out direct.jsonl");
  EXPECT_EQ(scratch_.Read("again.jsonl"), scratch_.Read("direct.jsonl"));
  ExpectFailure(predict_ + "out.parquet --keep prediction --out twice.parquet", 2,
                {"two columns named 'prediction'"});
  ExpectFailure(predict_ + "rows.csv --out out.parquet.gz", 2, {"leave out .gz"});
}

}  // namespace
}  // namespace tessera::engine::test
