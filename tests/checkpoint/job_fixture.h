#pragma once

#include <atomic>
#include <map>
#include <string>

#include "engine/comm/run_ranks.h"
#include "engine/spec/job_fields.h"
#include "engine/train/train.h"
#include "tests/cli/cli_fixture.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {

// Asks a job to stop once it has asked so many times, as it does after each step, since a note with that
// text.
class Stopper final : public Reporter {
 public:
  explicit Stopper(int asks, std::string note = "") : left_(asks), note_(std::move(note)) {}
  void Note(const Remark& note) override {
    if (note.text.find(note_) != std::string::npos) counts_ = true;
  }
  bool StopRequested() override { return counts_ && left_-- <= 0; }

 private:
  std::atomic<int> left_;
  const std::string note_;
  std::atomic<bool> counts_ = false;
};

// A job in the directory "job", which runs both as the program and in this process, where it can be stopped
// at a chosen step.
class JobTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", MixedTable(300, 1));
    scratch_.Write("test.csv", MixedTable(100, 2));
    Configure("epochs: 2");
  }

  // An epoch has about 12 steps.
  void Configure(const std::string& training, int ranks = 1) const {
    scratch_.Write("job.txtpb", absl::StrFormat(R"(job_dir: "%s" label { column: "y" } model { hidden: 4 }
        input { train_files: "%s" eval_files: "%s" } machine { device: CPU threads: 1 ranks: %d }
        training { train_batch_size: 24 optimizer { learning_rate: 0.2 } %s })",
                                                scratch_.Path("job"), scratch_.Path("train.csv"),
                                                scratch_.Path("test.csv"), ranks, training));
  }
  absl::StatusOr<Summary> TrainHere(Reporter& reporter, bool restart = false,
                                    FileSystem& file_system = LocalFileSystem()) const {
    const pb::Job job = Value(ParseJob(scratch_.Read("job.txtpb"), "job"));
    Summary summary;
    TESSERA_RETURN_IF_ERROR(
        RunRanksAsThreads(job.machine().ranks(), 120, file_system, reporter, [&](const Rank& rank) {
          TESSERA_ASSIGN_OR_RETURN(const Summary own, Train(rank, job, restart));
          if (rank.is_first()) summary = own;
          return absl::OkStatus();
        }));
    return summary;
  }
  Summary TrainUntil(Stopper&& stopper, bool restart = false) const {
    Summary summary = Value(TrainHere(stopper, restart));
    EXPECT_EQ(summary.status, Summary::Status::kInterrupted);
    return summary;
  }
  std::string Predict(const std::string& model = "job") const {
    return Ok("predict --device cpu --files test.csv --model " + model);
  }
  // The contents of the files directly in it.
  std::map<std::string, std::string> Files(const std::string& directory) const {
    std::map<std::string, std::string> files;
    for (const std::string& name : scratch_.List(directory)) {
      if (name.find('.') != std::string::npos) files[name] = scratch_.Read(JoinPath(directory, name));
    }
    return files;
  }
};

}  // namespace tessera::engine::test
