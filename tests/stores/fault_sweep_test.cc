// Each request to a store fails in turn. A run takes a sample of them. With TESSERA_SWEEP=4, every one
// meets all four kinds of fault; with 1, one kind.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/comm/run_ranks.h"
#include "engine/spec/job_fields.h"
#include "engine/train/score.h"
#include "engine/train/train.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/fake_store.h"
#include "tests/stores/memory_bucket.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using Objects = std::map<std::string, std::string>;

struct Fault {
  std::string kind;  // As in FakeStore's script; empty for none.
  int first = 0;
  int count = 0;
};

// "memory" is a MemoryBucket, and the others are Arrow's clients with a FakeStore.
class FaultSweepTest : public CliTest, public testing::WithParamInterface<std::string> {
 protected:
  using Work = std::function<absl::Status(FileSystem&)>;

  struct Result {
    absl::Status status;
    int requests = 0;
    Objects objects;
  };

  void SetUp() override {
    if (GetParam() != "memory") store_.Start();
  }

  static Objects Input() {
    return {{"in/day=1/a.csv", MixedTable(40, 1)},
            {"in/day=2/a.csv", MixedTable(40, 2)},
            {"test.csv", MixedTable(30, 3)}};
  }
  static std::string Root() { return (GetParam() == "memory" ? "s3" : GetParam()) + "://bucket/"; }
  static std::string JobText(int steps) {
    return absl::StrFormat(R"(job_dir: "%1$sjob" label { column: "y" } model { hidden: 2 }
        input { train_files: "%1$sin/*/a.csv" eval_files: "%1$stest.csv" } features { embedding_dim: 2 }
        machine { device: CPU threads: 1 }
        training { train_batch_size: 8 train_steps: %2$d checkpoint_steps: 4 keep_checkpoints: 1 eval_every: 4 })",
                           Root(), steps);
  }

  static absl::Status AsOneRank(FileSystem& files, absl::FunctionRef<absl::Status(const Rank&)> body) {
    Reporter reporter;
    return RunRanksAsThreads(1, 120, files, reporter, body);
  }
  static Work Training(int steps) {
    return [job = Value(ParseJob(JobText(steps), "job"))](FileSystem& files) {
      return AsOneRank(files, [&](const Rank& rank) { return Train(rank, job, false).status(); });
    };
  }
  static absl::Status Scoring(FileSystem& files) {
    const ScoringJob job{Root() + "job",
                         {Root() + "in/*/a.csv"},
                         Value(ParseJob("machine { device: CPU threads: 1 }", "settings"))};
    TESSERA_ASSIGN_OR_RETURN(const auto out, files.Create(Root() + "out.csv"));
    TESSERA_RETURN_IF_ERROR(
        AsOneRank(files, [&](const Rank& rank) { return Predict(rank, job, {}, {*out}); }));
    return out->Commit();
  }

  // Only a lasting fault is given up on.
  static double PatienceWith(const Fault& fault) { return fault.count > 1 ? 0.01 : 60; }

  static Result InMemory(const Objects& objects, const Work& work, const Fault& fault = {}) {
    MemoryBucket bucket;
    for (const auto& [key, bytes] : objects) bucket.Set(key, bytes);
    std::atomic<int> requests = 0;
    const auto fail = [&](const std::string& /*request*/, const std::string& /*key*/) {
      const int number = requests++ - fault.first;
      if (number < 0 || number >= fault.count) return absl::OkStatus();
      return fault.kind == "403" ? absl::PermissionDeniedError("403") : absl::UnavailableError(fault.kind);
    };
    const absl::Status status = work(*bucket.Connect(PatienceWith(fault), fail));
    return {status, requests, bucket.objects()};
  }

  Result InStore(const Objects& objects, const Work& work, const Fault& fault = {}) {
    if (GetParam() == "memory") return InMemory(objects, work, fault);
    std::filesystem::remove_all(store_.Path(""));
    for (const auto& [key, bytes] : objects) store_.Put(key, bytes);
    store_.Script({{"fault", fault.kind}, {"first", fault.first}, {"count", fault.count}});
    Result result{work(*OpenFileSystem(PatienceWith(fault)))};
    result.requests = static_cast<int>(store_.Requests().size());
    for (const auto& entry : std::filesystem::recursive_directory_iterator(store_.Path(""))) {
      if (!entry.is_regular_file()) continue;
      result.objects[entry.path().lexically_relative(store_.Path(""))] =
          Value(ReadWholeFile(LocalFileSystem(), entry.path()));
    }
    return result;
  }

  // The step of the newest checkpoint, which on HDFS may for a moment have only its own manifest.
  static int64_t SavedStep(const Objects& objects) {
    int64_t step = 0;
    for (const auto& [key, text] : objects) {
      if (key.starts_with("job/model") && key.ends_with(".txtpb"))
        step = std::max<int64_t>(step, std::stoll(text.substr(text.find("\nstep: ") + 7)));
    }
    return step;
  }

  static std::string Scores(const Objects& objects) {
    Result result = InMemory(objects, Scoring);
    EXPECT_EQ(result.status, absl::OkStatus());
    return result.objects["out.csv"];
  }

  // `check` gets each run's result, and that of a run without a fault.
  void Sweep(const Objects& before, const Work& work,
             const std::function<void(Result&, const Result&)>& check) {
    const Result clean = InStore(before, work);
    ASSERT_EQ(clean.status, absl::OkStatus());
    std::vector<Fault> faults = {{"403", 0, 1}, {"503", 0, 1}, {"503", 0, INT32_MAX}};
    if (GetParam() != "memory") faults.push_back({"cut", 0, 1});
    const char* const asked =
        std::getenv("TESSERA_SWEEP");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
    const int each = asked == nullptr ? 0 : std::min<int>(std::stoi(asked), std::ssize(faults));
    // Google's library pauses for a second after each fault.
    const int sample = GetParam() == "memory" ? 15 : GetParam() == "gs" ? 2 : 4;
    const int runs = each > 0 ? each * clean.requests : sample;
    int errors = 0;
    for (int run = 0; run < runs; ++run) {
      Fault fault = faults[run % faults.size()];
      fault.first = each > 0 ? run / each : clean.requests * (run + 1) / (runs + 1);
      Result result = InStore(before, work, fault);
      SCOPED_TRACE(absl::StrFormat("%s for %d from request %d: %s", fault.kind, fault.count, fault.first,
                                   result.status.ToString()));
      errors += static_cast<int>(!result.status.ok());
      EXPECT_TRUE(result.status.ok() || absl::IsInternal(result.status));
      // Retrying an upload is the client's job, which the stand-ins do not do.
      const bool is_stand_in = GetParam() == "memory" || GetParam() == "hdfs";
      const bool may_fail =
          fault.kind == "403" || fault.count > 1 || (is_stand_in && clean.objects.contains("large"));
      EXPECT_TRUE(result.status.ok() || may_fail);
      check(result, clean);
    }
    std::cout << absl::StrFormat("%d requests, %d runs, %d errors\n", clean.requests, runs, errors);
  }

  void SweepTraining(const Objects& before, int steps) {
    std::string expected;
    Sweep(before, Training(steps), [&](Result& result, const Result& clean) {
      if (expected.empty()) expected = Scores(clean.objects);
      EXPECT_GE(SavedStep(result.objects), SavedStep(before));
      if (!result.status.ok()) {
        if (result.objects.contains("job/model.txtpb")) Scores(result.objects);
        // Rather than wait for the lease to run out.
        std::erase_if(result.objects,
                      [](const auto& entry) { return entry.first.starts_with("job/job.lock."); });
        result = InMemory(result.objects, Training(steps));
        EXPECT_EQ(result.status, absl::OkStatus());
      }
      EXPECT_TRUE(Scores(result.objects) == expected);
    });
  }

  void SweepWriting(const Objects& before, const Work& work, const std::string& key) {
    Sweep(before, work, [&](const Result& result, const Result& clean) {
      EXPECT_TRUE(result.objects.contains(key) ? result.objects.at(key) == clean.objects.at(key)
                                               : !result.status.ok());
    });
  }

  FakeStore store_;
};

