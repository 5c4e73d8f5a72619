// The program on machines that are made to look other than they are.
#include <gmock/gmock.h>

#include <string>
#include <tuple>

#include "tests/cli/cli_fixture.h"

namespace tessera::engine::test {
namespace {

// What the process holds already comes on top, and a sanitizer multiplies that.
auto Leaves(double mib) {
  return testing::AllOf(testing::Ge(mib * (1 << 20)), testing::Lt((mib + 1000) * (1 << 20)));
}

class ControlGroupTest : public CliTest {
 protected:
  void SetUp() override {
    scratch_.Write("train.csv", MixedTable(50, 1));
    scratch_.Write("cgroup", "");
    scratch_.Write("groups/.keep", "");
    scratch_.Write("meminfo", "MemTotal: 9000000 kB\nMemAvailable: 4194304 kB\n");
    scratch_.Write("inside.sh", R"(mount --bind groups /sys/fs/cgroup && mount --bind meminfo /proc/meminfo &&
      mount --bind cgroup /proc/$$/cgroup && mount --bind /dev/null /proc/$$/mountinfo && exec "$@")");
    if (Run({"--version", kInside}).code != 0) GTEST_SKIP() << "no mount namespace can be made here";
  }

  double Limit() const {
    return Json({"plan --device cpu --label y --train-files train.csv", kInside})["memory"]["host"]["limit"];
  }

 private:
  static constexpr const char* kInside = "unshare --map-root-user --mount sh inside.sh";
};

TEST_F(ControlGroupTest, AVersion1AncestorThatIsOutOfSightStillLimits) {
  scratch_.Write("cgroup", "4:memory:/pod/x\n");
  scratch_.Write("groups/memory/memory.limit_in_bytes", "9223372036854771712\n");
  scratch_.Write("groups/memory/memory.usage_in_bytes", "1073741824\n");
  scratch_.Write("groups/memory/memory.stat", "hierarchical_memory_limit 9223372036854771712\n");
  EXPECT_THAT(Limit(), Leaves(4096));
  scratch_.Write("groups/memory/memory.stat",
                 "hierarchical_memory_limit 2147483648\ntotal_inactive_file 536870912\n");
  EXPECT_THAT(Limit(), Leaves(1536));
}

TEST_F(ControlGroupTest, TheLowerOfHighAndMaxLimitsInVersion2) {
  scratch_.Write("cgroup", "0::/a/b\n");
  scratch_.Write("groups/a/memory.current", "1073741824\n");
  for (const auto& [high, max, left] : {std::tuple{"2147483648", "max", 1024},
                                        {"2147483648", "3221225472", 1024},
                                        {"4294967296", "3221225472", 2048},
                                        {"max", "max", 4096}}) {
    scratch_.Write("groups/a/memory.high", high);
    scratch_.Write("groups/a/memory.max", max);
    EXPECT_THAT(Limit(), Leaves(left)) << high << " " << max;
  }
}

using NetworkDiskTest = CliTest;

TEST_F(NetworkDiskTest, APipeIsCopiedThereIfNoDiskIsLocal) {
  scratch_.Write("train.csv", MixedTable(50, 1));
  const Outcome outcome =
      Run({"train --device cpu --label y --job-dir job --train-files - <train.csv",
           "env ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=" + Program("fake_nfs.so")});
  EXPECT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_THAT(outcome.err,
              testing::HasSubstr("Copying standard input to a temporary file on the disk of job"));
}

}  // namespace
}  // namespace tessera::engine::test
