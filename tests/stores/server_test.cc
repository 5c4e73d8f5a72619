// Against real servers: SeaweedFS for s3://, and an emulator for gs://.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "engine/base/random.h"
#include "engine/io/parquet.h"
#include "engine/io/store_file_system.h"
#include "tessera/model.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/parquet_text.h"
#include "tests/stores/parquet_writer.h"
#include "tests/stores/store_server.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

std::string RandomBytes(size_t size) {
  Random random(size);
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += 61) bytes[i] = static_cast<char>(random.Below(256));
  return bytes;
}

class StoreServerTest : public CliTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { server_.Start(); }

  static std::string Url(const std::string& key) { return std::string(GetParam()) + "://bucket/" + key; }
  void Put(const std::string& key, const std::string& name, const std::string& content) {
    server_.Put(key, scratch_.Write(name, content));
  }

  StoreServer server_{GetParam()};
};

TEST_P(StoreServerTest, KeepsThePromisesOfAFileSystem) {
  const auto files = OpenFileSystem(60);
  EXPECT_EQ(files->Stat(Url("d")).value().kind, FileInfo::Kind::kMissing);
  EXPECT_THAT(files->List(Url("d")).value(), testing::IsEmpty());
  EXPECT_TRUE(files->Remove(Url("d/none")).ok());
  for (const size_t size : {0, 1000, 23 << 20}) {
    const std::string bytes = RandomBytes(size);
    ASSERT_EQ(WriteWholeFile(*files, Url("d/f"), "old"), absl::OkStatus());
    ASSERT_EQ(files->Create(Url("d/f")).value()->Append(bytes), absl::OkStatus());
    EXPECT_EQ(server_.Get("d/f"), "old");
    ASSERT_EQ(WriteWholeFile(*files, Url("d/f"), bytes), absl::OkStatus());
    EXPECT_TRUE(server_.Get("d/f") == bytes);
    std::string piece(777, '\0');
    piece.resize(files->Open(Url("d/f")).value()->ReadAt(size / 2, piece).value());
    EXPECT_EQ(piece, bytes.substr(size / 2, 777));
  }
  const std::string odd = Url("d/day=1/é +%20.csv");
  ASSERT_EQ(WriteWholeFile(*files, odd, "odd"), absl::OkStatus());
  EXPECT_EQ(ReadWholeFile(*files, odd).value(), "odd");
  EXPECT_EQ(files->Stat(Url("d/")).value().kind, FileInfo::Kind::kDirectory);
  EXPECT_THAT(files->Glob(Url("*/*/*.csv")).value(), testing::ElementsAre(odd));
  EXPECT_TRUE(files->Remove(Url("d/f")).ok());
  EXPECT_THAT(files->List(Url("d")).value(), testing::ElementsAre("day=1"));

  server_.Put("t.parquet", WriteParquet(scratch_.Path("t.parquet"),
                                        {{"x", "int32", "[1, 2]"}, {"s", "string", R"(["a", "b"])"}}));
  const std::string text =
      ParquetText(*OpenParquet(*files, Url("t.parquet")).value()->Read({.columns = {1, 0}}), 2).value();
  EXPECT_EQ(text, "a,1\nb,2\n");
}