TEST_P(FaultSweepTest, ANewJob) { SweepTraining(Input(), 8); }

TEST_P(FaultSweepTest, AJobThatResumes) { SweepTraining(InMemory(Input(), Training(8)).objects, 12); }

TEST_P(FaultSweepTest, Predictions) {
  SweepWriting(InMemory(Input(), Training(8)).objects, Scoring, "out.csv");
}

TEST_P(FaultSweepTest, AnObjectOfSeveralParts) {
  std::string bytes(GetParam() == "s3" ? 11 << 20 : 700 << 10, '\0');
  for (size_t i = 0; i < bytes.size(); i += 999) bytes[i] = static_cast<char>(i % 251);
  const auto write = [&](FileSystem& files) {
    TESSERA_ASSIGN_OR_RETURN(const auto file, files.Create(Root() + "large"));
    for (size_t done = 0; done < bytes.size(); done += 300'000)
      TESSERA_RETURN_IF_ERROR(file->Append(std::string_view(bytes).substr(done, 300'000)));
    return file->Commit();
  };
  SweepWriting({{"other", ""}}, write, "large");
}

INSTANTIATE_TEST_SUITE_P(Stores, FaultSweepTest, testing::Values("memory", "s3", "gs", "hdfs"),
                         [](const auto& store) { return store.param; });

}  // namespace
}  // namespace tessera::engine::test
