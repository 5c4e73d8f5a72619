#include "engine/io/store_file_system.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "engine/base/random.h"
#include "engine/io/scratch_file.h"
#include "tests/stores/memory_bucket.h"
#include "tests/support/files.h"

namespace tessera::engine::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::Not;

std::string Message(const absl::Status& status) { return std::string(status.message()); }

std::string RandomBytes(size_t size) {
  Random random(size);
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += 7) bytes[i] = static_cast<char>(random.Below(256));
  return bytes;
}

TEST(StoreTest, PathsStayLocalAndWrongUrlsAreExplained) {
  const Scratch scratch;
  MemoryBucket bucket;
  const auto files = bucket.Connect();
  EXPECT_EQ(ReadWholeFile(*files, scratch.Write("a", "local")).value(), "local");
  EXPECT_EQ(StoreFootprint(*files, scratch.Path("job"), 1, 1), 0);
  EXPECT_GT(StoreFootprint(*files, "s3://b/job", 2, 1), StoreFootprint(*files, "s3://b/job", 1, 1));

  EXPECT_THAT(Message(files->Stat("https://b/x").status()), HasSubstr("s3://, gs:// or hdfs://"));
  EXPECT_THAT(Message(files->Stat("s3:///x").status()), HasSubstr("names no bucket"));
  EXPECT_THAT(Message(files->Stat("s3://id:hush@b/x").status()),
              AllOf(HasSubstr("environment variables"), Not(HasSubstr("hush"))));
  EXPECT_THAT(Message(ScratchFile::CheckDirectory("s3://b/spill")), HasSubstr("local disk"));
  EXPECT_FALSE(IsUrl(ScratchFile::DirectoryFor("s3://b/job")));

  bucket.Set("d/x", "1");
  EXPECT_EQ(files->Stat("s3a://b//d/x")->identity, files->Stat("s3://b/d/x")->identity);
}

TEST(StoreTest, PatternsMatchWhatTheyMatchOnADisk) {
  const Scratch scratch;
  MemoryBucket bucket;
  for (const std::string name : {"t/day=1/a.csv", "t/day=1/b.tsv", "t/day=10/a.csv", "t/day=2/.a.csv.crc",
                                 "t/day=2/c.csv", "t/_SUCCESS", "t/top.csv", "u/a.csv"}) {
    ASSERT_TRUE(LocalFileSystem().CreateDirectories(scratch.Path(name.substr(0, name.rfind('/')))).ok());
    scratch.Write(name, "x");
    bucket.Set(name, "x");
  }
  bucket.Set("t/day=1_$folder$", "");
  const auto files = bucket.Connect();
  const auto expand = [&](const std::string& root, const std::string& pattern) {
    std::vector<std::string> paths =
        ExpandPaths(*files, std::vector{root + pattern}).value_or(std::vector<std::string>());
    for (std::string& path : paths) path.erase(0, root.size());
    return paths;
  };
  for (const char* pattern :
       {"t", "t/", "t/*/*.csv", "t/day=?", "t/day=[2-9]/*", "*/a.csv", "t/*/a.csv", "{t,u}/*.csv",
        "t/day={1,{2,3}}/*.{csv,tsv}", "t/*.none", "t/top.csv/*", "none/*"}) {
    EXPECT_EQ(expand("s3://b/", pattern), expand(scratch.Path(""), pattern)) << pattern;
  }
  EXPECT_THAT(expand("s3://b/", "t/day=?/*.csv"), ElementsAre("t/day=1/a.csv", "t/day=2/c.csv"));
}

