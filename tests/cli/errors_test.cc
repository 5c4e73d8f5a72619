// Every failure names its place and has its exit code.
#include <gmock/gmock.h>

#include <filesystem>

#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class ErrorsTest : public CliTest {
 protected:
  void SetUp() override { scratch_.Write("train.csv", MixedTable(300, 1)); }
  // The good table with one more row, on line 302.
  void AddRow(const std::string& row) const { scratch_.Write("train.csv", MixedTable(300, 1) + row + "\n"); }

  const std::string train_ =
      "train --holdout 0 --device cpu --job-dir job --train-files train.csv --label y ";
};

TEST_F(ErrorsTest, UnknownNamesSuggestTheNearest) {
  ExpectFailure("trian", 2, {"did you mean 'train'?"});
  ExpectFailure(train_ + "--epoch 3", 2, {"'--epoch'", "did you mean '--epochs'?"});
  ExpectFailure(train_ + "--categorical colour", 2,
                {"train.csv has no column 'colour'", "did you mean 'color'?"});
  ExpectFailure(train_ + "--cross x:tag", 2, {"did you mean 'tags'?"});
  ExpectFailure(train_ + "--label yy", 2, {"did you mean 'y'?"});
  ExpectFailure(train_ + "--set training.epoch=1", 2, {"did you mean 'epochs'?"});
  ExpectFailure(train_ + "--optimizer adamw", 2, {"--optimizer: 'adamw' is not one of"});
  ExpectFailure("generate critio --rows 1 --out f", 2, {"did you mean 'criteo'?"});
  scratch_.Write("job.txtpb", "model {\n  hiden: 3\n}\n");
  ExpectFailure(train_ + "job.txtpb", 2, {"job.txtpb, line 2", "did you mean 'hidden'?"});
  scratch_.Write("job.json", R"({"model": {"hiden": [3]}})");
  ExpectFailure(train_ + "job.json", 2, {"job.json, at model.hiden", "did you mean 'hidden'?"});
  EXPECT_FALSE(scratch_.Has("job"));
}

TEST_F(ErrorsTest, FieldsThatAreGoneAreNoMistakeInJson) {
  scratch_.Write("job.json", R"({"defaults_version": 1, "input": {"normalizeText": true}})");
  EXPECT_EQ(Run(train_ + "job.json").code, 0);
}

TEST_F(ErrorsTest, BadValuesAndContradictions) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"--epochs 0", "--epochs) is 0"},
      {"--epochs two", "'two' is not a whole number"},
      {"--epochs --seed 1", "--epochs"},
      {"--learning-rate -1", "must be above 0"},
      {"--host-memory lots", "no size"},
      {"--device-memory 1.5", "fraction up to 1"},
      {"--hash-buckets 5000000000", "hash_buckets"},
      {"--ranks 0", "from 1 to 1024"},
      {"--epochs 1 --train-steps 1", "contradict"},
      {"--hidden 3 --num-layers 2", "contradict"},
      {"--numeric x --categorical x", "both"},
      {"--numeric '*' --categorical 'c*'", "name it to settle its type"},
      {"--ignore y", "is the label"},
      {"--ignore x --cross x:color", "or ignored"},
      {"--ignore '*'", "no column to learn from"},
      {"--positive-label 1 --negative-label 1.0", "both positive and negative"},
      {"--positive-label 1 --set model.loss=SQUARED", "contradict"},
  };
  for (const auto& [flags, phrase] : cases) ExpectFailure(train_ + flags, 2, {phrase});
}

TEST_F(ErrorsTest, SettingsWithoutEffectGetAWarning) {
  const Outcome outcome = Run(
      train_ +
      "--model-type wide --hidden 5 --eval-steps 3 --set training.optimizer.l1=1 --set columns.color.bins=3");
  EXPECT_EQ(outcome.code, 0);
  for (const char* name :
       {"model.hidden", "training.eval_steps", "training.optimizer.l1", "column 'color': bins"}) {
    EXPECT_THAT(outcome.err, HasSubstr(std::string("warning: ") + name + " has no effect"));
  }
  EXPECT_EQ(Run(train_ + "--restart --verbosity warning").err, "");
}

