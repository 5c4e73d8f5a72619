// Admission and eviction, against the rules written plainly.
#include "engine/embedding/tables/key_map.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/backends.h"

namespace tessera::engine::test {
namespace {

// The last step of each key.
class Recent {
 public:
  explicit Recent(size_t capacity) : capacity_(capacity) {}

  bool Add(uint64_t key, int step) {
    if (steps.size() == capacity_) {
      const auto oldest =
          std::min_element(steps.begin(), steps.end(), [](auto a, auto b) { return a.second < b.second; });
      if (oldest->second == step) return false;
      steps.erase(oldest);
    }
    return steps.emplace(key, step).second;
  }

  std::map<uint64_t, int> steps;

 private:
  size_t capacity_;
};

struct PlainMap {
  void Step(const std::map<uint64_t, uint32_t>& uses, int step) {
    for (const auto& [key, count] : uses) {
      for (Recent* set : {&rows, &candidates}) {
        if (set->steps.contains(key)) set->steps[key] = step;
      }
    }
    for (const auto& [key, count] : uses) {
      if (rows.steps.contains(key)) continue;
      const bool is_known = candidates.steps.contains(key);
      seen[key] = count + (is_known ? seen[key] : 0);
      if (seen[key] >= admit_count && rows.Add(key, step)) {
        candidates.steps.erase(key);
        ++admitted;
      } else if (!is_known) {
        candidates.Add(key, step);
      }
    }
  }

  uint32_t admit_count;
  Recent rows;
  Recent candidates;
  std::map<uint64_t, uint32_t> seen;
  uint64_t admitted = 0;
};

void ExpectPlainRules(uint32_t capacity, uint32_t admit_count) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  MemoryPlan plan(DeviceKind::kCpu);
  KeyMap map(plan, {.rows = capacity, .admit_count = admit_count}, {0, 1, capacity}, Use::kTraining, 0);
  Must(plan.Allocate(*backend));
  PlainMap plain{admit_count, Recent(capacity), Recent(capacity)};
  std::mt19937 random(capacity);
  for (int step = 0; step < 300; ++step) {
    std::vector<KeyMap::Question> ids(random() % 40);
    std::map<uint64_t, uint32_t> uses;
    for (KeyMap::Question& id : ids) ++uses[id.key = uint64_t{random() % (1 + random() % 200)} << 40];
    const Use use = step % 5 == 4 ? Use::kScoring : Use::kTraining;
    map.Answer(ids, use);
    if (use == Use::kTraining) plain.Step(uses, step);
    for (const KeyMap::Question& id : ids) {
      ASSERT_EQ(id.row != RecentKeys::kNone, plain.rows.steps.contains(id.key)) << "step " << step;
      ASSERT_TRUE(id.row == RecentKeys::kNone || (id.row < capacity && map.KeyAt(id.row) == id.key));
    }
  }
  EXPECT_EQ(map.counts().admitted, plain.admitted);
  EXPECT_EQ(map.counts().admitted - map.counts().evicted, plain.rows.steps.size());
}

TEST(KeyMapTest, EvictsByLastStepAndThenByKey) {
  for (const uint32_t capacity : {1, 7, 60, 500}) {
    for (const uint32_t admit_count : {1, 3}) {
      SCOPED_TRACE(testing::Message() << "capacity " << capacity << ", admit_count " << admit_count);
      ExpectPlainRules(capacity, admit_count);
    }
  }
}

TEST(KeyMapTest, AgesOutlastTheNumbersOfSteps) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  MemoryPlan plan(DeviceKind::kCpu);
  RecentKeys keys(plan, 1, 9, true, 15);
  Must(plan.Allocate(*backend));
  Recent plain(9);
  std::mt19937 random(1);
  for (int step = 0; step < 500; ++step) {
    const uint64_t key = random() % 14;
    ASSERT_EQ(keys.Find(key) != RecentKeys::kNone, plain.steps.contains(key)) << "step " << step;
    if (plain.steps.contains(key)) {
      keys.Renew(keys.Find(key));
      plain.steps[key] = step;
    } else {
      keys.Claim(0, 9, key);
      plain.Add(key, step);
    }
    keys.EndStep();
  }
}

}  // namespace
}  // namespace tessera::engine::test
