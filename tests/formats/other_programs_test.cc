// What R, Spark and spreadsheets write, where it could be misread without a word.
#include <gmock/gmock.h>

#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class OtherProgramsTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", "label,x,c\n1,5,a\n0,7,b\n1,6,a\n0,9,\n");
    Ok(train_ + "train.csv");
  }

  std::string Kept(const std::string& text) const {
    scratch_.Write("rows.csv", text);
    return Ok(predict_ + " --keep x,c");
  }
  std::string Warnings(const std::string& files) const { return Run(train_ + files).err; }

  const std::string train_ = "train --holdout 0 --device cpu --job-dir job --restart --train-files ";
  const std::string predict_ = "predict --device cpu --model job --files rows.csv";
};

TEST_F(OtherProgramsTest, RowNumbersWithoutAHeaderCellShiftNothing) {
  const std::string with_values = Kept("x,c\n5,a\n7,\n6,\n");
  EXPECT_EQ(Kept("x,c\n1,5,a\n2,7,\n3,6,\n"), with_values);
  const std::string without = Kept("x,c\n5,\n7,\n6,\n");
  EXPECT_EQ(Kept("\"x\",\"c\"\n\"1\",5,\n\"2\",7,\n\"3\",6,\n"), without);
  EXPECT_EQ(Kept("user_id,x,c\n1,5,,\n2,7,,\n3,6,,\n"), without);
  scratch_.Write("rows.csv", "x,c\n1,5,\n2,7,\n3,6,\n");
  ExpectFailure(predict_, 3, {"a cell more than the header", "Add a separator"});
}

TEST_F(OtherProgramsTest, ATitleIsNoHeaderAndARowIsNoComment) {
  EXPECT_EQ(Kept("X,2024\nx,c,more\n5,a,0\n7,b,0\n"), Kept("x,c\n5,a\n7,b\n"));
  std::string tokens;
  for (int i = 0; i < 60; ++i) absl::StrAppendFormat(&tokens, "%st%d,%d\n", i < 40 ? "##" : "", i, i % 2);
  scratch_.Write("tokens.csv", tokens);
  EXPECT_EQ(Json(train_ + "tokens.csv --column-names c,label")["train_rows"], 60);
}

TEST_F(OtherProgramsTest, BooleansAreOneValueBesideOtherSpellingsAndGaps) {
  scratch_.Write("flags.csv", "label,flag\n1,TRUE\n0,False\n1,NA\n1,True\n0,FALSE\n");
  scratch_.Write("rows.csv", "flag\ntrue\nTRUE\nfalse\n");
  const std::vector<double> predictions =
      Predictions(TrainAndPredict("--epochs 5 --train-files flags.csv", "rows.csv"));
  EXPECT_EQ(predictions[0], predictions[1]);
  EXPECT_GT(predictions[0], predictions[2]);
}

TEST_F(OtherProgramsTest, SparksLeftoversAreNotTrainedOn) {
  for (const char* folder : {"out/_temporary/0", "out/day=1", "out/day=2"}) {
    std::filesystem::create_directories(scratch_.Path(folder));
    scratch_.Write(std::string(folder) + "/part.csv", scratch_.Read("train.csv"));
  }
  EXPECT_EQ(Json(train_ + "'out/*'")["train_rows"], 8);
  EXPECT_THAT(Warnings("out"), HasSubstr("out/day=1/ looks like a partition"));
  std::filesystem::create_directory(scratch_.Path("out/_delta_log"));
  scratch_.Write("out/part.parquet", "");
  for (const char* files : {"out", "'out/*.parquet'"}) ExpectFailure(train_ + files, 3, {"is a Delta table"});

  scratch_.Write("rows.csv", "x,c\n" + absl::StrJoin(std::vector<std::string>(9000, "5,a\n"), "") +
                                 "5,\"7\\\", tall\"\n");
  ExpectFailure(predict_, 3, {"line 9002", "input.backslash_quotes=true"});
  EXPECT_THAT(Ok(predict_ + " --keep c --set input.backslash_quotes=true"), HasSubstr(R"("7"", tall")"));
}

TEST_F(OtherProgramsTest, LibsvmsLabelsMayHaveWeights) {
  std::string libsvm;
  std::string csv = "label,weight,features\n";
  for (int i = 0; i < 60; ++i) {
    absl::StrAppendFormat(&libsvm, "%d:%d.5 %d:1 9:0.5\n", i % 3 % 2, i % 4, 2 + i % 5);
    absl::StrAppendFormat(&csv, "%d,%d.5,%d:1 9:0.5\n", i % 3 % 2, i % 4, 2 + i % 5);
  }
  scratch_.Write("rows.svm", libsvm);
  scratch_.Write("rows.csv", csv);
  const std::string expected =
      TrainAndPredict("--epochs 2 --no-shuffle --weight weight --train-files rows.csv", "rows.csv");
  EXPECT_EQ(TrainAndPredict("--epochs 2 --no-shuffle --train-files rows.svm", "rows.svm"), expected);
  scratch_.Write("bare.svm", "2:1 9:0.5\n");
  EXPECT_EQ(Lines(Ok("predict --device cpu --model trained --files bare.svm"))[1], Lines(expected)[1]);
}

TEST_F(OtherProgramsTest, LikelyMistakesGetAWarning) {
  scratch_.Write("odd.csv", "label;rate;vector\n1;0.125;0.5|0.25\n0;1.250;1.5|0.75\n");
  EXPECT_THAT(Warnings("odd.csv --multi vector"), HasSubstr("column 'vector' holds lists of fractions"));
}

}  // namespace
}  // namespace tessera::engine::test
