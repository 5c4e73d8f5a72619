// Moving data between ranks, and ending a job when one of them fails.
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <numeric>
#include <thread>

#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace tessera::engine::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(CommunicatorTest, AllReduceAddsInTheOrderOfTheRanks) {
  for (const int ranks : {2, 3, 5}) {
    Must(OnRanks(ranks, [&](const Rank& rank) {
      const auto term = [](int from, size_t i) {
        return from % 2 == 0 ? 1e7F / static_cast<float>(i + 1) : 0.3F * from;
      };
      // The scratch holds only the largest, so that the others must wait for room.
      std::vector<float> scratch(Communicator::ScratchFloats(1000, ranks));
      rank.peers.SetScratch(scratch);
      std::vector<std::vector<float>> arrays;
      for (const size_t size : {1000, 1, 0, 999, 4, 700}) {
        std::vector<float>& values = arrays.emplace_back(size);
        for (size_t i = 0; i < size; ++i) values[i] = term(rank.peers.rank(), i);
        rank.peers.AllReduce(values);
      }
      TESSERA_RETURN_IF_ERROR(rank.peers.Join());
      for (const std::vector<float>& values : arrays) {
        for (size_t i = 0; i < values.size(); ++i) {
          float sum = 0;
          for (int from = 0; from < ranks; ++from) sum += term(from, i);
          EXPECT_EQ(values[i], sum);
        }
      }
      return absl::OkStatus();
    }));
  }
}

TEST(CommunicatorTest, GathersInOrderWhateverTheSizes) {
  Must(OnRanks(3, [](const Rank& rank) {
    const std::string mine(rank.peers.rank() == 1 ? 0 : 2 + rank.peers.rank(),
                           static_cast<char>('a' + rank.peers.rank()));
    EXPECT_THAT(Value(rank.peers.AllGather(mine)), ElementsAre("aa", "", "cccc"));
    EXPECT_EQ(Value(rank.peers.Broadcast(mine)), "aa");
    std::string seen;
    Must(rank.peers.Funnel(mine, [&](std::string_view text) {
      (seen += text) += ',';
      return absl::OkStatus();
    }));
    EXPECT_EQ(seen, rank.is_first() ? "aa,,cccc," : "");
    return absl::OkStatus();
  }));
}

// Passes everything on, and keeps the size of the largest message.
class MeasuredLink final : public Link {
 public:
  explicit MeasuredLink(Link& link) : link_(link) {}
  int rank() const override { return link_.rank(); }
  int ranks() const override { return link_.ranks(); }
  void Send(int channel, Message message) override {
    largest = std::max(largest, message.bytes.size());
    link_.Send(channel, message);
  }
  void Receive(int channel, Message message) override { link_.Receive(channel, message); }
  absl::StatusOr<bool> Advance(int channel) override { return link_.Advance(channel); }
  void Abandon() override { link_.Abandon(); }
  void PostNote(const Note& note) override { link_.PostNote(note); }
  std::optional<Note> TakeNote() override { return link_.TakeNote(); }

  size_t largest = 0;

 private:
  Link& link_;
};

TEST(CommunicatorTest, NoMessageIsLongerThan64MiB) {
  const std::vector<std::unique_ptr<Link>> links = LinkThreads(2);
  MeasuredLink sender(*links[0]);
  const std::array<Link*, 2> all = {&sender, links[1].get()};
  Reporter silent;
  const auto send_and_check = [](const Rank& rank) {
    std::vector<uint32_t> values((16 << 20) + 5);
    if (rank.is_first()) std::iota(values.begin(), values.end(), 0);
    const std::vector<Message> message = {Message::Of(1 - rank.peers.rank(), std::span(values))};
    rank.is_first() ? rank.peers.Exchange(message, {}) : rank.peers.Exchange({}, message);
    TESSERA_RETURN_IF_ERROR(rank.peers.Join());
    EXPECT_EQ(std::accumulate(values.begin(), values.end(), uint64_t{0}),
              values.size() * (values.size() - 1) / 2);
    EXPECT_EQ(values.back(), values.size() - 1);
    return absl::OkStatus();
  };
  Must(RunRanks(all, 120, LocalFileSystem(), silent, send_and_check).status);
  EXPECT_EQ(sender.largest, 64U << 20);
}

TEST(FailureTest, OneRanksErrorIsEveryRanksAndNamesIt) {
  std::atomic<int> told = 0;
  std::array<absl::Status, 4> seen;
  std::latch started(4);  // A rank that hears of a failure while it greets never starts.
  const absl::Status status = OnRanks(4, [&](const Rank& rank) {
    started.arrive_and_wait();
    seen.at(rank.peers.rank()) =
        rank.peers.Agree(rank.peers.rank() == 2 ? BadData("a bad cell") : absl::OkStatus());
    told += static_cast<int>(rank.peers.watch().verdict()->is_ours_to_tell);
    return absl::OkStatus();
  });
  EXPECT_TRUE(absl::IsDataLoss(status));
  EXPECT_THAT(std::string(status.message()), testing::MatchesRegex("rank 2 on host .*: a bad cell"));
  EXPECT_THAT(seen, testing::Each(status));
  EXPECT_EQ(told, 1);
}

TEST(FailureTest, AnExceptionEndsEveryRank) {
  const absl::Status status = OnRanks(3, [](const Rank& rank) {
    if (rank.peers.rank() == 1) throw std::bad_alloc();
    return rank.peers.AllGather("x").status();
  });
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
}

// Rank 2 waits for rank 0, which waits for the one that hangs.
TEST(FailureTest, TheRankThatHangsIsNamedAndNotThoseThatWaitForIt) {
  class Releaser final : public Reporter {
   public:
    void GiveUp(const absl::Status& failure) override {
      EXPECT_THAT(failure.ToString(), HasSubstr("rank 1 on host"));
      has_given_up = true;
    }
    std::atomic<bool> has_given_up = false;
  } reporter;
  const absl::Status status = RunRanksAsThreads(3, 2, LocalFileSystem(), reporter, [&](const Rank& rank) {
    while (rank.peers.rank() == 1 && !reporter.has_given_up)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    char byte = 0;
    const Message room = Message::Of(rank.is_first() ? 1 : 0, std::span(&byte, 1));
    if (rank.peers.rank() != 1) rank.peers.Exchange({}, {&room, 1});
    return rank.peers.Join();
  });
  EXPECT_THAT(std::string(status.message()),
              testing::MatchesRegex("rank 1 on host [^ ]* has been silent.*machine.timeout.*"));
}

TEST(FailureTest, ARankThatWorksOnFilesMayTakeLongerThanTheTimeOut) {
  const auto work = [](const Rank& rank) {
    for (int i = 0; rank.is_first() && i < 300; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      Must(rank.file_system.Stat("/").status());
    }
    return absl::OkStatus();
  };
  EXPECT_EQ(OnRanks(2, work, 2), absl::OkStatus());
}

// As when NCCL's network is down and MPI's is not.
TEST(FailureTest, RanksThatAllWaitGiveUp) {
  const auto wait = [](const Rank& rank) { return rank.peers.watch().WaitUntil([] { return false; }); };
  EXPECT_THAT(OnRanks(2, wait, 2).ToString(), HasSubstr("and so has every other rank"));
}

}  // namespace
}  // namespace tessera::engine::test