TEST_F(ErrorsTest, MissingAndEmptyFiles) {
  ExpectFailure(train_ + "--eval-files nowhere.csv", 2, {"nowhere.csv: no such file"});
  ExpectFailure("eval --model nowhere --files train.csv", 2, {"nowhere holds no model"});
  scratch_.Write("other.csv", "y,x,colour,tags,w\n");
  ExpectFailure(train_ + "--eval-files other.csv", 3, {"other.csv has no column 'color'"});
  ExpectFailure(train_ + "--job-dir train.csv/job", 1, {"train.csv/job"});
  scratch_.Write("train.csv", "y,x\n");
  ExpectFailure(train_, 3, {"no rows"});
  scratch_.Write("train.csv", "y,x,x\n1,2,3\n");
  ExpectFailure(train_, 3, {"2 columns named 'x'"});
}

TEST_F(ErrorsTest, BadRowsNameTheirLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"1,2.5,red", "column 4 ('tags'): the row has 3 cells"},
      {"1,12o,red,,1", "column 2 ('x'): '12o' is not a finite number"},
      {"maybe,1,red,,1", "column 1 ('y'): the label 'maybe' is neither"},
      {"-1,1,red,,1", "column 1 ('y'): the label '-1' is neither"},
      {",1,red,,1", "column 1 ('y'): the label '' is neither"},
  };
  for (const auto& [row, phrase] : cases) {
    AddRow(row);
    ExpectFailure(train_, 3, {"train.csv, line 302, " + phrase});
    EXPECT_EQ(nlohmann::json::parse(scratch_.Read("job/summary.json"))["status"], "failed");
    const auto summary = Json(train_ + "--max-bad-rows 1 --epochs 2 --checkpoint-steps 0");
    EXPECT_EQ(summary["bad_rows"], 1);
    EXPECT_EQ(summary["train_rows"], 600);
  }
}

TEST_F(ErrorsTest, ClassesAreNeverGuessed) {
  const std::string init = "init --train-files pets.csv ";
  scratch_.Write("pets.csv", "label,x\ncat,1\ndog,2\ncat,3\ndog,4\n");
  ExpectFailure(init, 2, {"'cat', 'dog'", "--positive-label"});
  ExpectFailure(init + "--positive-label dogs", 2, {"did you mean 'dog'?"});
  EXPECT_THAT(Ok(init + "--positive-label dog"), HasSubstr("negative: \"cat\""));
  scratch_.Write("pets.csv", "label,x\ncat,1\ndog,2\ncat,3\nrat,4\nrat,5\n");
  ExpectFailure(init + "--positive-label dog", 2, {"--negative-label"});
  scratch_.Write("pets.csv", "label,x\n+1,1\n-1,2\n");
  EXPECT_THAT(Ok(init), HasSubstr("negative: \"-1\""));
}

TEST_F(ErrorsTest, DivergenceNamesTheStepAndSavesNothing) {
  const std::string train = train_ + "--optimizer sgd --learning-rate 1e30 --train-batch-size 10 ";
  ExpectFailure(train, 1, {"the loss is NaN at step 2", "--learning-rate"});
  ExpectFailure(train + "--ranks 3", 1, {"the loss is NaN at step 2"});
  EXPECT_EQ(nlohmann::json::parse(scratch_.Read("job/summary.json"))["steps"], 1);
  ExpectFailure(
      train + "--learning-rate 3e38 --set training.optimizer.loss_reduction=SUM --train-batch-size 300", 1,
      {"after step 1", "not finite"});
  EXPECT_FALSE(scratch_.Has("job/model.txtpb"));
}

TEST_F(ErrorsTest, AJobThatCannotFitIsRefusedWithRemedies) {
  const std::string flags = "--hash-buckets 100000000 --embedding-dim 64 --host-memory 1GiB --spill-dir none";
  ExpectFailure(train_ + flags, 4,
                {"the limit is 1.00 GiB (--host-memory)", "96.86 GiB  tables: weights", "--hash-buckets",
                 "raise --host-memory to"});
  EXPECT_FALSE(scratch_.Has("job"));
  const Outcome plan = Run("plan --json --device cpu --train-files train.csv --label y " + flags);
  EXPECT_EQ(plan.code, 4);
  EXPECT_EQ(nlohmann::json::parse(plan.out)["fits"], false);
  EXPECT_EQ(Json(train_ + flags + " --train-steps 3 --hash-buckets 10000000")["steps"],
            3);  // They reach few rows.
}

