// From files to each rank's share of a batch.
#include "engine/batches/batch_dealer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "absl/strings/str_join.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/stores/parquet_writer.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

uint32_t BagSizeOf(uint64_t number) { return number % 97 == 0 ? 60 : number % 5; }

// A row's first cell is its number, and its single key. Its bag, if it has one, counts on from that.
class NumberEncoder final : public RowEncoder {
 public:
  explicit NumberEncoder(bool has_bag)
      : format_{.single_tables = 1, .bag_tables = has_bag ? 1 : 0, .max_bag_keys = has_bag ? 60U : 0U} {}

  const RowFormat& format() const override { return format_; }
  std::optional<RowFault> Encode(int layout, Cells cells, CellSource /*source*/,
                                 EncodedRow& row) const override {
    EncodeBad(layout, cells, row);
    return std::nullopt;
  }
  void EncodeBad(int /*layout*/, Cells cells, EncodedRow& row) const override {
    const uint64_t number = std::stoull(cells[0].ToString());
    const uint32_t keys = format_.bag_tables * BagSizeOf(number);
    row = {.bytes = static_cast<uint32_t>(format_.Bytes(keys, 0)), .bag_keys = keys};
    RowFormat::SingleKeys(row)[0] = number;
    if (format_.bag_tables == 0) return;
    format_.BagSizes(row)[0] = keys;
    std::iota(format_.BagKeys(row), format_.BagKeys(row) + keys, number);
  }

 private:
  RowFormat format_;
};

struct Job {
  ReadOrder order = {.shuffle = true, .is_shared = true};
  size_t block_bytes = 2048;
  uint64_t window_bytes = 400'000;
  int batch_size = 512;
  bool has_bag = false;
  int ranks = 1;
};

using Steps = std::vector<std::vector<uint64_t>>;  // The numbers of each one's rows.

struct Epoch {
  Steps steps;
  int64_t rows_received = 0;
  uint64_t bytes_read = 0;
};

void ExpectBag(const KeyBatch& keys, int example) {
  std::vector<uint64_t> expected(BagSizeOf(keys.keys[example]));
  std::iota(expected.begin(), expected.end(), keys.keys[example]);
  const Bag bag = keys.BagOf(example, 1);
  EXPECT_EQ(std::vector(keys.keys + bag.begin, keys.keys + bag.end), expected);
}

absl::StatusOr<Epoch> DealOnRank(const Rank& rank, const TextFiles& files, const Job& job) {
  ThreadPool pool(2);
  const NumberEncoder encoder(job.has_bag);
  const RowFormat& format = encoder.format();
  const BatchCapacity whole = BatchCapacity::For(format, job.batch_size, 2);
  const BatchCapacity share = whole.ShareOf(format, job.ranks);
  const BlockSizes sizes{job.block_bytes, 1000, files.ParquetColumns()};
  MemoryPlan plan(DeviceKind::kCpu);
  // NOLINTNEXTLINE(misc-const-correctness): the plan fills it in.
  ReaderBuffers buffers(plan, {sizes, job.window_bytes, format, 2, whole}, 2, 1 << 30);
  BatchDealer dealer(plan, {format, whole, share}, job.ranks);
  Batch batch(plan, format, share, 0);
  TESSERA_RETURN_IF_ERROR(plan.Allocate(*CreateCpuBackend(pool)));
  BlockSource source(rank.file_system, files, sizes, job.order);
  RowStream rows(pool, rank.peers, buffers, source, encoder, {});
  Epoch epoch;
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(const BatchDealer::Dealt dealt,
                             dealer.Deal(pool, rank.peers, rows, whole, batch));
    if (dealt.examples == 0) break;
    const KeyBatch keys = batch.host_keys();
    EXPECT_LE(keys.examples, share.examples);
    EXPECT_LE(keys.key_count, share.Keys(format));
    for (int i = 0; job.has_bag && i < keys.examples; ++i) ExpectBag(keys, i);
    std::copy_n(keys.keys, keys.examples,
                epoch.steps.emplace_back(dealt.examples).begin() + dealt.first_example);
    epoch.rows_received += dealt.received;
  }
  epoch.bytes_read = rank.file_system.bytes_read();
  return epoch;
}

class DealerTest : public testing::Test {
 protected:
  // The rows are numbered from 1, through all the files.
  void WriteFiles(const std::vector<std::pair<std::string, int>>& sizes) {
    std::vector<std::string> paths;
    rows_ = 0;
    for (const auto& [name, rows] : sizes) {
      std::vector<uint64_t> numbers(rows);
      std::iota(numbers.begin(), numbers.end(), std::exchange(rows_, rows_ + rows) + 1);
      std::string text = "a,b\n";
      for (const uint64_t number : numbers) absl::StrAppend(&text, number, ",", random_(), "\n");
      paths.push_back(name.ends_with("parquet")
                          ? WriteParquet(scratch_.Path(name),
                                         {{"a", "int64", "[" + absl::StrJoin(numbers, ",") + "]"}},
                                         {.rows_per_group = rows / 16, .dictionary = false})
                          : scratch_.Write(name, text));
    }
    files_ = Value(InspectFiles(LocalFileSystem(), paths, {.expected_names = {"a"}}));
  }

  Epoch Deal(const Job& job) const {
    std::vector<Epoch> own(job.ranks);
    Must(OnRanks(job.ranks, [&](const Rank& rank) {
      TESSERA_ASSIGN_OR_RETURN(own[rank.peers.rank()], DealOnRank(rank, files_, job));
      return absl::OkStatus();
    }));
    Epoch all = own[0];
    for (const Epoch& more : std::span(own).subspan(1)) {
      for (size_t step = 0; step < all.steps.size(); ++step)
        std::ranges::transform(all.steps[step], more.steps.at(step), all.steps[step].begin(), std::plus());
      all.rows_received += more.rows_received;
      all.bytes_read += more.bytes_read;
    }
    return all;
  }

