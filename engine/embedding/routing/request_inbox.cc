#include "engine/embedding/routing/request_inbox.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/for_each_table.h"

namespace tessera::engine {

RequestInbox::RequestInbox(MemoryPlan& plan, const EmbeddingTables& tables, const RequestLimits& limits)
    : tables_(tables), limits_(limits), ranks_(tables.sharding().ranks) {
  plan.OnHost(kExchangePurpose, ranks_ * table_count(), demands_);
  plan.OnHost(kExchangePurpose, ranks_ * table_count(), first_words_);
  plan.OnHost(kExchangePurpose, limits.received.words + limits.replicas_received.words, words_);
  plan.OnHost(kExchangePurpose, static_cast<uint64_t>(ranks_) * limits.rounds, reply_sizes_);
}

void RequestInbox::Expect() {
  uint32_t word = 0;
  for (const bool replicas : {false, true}) {
    std::vector<std::span<uint32_t>>& messages = replicas ? replicas_sent_ : sent_;
    messages.clear();
    for (int asker = 0; asker < ranks_; ++asker) {
      const uint32_t first = word;
      for (size_t t = 0; t < table_count(); ++t) {
        if ((KindOf(t) == Placement::kReplicated) != replicas) continue;
        first_words_[asker * table_count() + t] = std::exchange(word, word + demands(asker)[t].words);
      }
      messages.push_back(words_.subspan(first, word - first));
    }
  }
}

std::span<const uint32_t> RequestInbox::Words(int asker, size_t table) const {
  return words_.subspan(first_words_[asker * table_count() + table], demands(asker)[table].words);
}

// Only a split table is ever cut at a key above 0.
RequestInbox::Part RequestInbox::PartBetween(int asker, size_t table, Cut from, Cut to) const {
  const bool is_outside = table < from.table || table > to.table || (table == to.table && to.key == 0);
  if (is_outside || KindOf(table) == Placement::kReplicated) return {};
  const std::span<const uint32_t> words = Words(asker, table);
  if (KindOf(table) == Placement::kWhole) {
    const Demand demand = demands(asker)[table];
    return {words, demand.requests, (demand.words - demand.requests) / (limits_.SendsWeights(table) ? 2 : 1)};
  }
  const std::span part(
      table == from.table ? std::lower_bound(words.begin(), words.end(), from.key) : words.begin(),
      table == to.table ? std::lower_bound(words.begin(), words.end(), to.key) : words.end());
  return {part, static_cast<uint32_t>(part.size()), static_cast<uint32_t>(part.size())};
}

Volume RequestInbox::VolumeBetween(size_t table, Cut from, Cut to) const {
  Volume volume;
  for (int asker = 0; asker < ranks_; ++asker) {
    const Part part = PartBetween(asker, table, from, to);
    volume = volume + Volume{part.keys, uint64_t{part.requests} * ReplyFloats(tables_.tables()[table])};
  }
  return volume;
}

void RequestInbox::CutRounds() {
  cuts_.assign(1, {});
  Volume taken;
  for (size_t t = 0; t < table_count(); ++t) {
    const auto fits_up_to = [&](Cut to) {
      const Volume volume = taken + VolumeBetween(t, cuts_.back(), to);
      return volume.keys <= limits_.round.keys && volume.floats <= limits_.round.floats;
    };
    while (!fits_up_to({t + 1})) {
      uint32_t fitting = cuts_.back().table == t ? cuts_.back().key : 0;
      uint32_t too_far = KindOf(t) == Placement::kSplit ? tables_.tables()[t].key_count : 0;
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

  std::fill(reply_sizes_.begin(), reply_sizes_.end(), 0);
  for (int round = 0; round < rounds(); ++round) {
    for (int asker = 0; asker < ranks_; ++asker) {
      for (size_t t = cuts_[round].table; t <= cuts_[round + 1].table && t < table_count(); ++t) {
        reply_sizes(asker)[round] +=
            PartBetween(asker, t, cuts_[round], cuts_[round + 1]).requests * ReplyFloats(tables_.tables()[t]);
      }
    }
  }
}

void RequestInbox::ListRound(ThreadPool& pool, int round, RequestList& list) const {
  const Cut from = cuts_[round];
  const Cut to = cuts_[round + 1];
  std::vector<uint32_t> first_replies(table_count() * ranks_);
  const std::span<uint32_t> starts = list.table_starts.host;
  std::fill(starts.begin(), starts.end(), 0);
  uint32_t reply = 0;
  for (int asker = 0; asker < ranks_; ++asker) {
    for (size_t t = 0; t < table_count(); ++t) {
      const Part part = PartBetween(asker, t, from, to);
      first_replies[t * ranks_ + asker] =
          std::exchange(reply, reply + part.requests * ReplyFloats(tables_.tables()[t]));
      starts[t + 1] += part.keys;
    }
  }
  for (size_t t = 0; t < table_count(); ++t) starts[t + 1] += starts[t];

  ForEachTable(pool, table_count(), list.size(), [&](int t) {
    const Table table = tables_.tables()[t];
    const bool has_sizes = KindOf(t) == Placement::kWhole;
    const bool has_weights = has_sizes && limits_.SendsWeights(t);
    uint32_t position = starts[t];
    for (int asker = 0; asker < ranks_; ++asker) {
      const std::span<const uint32_t> words = PartBetween(asker, t, from, to).words;
      uint32_t segment = first_replies[t * ranks_ + asker] + table.dim;
      for (auto word = words.begin(); word != words.end(); segment += ReplyFloats(table)) {
        const uint32_t first = position;
        for (uint32_t left = has_sizes ? *word++ : 1; left > 0; --left, ++position) {
          list.keys.host[position] = *word++;
          list.segments.host[position] = segment;
        }
        for (uint32_t i = first; limits_.has_weights && i < position; ++i) {
          list.weights.host[i] = has_weights ? std::bit_cast<float>(*word++) : 1;
        }
      }
    }
  });
}

uint32_t RequestInbox::ListReplicas(ThreadPool& pool, std::span<cpu::KeyUse> scratch,
                                    RequestList& list) const {
  std::vector<std::span<cpu::KeyUse>> used(table_count());
  size_t asked = 0;
  for (size_t t = 0; t < table_count(); ++t) {
    size_t count = 0;
    for (int asker = 0; asker < ranks_ && KindOf(t) == Placement::kReplicated; ++asker) {
      count += demands(asker)[t].words;
    }
    used[t] = scratch.subspan(2 * std::exchange(asked, asked + count), count);
  }
  ForEachTable(pool, table_count(), asked, [&](int t) {
    if (used[t].empty()) return;
    cpu::KeyUse* end = used[t].data();
    for (int asker = 0; asker < ranks_; ++asker) {
      for (const uint32_t key : Words(asker, t)) *end++ = cpu::MakeUse(key, 0);
    }
    const auto count = static_cast<uint32_t>(used[t].size());
    cpu::KeyUse* sorted = cpu::SortByKey(used[t].data(), end, count, tables_.tables()[t].key_count);
    used[t] = {sorted, std::unique(sorted, sorted + count)};
  });

  uint32_t position = 0;
  uint32_t reply = 0;
  for (size_t t = 0; t < table_count(); ++t) {
    const Table& table = tables_.tables()[t];
    list.table_starts.host[t] = position;
    for (const cpu::KeyUse use : used[t]) {
      list.keys.host[position] = cpu::KeyOf(use);
      list.segments.host[position++] = std::exchange(reply, reply + ReplyFloats(table)) + table.dim;
    }
  }
  list.table_starts.host.back() = position;
  return reply;
}

}  // namespace tessera::engine
