#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/status.h"
#include "engine/comm/peer_watch.h"

namespace tessera::engine {

// Moves host memory between ranks, over threads or MPI. It carries a CPU's step, and on every device the rows
// of a batch, the counts of its keys and all that the ranks must agree on. Sums are added in the order of the
// ranks.
class HostCommunicator final : public Communicator {
 public:
  // `link` must outlive it.
  HostCommunicator(Link& link, double timeout_seconds) : link_(link), watch_(link, timeout_seconds) {}

  int rank() const { return link_.rank(); }
  int ranks() const { return link_.ranks(); }
  PeerWatch& watch() { return watch_; }

  void Exchange(std::span<const Message> sends, std::span<const Message> receives) override;
  void AllReduce(std::span<float> values) override;
  absl::Status Join() override;
  void SetScratch(std::span<float> scratch) override { scratch_ = scratch; }

  // Every rank calls it. After Join, `all` has each one's `mine`.
  template <typename T>
  void StartAllGather(T& mine, std::vector<T>& all) {
    static_assert(std::is_trivially_copyable_v<T>);
    all.resize(ranks());
    Exchange(ToAll(std::span(&mine, 1)), WithEach([&](int peer) { return std::span(&all[peer], 1); }));
  }

  // ---- For small things. Every rank calls them, and they return once done ----

  // Each rank's `mine`.
  template <typename T>
  absl::StatusOr<std::vector<T>> AllGatherValues(T mine) {
    std::vector<T> all;
    StartAllGather(mine, all);
    TESSERA_RETURN_IF_ERROR(Join());
    return all;
  }
  absl::StatusOr<std::vector<std::string>> AllGather(std::string mine);
  // The first rank's `text`.
  absl::StatusOr<std::string> Broadcast(const std::string& text);
  // On the first rank, passes each rank's `mine` to `use`, in order. It holds one at a time.
  absl::Status Funnel(std::string mine, absl::FunctionRef<absl::Status(std::string_view)> use);
  // The lowest rank's failure, on every rank. Unlike Agree, it lets them go on.
  absl::Status FirstFailure(const absl::Status& mine);
  // OK if `mine` is on every rank. Otherwise the job has failed, and this is the verdict.
  absl::Status Agree(const absl::Status& mine);
  template <typename T>
  absl::StatusOr<T> Agree(absl::StatusOr<T> mine) {
    TESSERA_RETURN_IF_ERROR(Agree(mine.status()));
    return mine;
  }

 private:
  // Each rank sums its own part of the values, and hands the sums round.
  struct Reduction {
    enum class Phase : uint8_t { kCollecting, kHandingRound, kDone };

    std::span<float> values;
    std::span<float> terms;  // [ranks, the longest part]
    Phase phase = Phase::kCollecting;
  };

  // A message for each rank, of the span that `part_of` gives for it.
  std::vector<Message> WithEach(const auto& part_of) const {
    std::vector<Message> messages(ranks());
    for (int peer = 0; peer < ranks(); ++peer) messages[peer] = Message::Of(peer, part_of(peer));
    return messages;
  }
  template <typename T>
  std::vector<Message> ToAll(std::span<T> values) const {
    return WithEach([&](int /*peer*/) { return values; });
  }

  std::span<float> PartOf(const Reduction& reduction, int peer) const;
  std::span<float> TermsOf(const Reduction& reduction, int peer) const;
  void Post(int channel, std::span<const Message> sends, std::span<const Message> receives);
  void StartReduction(std::span<float> values);
  void SumAndHandRound(int channel, const Reduction& reduction);
  absl::StatusOr<bool> Advance();

  Link& link_;
  PeerWatch watch_;
  absl::Status failure_;
  std::span<float> scratch_;
  size_t scratch_used_ = 0;
  std::vector<Reduction> reductions_;  // Under way. Number i has channel i + 1.
};

}  // namespace tessera::engine
