// A RowStream with a BlockCache, against one without.
#include <gtest/gtest.h>

#include <atomic>
#include <random>

#include "engine/batches/row_stream.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/backends.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

constexpr int kEpochs = 4;
constexpr BlockSizes kSizes = {512, 1000};

// A row's label is its first cell. The rows are far larger than their text, so a block makes several chunks.
class NumberEncoder final : public RowEncoder {
 public:
  const RowFormat& format() const override { return format_; }
  std::optional<RowFault> Encode(int /*layout*/, Cells cells, CellSource /*source*/,
                                 EncodedRow& row) const override {
    if (cells[0].text() == "bad") return RowFault{0, "it is bad"};
    const int number = std::stoi(cells[0].ToString());
    const uint32_t note_bytes = number % 100;
    row = {.bytes = static_cast<uint32_t>(format_.Bytes(0, note_bytes)),
           .label = static_cast<float>(number),
           .note_bytes = note_bytes};
    return std::nullopt;
  }
  void EncodeBad(int /*layout*/, Cells /*cells*/, EncodedRow& row) const override {
    row = {.bytes = static_cast<uint32_t>(format_.Bytes(0, 0)), .is_bad = true};
  }

 private:
  RowFormat format_{.max_note_bytes = 100};
};

struct Reading {
  ReadOrder order;
  int ranks = 1;
  std::optional<uint64_t> budget_bytes;  // Of each rank's cache, if it has one.
  DiskOffer disk;
  Position start;
};

struct Read {
  std::vector<int> rows;
  std::vector<Position> positions;  // Behind each row.
  int64_t bad_rows = 0;
  std::atomic<int64_t> rows_parsed = 0;
  std::atomic<uint64_t> bytes_read = 0;
};

class KeptStreamTest : public testing::Test {
 protected:
  // Each file has `rows` rows, and a few bad ones.
  void WriteFiles(const std::vector<std::string>& names, int rows) {
    std::vector<std::string> paths;
    rows_ = 0;
    for (const std::string& name : names) {
      std::string text = "a,b\n";
      for (int i = 0; i < rows; ++i) {
        text += std::to_string(++rows_) + "," + std::to_string(random_() % 1000) +
                (i % 99 == 50 ? "\nbad,1\n" : "\n");
      }
      paths.push_back(scratch_.Write(name, text));
    }
    files_ = Value(InspectFiles(LocalFileSystem(), paths, {.expected_names = {"a"}}));
  }

  absl::Status ReadOnRank(const Rank& rank, const Reading& reading, std::vector<int>& own, Read& read) const {
    ThreadPool pool(2);
    const NumberEncoder encoder;
    const BatchCapacity one_row = BatchCapacity::For(encoder.format(), 1, 0);
    MemoryPlan plan(DeviceKind::kCpu);
    // NOLINTNEXTLINE(misc-const-correctness): the plan fills it in.
    ReaderBuffers buffers(plan, {kSizes, 20000, encoder.format(), 2, one_row}, 2, 1 << 30);
    const uint64_t without_cache = plan.Total(Space::kHost);
    BlockCache cache(plan, {1 << 20, 400, reading.budget_bytes.value_or(0)});
    EXPECT_LE(plan.Total(Space::kHost) - without_cache, reading.budget_bytes.value_or(0));
    TESSERA_RETURN_IF_ERROR(plan.Allocate(*CreateCpuBackend(pool)));
    cache.UseDisk(reading.disk);
    BlockSource source(rank.file_system, files_, kSizes, reading.order);
    RowStream stream(pool, rank.peers, buffers, source, encoder,
                     {kEpochs, 1000, false, reading.start, reading.budget_bytes ? &cache : nullptr});
    while (true) {
      TESSERA_ASSIGN_OR_RETURN(const RowStream::Taken taken, stream.Take(one_row));
      if (taken.rows == 0 && !stream.NextEpoch()) break;
      if (taken.rows == 0) continue;
      const Slice& slice = taken.slices[0];
      int& label = own.emplace_back();
      if (slice.chunk->holder == rank.peers.rank())
        label = static_cast<int>(reinterpret_cast<EncodedRow*>(stream.RowsOf(slice).data())->label);
      if (rank.is_first()) read.positions.push_back(stream.position());
    }
    if (rank.is_first()) read.bad_rows = stream.bad_rows().count;
    read.rows_parsed += stream.rows_parsed();
    read.bytes_read += rank.file_system.bytes_read();
    return absl::OkStatus();
  }

