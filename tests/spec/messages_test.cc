#include "engine/spec/messages.h"

#include <gmock/gmock.h>

#include "engine/base/text.h"

namespace tessera::engine {
namespace {

using testing::ElementsAre;

TEST(MessagesTest, SettingsBecomeFlags) {
  EXPECT_EQ(WithFlags("raise `machine.timeout`, or `ulimit -v` and `machine.device=cpu`"),
            "raise --timeout, or `ulimit -v` and --device cpu");
  EXPECT_EQ(WithFlags("`machine.ranks` is 0"), "machine.ranks (--ranks) is 0");
  EXPECT_EQ(WithFlags("`input.quoting=false`, `input.quoting`"), "--set input.quoting=false, input.quoting");
  EXPECT_EQ(WithFlags("`columns.it's.hash_buckets=9`"), R"(--set 'columns.it'\''s.hash_buckets=9')");
  EXPECT_EQ(WithFlags("`Start::kRestart` or `columns.type=IGNORE`"), "--restart or --ignore");
  EXPECT_EQ(WithFlags("odd`.csv: give `job_dir`"), "odd`.csv: give --job-dir");
}

TEST(MessagesTest, UsersTextNamesNoSetting) {
  for (const char* cell : {"`machine.ranks`", "a `machine.ranks=2` b", "machine.ranks"}) {
    const std::string text = "the label " + Quote(cell) + " in logs/model.type";
    EXPECT_EQ(WithFlags(text), text);
    EXPECT_THAT(FieldsNamedIn(text), ElementsAre()) << text;
  }
}

TEST(MessagesTest, PathsAndNamesKeepTheirBackticks) {
  for (const char* text : {"`job_dir`/a.csv: no such file", "saved in o`model`x", "`model`.csv is empty"}) {
    EXPECT_EQ(WithFlags(text), text);
    EXPECT_THAT(FieldsNamedIn(text), ElementsAre()) << text;
  }
  EXPECT_EQ(Quote("a`b"), "'a`b'");
}

TEST(MessagesTest, EachFieldIsListedOnce) {
  EXPECT_THAT(FieldsNamedIn("model.hidden has no effect on the model; see `job_dir`, `precision=bf16` or "
                            "`model.hidden`. Or set machine.ranks."),
              ElementsAre("model.hidden", "job_dir", "precision", "machine.ranks"));
}

}  // namespace
}  // namespace tessera::engine
