// What the schema's options say must be well formed, since the compiler does not check it.
#include "engine/spec/field_options.h"

#include <gmock/gmock.h>

#include <set>

#include "engine/config/idle_settings.h"
#include "engine/config/validate.h"
#include "engine/spec/field_checks.h"
#include "engine/spec/job_fields.h"
#include "engine/spec/settings.h"
#include "kernels/sparse_operands.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

double MaxOf(const std::string& path) {
  return FindJobField(path)->descriptor->options().GetExtension(pb::range).max();
}

TEST(FieldOptionsTest, FlagsAreDistinctAndNameFieldsThatExist) {
  std::set<std::string> names;
  for (const JobField* field : JobFields()) {
    for (const std::string& rival : field->descriptor->options().GetRepeatedExtension(pb::rival))
      EXPECT_NE(FindJobField(field->group->path + "." + rival), nullptr) << rival;
    const pb::Flag* flag = field->Flag();
    if (flag == nullptr) continue;
    EXPECT_TRUE(names.insert(flag->name()).second) << flag->name();
    for (const std::string& path : flag->overrides()) EXPECT_NE(FindJobField(path), nullptr) << path;
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"--optimizer", "--dense-optimizer", "--no-shuffle"}));
}

TEST(FieldOptionsTest, RangesEndAtTheLimitsOfTheCode) {
  EXPECT_EQ(MaxOf("machine.ranks"), kMaxRanks);
  for (const std::string group : {"features", "columns", "crosses"})
    EXPECT_EQ(MaxOf(group + ".embedding_dim"), kMaxEmbeddingDim);
  for (const std::string group : {"columns", "crosses"}) EXPECT_EQ(MaxOf(group + ".hashes"), kMaxBlendParts);
}

TEST(FieldOptionsTest, ValuesOutsideTheirRangeAreNamed) {
  const auto check = [](const std::string& text) {
    return std::string(CheckFields(Value(ParseJob(text, ""))).message());
  };
  EXPECT_EQ(check("training { dropout: 0.99 optimizer { epsilon: 1e-30 beta2: 0.9999999 } }"), "");
  EXPECT_EQ(check("training { epochs: 0 }"), "`training.epochs` is 0, but must be from 1 to 1e+15");
  EXPECT_EQ(check("training { dense_optimizer { learning_rate: 0 } }"),
            "`training.dense_optimizer.learning_rate` is 0, but must be above 0");
  EXPECT_EQ(check("columns { name: 'a' mean: nan }"), "column 'a': mean is not a finite number");
  EXPECT_THAT(check("model { hidden: [4, 0] }"), HasSubstr("an entry of `model.hidden` is 0"));
  EXPECT_THAT(check("model { hidden: 4 num_layers: 2 }"), HasSubstr("contradict"));
  EXPECT_THAT(check("input { block_size: '8' }"),
              HasSubstr("input.block_size is '8', but must be from 16 B"));
}

TEST(FieldOptionsTest, ASharedSettingCountsUnlessEveryPartOverridesIt) {
  const std::string parts =
      "training { optimizer { learning_rate: 0 } wide_optimizer { learning_rate: 1 } dense_optimizer { "
      "learning_rate: 1 } ";
  EXPECT_THAT(std::string(ValidateJob(Value(ParseJob(parts + "}", ""))).message()),
              HasSubstr("must be above 0"));
  EXPECT_TRUE(ValidateJob(Value(ParseJob(parts + "embedding_optimizer { learning_rate: 1 } }", ""))).ok());
}

TEST(FieldOptionsTest, DroppingOneSettingDropsThoseThatNeedIt) {
  pb::Job job = Value(ParseJob(R"(model { type: WIDE activation: LEAKY_RELU leaky_slope: 0.5 }
                                  training { holdout_by: "t" holdout_latest: true holdout_from: 3
                                             optimizer { type: SGD l1: 1 beta1: 0.5 } wide_optimizer { type: FTRL } }
                                  columns { name: "x" type: NUMERIC encoding: EXACT capacity: 5 })",
                               ""));
  EXPECT_EQ(DropIdleSettings(job).size(), 8U);
  EXPECT_EQ(job.ShortDebugString(),
            R"(columns { name: "x" type: NUMERIC } model { type: WIDE } )"
            "training { optimizer { type: SGD l1: 1 } wide_optimizer { type: FTRL } }");
  EXPECT_THAT(DropIdleSettings(job), testing::IsEmpty());
}

}  // namespace
}  // namespace tessera::engine::test
