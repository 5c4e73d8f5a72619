// The requests between a job's start and its first steps: how many, and how many in a row.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/base/random.h"
#include "engine/checkpoint/resume.h"
#include "engine/comm/run_ranks.h"
#include "engine/config/sampler.h"
#include "engine/data/parquet_input.h"
#include "engine/data/text_file.h"
#include "engine/io/read_cache.h"
#include "engine/io/side_by_side.h"
#include "engine/spec/job_fields.h"
#include "engine/train/train.h"
#include "tests/stores/memory_bucket.h"
#include "tests/stores/parquet_writer.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::HasSubstr;

// Holds each request until `count` have been in it at once, which work in a row never reaches.
class Meeting {
 public:
  explicit Meeting(int count) : count_(count) {}

  void Attend() {
    std::unique_lock lock(mutex_);
    has_met_ |= ++present_ >= count_;
    changed_.notify_all();
    has_given_up_ |=
        !changed_.wait_for(lock, std::chrono::seconds(20), [&] { return has_met_ || has_given_up_; });
    --present_;
  }
  bool has_met() const { return has_met_; }

 private:
  const int count_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int present_ = 0;
  bool has_met_ = false;
  bool has_given_up_ = false;
};

class OpeningThreadsTest : public testing::Test {
 protected:
  // `count` numbers of nine digits, with `separator` between them.
  static std::string Numbers(int count, const char* separator, uint64_t seed) {
    Random random(seed);
    std::string text;
    for (int i = 0; i < count; ++i)
      text += (i > 0 ? separator : "") + std::to_string(100'000'000 + random.Below(900'000'000));
    return text;
  }
  std::string Parquet(int columns, int rows, int rows_per_group = 1 << 30) const {
    std::vector<ParquetTestColumn> table;
    table.reserve(columns);
    for (int i = 0; i < columns; ++i)
      table.push_back({"c" + std::to_string(i), "int64", "[" + Numbers(rows, ",", i) + "]"});
    WriteParquet(scratch_.Path("t"), table,
                 {.rows_per_group = rows_per_group, .compression = "uncompressed"});
    return scratch_.Read("t");
  }
  void Store(int files, const std::string& bytes) {
    for (int i = 0; i < files; ++i) bucket_.Set(absl::StrFormat("d/part%03d", i), bytes);
  }
  absl::StatusOr<TextFiles> Inspect(const std::vector<std::string>& patterns = {"s3://b/d"}) const {
    return InspectFiles(*files_, patterns, {});
  }
  // Of the data files, since it was last asked.
  int Take(const std::string& count) {
    const std::lock_guard lock(mutex_);
    return std::exchange(counts_[count], 0);
  }
  void SampleOf(const TextFiles& files, bool shuffle) const {
    Sampler sampler(*files_, files, {.block_bytes = 64 << 10, .max_row_bytes = 1 << 20}, {.shuffle = shuffle},
                    shuffle ? 1000 : INT64_MAX);
    EXPECT_GT(sampler.Pass({}, [](const Sampler::Row& /*row*/) {}).value().rows, 100);
  }
  // Drops what was fetched.
  void Forget(const TextFiles& files) {
    for (const TextFile& file : files.files) ASSERT_TRUE(files_->Stat(file.path).ok());
    for (const char* count : {"stat", "read", "waited for"}) Take(count);
  }

  Scratch scratch_;
  MemoryBucket bucket_;
  MemoryBucket::Fault hook_;
  std::mutex mutex_;
  std::map<std::string, int> counts_;
  // A read that was announced is made by another thread.
  const std::unique_ptr<FileSystem> files_ = bucket_.Connect(
      60, [this, own = std::this_thread::get_id()](const std::string& request, const std::string& key) {
        if (key.find("part") != std::string::npos) {
          const std::lock_guard lock(mutex_);
          ++counts_[request];
          counts_["waited for"] += static_cast<int>(request == "read" && std::this_thread::get_id() == own);
        }
        return hook_ ? hook_(request, key) : absl::OkStatus();
      });
};

