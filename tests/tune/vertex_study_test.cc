#include <gmock/gmock.h>

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/tune/tune_fixture.h"
#include "tools/tune/config_file.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kStudy = R"(maxTrialCount: 30
parallelTrialCount: 3
maxFailedTrialCount: 2
studySpec:
  algorithm: RANDOM_SEARCH
  metrics:
  - {metricId: auc, goal: MAXIMIZE}
  parameters:
  - parameterId: embedding-dim
    integerValueSpec: {minValue: '4', maxValue: '64'}
    scaleType: UNIT_LOG_SCALE
  - parameterId: dropout
    doubleValueSpec: {maxValue: 0.5}
  - parameterId: hash_buckets
    discreteValueSpec: {values: [128.0, 4096]}
  - parameterId: hidden
    categoricalValueSpec: {values: ["64,32", "16"]}
)";

class VertexStudyTest : public testing::Test, public Reporter {
 protected:
  void Warn(const Remark& warning) override { warnings_.push_back(warning.text); }
  absl::StatusOr<pb::SearchSpace> With(const char* old, const char* replacement) {
    warnings_.clear();
    return ParseSearchSpace(absl::StrReplaceAll(kStudy, {{old, replacement}}), "c.yaml", *this);
  }

  std::vector<std::string> warnings_;
};

TEST_F(VertexStudyTest, ReadsEveryKindOfParameter) {
  EXPECT_EQ(With("studySpec", "study_spec").value().ShortDebugString(),
            R"(parameters { name: "embedding-dim" type: INTEGER min: 4 max: 64 scale: LOG line: 9 } )"
            R"(parameters { name: "dropout" type: DOUBLE min: 0 max: 0.5 scale: LINEAR line: 12 } )"
            R"(parameters { name: "hash_buckets" type: DISCRETE values: "128" values: "4096" line: 14 } )"
            R"(parameters { name: "hidden" type: CATEGORICAL values: "64,32" values: "16" line: 16 } )"
            R"(metric: "auc" maximizes: true algorithm: RANDOM max_trials: 30 max_parallel_trials: 3 )"
            R"(max_failed_trials: 2 stops_weak_trials: false)");
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(VertexStudyTest, StopsAsItIsToldOrSaysHowItDiffers) {
  const char* const algorithm = "algorithm: RANDOM_SEARCH";
  EXPECT_TRUE(With(algorithm, "medianAutomatedStoppingSpec: {useElapsedDuration: false}")
                  .value()
                  .stops_weak_trials());
  EXPECT_THAT(warnings_, testing::IsEmpty());
  EXPECT_TRUE(With(algorithm, "decayCurveStoppingSpec: {}").value().stops_weak_trials());
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("median rule, in place of decayCurveStoppingSpec")));
  EXPECT_EQ(With(algorithm, "studyStoppingConfig: {maxNumTrials: 7, minNumTrials: 2}").value().max_trials(),
            7);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("ignoring minNumTrials")));
}

TEST_F(VertexStudyTest, NamesWhatItIgnores) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"maxFailedTrialCount: 2", "trialJobSpec: {workerPoolSpecs: []}", "Vertex AI's trialJobSpec"},
      {"maxTrialCount: 30", "", "there is no maxTrialCount"},
      {"maxValue:", "defaultValue: 0, maxValue:", "ignoring defaultValue, for"},
      {"algorithm: RANDOM_SEARCH", "measurementSelectionType: BEST_MEASUREMENT", "measurementSelectionType"},
      {"algorithm: RANDOM_SEARCH", "medianAutomatedStoppingSpec: {useElapsedDuration: true}",
       "useElapsedDuration"}};
  for (const auto& [old, replacement, warning] : cases) {
    EXPECT_TRUE(With(old, replacement).ok()) << replacement;
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr(warning)));
  }
}

TEST_F(VertexStudyTest, RefusesWhatWouldChangeTheSearch) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"MAXIMIZE}", "MAXIMIZE}\n  - {metricId: rmse}", "line 8: metrics has 2 entries"},
      {"goal: MAXIMIZE", "safetyConfig: {safetyThreshold: 1}",
       "line 7: a search cannot keep to a safetyConfig"},
      {"metricId: auc, ", "", "line 7: a metric needs metricId"},
      {"scaleType: UNIT_LOG_SCALE", "conditionalParameterSpecs: [{}]",
       "line 11: a search has no conditionalParameterSpecs"},
      {"scaleType: UNIT_LOG_SCALE", "discreteValueSpec: {values: [1]}",
       "line 11: 'embedding-dim' has discreteValueSpec beside"},
      {"doubleValueSpec: {maxValue: 0.5}", "", "line 12: 'dropout' needs doubleValueSpec"},
      {"minValue: '4', ", "", "line 10: minValue is 0, but a log scale"},
      {"RANDOM_SEARCH", "GRID_SEARCH", "line 12: GRID_SEARCH cannot list a DOUBLE"},
      {"maxFailedTrialCount: 2", "trainingInput: {}",
       "line 3: a file with studySpec has no key 'trainingInput'"},
      {kStudy, "studySpek: {}", "did you mean 'studySpec'?"}};
  for (const auto& [old, replacement, message] : cases) {
    const absl::Status status = With(old, replacement).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << replacement;
    EXPECT_THAT(std::string(status.message()), HasSubstr(message));
  }
}

TEST_F(TuneTest, AVertexStudyRunsAtSlurmsPrompt) {
  scratch_.Write("c.yaml", R"({"maxTrialCount": 2, "studySpec": {"metrics": [{"metricId": "auc"}],
      "parameters": [{"parameterId": "seed", "integerValueSpec": {"maxValue": 9}}]}})");
  Ok({tune_ + "--epochs 1", "env SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_PTY_PORT=4000"});
  EXPECT_THAT(Statuses(), ElementsAre("finished", "finished"));
}

}  // namespace
}  // namespace tessera::engine::test