  Scratch scratch_;
  std::mt19937 random_{1};
  TextFiles files_;
  uint64_t rows_ = 0;
};

TEST_F(DealerTest, AnyRanksGetTheSameBatchesWithEachRowOnce) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    std::vector<std::pair<std::string, int>> sizes(1 + random_() % 9);
    for (size_t i = 0; i < sizes.size(); ++i) {
      const bool is_gzip = trial % 3 == 0 || (trial % 3 == 1 && random_() % 2 == 0);
      sizes[i] = {absl::StrCat(i, is_gzip ? ".gz" : ".csv"), 1 + random_() % (1 << random_() % 13)};
    }
    WriteFiles(sizes);
    Job job{.order = {.shuffle = trial % 4 != 0,
                      .seed = random_(),
                      .is_shared = true,
                      .parallel_streams = trial % 5},
            .block_bytes = 16 + random_() % 900,
            .window_bytes = 64 + random_() % 30'000,
            .batch_size = static_cast<int>(3 + random_() % (8 << random_() % 9)),
            .has_bag = random_() % 2 == 0};
    const Steps steps = Deal(job).steps;
    std::vector<uint64_t> numbers;
    for (const std::vector<uint64_t>& step : steps) {
      numbers.insert(numbers.end(), step.begin(), step.end());
      EXPECT_TRUE(job.has_bag || &step == &steps.back() || std::ssize(step) == job.batch_size);
    }
    if (job.order.shuffle) std::ranges::sort(numbers);
    std::vector<uint64_t> all(rows_);
    std::iota(all.begin(), all.end(), 1);
    ASSERT_EQ(numbers, all);
    job.ranks = std::array{2, 3, 5, 8}[random_() % 4];
    ASSERT_EQ(Deal(job).steps, steps);
  }
}

TEST_F(DealerTest, RanksReadEachByteOnceAndKeepMostOfTheirRows) {
  std::vector<std::vector<std::pair<std::string, int>>> inputs = {{{"f.csv", 320'000}}, {}};
  for (int i = 0; i < 16; ++i) inputs[1].emplace_back(absl::StrCat(i, ".gz"), 20'000);
  for (const auto& input : inputs) {
    SCOPED_TRACE(input[0].first);
    WriteFiles(input);
    const Job job{.block_bytes = 4096, .window_bytes = 2 << 20, .batch_size = 4096};
    Job shared = job;
    shared.ranks = 8;
    const Epoch epoch = Deal(shared);
    EXPECT_EQ(epoch.bytes_read, Deal(job).bytes_read);
    EXPECT_LT(epoch.rows_received, rows_ / 10);
  }
}

TEST_F(DealerTest, RanksShareOutRowGroups) {
  if (!RequireArrow()) return;
  WriteFiles({{"f.parquet", 32'000}});
  const Epoch epoch = Deal({.ranks = 4});
  EXPECT_EQ(epoch.steps, Deal({}).steps);
  EXPECT_LT(epoch.rows_received, rows_ / 5);
}

TEST_F(DealerTest, EachBatchOfSortedFilesIsMixed) {
  for (const char* kind : {".csv", ".gz"}) {
    std::vector<std::pair<std::string, int>> sizes(100);
    for (size_t i = 0; i < sizes.size(); ++i)
      sizes[i] = {absl::StrFormat("%03d%s", i, kind), 600 + i % 7 * 200};
    WriteFiles(sizes);
    const Steps steps = Deal({.block_bytes = 512, .window_bytes = 200'000}).steps;
    for (const std::vector<uint64_t>& step : std::span(steps).first(steps.size() - 1)) {
      EXPECT_NEAR(std::ranges::count_if(step, [&](uint64_t number) { return number < rows_ / 4; }), 128, 40)
          << kind;
    }
  }
}

// Such as the few positives of a data set that is split by its label. They compress well.
TEST_F(DealerTest, ASmallStreamLastsTheWholeEpoch) {
  std::string many = "a,b\n";
  std::string few = many;
  for (int i = 0; i < 100'000; ++i) absl::StrAppend(&many, "2,", random_(), "\n");
  for (int i = 0; i < 2000; ++i)
    absl::StrAppend(&few, "1,", std::string(30, 'x'), i % 100 == 0 ? random_() : 0, "\n");
  files_ =
      Value(InspectFiles(LocalFileSystem(), {{scratch_.Write("a.gz", many), scratch_.Write("b.gz", few)}},
                         {.expected_names = {"a"}}));
  const Steps steps = Deal({.block_bytes = 4096, .window_bytes = 100'000, .batch_size = 5100}).steps;
  int64_t early = 0;
  for (const std::vector<uint64_t>& step : std::span(steps).first(10)) early += std::ranges::count(step, 1);
  EXPECT_NEAR(early, 1000, 400);
}

TEST(SpreadOrderTest, VisitsAllAndNeighboursFarApart) {
  for (uint64_t count = 1; count < 1500; ++count) {
    const SpreadOrder order(count, count * count);
    std::vector<uint64_t> steps(count, count);
    for (uint64_t step = 0; step < count; ++step) steps[order[step]] = step;
    ASSERT_EQ(std::ranges::count(steps, count), 0) << count;
    if (count < 50) continue;
    std::sort(steps.begin(), steps.begin() + 8);
    uint64_t gap = steps[0] + count - steps[7];
    for (int i = 1; i < 8; ++i) gap = std::max(gap, steps[i] - steps[i - 1]);
    ASSERT_LT(gap, count * 2 / 5) << count;
  }
}

}  // namespace
}  // namespace tessera::engine::test
