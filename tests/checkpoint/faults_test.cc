// Saves that fail, and checkpoints that are damaged.
#include <gmock/gmock.h>

#include <filesystem>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/saved_parts.h"
#include "engine/comm/run_ranks.h"
#include "engine/config/engine_settings.h"
#include "engine/spec/job_fields.h"
#include "engine/train/train.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/backends.h"
#include "tests/support/faulty_file_system.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class FaultsTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("job.txtpb",
                   absl::StrFormat(R"(job_dir: "%s" input { train_files: "%s" } label { column: "y" }
        model { hidden: 2 } features { embedding_dim: 2 } machine { device: CPU threads: 1 }
        training { train_batch_size: 8 train_steps: 12 checkpoint_steps: 4 keep_checkpoints: 2 })",
                                   scratch_.Path("job"), scratch_.Write("f.csv", MixedTable(200, 1))));
  }

  absl::Status TrainOn(FileSystem& file_system, int ranks, int steps, Reporter& reporter) const {
    pb::Job job = Value(ParseJob(scratch_.Read("job.txtpb"), "job"));
    job.mutable_machine()->set_ranks(ranks);
    job.mutable_training()->set_train_steps(steps);
    return RunRanksAsThreads(ranks, 120, file_system, reporter,
                             [&](const Rank& rank) { return Train(rank, job, false).status(); });
  }
  std::string Predict() const { return Ok("predict --model job --files f.csv --device cpu"); }
  void Copy(const char* from, const char* to) const {
    std::filesystem::remove_all(scratch_.Path(to));
    std::filesystem::copy(scratch_.Path(from), scratch_.Path(to), std::filesystem::copy_options::recursive);
  }
};

struct Warnings final : Reporter {
  void Warn(const Remark& warning) override { all += warning.text; }
  std::string all;
};

TEST_F(FaultsTest, WhicheverOperationFailsTheJobGoesOnFromAWholeCheckpoint) {
  for (const int ranks : {1, 2}) {
    Warnings warnings;
    std::filesystem::remove_all(scratch_.Path("job"));
    Must(TrainOn(LocalFileSystem(), ranks, 8, warnings));
    Copy("job", "start");
    Must(TrainOn(LocalFileSystem(), ranks, 20, warnings));
    const std::string expected = Predict();
    int failing = 0;
    for (;; ++failing) {  // Over an increment, a full save and the removal of older ones.
      Copy("start", "job");
      FaultyFileSystem faulty(failing, failing % 2 == ranks % 2);
      const absl::Status status = TrainOn(faulty, ranks, 20, warnings);
      if (!faulty.has_failed()) break;
      ASSERT_THAT(status.ToString(), HasSubstr("cannot ")) << failing;
      ASSERT_THAT(scratch_.Read("job/summary.json"), HasSubstr("job/model"));
      const uint64_t newest =
          Value(OpenManifest(LocalFileSystem(), scratch_.Path("job"))).manifest.generation();
      ASSERT_EQ(Value(NextGeneration(LocalFileSystem(), scratch_.Path("job"))), newest + 1) << "a part stays";
      Must(TrainOn(LocalFileSystem(), ranks, 20, warnings));
      ASSERT_EQ(warnings.all, "") << failing;
      ASSERT_EQ(Predict(), expected) << failing;
    }
    EXPECT_GT(failing, 36);
  }
}

TEST_F(FaultsTest, WhatAKilledSaveLeftGoesBeforeTheNextNeedsTheRoom) {
  Ok("train job.txtpb");
  const std::vector<std::string> before = scratch_.List("job");
  for (const std::string name : {"model-000004.rank1.bin", "model-000004.rank0.bin.partial-7"})
    scratch_.Write("job/" + name, "part");
  Ok("train job.txtpb");
  EXPECT_EQ(scratch_.List("job"), before);
}

TEST_F(FaultsTest, DamageIsNamedAndTrainingFallsBack) {
  Ok("train job.txtpb");
  Copy("job", "start");
  Ok("train job.txtpb --train-steps 20");
  const std::string expected = Predict();
  for (const auto& [name, step] : {std::pair{"model-000003.rank0.bin", "8"}, {"model.txtpb", "12"}}) {
    const std::string path = std::string("job/") + name;
    for (const std::string_view damage : {"cut", "flip", "remove"}) {
      Copy("start", "job");
      std::string bytes = scratch_.Read(path);
      bytes[bytes.size() - 9] ^= 1;
      scratch_.Write(path, damage == "cut" ? bytes.substr(0, bytes.size() / 2) : bytes);
      if (damage == "remove") std::filesystem::remove(scratch_.Path(path));
      EXPECT_THAT(Run("eval --model job --files f.csv").err, HasSubstr(path));
      const Outcome outcome = Run("train job.txtpb --train-steps 20");
      EXPECT_THAT(outcome.err, HasSubstr(path)) << damage;
      EXPECT_THAT(outcome.err, HasSubstr(std::string("Falling back to the checkpoint of step ") + step));
      EXPECT_EQ(Predict(), expected);
    }
  }
  Copy("start", "job");
  scratch_.Write("job/model.txtpb", "torn");
  Ok("train job.txtpb");  // It has no step left, but repairs the directory.
  EXPECT_EQ(Predict(), Ok("predict --model start --files f.csv --device cpu"));
  Copy("start", "job");
  std::filesystem::remove(scratch_.Path("job/model-000001.rank0.bin"));
  ExpectFailure("train job.txtpb --ranks 2", 3,
                {"model-000001.rank0.bin", "No older checkpoint is whole", "--restart"});
}

TEST(SavedJobTest, ARangeTableLargerThanItsFileIsRefused) {
  const Scratch scratch;
  scratch.Write("data", "short");
  SavedModel saved{scratch.Path("")};
  saved.manifest.mutable_job()->mutable_features()->add_ip_ranges("ranges");
  pb::Section& section = *saved.manifest.add_ip_ranges();
  section.set_file("data");
  section.set_rows(uint64_t{1} << 59);
  EXPECT_THAT(std::string(LoadIpRanges(LocalFileSystem(), saved).status().message()), HasSubstr("cut short"));
}

TEST(SavedJobTest, ATableWithoutASizeIsRefused) {
  for (const char* encoding : {"PLAIN", "QUOTIENT_REMAINDER"}) {
    const pb::Job job = Value(
        ParseJob(absl::StrFormat("columns { name: 'a' type: CATEGORICAL encoding: %s }", encoding), "job"));
    EXPECT_THAT(std::string(ModelSpecOf(job, {}).status().message()), HasSubstr("has no size"));
  }
}

}  // namespace
}  // namespace tessera::engine::test
