#include <gtest/gtest.h>
#include <tuple>

#include "engine/base/text.h"
#include "engine/memory/host.h"
#include "engine/memory/memory_plan.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

TEST(SizeTest, ReadsBinaryAndDecimalUnits) {
  EXPECT_EQ(ParseBytes("512MiB"), 512U << 20);
  EXPECT_EQ(ParseBytes("11.17G"), 11993696174U);
  EXPECT_EQ(ParseBytes("16GB"), 16000000000U);
  EXPECT_EQ(ParseBytes("64 kib"), 65536U);
  EXPECT_EQ(ParseBytes("100"), 100U);
  for (const char* text : {"", "MiB", "-1G", "0", "1X", "1GiBs", "nan", "1e30"}) {
    EXPECT_FALSE(ParseBytes(text)) << text;
  }
}

using MemoryPlanTest = BackendTest;

TEST_P(MemoryPlanTest, CountsFirstAndAllocatesLater) {
  constexpr uint64_t kMiB = 1 << 20;
  const bool is_cpu = GetParam() == DeviceKind::kCpu;
  MemoryPlan plan(GetParam());
  std::span<char> device;
  Mirrored<int> both;
  plan.OnDevice({"large"}, 3 * kMiB, device, MemoryPlan::Contents::kZero);
  plan.OnBoth({"small"}, kMiB / sizeof(int), both);
  plan.Allow(Space::kHost, {"small"}, 5);
  EXPECT_EQ(plan.Total(Space::kHost), (is_cpu ? 4 : 1) * kMiB + 5);
  EXPECT_EQ(plan.Total(Space::kDevice), is_cpu ? 0 : 5 * kMiB);
  EXPECT_EQ(plan.Items(Space::kHost).back().name, "small");
  EXPECT_TRUE(device.empty());

  Must(plan.Allocate(backend()));
  ASSERT_EQ(device.size(), 3 * kMiB);
  both.host[0] = 7;
  backend().Copy(Stream::kCompute, both.host.data(), &device[3 * kMiB - sizeof(int)], sizeof(int));
  Must(backend().Finish());
  EXPECT_EQ(both.host[0], 0);
}

TEST_P(MemoryPlanTest, AnAbsurdSizeNeitherWrapsNorCrashes) {
  MemoryPlan plan(GetParam());
  std::span<double> buffer;
  plan.OnDevice({"absurd"}, uint64_t{1} << 61, buffer);
  EXPECT_GT(plan.Total(Space::kHost) + plan.Total(Space::kDevice), uint64_t{1} << 57);
  EXPECT_TRUE(absl::IsResourceExhausted(plan.Allocate(backend())));
  Must(backend().Finish());
}

TESSERA_ON_EVERY_BACKEND(MemoryPlanTest);

class HostTest : public testing::Test {
 protected:
  void SetUp() override {
    root_.Write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 5000 kB\nDirty: 100 kB\nMapped: 900 kB\n");
    root_.Write("proc/self/status", "VmRSS:\t 10 kB\n");
  }
  uint64_t Available() const { return AvailableHostBytes(root_.Path("")) - 10240; }

  Scratch root_;
};

TEST_F(HostTest, WithoutAGroupTheMachineDecides) { EXPECT_EQ(Available(), 4000U * 1024); }

TEST_F(HostTest, TheTightestAncestorDecidesInVersion2) {
  root_.Write("proc/self/cgroup", "0::/a/b\n");
  root_.Write("sys/fs/cgroup/a/b/memory.max", "max\n");
  root_.Write("sys/fs/cgroup/a/memory.max", "100000\n");
  root_.Write("sys/fs/cgroup/a/memory.current", "90000\n");
  root_.Write("sys/fs/cgroup/a/memory.stat", "active_file 20000\ninactive_file 30000\nfile_dirty 5000\n");
  root_.Write("sys/fs/cgroup/a/cpu.max", "50000 100000\n");
  EXPECT_EQ(Available(), 55000U);
  EXPECT_EQ(AvailableCores(root_.Path("")), 1);
}

TEST_F(HostTest, AContainerSeesItsVersion1GroupAsTheRoot) {
  root_.Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n");
  root_.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "70000\n");
  root_.Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "30000\n");
  EXPECT_EQ(Available(), 40000U);
}

TEST_F(HostTest, GroupsAreFoundWhereverTheyAreMounted) {
  root_.Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/x/job\n4:memory:/docker/x/job\n");
  root_.Write("proc/self/mountinfo",
              "30 20 0:25 /docker/x /groups/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
              "31 20 0:26 /docker/x /groups/memory rw - cgroup cgroup rw,memory\n");
  root_.Write("groups/memory/job/memory.limit_in_bytes", "70000\n");
  root_.Write("groups/cpu/job/cpu.cfs_quota_us", "100\n");
  root_.Write("groups/cpu/job/cpu.cfs_period_us", "100\n");
  EXPECT_EQ(Available(), 70000U);
  EXPECT_EQ(AvailableCores(root_.Path("")), 1);
}

}  // namespace
}  // namespace tessera::engine::test
