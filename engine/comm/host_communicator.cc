#include "engine/comm/host_communicator.h"

#include <algorithm>
#include <cstring>

#include "engine/base/reason.h"
#include "engine/base/wire.h"
#include "kernels/formulas/host_device.h"

namespace tessera::engine {
namespace {

constexpr int kExchangeChannel = 0;

}  // namespace

void HostCommunicator::Post(int channel, std::span<const Message> sends, std::span<const Message> receives) {
  if (ranks() == 1 || !failure_.ok() || watch_.verdict()) return;
  for (const Message& message : receives) {
    if (message.peer == rank()) continue;
    ForEachPiece(message.bytes, [&](auto piece) { link_.Receive(channel, {message.peer, piece}); });
  }
  for (const Message& message : sends) {
    if (message.peer == rank()) continue;
    ForEachPiece(message.bytes, [&](auto piece) { link_.Send(channel, {message.peer, piece}); });
  }
}

void HostCommunicator::Exchange(std::span<const Message> sends, std::span<const Message> receives) {
  Post(kExchangeChannel, sends, receives);
  const auto is_own = [this](const Message& message) {
    return message.peer == rank() && !message.bytes.empty();
  };
  auto receive = receives.begin();
  for (const Message& message : sends) {
    if (!is_own(message)) continue;
    receive = std::find_if(receive, receives.end(), is_own);
    std::memcpy((receive++)->bytes.data(), message.bytes.data(), message.bytes.size());
  }
}

std::span<float> HostCommunicator::PartOf(const Reduction& reduction, int peer) const {
  const size_t longest = reduction.terms.size() / ranks();
  const size_t first = std::min(reduction.values.size(), peer * longest);
  return reduction.values.subspan(first, std::min(longest, reduction.values.size() - first));
}

std::span<float> HostCommunicator::TermsOf(const Reduction& reduction, int peer) const {
  return reduction.terms.subspan(reduction.terms.size() / ranks() * peer, PartOf(reduction, rank()).size());
}

void HostCommunicator::AllReduce(std::span<float> values) {
  if (ranks() == 1) return;
  ForEachPiece(values, [this](std::span<float> piece) { StartReduction(piece); });
  // Nothing else moves earlier reductions on while the step computes.
  if (failure_.ok() && !watch_.verdict()) failure_ = Advance().status();
}

void HostCommunicator::StartReduction(std::span<float> values) {
  constexpr size_t kMostUnderWay = 256;  // MPI promises only 32,767 tags.
  const size_t terms = RoundUp<size_t>(values.size(), ranks());
  if (scratch_used_ + terms > scratch_.size() || reductions_.size() == kMostUnderWay) Join().IgnoreError();
  if (terms > scratch_.size()) failure_.Update(RunFailure("no memory was planned to sum %d values", terms));
  if (!failure_.ok()) return;
  const Reduction& reduction = reductions_.emplace_back(values, scratch_.subspan(scratch_used_, terms));
  scratch_used_ += terms;
  Post(static_cast<int>(reductions_.size()), WithEach([&](int peer) { return PartOf(reduction, peer); }),
       WithEach([&](int peer) { return TermsOf(reduction, peer); }));
}

void HostCommunicator::SumAndHandRound(int channel, const Reduction& reduction) {
  const std::span<float> sums = PartOf(reduction, rank());
  std::copy(sums.begin(), sums.end(), TermsOf(reduction, rank()).begin());
  std::copy_n(TermsOf(reduction, 0).begin(), sums.size(), sums.begin());
  for (int peer = 1; peer < ranks(); ++peer) {
    const float* terms = TermsOf(reduction, peer).data();
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
  }
  Post(channel, ToAll(sums), WithEach([&](int peer) { return PartOf(reduction, peer); }));
}

absl::StatusOr<bool> HostCommunicator::Advance() {
  TESSERA_ASSIGN_OR_RETURN(bool all_done, link_.Advance(kExchangeChannel));
  for (int channel = 1; channel <= std::ssize(reductions_); ++channel) {
    Reduction& reduction = reductions_[channel - 1];
    if (reduction.phase == Reduction::Phase::kDone) continue;
    TESSERA_ASSIGN_OR_RETURN(const bool has_arrived, link_.Advance(channel));
    if (has_arrived && reduction.phase == Reduction::Phase::kCollecting) {
      SumAndHandRound(channel, reduction);
      reduction.phase = Reduction::Phase::kHandingRound;
    } else if (has_arrived) {
      reduction.phase = Reduction::Phase::kDone;
    }
    all_done &= reduction.phase == Reduction::Phase::kDone;
  }
  return all_done;
}

absl::Status HostCommunicator::Join() {
  if (ranks() == 1) return absl::OkStatus();
  failure_ = failure_.ok() ? watch_.WaitUntil([this] { return Advance(); }) : watch_.Conclude(failure_);
  reductions_.clear();
  scratch_used_ = 0;
  return failure_;
}

absl::StatusOr<std::vector<std::string>> HostCommunicator::AllGather(std::string mine) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, AllGatherValues<uint64_t>(mine.size()));
  std::vector<std::string> all(ranks());
  for (int peer = 0; peer < ranks(); ++peer) all[peer].resize(sizes[peer]);
  Exchange(ToAll(std::span(mine)), WithEach([&](int peer) { return std::span(all[peer]); }));
  TESSERA_RETURN_IF_ERROR(Join());
  return all;
}

absl::StatusOr<std::string> HostCommunicator::Broadcast(const std::string& text) {
  TESSERA_ASSIGN_OR_RETURN(std::vector<std::string> all, AllGather(rank() == 0 ? text : ""));
  return std::move(all[0]);
}

absl::Status HostCommunicator::Funnel(std::string mine,
                                      absl::FunctionRef<absl::Status(std::string_view)> use) {
  TESSERA_ASSIGN_OR_RETURN(const std::vector<uint64_t> sizes, AllGatherValues<uint64_t>(mine.size()));
  if (rank() != 0) {
    const Message message = Message::Of(0, std::span(mine));
    Exchange({&message, 1}, {});
    return Join();
  }
  TESSERA_RETURN_IF_ERROR(use(mine));
  for (int peer = 1; peer < ranks(); ++peer) {
    mine.resize(sizes[peer]);
    const Message receive = Message::Of(peer, std::span(mine));
    Exchange({}, {&receive, 1});
    TESSERA_RETURN_IF_ERROR(Join());
    TESSERA_RETURN_IF_ERROR(use(mine));
  }
  return absl::OkStatus();
}

absl::Status HostCommunicator::FirstFailure(const absl::Status& mine) {
  if (ranks() == 1) return mine;
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> all, AllGather(WireWriter().Status(mine).bytes()));
  for (int peer = 0; peer < ranks(); ++peer) {
    absl::Status failure = WireReader(all[peer]).Status();
    if (failure.ok()) continue;
    if (std::count(all.begin(), all.end(), all[peer]) == ranks()) return failure;
    return WithMessage(failure, absl::StrFormat("%s: %s", watch_.Name(peer), failure.message()));
  }
  return absl::OkStatus();
}

absl::Status HostCommunicator::Agree(const absl::Status& mine) {
  if (mine.ok()) return AllGatherValues('\0').status();
  return failure_ = watch_.Conclude(mine);
}

}  // namespace tessera::engine
