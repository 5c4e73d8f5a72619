// Ranks that are threads of one process. A receiver copies straight from the sender's memory.
#include <atomic>
#include <cstring>
#include <deque>
#include <list>
#include <mutex>

#include "engine/base/status.h"
#include "engine/comm/link.h"

namespace tessera::engine {
namespace {

struct Offer {
  int channel;
  Message message;  // Its peer is the sender.
  std::atomic<int>* unsent;
};

struct Inbox {
  std::mutex copying;  // Held while a sender's memory is read. Taken before `mutex`.
  std::mutex mutex;
  std::list<Offer> offers;
  std::deque<Link::Note> notes;
};

class ThreadLink final : public Link {
 public:
  ThreadLink(int rank, std::shared_ptr<std::deque<Inbox>> inboxes)
      : rank_(rank), inboxes_(std::move(inboxes)) {}
  ~ThreadLink() override { Abandon(); }

  int rank() const override { return rank_; }
  int ranks() const override { return static_cast<int>(inboxes_->size()); }

  void Send(int channel, Message message) override {
    std::atomic<int>& unsent = ChannelAt(channel).unsent;
    ++unsent;
    Inbox& inbox = (*inboxes_)[message.peer];
    const std::lock_guard lock(inbox.mutex);
    inbox.offers.push_back({channel, {rank_, message.bytes}, &unsent});
  }
  void Receive(int channel, Message message) override { ChannelAt(channel).receives.push_back(message); }

  absl::StatusOr<bool> Advance(int number) override {
    const Channel& channel = ChannelAt(number);
    Inbox& inbox = (*inboxes_)[rank_];
    while (!channel.receives.empty()) {
      const std::lock_guard copying(inbox.copying);
      const std::optional<std::pair<Offer, Message>> match = TakeMatch(number, inbox);
      if (!match) return false;
      const auto& [offer, receive] = *match;
      if (offer.message.bytes.size() != receive.bytes.size()) {
        return RunFailure("rank %d sent %d bytes where %d were expected", receive.peer,
                          offer.message.bytes.size(), receive.bytes.size());
      }
      std::memcpy(receive.bytes.data(), offer.message.bytes.data(), receive.bytes.size());
      --*offer.unsent;
    }
    return channel.unsent == 0;
  }

  void Abandon() override {
    for (Channel& channel : channels_) channel.receives.clear();
    for (Inbox& inbox : *inboxes_) {
      const std::lock_guard copying(inbox.copying);
      const std::lock_guard lock(inbox.mutex);
      inbox.offers.remove_if([this](const Offer& offer) { return offer.message.peer == rank_; });
    }
  }

  void PostNote(const Note& note) override {
    Inbox& inbox = (*inboxes_)[note.peer];
    const std::lock_guard lock(inbox.mutex);
    inbox.notes.push_back({rank_, note.text});
  }
  std::optional<Note> TakeNote() override {
    Inbox& inbox = (*inboxes_)[rank_];
    const std::lock_guard lock(inbox.mutex);
    if (inbox.notes.empty()) return std::nullopt;
    Note note = std::move(inbox.notes.front());
    inbox.notes.pop_front();
    return note;
  }

 private:
  struct Channel {
    std::vector<Message> receives;
    std::atomic<int> unsent = 0;
  };

  Channel& ChannelAt(int number) {
    while (std::ssize(channels_) <= number) channels_.emplace_back();
    return channels_[number];
  }

  // The oldest offer on the channel that has a receive, and the oldest receive for its sender.
  std::optional<std::pair<Offer, Message>> TakeMatch(int channel, Inbox& inbox) {
    std::vector<Message>& receives = channels_[channel].receives;
    const std::lock_guard lock(inbox.mutex);
    for (auto offer = inbox.offers.begin(); offer != inbox.offers.end(); ++offer) {
      if (offer->channel != channel) continue;
      const auto receive = std::find_if(receives.begin(), receives.end(), [&](const Message& each) {
        return each.peer == offer->message.peer;
      });
      if (receive == receives.end()) continue;
      const std::pair match(*offer, *receive);
      inbox.offers.erase(offer);
      receives.erase(receive);
      return match;
    }
    return std::nullopt;
  }

  const int rank_;
  const std::shared_ptr<std::deque<Inbox>> inboxes_;
  std::deque<Channel> channels_;
};

}  // namespace

std::vector<std::unique_ptr<Link>> LinkThreads(int ranks) {
  const auto inboxes = std::make_shared<std::deque<Inbox>>(ranks);
  std::vector<std::unique_ptr<Link>> links(ranks);
  for (int rank = 0; rank < ranks; ++rank) links[rank] = std::make_unique<ThreadLink>(rank, inboxes);
  return links;
}

}  // namespace tessera::engine
