// What a search tries, and what it leaves.
#include <gmock/gmock.h>

#include "tests/tune/tune_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(TuneTest, LeavesARankingTheBestJobAndOnlyTheBestModel) {
  Configure(
      "maxTrials: 5, maxParallelTrials: 2, hyperparameterMetricTag: auc, enableTrialEarlyStopping: false",
      {"parameterName: first_layer_size, type: INTEGER, minValue: 2, maxValue: 16",
       "parameterName: learning-rate, type: DOUBLE, minValue: 1e-3, maxValue: 0.3, scaleType: UNIT_LOG_SCALE",
       "parameterName: columns.color.embedding_dim, type: DISCRETE, discreteValues: [2, 4]",
       "parameterName: no-shuffle, type: CATEGORICAL, categoricalValues: [true, false]"});
  const Outcome outcome = Run(tune_ + "--epochs 1 --hidden 200,100");
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("--hidden has no effect, since the search sets 'first_layer_size'"));
  const nlohmann::json summary = Summary();
  EXPECT_EQ(summary["status"], "finished");
  ASSERT_EQ(summary["trials"].size(), 5U);
  EXPECT_LE(MostAtOnce(summary), 2);
  const nlohmann::json& best = summary["best"];
  for (const nlohmann::json& trial : summary["trials"]) {
    const std::string folder = "search/" + trial["directory"].get<std::string>();
    EXPECT_EQ(trial["metric"], Summary(folder)["eval"]["auc"]);
    EXPECT_LE(trial["metric"], best["metric"]);
    EXPECT_EQ(HasModel(folder), trial == best);
    const std::string job = scratch_.Read(folder + "/job.txtpb");
    EXPECT_THAT(job, HasSubstr("first_layer_size: " + trial["parameters"]["first_layer_size"].dump() + "\n"));
    EXPECT_THAT(job,
                HasSubstr("embedding_dim: " + trial["parameters"]["columns.color.embedding_dim"].dump()));
    EXPECT_EQ(job.find("shuffle: false") != std::string::npos, trial["parameters"]["no-shuffle"] == "true");
  }
  EXPECT_THAT(Lines(outcome.out)[1], ContainsRegex("^ +1 +" + best["trial"].dump() + " +finished"));
  EXPECT_THAT(scratch_.Read("search/report.html"),
              AllOf(HasSubstr("auc by learning-rate"), HasSubstr("<circle")));
  EXPECT_THAT(Ok("status search"), HasSubstr("The search has finished, with 5 trials: 5 finished"));

  Ok(Command::Other("rm -r search/trials"));
  const double metric = best["metric"];
  EXPECT_NEAR(Json("eval --model search/best --files test.csv --device cpu")["auc"], metric, 1e-6);
  EXPECT_NEAR(Json("train search/best.txtpb --job-dir again")["eval"]["auc"], metric, 1e-6);
}

TEST_F(TuneTest, WithoutEvaluationFilesItScoresHeldOutRows) {
  ConfigureGrid("learning-rate", "1e-6, 0.1");
  const nlohmann::json summary =
      Json("tune --config c.yaml --job-dir search --train-files train.csv --label y --device cpu --epochs 2");
  EXPECT_EQ(summary["scored_on"], "holdout");
  EXPECT_EQ(summary["best"]["trial"], 2);
  EXPECT_EQ(summary["best"]["metric"], Summary("search/best")["holdout"]["log_loss"]);
}

TEST_F(TuneTest, ValuesStayTextInTheCommandAndOnThePage) {
  scratch_.Write("<b>$(touch x);.csv", scratch_.Read("train.csv"));
  ConfigureGrid("train-files", "'<b>$(touch x);.csv', '--<i>.csv'");
  Ok(tune_ + "--epochs 1" + Wrapper(""));
  EXPECT_THAT(Statuses(), ElementsAre("finished", "failed"));
  EXPECT_FALSE(scratch_.Has("x"));
  EXPECT_THAT(scratch_.Read("search/report.html"),
              AllOf(HasSubstr("&lt;b&gt;$(touch"), Not(HasSubstr("<b>$(")), Not(HasSubstr("<i>"))));
}

