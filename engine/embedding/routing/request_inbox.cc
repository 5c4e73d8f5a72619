#include "engine/embedding/routing/request_inbox.h"

#include <algorithm>
#include <utility>

namespace tessera::engine {

RequestInbox::RequestInbox(MemoryPlan& plan, const EmbeddingTables& tables, const RequestLimits& limits)
    : tables_(tables), limits_(limits), ranks_(tables.sharding().ranks) {
  plan.OnHost(kExchangePurpose, ranks_ * table_count(), bundles_);
  plan.OnBoth(kExchangePurpose, limits.received.words + limits.replicas_received.words, words_);
  plan.OnHost(kExchangePurpose, static_cast<uint64_t>(ranks_) * limits.rounds, reply_sizes_);
}

void RequestInbox::Expect() {
  uint32_t word = 0;
  sent_.clear();
  for (const bool replicas : {false, true}) {
    for (int asker = 0; asker < ranks_; ++asker) {
      const uint32_t first = word;
      for (size_t t = 0; t < table_count(); ++t) {
        const Route& route = limits_.routes[t];
        Bundle& bundle = bundles(asker)[t];
        if (route.is_replicated() == replicas)
          bundle.first_word = std::exchange(word, word + route.Words(bundle.requests, bundle.keys));
      }
      sent_.push_back(words_.device.subspan(first, word - first));
    }
  }
}

// Only a table that sends rows is ever cut at a key above 0.
Bundle RequestInbox::PartBetween(int asker, size_t table, Cut from, Cut to) const {
  const bool is_outside = table < from.table || table > to.table || (table == to.table && to.key == 0);
  if (is_outside || limits_.routes[table].is_replicated()) return {};
  const Bundle& bundle = bundles(asker)[table];
  if (limits_.routes[table].sends_bags()) return bundle;
  const std::span<const uint32_t> keys = words_.host.subspan(bundle.first_word, bundle.keys);
  const auto before = [&](Cut cut) {
    return cut.key == 0 ? 0 : static_cast<uint32_t>(std::ranges::lower_bound(keys, cut.key) - keys.begin());
  };
  const uint32_t begin = table == from.table ? before(from) : 0;
  const uint32_t count = (table == to.table ? before(to) : bundle.keys) - begin;
  return {count, count, bundle.first_word + begin};
}

Volume RequestInbox::VolumeBetween(size_t table, Cut from, Cut to) const {
  Volume volume;
  for (int asker = 0; asker < ranks_; ++asker) {
    const Bundle part = PartBetween(asker, table, from, to);
    volume = volume + Volume{part.keys, uint64_t{part.requests} * ReplyFloats(tables_.tables()[table])};
  }
  return volume;
}

absl::Status RequestInbox::CutRounds(Backend& backend) {
  cuts_.assign(1, {});
  Volume taken;
  for (size_t t = 0; t < table_count(); ++t) {
    const auto fits_up_to = [&](Cut to) { return Fits(taken + VolumeBetween(t, cuts_.back(), to)); };
    while (!fits_up_to({t + 1})) {
      if (cuts_.size() == 1) {
        words_.Download(backend, Stream::kKeys, replica_requests(0).data() - words_.device.data());
        TESSERA_RETURN_IF_ERROR(backend.Finish());
      }
      uint32_t fitting = cuts_.back().table == t ? cuts_.back().key : 0;
      uint32_t too_far = limits_.routes[t].sends_bags() ? 0 : tables_.tables()[t].key_count;
      while (too_far > fitting + 1) {
        const uint32_t middle = fitting + (too_far - fitting) / 2;
        (fits_up_to({t, middle}) ? fitting : too_far) = middle;
      }
      cuts_.push_back({t, fitting});
      taken = {};
    }
    taken = taken + VolumeBetween(t, cuts_.back(), {t + 1});
  }
  cuts_.push_back({table_count()});

  std::ranges::fill(reply_sizes_, 0);
  for (int round = 0; round < rounds(); ++round) {
    for (int asker = 0; asker < ranks_; ++asker) {
      for (size_t t = cuts_[round].table; t <= cuts_[round + 1].table && t < table_count(); ++t) {
        reply_sizes(asker)[round] +=
            PartBetween(asker, t, cuts_[round], cuts_[round + 1]).requests * ReplyFloats(tables_.tables()[t]);
      }
    }
  }
  return absl::OkStatus();
}

void RequestInbox::ListRound(Backend& backend, const Routing& routing, int round, RequestList& list) const {
  std::vector<uint32_t> next_replies(ranks_);
  for (int asker = 1; asker < ranks_; ++asker)
    next_replies[asker] = next_replies[asker - 1] + reply_sizes(asker - 1)[round];
  uint32_t requests = 0;
  uint32_t keys = 0;
  for (size_t t = 0; t < table_count(); ++t) {
    list.table_starts.host[t] = keys;
    for (int asker = 0; asker < ranks_; ++asker) {
      Bundle& part = list.bundles.host[t * ranks_ + asker] =
          PartBetween(asker, t, cuts_[round], cuts_[round + 1]);
      part.first_request = std::exchange(requests, requests + part.requests);
      part.first_use = std::exchange(keys, keys + part.keys);
      part.first_reply = next_replies[asker];
      next_replies[asker] += part.requests * ReplyFloats(tables_.tables()[t]);
    }
  }
  list.table_starts.host.back() = keys;
  if (keys > 0) backend.ListRequests(list.Upload(backend, routing, words_.device.data()));
}

uint32_t RequestInbox::ListReplicas(Backend& backend, const Routing& routing, uint32_t first_reply,
                                    std::span<uint64_t> scratch, RequestList& list) const {
  uint32_t requests = 0;
  uint32_t places = 0;
  uint32_t floats = 0;
  for (size_t t = 0; t < table_count(); ++t) {
    list.table_starts.host[t] = places;
    const uint32_t earlier = requests;
    for (int asker = 0; asker < ranks_; ++asker) {
      Bundle& part = list.bundles.host[t * ranks_ + asker] =
          limits_.routes[t].is_replicated() ? bundles(asker)[t] : Bundle();
      part.first_request = std::exchange(requests, requests + part.requests);
      part.first_reply = first_reply + floats;
    }
    const uint32_t count = std::min(requests - earlier, limits_.routes[t].key_range);
    places += count;
    floats += count * ReplyFloats(tables_.tables()[t]);
  }
  list.table_starts.host.back() = places;
  if (places == 0) return 0;
  backend.ListReplicas({list.Upload(backend, routing, words_.device.data()), tables_.sharding().rank,
                        list.table_starts.device.data()},
                       scratch);
  return floats;
}

}  // namespace tessera::engine
