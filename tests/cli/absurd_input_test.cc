#include <gmock/gmock.h>

#include <filesystem>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/base/printable.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;
using testing::Not;

class AbsurdInputTest : public CliTest {
 protected:
  void SetUp() override { scratch_.Write("train.csv", MixedTable(300, 1)); }

  const std::string job_ = " --device cpu --job-dir job --label y --epochs 1 --train-files train.csv ";
};

TEST_F(AbsurdInputTest, BracketsWithoutEnd) {
  const std::string brackets = std::string(200000, '[') + std::string(200000, ']');
  scratch_.Write("job.json", R"({"input": )" + brackets + "}");
  ExpectFailure("plan job.json", 2, {"job.json, line 1", "brackets are open"});
  scratch_.Write("job.txtpb", "input { train_files: " + brackets + "}");
  ExpectFailure("plan job.txtpb", 2, {"job.txtpb, line 1"});
  // The value of a field that is gone is passed over.
  for (const std::string& value : {brackets, absl::StrReplaceAll(brackets, {{"[", "{a"}, {"]", "}"}})}) {
    scratch_.Write("job.txtpb", "defaults_version: " + value);
    ExpectFailure("plan job.txtpb", 2, {"job.txtpb, line 1", "too deep"});
  }
  scratch_.Write("search.yaml", "a: " + brackets.substr(0, 200000));
  ExpectFailure("tune --config search.yaml" + job_, 2, {"search.yaml, line 1", "are open"});
  scratch_.Write("job.json", R"({"job_dir": "\")" + std::string(100, '[') + R"("})");
  Ok("plan job.json" + job_);
}

TEST_F(AbsurdInputTest, RowsInThePlaceOfSettings) {
  std::filesystem::resize_file(scratch_.Write("large.csv", MixedTable(10, 1)), 100'000'000);
  ExpectFailure("plan large.csv", 2, {"large.csv has 95.4 MiB", "--train-files"});
  ExpectFailure("tune --config large.csv" + job_, 2, {"large.csv has 95.4 MiB"});
  scratch_.Write("pandas.csv", ",a,b\n0,1,2\n");
  ExpectFailure("tune --config pandas.csv" + job_, 2, {"pandas.csv", "stray comma"});
  for (const char* start : {"", "{\"", "job_dir: 1"}) {
    scratch_.Write("word", start + std::string(1 << 20, 'x'));
    const Outcome outcome = Run("plan word");
    EXPECT_EQ(outcome.code, 2);
    EXPECT_LT(outcome.err.size(), 1000U);
  }
}

TEST_F(AbsurdInputTest, AnchorsThatDoubleAtEveryLevel) {
  std::string text = "labels:\n- &a0 {maxTrials: 1}\n";
  for (int i = 0; i < 60; ++i) absl::StrAppendFormat(&text, "- &a%d {<<: *a%d, <<: *a%d}\n", i + 1, i, i);
  scratch_.Write("search.yaml", text + "hyperparameters: *a60\n");
  ExpectFailure("tune --config search.yaml" + job_, 2, {"'<<' is given twice"});
}

TEST_F(AbsurdInputTest, MoreThreadsThanTheAddressSpaceHolds) {
  const std::string limited = R"(sh -c 'ulimit -s 8192 && ulimit -v 1000000 && exec "$0" "$@"')";
  if (Run({"--version", limited}).code != 0) GTEST_SKIP() << "sanitizers need more address space";
  for (const char* flags : {"--threads 1000", "--threads 1000 --ranks 3", "--ranks 500"}) {
    ExpectFailure({"train" + job_ + flags, limited}, 4, {"the system refused", "ulimit -v"});
  }
}

TEST_F(AbsurdInputTest, TensOfThousandsOfColumns) {
  std::string header = "y";
  std::string cells;
  for (int i = 0; i < 20000; ++i) {
    absl::StrAppendFormat(&header, ",c%d", i);
    cells += ",a";
  }
  scratch_.Write("train.csv",
                 header + "\n0" + cells + "\n1" + absl::StrReplaceAll(cells, {{"a", "b"}}) + "\n");
  ExpectFailure("train" + job_ + "--categorical 'c*' --host-memory 50MiB", 4, {"raise --host-memory"});
}

TEST_F(AbsurdInputTest, ControlCharactersReachNoTerminal) {
  const std::string name = "a\x1b]0;x\a\r\xc2\x9b";
  const std::string rows =
      absl::StrReplaceAll(MixedTable(300, 1), {{"color", "c\x1b[2J\xc2\x9b"}, {"red", "r\x1b[2J"}});
  scratch_.Write("data/" + name, rows);
  scratch_.Write("bad/" + name, rows + "1,\x1b[2J1,red,,1\n");
  const std::string job = " --label y --device cpu --job-dir '" + name + "' --train-files ";
  std::string all;
  for (const std::string& command :
       {"train" + job + "bad", "status '" + name + "'", "plan" + job + "data", "init" + job + "data",
        "train --json" + job + "data", "train" + job + "data",
        absl::StrFormat("export --model '%s' --out 'e%s'", name, name)}) {
    const Outcome outcome = Run(command);
    all += outcome.out + outcome.err;
    EXPECT_EQ((outcome.out + outcome.err).find_first_of("\x1b\a\r\x9b"), std::string::npos)
        << Printable(command);
  }
  EXPECT_THAT(all, HasSubstr(R"(bad/a\x1b]0;x\x07\x0d\u009b, line 302)"));
  // Rows are data, and stay as they are.
  EXPECT_THAT(Ok("predict --model '" + name + "' --files data --keep 'c*'"), HasSubstr("r\x1b[2J"));
}

TEST(PrintableTest, KeepsTextAndTheMeaningOfJson) {
  EXPECT_EQ(Printable("\xe0\x82\xa9\xed\xa0\x80"),
            R"(\xe0\x82\xa9\xed\xa0\x80)");  // Overlong, and a surrogate.
  EXPECT_EQ(Printable("Köln 東京 🙂\n"), "Köln 東京 🙂\n");
  EXPECT_EQ(Printable("\x9b \xc0\x9b \xe2\x80"), R"(\x9b \xc0\x9b \xe2\x80)");
  const nlohmann::json json = "\x1b\x7f\xc2\x9b\\\xe2\x80\xae\xe2\x80\xac";
  EXPECT_THAT(Printable(json.dump()), Not(HasSubstr("\xe2")));
  EXPECT_EQ(nlohmann::json::parse(Printable(json.dump())), json);
}

}  // namespace
}  // namespace tessera::engine::test
