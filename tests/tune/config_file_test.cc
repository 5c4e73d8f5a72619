#include "tools/tune/config_file.h"

#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "engine/base/random.h"
#include "tools/tune/proposal.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kConfig = R"(trainingInput:
  scaleTier: BASIC_GPU
  region: europe-west1
  hyperparameters:
    goal: MINIMIZE
    hyperparameterMetricTag: log_loss
    maxTrials: 30
    maxParallelTrials: 3
    params:
    - parameterName: embedding-dim
      type: INTEGER
      minValue: 4
      maxValue: 64
      scaleType: UNIT_LOG_SCALE
    - parameterName: training.optimizer.beta1
      type: DOUBLE
      minValue: 0.5
      maxValue: 0.999
      scaleType: UNIT_REVERSE_LOG_SCALE
    - parameterName: hash_buckets
      type: DISCRETE
      discreteValues: [1e6, 128.0, 4096]
    - parameterName: hidden
      type: CATEGORICAL
      categoricalValues: ["64,32", 16]
)";

class ConfigFileTest : public testing::Test, public Reporter {
 protected:
  void Warn(const Remark& warning) override { warnings_.push_back(warning.text); }
  absl::StatusOr<pb::SearchSpace> Parse(const std::string& text) {
    return ParseSearchSpace(text, "c.yaml", *this);
  }
  absl::StatusOr<pb::SearchSpace> With(const char* old, const char* replacement) {
    return Parse(absl::StrReplaceAll(kConfig, {{old, replacement}}));
  }

  std::vector<std::string> warnings_;
};

TEST_F(ConfigFileTest, ReadsEveryTypeAndNamesWhatItIgnores) {
  const pb::SearchSpace space = Parse(kConfig).value();
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("ignoring Cloud ML's scaleTier, region.")));
  EXPECT_EQ(space.metric(), "log_loss");
  EXPECT_FALSE(space.maximizes());
  EXPECT_EQ(space.max_trials(), 30);
  EXPECT_EQ(space.max_parallel_trials(), 3);
  EXPECT_EQ(space.algorithm(), pb::SearchSpace::MODEL);
  EXPECT_TRUE(space.stops_weak_trials());
  ASSERT_EQ(space.parameters_size(), 4);
  EXPECT_EQ(space.parameters(0).ShortDebugString(),
            R"(name: "embedding-dim" type: INTEGER min: 4 max: 64 scale: LOG line: 10)");
  EXPECT_EQ(space.parameters(1).scale(), pb::Parameter::REVERSE_LOG);
  EXPECT_THAT(space.parameters(2).values(), ElementsAre("128", "4096", "1000000"));
  EXPECT_THAT(space.parameters(3).values(), ElementsAre("64,32", "16"));
}

TEST_F(ConfigFileTest, OtherSpellingsMeanTheSame) {
  const std::string expected = Parse(kConfig).value().DebugString();
  for (const auto& [old, replacement] : {std::pair{"\n", "\r\n"},
                                         {"trainingInput", "\xef\xbb\xbftraining_input"},
                                         {"maxValue: 64", "max_value: '64'"},
                                         {"\n", "\r"},
                                         {"INTEGER", "integer"},
                                         {"goal: MINIMIZE", "goal:"},
                                         {"log_loss", "eval/log_loss"}}) {
    EXPECT_EQ(With(old, replacement).value().DebugString(), expected) << replacement;
  }
  const pb::SearchSpace json = Parse(R"({"hyperparameters": {"maxTrials": 2, "algorithm": "RANDOM_SEARCH",
      "params": [{"parameterName": "seed", "type": "DISCRETE", "discreteValues": [1, 2]}]}})")
                                   .value();
  EXPECT_EQ(json.algorithm(), pb::SearchSpace::RANDOM);
  const pb::SearchSpace merged = Parse(R"(hyperparameters:
  params:
  - &rate {parameterName: learning-rate, type: DOUBLE, minValue: 0.1, maxValue: 1}
  - {<<: *rate, parameterName: dense-learning-rate, maxValue: 2})")
                                     .value();
  EXPECT_EQ(merged.parameters(1).min(), 0.1);
  EXPECT_EQ(merged.parameters(1).max(), 2);
}

TEST_F(ConfigFileTest, MistakesNameTheirLineAndARemedy) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"maxTrials", "maxTrails", "line 7: hyperparameters has no key 'maxTrails'; did you mean 'maxTrials'?"},
      {"hyperparameters", "hyperparameter",
       "line 4: trainingInput has no key 'hyperparameter'; did you mean"},
      {"maxParallelTrials", "max_trials", "line 8: maxTrials is given twice"},
      {"maxTrials: 30", "maxTrials: 2.5", "line 7: maxTrials is 2.5, and must be a whole number from 1"},
      {"log_loss", "logless",
       "line 6: hyperparameterMetricTag cannot be 'logless'; did you mean 'log_loss'?"},
      {"UNIT_LOG_SCALE", "UNIT_LOG", "line 14: scaleType cannot be 'UNIT_LOG'"},
      {"minValue: 4", "minValue: 0", "line 12: minValue is 0, but a log scale needs one above 0"},
      {"minValue: 4", "minValue: 400", "line 12: minValue, 400, is above maxValue, 64"},
      {"minValue: 4", "minValue: 4.5", "line 12: minValue is 4.5, but an INTEGER"},
      {"minValue: 4", "", "line 10: a parameter needs minValue"},
      {"0.999", "0,999", "line 18: maxValue is '0,999', which is not a number"},
      {"0.999", "nan", "line 18: maxValue is 'nan'"},
      {"type: DISCRETE", "type: CATEGORICAL", "line 22: the type CATEGORICAL takes categoricalValues, not"},
      {"4096", "128", "line 22: discreteValues has '128' twice"},
      {"\"64,32\"", "[64, 32]", "line 25: each of categoricalValues must be a single value"},
      {"goal: MINIMIZE", "algorithm: GRID_SEARCH", "line 15: GRID_SEARCH cannot list a DOUBLE"},
      {"  region", "\tregion", "Use plain spaces"},
      {"trainingInput:", "trainingInput: &a\n  <<: *a", "'<<' takes one earlier anchor"},
      {kConfig, "# Nothing.", "the file is empty"},
      {kConfig, "- a list", "line 1: the file must hold keys"}};
  for (const auto& [old, replacement, message] : cases) {
    const absl::Status status = With(old, replacement).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << replacement;
    EXPECT_THAT(std::string(status.message()),
                testing::AllOf(testing::StartsWith("c.yaml, line "), HasSubstr(message)));
  }
}

TEST_F(ConfigFileTest, AGoalThatFindsTheWorstModelGetsAWarning) {
  EXPECT_TRUE(With("MINIMIZE", "MAXIMIZE").value().maximizes());
  EXPECT_THAT(warnings_, testing::Contains(HasSubstr("maximize log_loss, which finds the worst model")));
}

TEST_F(ConfigFileTest, ADamagedFileIsRefusedOrSearchable) {
  Random random(1);
  for (int i = 0; i < 300; ++i) {
    std::string text = kConfig;
    constexpr std::string_view kBytes = "-:[]{}&*!|>'\"#\n\t 0e.,\xff";
    text[random.Below(text.size())] = kBytes[random.Below(kBytes.size())];
    const absl::StatusOr<pb::SearchSpace> space = Parse(text);
    EXPECT_TRUE(space.ok() ? ProposeTrial(*space, {}, 0).has_value()
                           : absl::IsInvalidArgument(space.status()))
        << text;
  }
}

}  // namespace
}  // namespace tessera::engine::test