TEST_F(TuneTest, AWeakTrialIsStopped) {
  ConfigureGrid("learning-rate", "0.1, 0.11, 0.12, 1e-9", "hyperparameterMetricTag: log_loss");
  // The last hangs halfway, so that only the search ends it, however slowly that looks.
  Ok(tune_ + "--train-steps 20 --eval-every 10" + Wrapper(R"(case $2$3 in train*0004*)
      "$@" --train-steps 10 --job-dir half; mv half/model* half/metrics.jsonl "${3%/*}"
      exec sleep 600;; esac)"));
  EXPECT_THAT(Statuses(), ElementsAre("finished", "finished", "finished", "stopped"));
  EXPECT_THAT(Summary()["trials"][3]["explanation"], HasSubstr("the median of 3 other trials"));
  EXPECT_FALSE(HasModel("search/trials/0004"));
}

TEST_F(TuneTest, TheEvaluationsThatItAddsChangeNoModel) {
  ConfigureGrid("learning-rate", "1e-6, 0.1");
  const nlohmann::json best = Json(tune_ + "--epochs 5 --threads 1")["best"];
  EXPECT_THAT(scratch_.Read("search/best/job.txtpb"), HasSubstr("eval_every"));
  EXPECT_THAT(scratch_.Read("search/best.txtpb"), Not(HasSubstr("eval_every")));
  EXPECT_EQ(Json("train search/best.txtpb --job-dir again")["eval"]["log_loss"], best["metric"]);
}

TEST_F(TuneTest, ItGoesOnAfterTrialsThatDivergeOrAreRefused) {
  ConfigureGrid("learning-rate", "-1, 1e30, 0.01");
  const std::string flags = tune_ + "--epochs 2 --optimizer sgd";
  EXPECT_THAT(Ok(flags), HasSubstr("Trial 2, diverged: training diverged"));
  EXPECT_THAT(Statuses(), ElementsAre("failed", "diverged", "finished"));
  EXPECT_THAT(Summary()["trials"][0]["explanation"], HasSubstr("learning_rate"));
  ConfigureGrid("learning-rate", "-1, 1e30, 0.01", "maxFailedTrials: 1");
  ExpectFailure("tune --config c.yaml --job-dir other --epochs 2 --optimizer sgd" + data_, 1,
                {"maxFailedTrials is 1"});
  EXPECT_EQ(Summary("other")["trials"].size(), 1U);
  EXPECT_FALSE(scratch_.Has("other/best"));
}

TEST_F(TuneTest, AMistakeThatAllTrialsShareEndsItAtOnce) {
  ConfigureGrid("seed", "1, 2");
  ExpectFailure(tune_ + "--epochs 1 --label why", 2, {"'why'"});
  EXPECT_THAT(Statuses(), ElementsAre("waiting"));
  Configure("algorithm: GRID_SEARCH, maxTrials: 1",
            {"parameterName: seed, type: CATEGORICAL, categoricalValues: [1, 2]"});
  Ok(tune_ + "--epochs 1");
  ConfigureGrid("seed", "1, 2");
  ExpectFailure(tune_ + "--epochs 1 --launcher 'mpirn -n 2'", 1, {"cannot run mpirn: No such file"});
  Ok(tune_ + "--epochs 1");
  EXPECT_THAT(Statuses(), ElementsAre("finished", "finished"));
}

TEST_F(TuneTest, BadDataEndsItAfterTwoTrials) {
  ConfigureGrid("seed", "1, 2, 3");
  scratch_.Write("test.csv", scratch_.Read("test.csv") + "short\n");
  ExpectFailure(tune_ + "--epochs 1", 3, {"test.csv"});
  EXPECT_THAT(Statuses(), ElementsAre("failed", "failed"));
}

TEST_F(TuneTest, NothingReplacesTheBestModelOrAUsersFile) {
  ConfigureGrid("seed", "1");
  Ok(tune_ + "--epochs 1");
  ExpectFailure(tune_ + "--epochs 1 --warm-start search/best --restart", 2, {"search's own directory"});
  ExpectFailure("train search/best.txtpb --job-dir search", 2, {"holds a search"});
  Ok(Command::Other("rm -r search/trials"));
  ExpectFailure(tune_ + "--epochs 1", 2, {"its trials are gone"});
  EXPECT_TRUE(HasModel("search/best"));
  scratch_.Write("search.txtpb", "mine");
  ExpectFailure(tune_ + "--epochs 1 --job-dir . --restart", 2, {"search.txtpb is not a search's"});
}

TEST_F(TuneTest, TrialsThatFindTheirLengthAreLeftToIt) {
  ConfigureGrid("learning-rate", "0.05, 0.06, 0.07, 0.002");
  Ok(tune_ + "--model-type wide");
  EXPECT_THAT(Statuses(), testing::Each("finished"));
  EXPECT_EQ(Json("train search/best.txtpb --job-dir again")["eval"],
            nlohmann::json::parse(scratch_.Read("search/best/summary.json"))["eval"]);
}

TEST_F(TuneTest, BadParametersAndFlagsAreRefusedBeforeAnyTrial) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"learning-rat", "1", "c.yaml, line 3: the parameter 'learning-rat': it is not a flag"},
      {"holdout", "0.1, 0.5", "could not be compared"},
      {"learning-rat", "1", "did you mean 'learning-rate'?"},
      {"model.activaton", "relu", "did you mean 'activation'?"},
      {"optimizer", "adam, adan", "'adan' is not one of"},
      {"no-shuffle", "maybe", "'maybe' is not true or false"},
      {"job-dir", "a", "belongs to the search as a whole"}};
  for (const auto& [name, values, message] : cases) {
    ConfigureGrid(name, values);
    ExpectFailure(tune_, 2, {message});
  }
  const std::string layers = "parameterName: num-layers, type: DOUBLE, minValue: 1, maxValue: 4";
  Configure("maxTrials: 2", {layers});
  ExpectFailure(tune_, 2, {"is not a whole number"});
  Configure("maxTrials: 2", {"parameterName: hidden, type: DISCRETE, discreteValues: [4]", layers});
  ExpectFailure(tune_, 2, {"line 4", "an earlier parameter sets the same thing"});
  ConfigureGrid("seed", "1", "hyperparameterMetricTag: auc");
  ExpectFailure(tune_ + "--loss squared", 2, {"has no auc"});
  ExpectFailure(tune_ + "--train-files -", 2, {"to a file first"});
  ExpectFailure(tune_ + "--host-memory much", 2, {"'much' is not a size"});
  ExpectFailure(tune_ + "--launcher 'mpirun | tee'", 2, {"is not one command"});
  ExpectFailure("tune --config c.yaml" + data_, 2, {"give --job-dir"});
  EXPECT_FALSE(scratch_.Has("search"));
}

