// Bags with weights, from a file to the predictions.
#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_format.h"
#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

using WeightedBagsTest = CliTest;

// Rows of very uneven length, so that the ranks' shares differ and some batches end early.
TEST_F(WeightedBagsTest, SeveralRanksLearnWhatOneDoesInEveryPlacement) {
  std::mt19937 random(1);
  std::string text;
  for (int row = 0; row < 600; ++row) {
    text += row % 3 == 0 ? "1" : "-1";
    const int ids = row % 50 == 0 ? 61 : row % 4;
    for (int i = 0; i < ids; ++i) {
      absl::StrAppendFormat(&text, " %d:%.2f", 1 + 5 * i + random() % 5,
                            static_cast<double>(random() % 400) / 100 - 2);
    }
    text += "\n";
  }
  scratch_.Write("f.txt", text);
  const std::string job =
      "--train-files f.txt --format libsvm --hidden 4 --embedding-dim 3 --train-batch-size 32 --epochs 2 "
      "--set input.block_size=512 --set input.planned_ids_per_row=1 --set input.max_ids_per_row=61 ";
  const std::string expected = TrainAndPredict(job, "f.txt");
  for (const char* placement : {"REPLICATED", "SPLIT", "WHOLE", "POOLED"}) {
    SCOPED_TRACE(placement);
    ExpectClose(TrainAndPredict(job + "--ranks 3 --set machine.placement=" + placement, "f.txt"), expected,
                1e-4);
  }
}

}  // namespace
}  // namespace tessera::engine::test