TEST_F(ErrorsTest, ASecondValueForAFlagThatTakesOneIsRefused) {
  const auto as_typed = [](const std::string& line) {
    return Command::Other(Program("tessera") + " " + line);
  };
  ExpectFailure(as_typed(train_ + "--label w"), 2, {"--label takes one value", "'y' and 'w'"});
  ExpectFailure(as_typed(train_ + "--label=w"), 2, {"--label takes one value"});
  ExpectFailure(as_typed(train_ + "--lab w"), 2, {"no flag '--lab'"});
  ExpectFailure(as_typed(train_ + "--seed 1 --seed 1 --seed 2"), 2, {"--seed takes one value"});
  ExpectFailure(as_typed("plan a.txtpb b.txtpb"), 2, {"b.txtpb"});
  ExpectFailure(as_typed("predict --model a --model b --files train.csv"), 2, {"--model takes one value"});
  ExpectFailure(as_typed("export --model a --out b --out c"), 2, {"--out takes one value"});
  EXPECT_FALSE(scratch_.Has("job"));
  Ok(as_typed(train_ + "--label y --ignore w --ignore tags"));
}

TEST_F(ErrorsTest, PlansForAGpuThatIsNotThere) {
  const std::string plan =
      "plan --holdout 0 --device cuda --job-dir job --train-files train.csv --label y --hash-buckets "
      "1000000 ";
  const auto json = Json(plan + "--device-memory 16GiB");
  EXPECT_EQ(json["fits"], true);
  EXPECT_EQ(json["tables"].size(), 4U);
  EXPECT_GT(json["memory"]["device"]["planned"], (620 << 20) + 2 * 72000000);
  EXPECT_FALSE(json["memory"]["device"].contains("peak"));
  ExpectFailure(plan + "--device-memory 700MiB", 4, {"GPU memory", "620.0 MiB  CUDA context"});
  EXPECT_FALSE(scratch_.Has("job"));
}

TEST_F(ErrorsTest, AskingForAnAbsentGpuIsAnError) {
  const Outcome outcome = Run(train_ + "--device auto");
  if (outcome.err.find("Device: cuda") != std::string::npos) GTEST_SKIP() << "there is a GPU";
  EXPECT_THAT(outcome.err, testing::ContainsRegex("Device: cpu .*, since "));
  ExpectFailure(train_ + "--device cuda", 1, {"--device cuda: "});
}

TEST_F(ErrorsTest, AnotherJobsModelIsKeptUntilRestart) {
  Ok(train_);
  Ok(train_ + "--threads 1");
  scratch_.Write("job/model-notes.txt", "mine");
  const std::string manifest = scratch_.Read("job/model.txtpb");
  ExpectFailure(train_ + "--hidden 3", 2, {"differs in 'model.hidden'", "--restart"});
  EXPECT_EQ(scratch_.Read("job/model.txtpb"), manifest);
  Ok(train_ + "--hidden 3 --restart");
  EXPECT_THAT(scratch_.List("job"),
              testing::ElementsAre("heartbeats", "job.lock", "metrics.jsonl", "model-000002.rank0.bin",
                                   "model-000002.txtpb", "model-notes.txt", "model.txtpb", "report.html",
                                   "summary.json", "tensorboard"));
  ExpectFailure("eval --model job --files train.csv --set model.hidden=4", 2,
                {"model.hidden belongs to the saved model"});
}

TEST_F(ErrorsTest, ADamagedModelIsNamed) {
  Ok(train_);
  const std::string eval = "eval --device cpu --model job --files train.csv";
  for (const std::string name : {"job/model-000001.rank0.bin", "job/model.txtpb"}) {
    const std::string whole = scratch_.Read(name);
    for (const size_t at : {size_t{7}, size_t{9}, whole.size() / 3}) {
      std::string flipped = whole;
      flipped[at] ^= 0x10;
      scratch_.Write(name, flipped);
      ExpectFailure(eval, 3, {name});
    }
    scratch_.Write(name, whole.substr(0, whole.size() / 2));
    ExpectFailure(eval, 3, {name});
    scratch_.Write(name, whole);
  }
  Ok(eval);
  std::filesystem::remove(scratch_.Path("job/model-000001.rank0.bin"));
  ExpectFailure(eval, 3, {"the file is missing"});
}

}  // namespace
}  // namespace tessera::engine::test
