// Cells, weights and labels that mean the same however they are written.
#include "engine/features/number_marks.h"
#include "tests/defaults/defaults_fixture.h"

namespace tessera::engine::test {
namespace {

using ValuesTest = PlainJobTest;

constexpr std::array kWords = {"unknown", "n.a.",   "inf",     "-Infinity", "#DIV/0!",
                               "#VALUE!", "#NAME?", "Err:502", "-1.#IND",   "k.\u00a0A."};

TEST(MeasureTest, WordsAreMissingAndSlipsAreNot) {
  double value = 0;
  for (const char* word : kWords)
    EXPECT_EQ(NumberFormat().ParseMeasure(word, ',', value), NumberKind::kMissing) << word;
  for (const char* slip : {"12o", "1,5", "5 kg", "1e999", "\uFF11\uFF12", "\u0663"})
    EXPECT_EQ(NumberFormat().ParseMeasure(slip, ',', value), NumberKind::kInvalid) << slip;
  EXPECT_EQ(NumberFormat().ParseMeasure("TRUE", ',', value), NumberKind::kNumber);
  EXPECT_EQ(value, 1);
}

TEST_F(ValuesTest, WordsAmongNumbersGiveTheModelOfEmptyCells) {
  const auto train_with = [&](bool has_words) {
    random_ = Random(1);
    WriteRows("train.csv", "label,x", 900, [&](int i) {
      const std::string x = absl::StrFormat("%.2f", random_.Normal());
      return absl::StrFormat("%d,%s", Label(2 * std::stod(x)),
                             i % 3 != 0  ? x
                             : has_words ? kWords.at(i / 3 % kWords.size())
                                         : "");
    });
    EXPECT_EQ(Train("--epochs 1")["train_rows"], 900);
    return Score("x,other\n1.5,a\n,a\nnone given,a\n#REF!,a\n");
  };
  const std::vector<double> clean = train_with(false);
  EXPECT_THAT(clean, testing::ElementsAre(testing::Gt(clean[1]), clean[1], clean[1], clean[1]));
  EXPECT_EQ(train_with(true), clean);
  ExpectEveryReaderToAgree();
  scratch_.Write("slip.csv", "x\n12o\n");
  ExpectFailure("predict --model job --files slip.csv", 3, {"'12o'", "line 2"});
}

TEST_F(ValuesTest, WordsThatOutnumberTheNumbersAreCategories) {
  WriteRows("train.csv", "label,size,town,price", 1000, [](int i) {
    const std::string number = absl::StrFormat("%d.5", i);
    return absl::StrFormat(
        "%d,%s,%s,%s", i % 2, i % 3 == 0 ? std::string(1, "SML"[i % 9 / 3]) : std::to_string(36 + i % 8),
        i % 20 == 0 ? number : std::string(1, "abcde"[i % 5]), i % 5 == 0 ? number : "unknown");
  });
  const pb::Job job = Init("--train-files train.csv");
  EXPECT_EQ(job.columns(0).type(), pb::Column::CATEGORICAL);
  EXPECT_EQ(job.columns(1).type(), pb::Column::CATEGORICAL);
  EXPECT_EQ(job.columns(2).type(), pb::Column::NUMERIC);
}

TEST_F(ValuesTest, RareIndicesAreNumbersIfTheyVaryLittle) {
  WriteRows("train.csv", "", 4000, [](int i) {
    return absl::StrFormat("%d %d:%d %d:%d", i % 2, i % 100, 1990 + i % 37, 100 + i % 100, 1 + i % 37);
  });
  EXPECT_EQ(Init("--train-files train.csv").columns(2).numbers_size(), 100);
}

TEST_F(ValuesTest, PointsThatMaySeparateThousandsAreNotGuessedAt) {
  scratch_.Write("train.csv", "label;price\n1;1.234\n0;987\n1;12.500\n0;15\n");
  ExpectFailure("init --train-files train.csv", 3, {"'price'", "'12.500' may be a fraction", "--numeric"});
  EXPECT_NEAR(Init("--train-files train.csv --numeric price").columns(0).mean(), 253.9335, 1e-9);
}

TEST_F(ValuesTest, SparseValuesFarFromZeroLearnAsInCsv) {
  std::array<std::string, 3> files = {"label,year,town\n"};
  for (int i = 0; i < 3000; ++i) {
    const double year = 2000 + 8 * random_.Normal();
    const uint64_t town = random_.Below(10);
    const int label = Label((year - 2000) / 5 + (town % 2 == 0 ? 0.5 : -0.5));
    absl::StrAppendFormat(files.data(), "%d,%.2f,t%d\n", label, year, town);
    absl::StrAppendFormat(&files[1], "%d 1:%.2f %d:1\n", label, year, 2 + town);
    absl::StrAppendFormat(&files[2], "%d 0:1:%.2f 1:%d:1\n", label, year, 2 + town);
  }
  const auto loss_of = [&](const std::string& rows) -> double {
    scratch_.Write("train.csv", rows);
    Train("--epochs 3");
    return Json("eval --model job --files train.csv --device cpu")["log_loss"];
  };
  const double right = loss_of(files[0]);
  EXPECT_NEAR(loss_of(files[2]), right, 0.01);
  EXPECT_NEAR(loss_of(files[1]), right, 0.01);
  const std::vector<double> p =
      Score("features,other\n1:1990 2:1,a\n2:1,a\n1:2010 2:1,a\n1:3000 2:1,a\n1:4000 2:1,a\n");
  EXPECT_THAT(p, testing::ElementsAre(testing::Lt(0.4), testing::_, testing::Gt(0.8), p[4], p[3]));
  ExpectEveryReaderToAgree();
}

TEST_F(ValuesTest, OnlyTheRatiosOfWeightsMatter) {
  const auto train_with = [&](double scale) {
    random_ = Random(1);
    // Enough for several blocks, whose borders move with the length of the weights.
    WriteRows("train.csv", "label,x,w", 9000, [&](int i) {
      const double x = random_.Normal();
      return absl::StrFormat("%d,%.3f,%.12g", Label(x), x, scale * (1 + i % 3));
    });
    Train("--weight w --epochs 1");
    return Score("x\n-1\n0\n2\n");
  };
  const std::vector<double> expected = train_with(1);
  EXPECT_GT(expected[2], 0.7);
  for (const double scale : {1.0 / 18000, 1e9})
    EXPECT_THAT(train_with(scale), testing::Pointwise(testing::DoubleNear(1e-4), expected)) << scale;
}

TEST_F(ValuesTest, OneClassIsRefusedButARareOneIsLookedFor) {
  const auto write = [&](int positive_row) {
    WriteRows("train.csv", "label,x", 500,
              [&](int i) { return absl::StrFormat("%d,%d.5", i == positive_row ? 1 : 0, i % 7); });
  };
  write(-1);
  ExpectFailure("train --train-files train.csv --job-dir job", 3,
                {"class '0' in column 'label'", "one class"});
  ExpectFailure("train --train-files train.csv --job-dir job --loss softmax --set label.classes=0,1,2", 3,
                {"one class"});
  scratch_.Write("odd.csv", "label,x,w\n0,1.5,1\n-1,2.5,1\nlabel,x,w\n1,1o,1\n1,3.5,0\n");
  ExpectFailure(
      "init --train-files odd.csv --weight w --numeric x --max-bad-rows 2 --positive-label 1 "
      "--negative-label 0 --negative-label -1",
      3, {"one class"});
  write(499);
  EXPECT_EQ(Train("--no-shuffle --set input.sample_rows=50")["train_rows"], 500);
}

}  // namespace
}  // namespace tessera::engine::test
