// The program's requests, as a server counts them.
#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

#include "absl/strings/str_format.h"
#include "engine/base/stopwatch.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/fake_store.h"
#include "tests/stores/parquet_writer.h"

namespace tessera::engine::test {
namespace {

class StoreRequestsTest : public CliTest {
 protected:
  void SetUp() override { store_.Start(); }

  int64_t Count(const std::string& text) const {
    return std::ranges::count_if(
        store_.Requests(), [&](const std::string& line) { return line.find(text) != std::string::npos; });
  }
  // The most milliseconds that a claim to the job's lock asks others to wait.
  int Term() const {
    int most = 0;
    for (const auto& entry : std::filesystem::directory_iterator(store_.Path("job"))) {
      std::string renewals;
      int term = 0;
      if (entry.path().stem() == "job.lock") std::ifstream(entry.path()) >> renewals >> term;
      most = std::max(most, term);
    }
    return most;
  }

  const std::string train_ = "train --device cpu --threads 1 --label y --hidden 2 --holdout 0 ";
  FakeStore store_;
};

TEST_F(StoreRequestsTest, ASmallParquetFileTakesTwoInAWholeJob) {
  WriteParquet(scratch_.Path("t"), {{"x", "double", "[1, 2, 3]"}, {"y", "int64", "[0, 1, 1]"}});
  for (int i = 0; i < 20; ++i) store_.Put(absl::StrFormat("in/part%d", i), scratch_.Read("t"));
  Ok(train_ + "--train-files s3://bucket/in --job-dir job --train-steps 2");
  EXPECT_EQ(Count("/in/part"), 2 * 20);
}

// PaceTest has the sums for an hour. A slow machine only makes fewer requests.
TEST_F(StoreRequestsTest, TheLeaseSlowsDownAndLongMetricsAreRewrittenSeldom) {
  scratch_.Write("train.csv", MixedTable(50, 1));
  const std::string job = train_ + "--train-files train.csv --job-dir s3://bucket/job --train-steps ";
  Ok(job + "1");
  std::string metrics;
  for (char name = 'a'; name < 'u'; ++name)
    absl::StrAppendFormat(&metrics, "{\"step\":1,\"time\":1,\"%s\":1.0}\n", std::string(20'000, name));
  store_.Put("job/metrics.jsonl", metrics);

  store_.Script();
  const Stopwatch age;
  const pid_t process = Start(job + "1000000000 --timeout 1");
  // The term of a second lasts for 50 renewals.
  while (Term() <= 1000 && Count("PUT /bucket/job/job.lock.") < 70 && age.seconds() < 120)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_GT(Term(), 1000) << scratch_.Read(".err");
  kill(process, SIGKILL);
  Wait(process);
  ASSERT_GE(std::filesystem::file_size(store_.Path("job/metrics.jsonl")), metrics.size());
  const auto rewritten = static_cast<double>((Count("PUT /bucket/job/metrics.jsonl") - 1) * metrics.size());
  EXPECT_LE(rewritten, 20'000 * age.seconds());
}

}  // namespace
}  // namespace tessera::engine::test
