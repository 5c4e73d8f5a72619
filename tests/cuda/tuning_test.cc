#include <gmock/gmock.h>

#include "tests/cli/cli_fixture.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

using CudaTuningTest = CliTest;

// The driver checks its own results. Five rows for 3,000 examples take two levels of partial sums.
TEST_F(CudaTuningTest, TheDriverFindsTheKernelsRight) {
  if (!RequireGpus(1)) return;
  for (const char* size :
       {"rows=5 examples=3000 dim=16 wide=1 adagrad", "rows=900 examples=50 dim=130 bag=40 adam"}) {
    EXPECT_THAT(Ok(Command::Other(Program("tuning_tables") + " tables=2 steps=1 " + size)),
                testing::HasSubstr("are right"));
  }
}

}  // namespace
}  // namespace tessera::engine::test
