#include "engine/comm/run_ranks.h"

#include <unistd.h>

#include <array>
#include <deque>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/base/watchdog.h"

namespace tessera::engine {
namespace {

// For every rank but the first.
class QuietReporter final : public Reporter {
 public:
  explicit QuietReporter(Reporter& reporter) : reporter_(reporter) {}
  bool StopRequested() override { return reporter_.StopRequested(); }

 private:
  Reporter& reporter_;
};

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

// The first thing that ranks say to each other, in a form that no release may change.
absl::Status Greet(HostCommunicator& peers) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> hosts, peers.AllGather(HostName()));
  peers.watch().SetHosts(std::move(hosts));
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> versions, peers.AllGather(TESSERA_VERSION));
  for (int rank = 1; rank < peers.ranks(); ++rank) {
    if (versions[rank] == versions[0]) continue;
    return BadJob("%s runs Tessera %s, but %s runs %s; install one version everywhere",
                  peers.watch().Name(rank), versions[rank], peers.watch().Name(0), versions[0]);
  }
  return absl::OkStatus();
}

absl::Status NoThread() {
  return DoesNotFit(
      "the system refused another thread; lower `machine.threads` or `machine.ranks`, or raise `ulimit -v` "
      "and `ulimit -u`");
}

class LocalRank {
 public:
  LocalRank(Link& link, double timeout_seconds, FileSystem& file_system, Reporter& reporter, int neighbours)
      : peers_(link, timeout_seconds),
        file_system_(file_system, [this] { peers_.watch().NoteWork(); }),
        quiet_(reporter),
        rank_{peers_, file_system_, link.rank() == 0 ? reporter : quiet_, neighbours} {}

  void Run(absl::FunctionRef<absl::Status(const Rank&)> body) {
    peers_.Agree(Attempt(body)).IgnoreError();  // The watch keeps it.
    has_ended_ = true;
  }

  PeerWatch& watch() { return peers_.watch(); }
  int number() const { return peers_.rank(); }

  // Once a tick, on the watchdog's thread.
  double SecondsWithoutLife() {
    const uint64_t signs = watch().signs_of_life();
    still_ticks_ = has_ended_ || signs != std::exchange(signs_seen_, signs) ? 0 : still_ticks_ + 1;
    return still_ticks_ * Watchdog::kSecondsPerTick;
  }

 private:
  absl::Status Attempt(absl::FunctionRef<absl::Status(const Rank&)> body) try {
    TESSERA_RETURN_IF_ERROR(Greet(peers_));
    return body(rank_);
  } catch (const std::system_error& error) {
    return error.code() == std::errc::resource_unavailable_try_again ? NoThread() : FailureOf(error);
  } catch (const std::exception& error) {
    return FailureOf(error);
  }

  HostCommunicator peers_;
  MeteredFileSystem file_system_;
  QuietReporter quiet_;
  Rank rank_;
  std::atomic<bool> has_ended_ = false;
  uint64_t signs_seen_ = 0;
  int still_ticks_ = 0;
};

// The verdict that is this process's to tell, or else any.
std::optional<PeerWatch::Verdict> VerdictOf(std::deque<LocalRank>& ranks) {
  std::optional<PeerWatch::Verdict> found;
  for (LocalRank& rank : ranks) {
    const std::optional<PeerWatch::Verdict> verdict = rank.watch().verdict();
    if (verdict && (!found || (verdict->is_ours_to_tell && !found->is_ours_to_tell))) found = verdict;
  }
  return found;
}

// A call into a driver or a file system may never return, and a thread cannot be ended from outside.
void GiveUpOnHungRanks(std::deque<LocalRank>& ranks, double timeout_seconds, Reporter& reporter) {
  const std::optional<PeerWatch::Verdict> verdict = VerdictOf(ranks);
  constexpr double kSecondsToCleanUp = 2;
  const bool must_tell = verdict && verdict->is_ours_to_tell;
  for (LocalRank& rank : ranks) {
    const double seconds = rank.SecondsWithoutLife();
    if (must_tell && seconds >= std::min(timeout_seconds, kSecondsToCleanUp))
      reporter.GiveUp(verdict->status);
    // The others should have named this rank by now, unless they hang as well.
    if (verdict || seconds < timeout_seconds) continue;
    reporter.GiveUp(
        RunFailure("%s has got nothing done for %g s. If one step or one write can take that long, raise "
                   "`machine.timeout`",
                   rank.watch().Name(rank.number()), timeout_seconds));
  }
}

}  // namespace

PeerWatch::Verdict RunRanks(std::span<Link* const> links, double timeout_seconds, FileSystem& file_system,
                            Reporter& reporter, absl::FunctionRef<absl::Status(const Rank&)> body) {
  std::deque<LocalRank> ranks;
  for (Link* link : links) {
    ranks.emplace_back(*link, timeout_seconds, file_system, reporter, static_cast<int>(links.size()));
  }
  std::optional<Watchdog> watchdog;
  if (links[0]->ranks() > 1) {
    watchdog.emplace([&] {
      if (file_system.UseOfStores().is_waiting) {
        for (LocalRank& rank : ranks) rank.watch().NoteWork();
      }
      GiveUpOnHungRanks(ranks, timeout_seconds, reporter);
    });
  }
  {
    std::vector<std::jthread> threads;
    try {
      for (size_t i = 1; i < ranks.size(); ++i) threads.emplace_back([&, i] { ranks[i].Run(body); });
      ranks[0].Run(body);
    } catch (const std::system_error&) {
      ranks[0].watch().Conclude(NoThread()).IgnoreError();
    }
  }
  return VerdictOf(ranks).value_or(PeerWatch::Verdict{});
}

absl::Status RunRanksAsThreads(int ranks, double timeout_seconds, FileSystem& file_system, Reporter& reporter,
                               absl::FunctionRef<absl::Status(const Rank&)> body) {
  const std::vector<std::unique_ptr<Link>> owned = LinkThreads(ranks);
  std::vector<Link*> links(ranks);
  for (int rank = 0; rank < ranks; ++rank) links[rank] = owned[rank].get();
  return RunRanks(links, timeout_seconds, file_system, reporter, body).status;
}

}  // namespace tessera::engine
