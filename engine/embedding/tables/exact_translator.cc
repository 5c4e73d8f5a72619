#include "engine/embedding/tables/exact_translator.h"

#include <algorithm>
#include <numeric>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/sort_uses.h"

namespace tessera::engine {
namespace {

constexpr MemoryPlan::Purpose kPurpose{"exact tables: a batch's keys", "lower `training.train_batch_size`"};

uint64_t RowOf(const Table& table, const KeyMap::Question& id) {
  return id.row == RecentKeys::kNone ? kNoKey : table.WholeKey(id.row);
}

// Moves the keys that have no row behind the others of their bag.
void CloseGaps(Batch& batch, const KeyBatch& view, Bag bag) {
  uint64_t* const keys = batch.mutable_host_keys();
  for (uint32_t i = bag.begin, kept = i; i < bag.end; ++i) {
    if (keys[i] == kNoKey || kept++ == i) continue;
    keys[kept - 1] = std::exchange(keys[i], kNoKey);
    if (view.weights != nullptr) batch.set_bag_weight(kept - 1, view.WeightOf(i));
  }
}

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
  plan.OnHost(kPurpose, ids_in(limits.whole), questions_);
  if (ranks_ == 1) return;
  asked_.Plan(plan, ids_in(limits.share), ranks_ * exact_.size());
  served_.Plan(plan, ids_in(limits.whole), ranks_ * exact_.size());
}

int ExactTranslator::OwnerOf(size_t index, uint64_t key) const {
  return tables_.sharding().tables[exact_[index]].SplitOwner(partitions_[index].Of(key), ranks_);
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

// One thread takes a table from `ask`, which lists up to `most` ids, to `tell`, so that those stay in its
// cache.
void ExactTranslator::Answer(ThreadPool& pool, Use use, absl::FunctionRef<size_t(size_t)> most,
                             absl::FunctionRef<Questions(size_t, Questions)> ask,
                             absl::FunctionRef<void(size_t, Questions)> tell) {
  std::vector<Questions> lists;
  size_t count = 0;
  for (size_t index = 0; index < exact_.size(); ++index)
    count += lists.emplace_back(questions_.subspan(count, most(index))).size();
  ForEachTable(pool, std::ssize(exact_), static_cast<int64_t>(count), [&](size_t index) {
    const int table = exact_[index];
    KeyMap& map = tables_.key_map(table);
    const uint64_t evicted = map.counts().evicted;
    const Questions ids = ask(index, lists[index]);
    map.Answer(ids, use);
    tell(index, ids);
    // From here on, the list has the locations of the rows that were evicted.
    lists[index] = ids.first(map.counts().evicted - evicted);
    for (size_t i = 0, found = 0; found < lists[index].size(); ++i) {
      if (ids[i].takes_over) ids[found++].position = tables_.CacheOf(table)->Forget(table, ids[i].row);
    }
  });
  for (size_t index = 0; index < exact_.size(); ++index) {
    for (const KeyMap::Question& id : lists[index]) tables_.CacheOf(exact_[index])->Release(id.position);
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
  const auto count = [&](size_t index) {
    size_t ids = 0;
    for (size_t list = index; list < served_.counts.size(); list += exact_.size())
      ids += served_.counts[list];
    return ids;
  };
  const auto ask = [&](size_t index, Questions ids) {
    auto next = ids.begin();
    for (size_t list = index; list < served_.counts.size(); list += exact_.size()) {
      for (uint32_t i = served_.starts[list]; i < served_.starts[list + 1]; ++i)
        *next++ = {served_.keys[i], i};
    }
    return ids;
  };
  Answer(worker.pool, use, count, ask, [&](size_t index, Questions ids) {
    const Table table = tables_.tables()[exact_[index]];
    for (const KeyMap::Question& id : ids)
      served_.rows[id.position] = static_cast<uint32_t>(RowOf(table, id));
  });
  return Exchange(worker.hosts, served_, asked_, &Side::rows);
}

void ExactTranslator::TranslateAlone(ThreadPool& pool, Batch& batch, Use use) {
  const TableSet tables = tables_.host_view();
  const KeyBatch view = batch.host_keys();
  uint64_t* const keys = batch.mutable_host_keys();
  const auto count = [&](size_t index) -> size_t { return cpu::CountKeys(tables, exact_[index], view); };
  const auto ask = [&](size_t index, Questions ids) {
    size_t asked = 0;
    ForEachBag(tables, exact_[index], view, [&](Bag bag, uint32_t /*segment*/) {
      for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) ids[asked++] = {keys[i], i};
    });
    return ids.first(asked);
  };
  Answer(pool, use, count, ask, [&](size_t index, Questions ids) {
    const Table table = tables_.tables()[exact_[index]];
    for (const KeyMap::Question& id : ids) keys[id.position] = RowOf(table, id);
    if (exact_[index] < view.single_tables) return;
    ForEachBag(tables, exact_[index], view,
               [&](Bag bag, uint32_t /*segment*/) { CloseGaps(batch, view, bag); });
  });
}

absl::Status ExactTranslator::Translate(const Worker& worker, Batch& batch, Use use) {
  if (exact_.empty()) return absl::OkStatus();
  if (ranks_ == 1) {
    TranslateAlone(worker.pool, batch, use);
    return absl::OkStatus();
  }
  const KeyBatch view = batch.host_keys();
  uint64_t* const keys = batch.mutable_host_keys();
  ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) place_of(keys[i]);
  });
  asked_.SetStarts();
  ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i)
      asked_.keys[place_of(keys[i])] = keys[i];
  });
  TESSERA_RETURN_IF_ERROR(AskOwners(worker, use));
  ForEachExactBag(worker.pool, view, [&](Bag bag, const auto& place_of) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) {
      const uint32_t row = asked_.rows[place_of(keys[i])];
      keys[i] = row == RecentKeys::kNone ? kNoKey : row;
    }
    CloseGaps(batch, view, bag);
  });
  return absl::OkStatus();
}

}  // namespace tessera::engine
