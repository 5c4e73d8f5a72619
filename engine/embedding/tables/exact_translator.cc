#include "engine/embedding/tables/exact_translator.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/sort_uses.h"

namespace tessera::engine {
namespace {

constexpr MemoryPlan::Purpose kPurpose{"exact tables: a batch's keys", "lower `training.train_batch_size`"};

}  // namespace

void ExactTranslator::Side::Plan(MemoryPlan& plan, uint64_t ids, size_t lists) {
  plan.OnHost(kPurpose, ids, keys);
  plan.OnHost(kPurpose, ids, rows);
  plan.OnHost(kPurpose, lists, counts);
  plan.OnHost(kPurpose, lists + 1, starts);
}

void ExactTranslator::Side::SetStarts() {
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
}

ExactTranslator::ExactTranslator(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits)
    : tables_(tables), ranks_(tables.sharding().ranks) {
  const FeatureSchema& features = tables.spec().features;
  for (int t = 0; t < std::ssize(features.tables); ++t) {
    if (!features.tables[t].is_exact()) continue;
    exact_.push_back(t);
    partitions_.emplace_back(features.tables[t].rows);
  }
  if (exact_.empty()) return;
  const uint64_t singles =
      std::lower_bound(exact_.begin(), exact_.end(), features.single_tables) - exact_.begin();
  const auto ids_in = [&](const BatchCapacity& batch) {
    return singles * batch.examples + (singles < exact_.size() ? batch.bag_keys : 0);
  };
  asked_.Plan(plan, ids_in(limits.share), ranks_ * exact_.size());
  if (ranks_ > 1) served_.Plan(plan, ids_in(limits.whole), ranks_ * exact_.size());
  plan.OnHost(kPurpose, ids_in(limits.whole), questions_);
}

int ExactTranslator::OwnerOf(size_t index, uint64_t key) const {
  return ranks_ == 1
             ? 0
             : tables_.sharding().tables[exact_[index]].SplitOwner(partitions_[index].Of(key), ranks_);
}

// Calls body(bag, place_of), where place_of(key) is to be called on each of the bag's ids in turn, and counts
// those. Once the starts are set, it gives the id's place on the asking side.
template <typename Body>
void ExactTranslator::ForEachExactBag(ThreadPool& pool, const KeyBatch& batch, const Body& body) {
  ForEachTable(pool, std::ssize(exact_), batch.key_count, [&](size_t index) {
    std::vector<uint32_t> next(ranks_);
    for (int owner = 0; owner < ranks_; ++owner) next[owner] = asked_.starts[owner * exact_.size() + index];
    ForEachBag(tables_.host_view(), exact_[index], batch, [&](Bag bag, uint32_t /*segment*/) {
      body(bag, [&](uint64_t key) { return next[OwnerOf(index, key)]++; });
    });
    for (size_t owner = 0, list = index; owner < next.size(); ++owner, list += exact_.size())
      asked_.counts[list] = next[owner] - asked_.starts[list];
  });
}

template <typename T>
absl::Status ExactTranslator::Exchange(HostCommunicator& hosts, const Side& from, const Side& to,
                                       std::span<T> Side::* values) const {
  const auto messages = [&](const Side& side) {
    std::vector<Message> all;
    for (int peer = 0; peer < ranks_; ++peer) {
      const uint32_t first = side.starts[peer * exact_.size()];
      all.push_back(
          Message::Of(peer, (side.*values).subspan(first, side.starts[(peer + 1) * exact_.size()] - first)));
    }
    return all;
  };
  hosts.Exchange(messages(from), messages(to));
  return hosts.Join();
}

void ExactTranslator::Answer(ThreadPool& pool, const Side& served, Use use) {
  std::vector<std::span<KeyMap::Question>> lists;
  std::vector<uint64_t> evicted;
  size_t count = 0;
  for (size_t index = 0; index < exact_.size(); ++index) {
    const size_t first = count;
    for (size_t list = index; list < served.counts.size(); list += exact_.size())
      count += served.counts[list];
    lists.push_back(questions_.subspan(first, count - first));
    evicted.push_back(tables_.key_map(exact_[index]).counts().evicted);
  }
  ForEachTable(pool, std::ssize(exact_), static_cast<int64_t>(count), [&](size_t index) {
    auto next = lists[index].begin();
    for (size_t list = index; list < served.counts.size(); list += exact_.size()) {
      for (uint32_t i = served.starts[list]; i < served.starts[list] + served.counts[list]; ++i)
        *next++ = {served.keys[i], i};
    }
    tables_.key_map(exact_[index]).Answer(lists[index], use);
    const Table table = tables_.tables()[exact_[index]];
    for (const KeyMap::Question& id : lists[index]) {
      served.rows[id.position] =
          id.row == RecentKeys::kNone ? id.row : static_cast<uint32_t>(table.WholeKey(id.row));
    }
  });
  // Tables share caches, so one thread tells those.
  for (size_t index = 0; index < exact_.size(); ++index) {
    if (tables_.key_map(exact_[index]).counts().evicted == evicted[index]) continue;
    for (const KeyMap::Question& id : lists[index]) {
      if (id.takes_over) tables_.CacheOf(exact_[index])->Forget(exact_[index], id.row);
    }
  }
}

absl::Status ExactTranslator::AskOwners(const Worker& worker, Use use) {
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int peer = 0; peer < ranks_; ++peer) {
    sends.push_back(Message::Of(peer, asked_.counts.subspan(peer * exact_.size(), exact_.size())));
    receives.push_back(Message::Of(peer, served_.counts.subspan(peer * exact_.size(), exact_.size())));
  }
  worker.hosts.Exchange(sends, receives);
  TESSERA_RETURN_IF_ERROR(worker.hosts.Join());
  served_.SetStarts();
  TESSERA_RETURN_IF_ERROR(Exchange(worker.hosts, asked_, served_, &Side::keys));
  Answer(worker.pool, served_, use);
  return Exchange(worker.hosts, served_, asked_, &Side::rows);
}

absl::Status ExactTranslator::Translate(const Worker& worker, Batch& batch, Use use) {
  if (exact_.empty()) return absl::OkStatus();
  const KeyBatch view = batch.host_keys();
  uint64_t* const keys = batch.mutable_host_keys();
  if (ranks_ == 1) {  // Nothing travels, so the lists may have gaps.
    for (size_t index = 0; index < exact_.size(); ++index)
      asked_.counts[index] = cpu::CountKeys(tables_.host_view(), exact_[index], view);
  } else {
    ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
      for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) place_of(keys[i]);
    });
  }
  asked_.SetStarts();
  ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i)
      asked_.keys[place_of(keys[i])] = keys[i];
  });
  if (ranks_ == 1) {
    Answer(worker.pool, asked_, use);
  } else {
    TESSERA_RETURN_IF_ERROR(AskOwners(worker, use));
  }
  ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
    for (uint32_t i = bag.begin, kept = i; i < bag.end && keys[i] != kNoKey; ++i) {
      const uint32_t row = asked_.rows[place_of(std::exchange(keys[i], kNoKey))];
      if (row == RecentKeys::kNone) continue;
      if (kept < i && view.weights != nullptr) batch.set_bag_weight(kept, view.WeightOf(i));
      keys[kept++] = row;
    }
  });
  return absl::OkStatus();
}

}  // namespace tessera::engine