TEST(StoreTest, AFileAppearsWholeAtItsCommitOrNotAtAll) {
  MemoryBucket bucket;
  const auto files = bucket.Connect();
  for (const size_t size : {0, 10, 3 << 20}) {
    const std::string bytes = RandomBytes(size);
    bucket.Set("f", "old");
    EXPECT_TRUE(files->Create("s3://b/f").value()->Append(bytes).ok());
    const auto file = files->Create("s3://b/f").value();
    for (size_t done = 0; done < size; done += 100'000)
      ASSERT_TRUE(file->Append(bytes.substr(done, 100'000)).ok());
    EXPECT_EQ(ReadWholeFile(*files, "s3://b/f").value(), "old");
    ASSERT_TRUE(file->Commit().ok());
    EXPECT_TRUE(ReadWholeFile(*files, "s3://b/f").value() == bytes);

    EXPECT_TRUE(files->Extend("s3://b/f").value()->Append("more").ok());
    EXPECT_THAT(bucket.objects(), ElementsAre(Key("f")));
    EXPECT_TRUE(bucket.objects().at("f") == bytes + "more");
  }
}

TEST(StoreTest, SmallReadsInOrderTakeFewRequests) {
  MemoryBucket bucket;
  const std::string bytes = RandomBytes(24 << 20);
  bucket.Set("f", bytes);
  const auto files = bucket.Connect();
  const auto file = files->Open("s3://b/f").value();
  std::string piece(16 << 10, '\0');
  for (const size_t streams : {1, 48}) {
    const uint64_t before = bucket.bytes_read();
    ASSERT_TRUE(files->Stat("s3://b/f").ok());
    for (size_t offset = 0; offset < bytes.size() / streams; offset += piece.size()) {
      for (size_t at = offset; at < bytes.size(); at += bytes.size() / streams) {
        ASSERT_EQ(file->ReadAt(at, piece).value(), piece.size());
        ASSERT_EQ(bytes.compare(at, piece.size(), piece), 0);
      }
    }
    EXPECT_LT(bucket.reads(), streams == 1 ? 20 : 300);
    EXPECT_LT(bucket.bytes_read() - before, 3 * bytes.size());
  }
}

TEST(StoreTest, AnnouncedBlocksAreFetchedOnceAndOpeningCostsNothing) {
  MemoryBucket bucket;
  bucket.Set("f", RandomBytes(4 << 20));
  std::atomic<int> looks = 0;
  const auto files = bucket.Connect(60, [&](const std::string& request, const std::string& /*key*/) {
    looks += static_cast<int>(request == "stat");
    return absl::OkStatus();
  });
  ASSERT_TRUE(files->Stat("s3://b/f").ok());
  std::string block(70'000, '\0');
  for (int i = 0; i < 20; ++i) files->WillRead("s3://b/f", i * 200'000, block.size());
  while (bucket.reads() < 20) std::this_thread::yield();
  for (int i = 0; i < 20; ++i)
    EXPECT_EQ(files->Open("s3://b/f").value()->ReadAt(i * 200'000, block).value(), block.size());
  EXPECT_EQ(bucket.reads(), 20);
  EXPECT_EQ(looks, 1);
}

TEST(StoreTest, RandomReadsFromManyThreadsGetTheRightBytesDespiteFaults) {
  MemoryBucket bucket;
  const std::vector<std::string> contents = {RandomBytes(9 << 20), RandomBytes(12'345'678),
                                             RandomBytes(1000)};
  for (size_t i = 0; i < contents.size(); ++i) bucket.Set(std::to_string(i), contents[i]);
  std::atomic<int> requests = 0;
  const auto files = bucket.Connect(60, [&](const std::string& /*request*/, const std::string& /*key*/) {
    return ++requests % 50 == 0 ? absl::UnavailableError("busy") : absl::OkStatus();
  });
  std::vector<std::jthread> threads(4);
  for (uint64_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      Random random(seed);
      for (int trial = 0; trial < 60; ++trial) {
        const size_t index = random.Below(contents.size());
        const std::string url = "gs://b/" + std::to_string(index);
        const std::string_view expected = contents[index];
        const auto file = files->Open(url).value();
        files->WillRead(url, random.Below(expected.size()), random.Below(1 << 20));
        for (uint64_t offset = random.Below(expected.size()), left = 4; left > 0 && offset <= expected.size();
             --left) {
          std::string piece(random.Below(uint64_t{2} << random.Below(22)), '\0');
          const std::string_view want = expected.substr(offset, piece.size());
          piece.resize(file->ReadAt(offset, piece).value());
          ASSERT_TRUE(piece == want);
          offset += piece.size();
        }
      }
    });
  }
}

TEST(StoreTest, AnObjectThatShrinksOrGoesIsNotTakenForAShorterOne) {
  MemoryBucket bucket;
  const auto files = bucket.Connect();
  bucket.Set("f", RandomBytes(1 << 20));
  const auto file = files->Open("s3://b/f").value();
  std::string piece(1000, '\0');
  bucket.Set("f", RandomBytes(590'500));
  EXPECT_THAT(Message(file->ReadAt(590'000, piece).status()), HasSubstr("it has been replaced"));
  bucket.Set("f", "short");
  EXPECT_THAT(Message(file->ReadAt(500'000, piece).status()), HasSubstr("s3://b/f: it has been replaced"));
  EXPECT_EQ(ReadWholeFile(*files, "s3://b/f").value(), "short");
  ASSERT_TRUE(files->Remove("s3://b/f").ok());
  EXPECT_THAT(Message(file->ReadAt(0, piece).status()), HasSubstr("s3://b/f: it has been removed"));
}

TEST(StoreTest, AFaultIsWaitedOutWithSignsOfLife) {
  MemoryBucket bucket;
  std::unique_ptr<FileSystem> files;
  int faults = 0;
  files = bucket.Connect(4, [&](const std::string& request, const std::string& key) {
    if (request != "put" || key != "f" || files->UseOfStores().is_waiting) return absl::OkStatus();
    ++faults;
    return absl::UnavailableError("busy");
  });
  EXPECT_TRUE(WriteWholeFile(*files, "s3://b/f", "new").ok());
  EXPECT_EQ(bucket.objects().at("f"), "new");
  EXPECT_LT(faults, 8);
  EXPECT_FALSE(files->UseOfStores().is_waiting);
}

TEST(StoreTest, AnOutageIsWaitedForOnlyOnce) {
  MemoryBucket bucket;
  int faults = 0;
  const auto files = bucket.Connect(0.3, [&](const std::string& /*request*/, const std::string& key) {
    faults += static_cast<int>(key != "up");
    return key == "up" ? absl::OkStatus() : absl::UnavailableError("no route");
  });
  ASSERT_TRUE(files->Stat("s3://b/up").ok());
  EXPECT_THAT(Message(files->List("s3://b/d").status()),
              AllOf(HasSubstr("cannot list s3://b/d: no route"), HasSubstr("`machine.timeout`")));
  faults = 0;
  EXPECT_FALSE(files->Stat("s3://b/x").ok());
  EXPECT_EQ(faults, 1);
  EXPECT_THAT(Message(files->Stat("s3://other/x").status()), HasSubstr("never answered"));
}

TEST(StoreTest, EachPermissionThatAJobLacksIsFoundByItsLock) {
  for (const auto& [denied, operation] : std::map<std::string, std::string>{
           {"put", "write"}, {"list", "list"}, {"read", "read"}, {"remove", "remove"}}) {
    MemoryBucket bucket;
    const auto files =
        bucket.Connect(60, [name = denied](const std::string& request, const std::string& /*key*/) {
          return request == name ? absl::PermissionDeniedError("403") : absl::OkStatus();
        });
    EXPECT_THAT(Message(files->Lock("s3://b/job/job.lock").status()),
                AllOf(HasSubstr("cannot " + operation + " s3://b/job"), HasSubstr("permission denied")));
    EXPECT_EQ(files->Create("s3://b/out/predictions.csv").ok(), denied != "put");
  }
}

}  // namespace
}  // namespace tessera::engine::test
