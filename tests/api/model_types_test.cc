// The model types and the softmax loss, from files to predictions.
#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/api/api_fixture.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;

class ModelTypesTest : public ApiTest {
 protected:
  // The label depends on both categories together, and on neither alone.
  static std::string Interacting(int rows, const std::vector<std::string>& labels, int seed) {
    std::mt19937 random(seed);
    std::string text = "label,a,b,x\n";
    for (int i = 0; i < rows; ++i) {
      const size_t a = random() % 6;
      const size_t b = random() % 6;
      absl::StrAppendFormat(&text, "%s,a%d,b%d,%d.5\n", labels[(a + b) % labels.size()], a, b,
                            random() % 100);
    }
    return text;
  }
  void WriteFiles(const std::vector<std::string>& labels) {
    scratch_.Write("train.csv", Interacting(1500, labels, 1));
    scratch_.Write("test.csv", Interacting(100, labels, 2));
  }

  const std::string train_ =
      "train --train-files train.csv --eval-files test.csv --device cpu --job-dir job --numeric-bins 0 "
      "--hidden 32 "
      "--train-batch-size 25 --optimizer adagrad --learning-rate 0.2 --set model.embedding_init_range=0.3 ";
};

TEST_F(ModelTypesTest, EachLearnsAnInteractionAndServesThePredictedBits) {
  WriteFiles({"0", "1"});
  for (const std::string type : {"deepfm", "dcn", "dcn --cross-rank 4 --set model.cross_structure=STACKED",
                                 "dlrm --bottom-hidden 4"}) {
    SCOPED_TRACE(type);
    EXPECT_GT(Json(train_ + "--restart --epochs 3 --dropout 0.1 --model-type " + type)["eval"]["auc"], 0.98);
    Ok("export --model job --out export");
    const Table table(scratch_.Read("test.csv"));
    EXPECT_EQ(ScoreAll(Get(tessera::Model::Open(scratch_.Path("export"))), table, 7), Predict("job"));
  }
}

TEST_F(ModelTypesTest, DropoutResumesToTheSameBitsAndIsTheSameOnSeveralRanks) {
  WriteFiles({"0", "1"});
  const std::string train = train_ + "--model-type dcn --dropout 0.5 ";
  Ok(train + "--train-steps 10");
  const std::string unbroken = Predict("job");
  Ok(train + "--train-steps 4 --restart");
  Ok(train + "--train-steps 10");
  EXPECT_EQ(Predict("job"), unbroken);
  Ok(train + "--train-steps 10 --restart --ranks 3");
  ExpectClose(Predict("job"), unbroken, 1e-4);
  Ok(train + "--train-steps 10 --restart --dropout 0");
  EXPECT_NE(Predict("job"), unbroken);
}