TEST_F(OpeningThreadsTest, ASmallFileTakesTwoRequestsInAWholeJob) {
  const std::string text = "c0,c1\n" + Numbers(50, ",1\n", 1) + ",2\n";
  scratch_.Write("t.gz", text);
  for (const std::string& bytes : {text, scratch_.Read("t.gz")}) {
    Store(20, bytes);
    const pb::Job job =
        ParseJob(absl::StrFormat(R"(job_dir: "%s" input { train_files: "s3://b/d" } label { column: "c1" }
        model { hidden: 2 loss: SQUARED } machine { device: CPU threads: 1 } training { train_steps: 2 })",
                                 scratch_.Path(std::to_string(bytes.size()))),
                 "job")
            .value();
    Reporter silent;
    ASSERT_EQ(RunRanksAsThreads(1, 120, *files_, silent,
                                [&](const Rank& rank) { return Train(rank, job, false).status(); }),
              absl::OkStatus());
    EXPECT_EQ(Take("stat"), 20);
    EXPECT_EQ(Take("read"), 20);
    EXPECT_EQ(Take("waited for"), 0);
  }
}

TEST_F(OpeningThreadsTest, AFooterTakesOneRequestOrTwoAndIsAnnounced) {
  if (!RequireArrow()) return;
  for (const bool is_long : {false, true}) {
    Store(10, Parquet(20, 2500, is_long ? 50 : 2500));
    TextFiles files = Inspect().value();
    ASSERT_EQ(files.files[0].parquet->footer_bytes > ParquetFile::kTailBytes, is_long);
    EXPECT_EQ(Take("stat"), 10);
    EXPECT_EQ(Take("read"), is_long ? 21 : 20);  // With each file's start.
    EXPECT_EQ(Take("waited for"), is_long ? 2 : 1);

    Forget(files);
    ASSERT_TRUE(SelectColumns(*files_, std::vector<std::string>{"c3"}, files).ok());
    EXPECT_EQ(Take("stat"), 0);
    EXPECT_EQ(Take("read"), 10);
    EXPECT_EQ(Take("waited for"), 0);
  }
}

