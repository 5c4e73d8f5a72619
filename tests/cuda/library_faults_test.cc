// Jobs on CUDA libraries that misbehave as real ones are known to.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

#include "tests/cuda/mock_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

class CudaFaultsTest : public CudaMockTest {
 protected:
  CudaFaultsTest() { scratch_.Write("f.csv", MixedTable(641, 1)); }

  // Ten whole batches, and one of one row.
  static std::string Train(const std::string& flags = "") {
    return "train --device cuda --job-dir job --restart --train-files f.csv --label y --holdout 0 "
           "--precision fp32 "
           "--train-batch-size 64 --hidden 16,8 " +
           flags;
  }
  std::string PredictionsAfter(const Command& training) const {
    Ok(training);
    return Predict();
  }
  std::string Predict() const { return Ok("predict --model job --files f.csv --device cpu"); }
  int64_t Count(const std::string& name) const {
    return std::ranges::count(LoggedCalls(), name, &Call::name);
  }
};

TEST_F(CudaFaultsTest, AJobRefusesWrongProductsAndKeepsItsOldModel) {
  const std::string before = PredictionsAfter(Train());
  ExpectFailure(Mocked("wrong-products", Train("--device auto")), 1, {"GPU 0", "wrongly", "check-device"});
  ExpectFailure(Mocked("wrong-products", "predict --model job --files f.csv --device cuda"), 1, {"wrongly"});
  ExpectFailure(Mocked("full-gpu", Train()), 1, {"If the GPU is full"});
  EXPECT_EQ(Predict(), before);
}

TEST_F(CudaFaultsTest, EpiloguesThatFailOrAreWrongArePassedOver) {
  const std::string expected = PredictionsAfter(Train("--device cpu"));
  for (const char* fault : {"bgrad-fails-on-one-row", "epilogues-fail", "wrong-drelu"}) {
    SCOPED_TRACE(fault);
    ExpectClose(PredictionsAfter(Mocked(fault, Train())), expected, 1e-5);
  }
  ExpectClose(
      PredictionsAfter(Mocked("bgrad-fails-on-one-row", Train("--train-batch-size 1 --train-steps 5"))),
      PredictionsAfter(Train("--train-batch-size 1 --train-steps 5 --device cpu")), 1e-5);
}

TEST_F(CudaFaultsTest, WithoutGraphsTheBitsAreTheSame) {
  const std::string expected = PredictionsAfter(Mocked("log", Train()));
  EXPECT_GT(Count("graph"), 0);
  EXPECT_EQ(PredictionsAfter(Mocked("log", Train("--set machine.cuda_graphs=false"))), expected);
  EXPECT_EQ(Count("graph"), 0);
  for (const char* fault : {"capture-fails", "instantiation-fails", "product-fails-in-capture"}) {
    const Outcome outcome = Run(Mocked(fault, Train()));
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("kernels are launched one by one")) << fault;
    EXPECT_EQ(Predict(), expected) << fault;
  }
}

TEST_F(CudaFaultsTest, GraphsAreRecordedOnceAndGiveTheBitsOfPlainLaunches) {
  for (const char* flags : {"--optimizer adam --dropout 0.2", "--optimizer ftrl --row-precision fp16"}) {
    SCOPED_TRACE(flags);
    const std::string job =
        Train(std::string(flags) + " --train-batch-size 32 --set training.warmup_steps=15");
    const std::string expected = PredictionsAfter(Mocked("log", job));
    EXPECT_EQ(Count("capture"), 6);  // The keys and the step of three batches in flight.
    EXPECT_EQ(Count("graph"), 2 * (20 - 3));
    EXPECT_EQ(PredictionsAfter(job + " --set machine.cuda_graphs=false"), expected);
    ExpectClose(PredictionsAfter(job + " --device cpu"), expected, 2e-3);
  }
}

TEST_F(CudaFaultsTest, SeveralGpusRecordTheirGraphsOnceToo) {
  if (!RequireGpus(3)) return;
  for (const char* placement : {"split", "whole", "replicated", "split --set machine.device_cache=1KiB"}) {
    SCOPED_TRACE(placement);
    const std::string job = Train(
        "--ranks 3 --optimizer adam --dropout 0.2 --train-batch-size 32 --set training.warmup_steps=15 "
        "--set deterministic=true --placement " +
        std::string(placement));
    Ok(Mocked("log", job + " --train-steps 9"));
    const auto early_captures = Count("capture");
    EXPECT_GT(early_captures, 0);
    const std::string expected = PredictionsAfter(Mocked("log", job));
    EXPECT_EQ(Count("capture"), early_captures);
    EXPECT_EQ(PredictionsAfter(job + " --set machine.cuda_graphs=false"), expected);
    ExpectClose(PredictionsAfter(job + " --device cpu"), expected, 2e-3);
  }
}

TEST_F(CudaFaultsTest, LargeBuffersArePinnedInPieces) {
  // Both the layers, which are copied, and the host's rows, which kernels read, take several pieces.
  const std::string job = Train(
      "--hidden 520,520 --train-steps 3 --hash-buckets 100000 --set machine.device_cache=1KiB "
      "--set machine.host_cache=6MiB --categorical x,color");
  EXPECT_EQ(PredictionsAfter(Mocked("small-pins log", job)), PredictionsAfter(job));
  EXPECT_GE(Count("pin"), 2);
  ExpectFailure(Mocked("no-pinning", job), 4, {"pinned host memory"});
}

TEST_F(CudaFaultsTest, ANeighboursMemoryIsNotCharged) {
  const std::string job = Train("--device-memory 2GiB --train-steps 1");
  for (const char* words :
       {"nvml early-neighbour", "nvml late-neighbour", "early-neighbour", "late-neighbour"}) {
    const auto rank = Json(Mocked(words, job))["by_rank"][0];
    EXPECT_GT(rank["device_peak"], 100 << 20) << words;
    EXPECT_LE(rank["device_peak"], rank["device_planned"]) << words;
  }
  EXPECT_EQ(Json(Mocked("nvml early-neighbour", job))["by_rank"][0]["device_planned"],
            Json(Mocked("nvml", job))["by_rank"][0]["device_planned"]);
}

TEST_F(CudaFaultsTest, NothingIsLoadedOrConnectedOnceStepsHaveBegun) {
  if (!RequireGpus(2)) return;
  scratch_.Write("f.csv", MixedTable(3001, 1));
  scratch_.Write("test.csv", MixedTable(1000, 2));
  Ok(Mocked(
      "log",
      Train("--ranks 2 --placement split --train-batch-size 1400 --eval-files test.csv --eval-batch-size 900 "
            "--embedding-dim 64 --hidden 8")));
  std::set<std::string> known;
  std::map<std::string, int64_t> largest;
  bool has_begun = false;
  int checked = 0;
  for (const Call& call : LoggedCalls()) {
    has_begun |= call.name == "launch" && call.details.find("ListIdsKernel") != std::string::npos;
    const int64_t size = call.name == "allreduce" || call.name == "send" || call.name == "workspace"
                             ? std::stoll(call.details.substr(2))
                             : 0;
    if (!has_begun) {
      known.insert(call.details);
      largest[call.name] = std::max(largest[call.name], size);
      continue;
    }
    ++checked;
    EXPECT_LE(size, largest[call.name]) << call.name;
    EXPECT_TRUE(size > 0 || known.contains(call.details)) << call.name << " " << call.details;
  }
  EXPECT_GT(checked, 100);
  EXPECT_EQ(largest["workspace"], 32 << 20);
}

}  // namespace
}  // namespace tessera::engine::test