TEST_P(StoreServerTest, AJobInTheStoreGivesTheLocalJobsPredictions) {
  Put("in/part-0.csv", "0.csv", MixedTable(6000, 1));
  Put("in/part-1.csv.gz", "1.csv.gz", MixedTable(3000, 2));
  Put("in/_SUCCESS", "marker", "{}");
  Put("test.csv", "test.csv", MixedTable(500, 3));
  for (const std::string order : {"--no-shuffle", "--set input.block_size=4KiB"}) {
    const std::string flags = "--label y --multi tags --hidden 8 --epochs 2 --checkpoint-steps 20 " + order;
    const std::string expected = TrainAndPredict(flags + " --train-files 0.csv 1.csv.gz", "test.csv");
    const nlohmann::json summary = Json(absl::StrFormat(
        "train --holdout 0 %s --device cpu --restart --train-files '%s' --eval-files %s --job-dir %s", flags,
        Url("in/part-*"), Url("test.csv"), Url("job")));
    EXPECT_EQ(Ok("predict --device cpu --files " + Url("test.csv") + " --model " + Url("job")), expected);
    Ok("predict --device cpu --files test.csv --model trained --out " + Url("out/p.csv"));
    EXPECT_EQ(server_.Get("out/p.csv"), expected);
    EXPECT_EQ(Json("status " + Url("job"))["status"], "finished");
    EXPECT_EQ(nlohmann::json::parse(Lines(server_.Get("job/metrics.jsonl")).back())["step"],
              summary["steps"]);
  }
  const std::string summary = server_.Get("job/summary.json");
  const std::string restart =
      "train --device cpu --label y --train-files 0.csv --train-steps 2 --job-dir " + Url("job");
  scratch_.Write("bad.csv", scratch_.Read("test.csv") + "short\n");
  ExpectFailure(restart + " --restart --eval-files bad.csv", 3, {"bad.csv"});
  EXPECT_EQ(server_.Get("job/summary.json"), summary);
  EXPECT_EQ(Ok("predict --device cpu --files test.csv --model " + Url("job")), server_.Get("out/p.csv"));
  EXPECT_EQ(Json("status " + Url("job"))["keeps_earlier_model"], true);
  EXPECT_EQ(Json(restart)["resumed_from"], 2);
  EXPECT_EQ(Json("status " + Url("job"))["keeps_earlier_model"], false);
  ExpectFailure("predict --files test.csv --model trained --out " + Url("job/model.txtpb"), 2,
                {"would replace"});
  ExpectFailure("train --checkpoint-steps 0 --train-files " + Url("none.csv"), 2,
                {Url("none.csv"), "no such file"});
}

TEST_P(StoreServerTest, ParquetIsReadAndAnExportIsServedFromTheStore) {
  const std::string text = "label,x,day\n1,2.5,7\n0,-1,7\n1,3,7\n";
  Put("spark/_SUCCESS", "marker", "{}");
  server_.Put("spark/day=7/part-0.parquet",
              WriteParquet(scratch_.Path("part"),
                           {{"label", "int32", "[1, 0, 1]"}, {"x", "double", "[2.5, -1, 3]"}}));
  scratch_.Write("rows.csv", text);
  const std::string flags = "--no-shuffle --epochs 3 --train-files ";
  const std::string expected = TrainAndPredict(flags + "rows.csv", "rows.csv");
  EXPECT_EQ(TrainAndPredict(flags + Url("spark"), Url("spark")), expected);

  Ok("export --model trained --out " + Url("export"));
  const auto model = tessera::Model::Open(Url("export"));
  ASSERT_TRUE(model.ok() && model->WaitUntilLoaded().ok()) << model.status().message();
  const std::vector<std::string> columns = {"x", "day"};
  const std::vector<tessera::Value> values = {2.5, 7};
  Prediction prediction;
  ASSERT_TRUE(model->Score({columns, values}, {&prediction, 1}).ok());
  EXPECT_EQ(static_cast<float>(prediction.value), static_cast<float>(Predictions(expected)[0]));
}

INSTANTIATE_TEST_SUITE_P(Stores, StoreServerTest, testing::Values("s3", "gs"),
                         [](const auto& scheme) { return scheme.param; });

class S3Test : public CliTest {
 protected:
  void SetUp() override {
    if (server_.Start()) server_.Put("train.csv", scratch_.Write("train.csv", MixedTable(4000, 1)));
  }

  // Returns once the job has saved a step beyond `step`, and stops the process there.
  int64_t StopAfterASave(pid_t job, int64_t step) const {
    while (true) {
      const std::string manifest = server_.Get("job/model.txtpb");
      const size_t field = manifest.find("\nstep: ");
      if (const int64_t saved = field == std::string::npos ? 0 : std::stoll(manifest.substr(field + 7));
          saved > step) {
        kill(job, SIGSTOP);
        return saved;
      }
      siginfo_t ended{};
      waitid(P_PID, job, &ended, WEXITED | WNOHANG | WNOWAIT);
      if (ended.si_pid != 0) throw std::runtime_error("the job has ended: " + Wait(job).err);
    }
  }
  std::string Predict(const std::string& model) const {
    return Ok("predict --device cpu --files train.csv --model " + model);
  }

  const std::string train_ =
      "train --holdout 0 --device cpu --label y --multi tags --hidden 8 --train-batch-size 64 --set "
      "input.block_size=4KiB ";
  const std::string in_store_ = " --train-files s3://bucket/train.csv --job-dir s3://bucket/job ";
  StoreServer server_{"s3"};
};