TEST_F(TuneTest, ADirectoryTakesMoreTrialsButNoOtherSearch) {
  const std::string rate = "parameterName: learning-rate, type: DOUBLE, minValue: 0.01, maxValue: 0.1";
  Configure("maxTrials: 1", {rate});
  scratch_.Write("search/best/mine.txt", "");
  ExpectFailure(tune_ + "--epochs 1 --restart", 2, {"search/best is not a search's"});
  Ok(Command::Other("rm -r search/best"));
  const nlohmann::json first = Json(tune_ + "--epochs 1");
  ExpectFailure(tune_ + "--epochs 2", 2, {"differs in 'training.epochs'", "--restart"});
  ConfigureGrid("seed", "1");
  ExpectFailure(tune_ + "--epochs 1", 2, {"differs in 'params'"});
  EXPECT_EQ(Summary(), first);
  Configure("maxTrials: 2", {rate});
  const nlohmann::json second = Json(tune_ + "--epochs 1 --threads 1");
  ASSERT_EQ(second["trials"].size(), 2U);
  EXPECT_EQ(second["trials"][0], first["trials"][0]);
  scratch_.Write("test.csv", MixedTable(300, 3));
  ExpectFailure(tune_ + "--epochs 1", 2, {"input files have changed"});
  scratch_.Write("search/trials/0001/trial.txtpb", "number: 1 val");
  ExpectFailure(tune_ + "--epochs 1", 3, {"0001/trial.txtpb is damaged"});
}

}  // namespace
}  // namespace tessera::engine::test
