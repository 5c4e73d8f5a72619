#include "engine/comm/peer_watch.h"

#include <algorithm>
#include <thread>

#include "engine/base/reason.h"
#include "engine/base/status.h"
#include "engine/base/wire.h"

namespace tessera::engine {
namespace {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// How a rank ends that has nothing of its own to report.
absl::Status AnotherRankFailed() { return absl::AbortedError("another rank failed"); }

}  // namespace

PeerWatch::PeerWatch(Link& link, double timeout_seconds)
    : link_(link),
      timeout_(timeout_seconds),
      patience_(std::max(timeout_ / 3, timeout_ - 15s)),
      peers_(link.ranks()) {}

void PeerWatch::SetHosts(std::vector<std::string> hosts) {
  const std::lock_guard lock(mutex_);
  hosts_ = std::move(hosts);
}

std::string PeerWatch::Name(int rank) const {
  const std::lock_guard lock(mutex_);
  return absl::StrFormat("rank %d%s", rank, hosts_.empty() ? "" : " on host " + hosts_[rank]);
}

std::string PeerWatch::NameAll(const std::vector<int>& ranks) const {
  constexpr size_t kMost = 4;
  std::string text;
  for (size_t i = 0; i < std::min(ranks.size(), kMost); ++i) text += (i == 0 ? "" : ", ") + Name(ranks[i]);
  return ranks.size() > kMost ? absl::StrFormat("%s and %d more", text, ranks.size() - kMost) : text;
}

std::optional<PeerWatch::Verdict> PeerWatch::verdict() const {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

void PeerWatch::PostToAll(const std::string& text) {
  for (int peer = 0; peer < link_.ranks(); ++peer) {
    if (peer != link_.rank()) link_.PostNote({peer, text});
  }
}

void PeerWatch::Beat(Kind kind, Clock::time_point now) {
  constexpr int kBeatsInPatience = 8;
  std::atomic<Clock::time_point>& last = kind == Kind::kWorking ? last_working_beat_ : last_waiting_beat_;
  if (now - last.load() < patience_ / kBeatsInPatience || verdict()) return;
  last = now;
  PostToAll(WireWriter().Value(kind).bytes());
}

void PeerWatch::NoteWork() {
  if (link_.ranks() == 1) return;
  ++signs_of_life_;
  Beat(Kind::kWorking, Clock::now());
}

void PeerWatch::ReadNotes() {
  notes_read_ = Clock::now();
  while (const std::optional<Link::Note> note = link_.TakeNote()) {
    WireReader reader(note->text);
    const auto kind = reader.Value<Kind>();
    peers_[note->peer].heard = notes_read_;
    if (kind == Kind::kWorking) work_heard_ = notes_read_;
    if (kind == Kind::kFailed) peers_[note->peer].failure = reader.Status();
    if (kind == Kind::kVerdict) told_by_another_ = reader.Status();
    peer_has_failed_ |= kind == Kind::kFailed;
  }
}

absl::Status PeerWatch::CheckPeers(Clock::time_point now, Clock::time_point waiting_since) {
  ReadNotes();
  if (peer_has_failed_) return AnotherRankFailed();
  if (now - waiting_since < 1ms) return absl::OkStatus();
  Beat(Kind::kWaiting, now);

  std::vector<int> silent;
  for (int rank = 0; rank < link_.ranks(); ++rank) {
    Peer& peer = peers_[rank];
    peer.is_silent = rank != link_.rank() && now - std::max(peer.heard, waiting_since) > patience_;
    if (peer.is_silent) silent.push_back(rank);
  }
  if (!silent.empty()) {
    return absl::DeadlineExceededError(
        absl::StrFormat("%s %s been silent for %.3g s: dead, stopped, stuck or cut off from %s. If one step "
                        "or one write can take that long, raise `machine.timeout` above %g",
                        NameAll(silent), silent.size() == 1 ? "has" : "have", patience_.count(),
                        Name(link_.rank()), timeout_.count()));
  }
  // Later than a rank's last beat can turn into silence, so that a silent rank gets named.
  const Seconds stalemate = patience_ + (timeout_ - patience_) / 4;
  const Clock::time_point last_work = std::max(work_heard_, waiting_since);
  const bool all_wait = std::all_of(peers_.begin(), peers_.end(), [&](const Peer& peer) {
    return &peer == &peers_[link_.rank()] || now - peer.heard < patience_ / 2;
  });
  if (!all_wait || now - last_work <= stalemate) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrFormat("%s has waited for %.3g s, and so has every other rank: a GPU hangs, or the network "
                      "that carries their data is down. On GPUs, NCCL_DEBUG=WARN says more. If one step can "
                      "take that long, raise `machine.timeout` above %g",
                      Name(link_.rank()), stalemate.count(), timeout_.count()));
}

absl::Status PeerWatch::WaitUntil(Poll done) {
  if (const std::optional<Verdict> ended = verdict()) return ended->status;
  Clock::time_point start = Clock::now();
  for (Clock::time_point now = start, before = start;; before = now, now = Clock::now()) {
    ++signs_of_life_;
    const absl::StatusOr<bool> is_done = done();
    if (!is_done.ok()) return Conclude(is_done.status());
    if (now - before > patience_ / 2) start = now;  // It was this process that was stopped.
    if (now - notes_read_ > 2ms) {
      if (const absl::Status status = CheckPeers(now, start); !status.ok()) return Conclude(status);
    }
    if (*is_done) break;
    // A short wait must not add latency, and a long one must not take a core.
    if (now - start < 1ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::clamp<Clock::duration>((now - start) / 128, 20us, 1ms));
    }
  }
  NoteWork();
  return absl::OkStatus();
}