  std::unique_ptr<Read> ReadAll(const Reading& reading) const {
    auto read = std::make_unique<Read>();
    std::vector<std::vector<int>> own(reading.ranks);
    Must(OnRanks(reading.ranks,
                 [&](const Rank& rank) { return ReadOnRank(rank, reading, own[rank.peers.rank()], *read); }));
    read->rows.resize(own[0].size());
    for (const std::vector<int>& part : own) {
      for (size_t i = 0; i < part.size(); ++i) read->rows.at(i) += part[i];
    }
    return read;
  }

  Scratch scratch_;
  std::mt19937 random_{1};
  TextFiles files_;
  int rows_ = 0;
};

TEST_F(KeptStreamTest, RowsAndPositionsAreTheSameWhateverIsKeptAndWhereverItStarts) {
  std::vector<std::string> many(40);  // More than are open at once.
  for (size_t i = 0; i < many.size(); ++i) many[i] = std::to_string(i) + ".csv.gz";
  const std::vector<std::vector<std::string>> inputs = {
      {"a.csv"}, {"a.csv.gz"}, {"a.csv", "b.csv.gz", "c.csv"}, many};
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(testing::Message() << "trial " << trial);
    const std::vector<std::string>& names = inputs[trial % inputs.size()];
    WriteFiles(names, 1 + random_() % (3000 / names.size()));
    Reading reading{{.shuffle = random_() % 4 != 0,
                     .seed = random_(),
                     .scan_streams = random_() % 2 == 0,
                     .is_shared = random_() % 2 == 0}};
    const std::unique_ptr<Read> expected = ReadAll(reading);
    ASSERT_EQ(expected->rows.size(), kEpochs * rows_);

    reading.ranks = 1 + static_cast<int>(random_() % 3);
    reading.budget_bytes = std::array{0, 4 << 10, 20 << 10, 100 << 10, 10 << 20}[random_() % 5];
    if (random_() % 2 == 0) reading.disk = {scratch_.Path("spill")};
    const size_t first = random_() % 2 == 0 ? 0 : random_() % (2 * rows_);
    if (first > 0) reading.start = expected->positions[first - 1];
    const std::unique_ptr<Read> read = ReadAll(reading);
    ASSERT_EQ(read->rows, std::vector(expected->rows.begin() + first, expected->rows.end()));
    for (size_t i = 0; i < read->positions.size(); ++i) {
      ASSERT_EQ(read->positions[i], expected->positions[first + i]) << "row " << i;
    }
    EXPECT_EQ(read->bad_rows, expected->bad_rows);
  }
}

TEST_F(KeptStreamTest, WithRoomInMemoryOrOnDiskTheFilesAreReadAndParsedOnce) {
  WriteFiles({"a.csv", "b.csv.gz"}, 2000);
  constexpr uint64_t kIndexAlone = 48 << 10;
  for (const int ranks : {1, 3}) {
    for (const bool shuffle : {false, true}) {
      Reading reading{{.shuffle = shuffle, .is_shared = ranks > 1}, ranks};
      const uint64_t without = ReadAll(reading)->bytes_read;
      for (const bool is_on_disk : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << ranks << " ranks, shuffle " << shuffle << ", on disk " << is_on_disk);
        reading.budget_bytes = is_on_disk ? kIndexAlone : 10 << 20;
        reading.disk = {is_on_disk ? scratch_.Path("spill") : ""};
        const std::unique_ptr<Read> read = ReadAll(reading);
        EXPECT_EQ(read->rows_parsed, rows_);
        EXPECT_EQ(read->bytes_read, without / kEpochs);
      }
    }
  }
}

TEST_F(KeptStreamTest, AStartBeyondTheLastBlockIsRefusedAtOnce) {
  WriteFiles({"a.csv"}, 10);
  std::vector<int> own;
  Read read;
  const absl::Status status = OnRanks(1, [&](const Rank& rank) {
    return ReadOnRank(rank, {.start = {.turn = {Turn::kEpoch - 1}}}, own, read);
  });
  EXPECT_TRUE(absl::IsDataLoss(status)) << status;
}

TEST_F(KeptStreamTest, WhatFindsNoRoomIsParsedAgain) {
  WriteFiles({"a.csv.gz"}, 4000);
  const int64_t parsed =
      ReadAll({.budget_bytes = 200 << 10, .disk = {scratch_.Path(""), UINT64_MAX}})->rows_parsed;
  EXPECT_GT(parsed, rows_);
  EXPECT_LT(parsed, kEpochs * rows_);
}

}  // namespace
}  // namespace tessera::engine::test