TEST_F(S3Test, TwoRanksOutliveAKillAndARestartOfTheServer) {
  const std::string job = train_ + "--ranks 2 --train-steps 300 --checkpoint-steps 5";
  Ok(job + " --train-files train.csv --job-dir unbroken");

  const pid_t first = Start(job + in_store_);
  const int64_t saved = StopAfterASave(first, 0);
  kill(first, SIGKILL);
  ASSERT_EQ(Wait(first).code, -SIGKILL);
  while (Json("status s3://bucket/job")["status"] == "running")
    std::this_thread::sleep_for(std::chrono::seconds(1));
  EXPECT_EQ(Json("status s3://bucket/job")["status"], "killed");

  const pid_t second = Start(job + in_store_ + "--json");
  ASSERT_LT(StopAfterASave(second, saved + 10), 290);
  server_.Kill();
  kill(second, SIGCONT);
  server_.Start();
  const Outcome outcome = Wait(second);
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_GE(nlohmann::json::parse(outcome.out)["resumed_from"], saved);
  EXPECT_EQ(Predict("s3://bucket/job"), Predict("unbroken"));
}

TEST_F(S3Test, MpiRanksEachReadAndWriteForThemselves) {
  if (!RequireLauncher()) return;
  const std::string job = train_ + "--train-steps 40 --checkpoint-steps 15";
  Ok(job + " --ranks 2 --train-files train.csv --job-dir threads");
  // The test's network is already its own.
  Ok({job + in_store_,
      "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -np 2"});
  EXPECT_EQ(Predict("s3://bucket/job"), Predict("threads"));
}

TEST_F(S3Test, ASecondJobIsRefusedAndALastingOutageEndsTheFirst) {
  const std::string job =
      train_ + in_store_ + "--ranks 2 --train-steps 100000000 --checkpoint-steps 500 --timeout 10";
  const pid_t first = Start(job + " 2>first");
  StopAfterASave(first, 0);
  kill(first, SIGCONT);
  EXPECT_EQ(Json("status s3://bucket/job")["status"], "running");
  ExpectFailure(job, 2, {"another job is running in s3://bucket/job"});
  server_.Kill();
  EXPECT_EQ(Wait(first).code, 1);
  EXPECT_THAT(scratch_.Read("first"),
              testing::AllOf(HasSubstr("s3://bucket/"), HasSubstr("Retrying did not help")));
}

TEST_F(S3Test, AnUploadOutlivesARestartOfTheServer) {
  const auto files = OpenFileSystem(300);
  const std::string bytes = RandomBytes(25 << 20);
  const auto file = files->Create("s3://bucket/large").value();
  ASSERT_EQ(file->Append(bytes.substr(0, 12 << 20)), absl::OkStatus());
  server_.Kill();
  {
    const std::jthread writer([&] {
      EXPECT_EQ(file->Append(bytes.substr(12 << 20)), absl::OkStatus());
      EXPECT_EQ(file->Commit(), absl::OkStatus());
    });
    server_.Start();
  }
  EXPECT_TRUE(server_.Get("large") == bytes);
}

TEST_F(S3Test, RefusalsComeBeforeTheFirstStepAndNameWhatWasRefused) {
  const Outcome outcome = Run({train_ + in_store_, "env AWS_ACCESS_KEY_ID=reader"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("cannot write s3://bucket/job/job.lock"),
                                          HasSubstr("permission denied"), testing::Not(HasSubstr("rows/s"))));
  for (const char* stranger : {"env AWS_SECRET_ACCESS_KEY=wrong", "env AWS_NO_SIGN_REQUEST=yes"}) {
    ExpectFailure({train_ + in_store_, stranger}, 1, {"cannot look at s3://bucket/job: permission denied"});
  }
  ExpectFailure({train_ + in_store_ + "--timeout 1", "env AWS_ENDPOINT_URL_S3=http://127.0.0.1:1"}, 1,
                {"s3://bucket/job", "never answered"});
}

TEST_F(S3Test, SavesStayWithinThePlanAndTablesSpillLocally) {
  Ok("generate criteo --rows 20000 --out s3://bucket/criteo.tsv");
  const nlohmann::json summary = Json(
      "train --holdout 0 --device cpu --ranks 2 --train-files s3://bucket/criteo.tsv --job-dir "
      "s3://bucket/job --hidden "
      "8 --embedding-dim 64 "
      "--hash-buckets 4000 --set machine.host_cache=8MiB --epochs 1");
  EXPECT_GT(server_.Get("job/model-000001.rank1.bin").size(), 10 << 20);
  EXPECT_LE(summary["memory"]["host"]["peak"], summary["memory"]["host"]["planned"]);
}

}  // namespace
}  // namespace tessera::engine::test