TEST_F(ModelTypesTest, SoftmaxPredictsAClassAndEveryProbability) {
  WriteFiles({"=red", "10", "9"});
  const nlohmann::json eval = Json(train_ + "--epochs 4 --loss softmax")["eval"];
  EXPECT_GT(eval["accuracy"], 0.95);
  const std::vector<std::string> lines =
      absl::StrSplit(Predict("job", "--keep label"), '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 101U);
  EXPECT_EQ(lines[0], "label,prediction,probability_9,probability_10,probability_=red");

  const tessera::Model model = Get(tessera::Model::Open(scratch_.Path("job")));
  EXPECT_THAT(model.Classes(), ElementsAre("9", "10", "=red"));
  EXPECT_EQ(Get(model.Embedding("a", "a1")).size(), 8U);
  const Table table(scratch_.Read("test.csv"));
  std::vector<Prediction> predictions(100);
  std::vector<float> probabilities(300);
  ExpectError(model.Score(table.All(), predictions, std::span(probabilities).first(100)),
              Status::Code::kBadJob, {"3 classes"});
  Succeed(model.Score(table.All(), predictions, probabilities));
  const std::vector<std::string> written = {"9", "10", "'=red"};
  double right = 0;
  double loss = 0;
  for (size_t i = 0; i < predictions.size(); ++i) {
    const std::vector<std::string> cells = absl::StrSplit(lines[i + 1], ',');
    const std::span own(&probabilities[3 * i], 3);
    EXPECT_THAT(own, ElementsAre(std::stof(cells[2]), std::stof(cells[3]), std::stof(cells[4])));
    EXPECT_NEAR(std::accumulate(own.begin(), own.end(), 0.0), 1, 1e-6);
    EXPECT_EQ(predictions[i].value, std::max_element(own.begin(), own.end()) - own.begin());
    EXPECT_EQ(cells[1], written.at(static_cast<size_t>(predictions[i].value)));
    right += cells[0] == cells[1] ? 1 : 0;
    loss -= std::log(own[std::find(written.begin(), written.end(), cells[0]) - written.begin()]);
  }
  EXPECT_NEAR(eval["accuracy"], right / 100, 1e-9);
  EXPECT_NEAR(eval["log_loss"], loss / 100, 1e-6);
}

TEST_F(ModelTypesTest, AnUnknownClassIsABadRowAndOtherClassesAreNotSwappedIn) {
  WriteFiles({"a", "b", "c"});
  ExpectFailure(train_, 2, {"--loss softmax"});
  ExpectFailure(train_ + "--loss softmax --set label.classes=a,b", 3,
                {"train.csv", "'c' is none of the 2 classes"});
  Ok(train_ + "--loss softmax --train-steps 1 --model-type wide");
  scratch_.Write("odd.csv", "a,b,x\na1,b1,1o\n");
  EXPECT_THAT(Ok("predict --model job --device cpu --files odd.csv --max-bad-rows 1"),
              testing::EndsWith("\n\"\",,,\n"));
  const Outcome evaluation = Run("eval --model job --device cpu --files test.csv");
  EXPECT_THAT(evaluation.out, testing::ContainsRegex("accuracy [0-9.]+\n"));
  EXPECT_THAT(evaluation.err, testing::Not(testing::HasSubstr("warning")));
  ExpectFailure(
      train_ + "--job-dir warm --warm-start job --model-type wide --loss softmax --set label.classes=c,b,a",
      2, {"label.classes"});
  tessera::Model model = Get(tessera::Model::Open(scratch_.Path("job")));
  Ok(train_ + "--loss softmax --train-steps 1 --restart --set label.classes=c,b,a");
  ExpectError(model.Reload(scratch_.Path("job")), Status::Code::kBadJob, {"other classes"});
}

TEST_F(ModelTypesTest, SharingATableTakesNoRoomForLongBags) {
  WriteFiles({"0", "1"});
  const auto planned = [&](const std::string& flags) {
    return Json(
               "plan --train-files train.csv --device cpu --categorical a,b --hash-buckets 1000000 "
               "--embedding-dim 256 --set machine.host_cache=1" +
               flags)["memory"]["host"]["planned"]
        .get<int64_t>();
  };
  EXPECT_LT(planned(" --shared-table a,b"), planned("") + (20 << 20));
}

// Bags of up to five values, whole or cut into three columns. The label goes by the last value alone.
std::string Histories(bool is_cut) {
  std::mt19937 random(1);
  std::string text = is_cut ? "label,a,b,c\n" : "label,seen\n";
  for (int i = 0; i < 1500; ++i) {
    std::vector<std::string> values(random() % 6);
    for (std::string& value : values) value = "v" + std::to_string(random() % 6);
    text += !values.empty() && values.back() < "v3" ? "1," : "0,";
    std::string last_two;
    for (int cut = 0; is_cut && cut < 2; ++cut) {
      last_two.insert(0, values.empty() ? "," : "," + values.back());
      if (!values.empty()) values.pop_back();
    }
    text += absl::StrJoin(values, "|") + last_two + "\n";
  }
  return text;
}

class PositionsTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("whole.csv", Histories(false));
    scratch_.Write("cut.csv", Histories(true));
  }

  const std::string usual_ =
      " --epochs 2 --holdout 0 --no-shuffle --train-batch-size 50 --hidden 8 --embedding-dim 4 --optimizer "
      "sgd "
      "--learning-rate 0.2 --precision fp32 --set model.embedding_init_range=0.3";
  const std::string whole_ = "--train-files whole.csv --multi seen --set columns.seen.positions=3" + usual_;
};

TEST_F(PositionsTest, AreColumnsOfASharedTableAndShowTheOrder) {
  const std::string expected = TrainAndPredict(
      "--train-files cut.csv --multi a,b,c --hash-buckets 99 --set 'columns.*.shared_table=seen'" + usual_,
      "cut.csv");
  ExpectClose(TrainAndPredict(whole_ + " --hash-buckets 99", "whole.csv"), expected, 0);
  ExpectClose(TrainAndPredict(whole_ + " --hash-buckets 99 --ranks 3", "whole.csv"), expected, 1e-5);

  const std::string train = "train --device cpu --job-dir job --restart --eval-files test.csv ";
  scratch_.Write("test.csv", Histories(false));
  EXPECT_GT(Json(train + whole_)["eval"]["auc"], 0.999);
  EXPECT_LT(Json(train + whole_ + " --set columns.seen.positions=1")["eval"]["auc"], 0.95);
  ExpectFailure(train + whole_ + " --set columns.seen.encoding=MULTI_HASH", 2, {"'seen'", "positions"});
}

TEST_F(PositionsTest, CudaAgreesWithTheCpu) {
  const Outcome outcome = Run("train --checkpoint-steps 0 --device cuda " + whole_);
  if (outcome.err.find("--device cpu runs without a GPU") != std::string::npos)
    return SkipForLackOfGpus(1, outcome.err);
  ExpectClose(TrainAndPredict(whole_, "whole.csv", "cuda"), TrainAndPredict(whole_, "whole.csv"), 1e-4);
}

TEST_F(ModelTypesTest, FeaturesThatDoNotSuitAModelAreRefused) {
  WriteFiles({"0", "1"});
  ExpectFailure(train_ + "--model-type deepfm --set columns.a.embedding_dim=3", 2,
                {"one width", "'a' has 3"});
  ExpectFailure(train_ + "--model-type deepfm --ignore a", 2, {"pairs of embeddings", "give 1"});
  ExpectFailure(train_ + "--dropout 1", 2, {"--dropout"});
  const std::string warnings = Run(train_ + "--train-steps 1 --cross-layers 2 --precision bf16").err;
  EXPECT_THAT(warnings, testing::HasSubstr("cross_layers has no effect"));
  EXPECT_THAT(warnings, testing::HasSubstr("precision has no effect"));
}

}  // namespace
}  // namespace tessera::engine::test