TEST_F(OpeningThreadsTest, NoColumnOfARowGroupIsWaitedForAlone) {
  if (!RequireArrow()) return;
  Store(2, Parquet(12, 12'000));
  TextFiles files = Inspect().value();
  ASSERT_GT(files.files[0].size, ByteRange::kLargestJoined);
  ASSERT_TRUE(SelectColumns(*files_, std::vector<std::string>{"c1", "c2", "c6", "c11"}, files).ok());
  for (const bool shuffle : {true, false}) {
    Forget(files);
    SampleOf(files, shuffle);
    EXPECT_EQ(Take("read"), 2 * 4);  // The footer, and three runs of columns.
    EXPECT_EQ(Take("waited for"), 0);
  }
}

// By the file's name, which decides whether it is compressed.
class OpeningTextThreadsTest : public OpeningThreadsTest, public testing::WithParamInterface<const char*> {};

TEST_P(OpeningTextThreadsTest, ItIsFetchedAheadOfTheFingerprintsAndTheSample) {
  scratch_.Write(GetParam(), "x\n" + Numbers(40'000, "\n", 1) + "\n");
  Store(8, scratch_.Read(GetParam()));
  const TextFiles files = Inspect().value();
  EXPECT_EQ(Take("read"), 8);
  EXPECT_EQ(Take("waited for"), 0);

  Forget(files);
  ASSERT_TRUE(FingerprintFiles(*files_, files).ok());
  EXPECT_EQ(Take("stat"), 0);
  EXPECT_EQ(Take("read"), 8);
  EXPECT_EQ(Take("waited for"), 0);

  Forget(files);
  SampleOf(files, true);
  EXPECT_LE(Take("waited for"), 2);
}

INSTANTIATE_TEST_SUITE_P(Formats, OpeningTextThreadsTest, testing::Values("t", "t.gz"));

TEST_F(OpeningThreadsTest, FoldersAndFilesAreLookedAtSideBySide) {
  std::vector<std::string> named;
  for (int day = 0; day < 12; ++day) {
    bucket_.Set(absl::StrFormat("d/day=%d/part", day), "x\n1\n");
    named.push_back(absl::StrFormat("s3://b/d/day=%d/part", day));
  }
  for (const auto& patterns : {std::vector<std::string>{"s3://b/d"}, {"s3://b/d/*/p*"}, named}) {
    std::map<std::string, Meeting> meetings;
    for (const char* kind : {"stat", "table", "list", "read"}) meetings.try_emplace(kind, 8);
    hook_ = [&](const std::string& request, const std::string& key) {
      if (key.starts_with("d/day=") && !key.starts_with("d/day=0/") &&
          (request == "list" || key.ends_with("/part")))
        meetings.at(request).Attend();
      if (key.starts_with("d/day=") && !key.starts_with("d/day=0/") && key.ends_with("_delta_log"))
        meetings.at("table").Attend();
      return absl::OkStatus();
    };
    EXPECT_EQ(Inspect(patterns).value().files.size(), 12U);
    for (const auto& [kind, meeting] : meetings)
      EXPECT_EQ(meeting.has_met(), kind != "list" || patterns != named) << kind << " of " << patterns[0];
  }
}

TEST_F(OpeningThreadsTest, TheFirstFaultInTheFilesOrderIsTheOneTold) {
  Store(40, "x\n1\n");
  bucket_.Set("d/part007", "PK\x03\x04");
  bucket_.Set("d/part008", "ARROW1");
  hook_ = [](const std::string& request, const std::string& key) {
    return request == "read" && key > "d/part008" ? absl::PermissionDeniedError("403") : absl::OkStatus();
  };
  EXPECT_THAT(Inspect({"s3://b/d", "s3://b/none"}).status().ToString(),
              HasSubstr("part007: the zip data is damaged"));
  EXPECT_THAT(Inspect({"s3://b/none", "s3://b/d"}).status().ToString(), HasSubstr("none: no such file"));
  EXPECT_THAT(Inspect({"s3://b/d/part0[1-3]*"}).status().ToString(),
              HasSubstr("cannot read s3://b/d/part010"));
}

TEST_F(OpeningThreadsTest, AParquetFileThatWasReplacedIsSaidToHaveChanged) {
  if (!RequireArrow()) return;
  Store(1, Parquet(2, 20'000));
  const TextFiles files = Inspect().value();
  Forget(files);
  Store(1, Parquet(2, 30'000));
  EXPECT_THAT(OpenParquetRows(*files_, files.files[0], {}).status().ToString(),
              HasSubstr("has changed since the job started"));
}

TEST_F(OpeningThreadsTest, WhatIsAnnouncedAgainStaysInTheCache) {
  constexpr size_t kPiece = 1 << 20;
  bucket_.Set("part", std::string(kPiece, 'a') + std::string(2 * ReadCache::kBytes, 'b'));
  const auto file = files_->Open("s3://b/part").value();
  std::string piece(kPiece, '\0');
  for (size_t offset = 0; offset < 2 * ReadCache::kBytes; offset += kPiece) {
    for (const size_t at : {size_t{0}, offset}) {
      files_->WillRead("s3://b/part", at, kPiece);
      ASSERT_EQ(file->ReadAt(at, piece).value(), kPiece);
      ASSERT_TRUE(piece == std::string(kPiece, at == 0 ? 'a' : 'b'));
    }
  }
  EXPECT_EQ(Take("read"), 32);
}

TEST(SideBySideThreadsTest, NestedWorkSharesItsThreadsAndTheEarliestFailureWins) {
  std::atomic<int> at_once = 0;
  Meeting later_failure(2);
  const absl::Status status = AskSideBySide(8, true, [&](size_t outer) {
    TESSERA_RETURN_IF_ERROR(AskSideBySide(30, true, [&](size_t /*inner*/) {
      EXPECT_LE(++at_once, ReadCache::kThreads + 1);
      std::this_thread::yield();
      --at_once;
      return absl::OkStatus();
    }));
    if (outer == 3 || outer == 4) later_failure.Attend();
    return outer < 3 ? absl::OkStatus() : BadData("%d", outer);
  });
  EXPECT_EQ(status.message(), "3");
}

}  // namespace
}  // namespace tessera::engine::test