// The lowest rank's own failure, and which rank that is unless all say the same.
absl::Status PeerWatch::ChooseFailure() const {
  const auto cause = std::find_if(peers_.begin(), peers_.end(), [](const Peer& peer) {
    return peer.failure && !absl::IsAborted(*peer.failure);
  });
  if (cause == peers_.end()) return RunFailure("another rank failed, and its reason was lost");
  const absl::Status& failure = *cause->failure;
  const bool is_shared =
      std::all_of(peers_.begin(), peers_.end(), [&](const Peer& peer) { return peer.failure == failure; });
  if (is_shared || absl::IsDeadlineExceeded(failure) || absl::IsCancelled(failure)) return failure;

  std::string text =
      absl::StrFormat("%s: %s", Name(static_cast<int>(cause - peers_.begin())), failure.message());
  std::vector<int> unheard;
  for (int rank = 0; rank < link_.ranks(); ++rank) {
    if (!peers_[rank].failure) unheard.push_back(rank);
  }
  if (absl::IsUnavailable(failure) && !unheard.empty()) text += ". No answer from " + NameAll(unheard);
  return WithMessage(failure, text);
}

absl::Status PeerWatch::Conclude(const absl::Status& failure) {
  if (const std::optional<Verdict> ended = verdict()) return ended->status;
  link_.Abandon();
  peers_[link_.rank()].failure = failure;
  PostToAll(WireWriter().Value(Kind::kFailed).Status(failure).bytes());

  const auto has_answered = [](const Peer& peer) { return peer.failure || peer.is_silent; };
  const auto deadline = Clock::now() + std::min<Seconds>(2s, (timeout_ - patience_) / 4);
  while (link_.ranks() > 1) {
    std::this_thread::sleep_for(1ms);
    ++signs_of_life_;
    ReadNotes();
    if (told_by_another_ || Clock::now() > deadline) break;
    if (std::all_of(peers_.begin(), peers_.end(), has_answered)) break;
  }

  const bool is_lowest = std::none_of(peers_.begin(), peers_.begin() + link_.rank(),
                                      [](const Peer& peer) { return peer.failure.has_value(); });
  const Verdict verdict{told_by_another_.value_or(ChooseFailure()), is_lowest && !told_by_another_};
  // A lower rank that was too busy to answer must not tell it again.
  if (verdict.is_ours_to_tell) PostToAll(WireWriter().Value(Kind::kVerdict).Status(verdict.status).bytes());
  const std::lock_guard lock(mutex_);
  verdict_ = verdict;
  return verdict.status;
}

}  // namespace tessera::engine
