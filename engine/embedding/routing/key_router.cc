#include "engine/embedding/routing/key_router.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/for_each_table.h"

namespace tessera::engine {

KeyRouter::KeyRouter(MemoryPlan& plan, const EmbeddingTables& tables, const BatchLimits& limits,
                     const RequestLimits& requests)
    : tables_(tables), requests_(requests), ranks_(tables.sharding().ranks), work_(tables.tables().size()) {
  const uint64_t keys = limits.share.Keys(limits.format);
  const uint64_t most_requests = std::min(keys, requests.asked.keys + requests.replicas_asked.keys);
  for (Slot& slot : slots_) {
    plan.OnBoth(kExchangePurpose, most_requests, slot.directory);
    plan.OnBoth(kExchangePurpose, most_requests, slot.rows);
    plan.OnBoth(kExchangePurpose, 1, slot.row_count);
    plan.OnBoth(kExchangePurpose, keys, slot.examples);
    if (limits.format.has_bag_weights) plan.OnBoth(kExchangePurpose, keys, slot.weights);
    if (plan.device() != DeviceKind::kCpu) {
      plan.OnBoth(kExchangePurpose, keys / kUsesPerPartialSum, slot.chunks);
    }
  }
  plan.OnBoth(kExchangePurpose, table_count(), staged_tables_);
  plan.OnBoth(kExchangePurpose, tables.host_view().feature_count, staged_features_);
  plan.OnHost(kExchangePurpose, 2 * keys, uses_);
  plan.OnHost(kExchangePurpose, requests.asked.words, words_);
  plan.OnHost(kExchangePurpose, requests.replicas_asked.words, replica_words_);
  plan.Allow(Space::kHost, kExchangePurpose, table_count() * ranks_ * (sizeof(Cursor) + sizeof(Demand)));
}

void KeyRouter::Start(Backend& backend) {
  cursors_.resize(table_count() * ranks_);
  demands_.resize(table_count() * ranks_);
  first_word_.resize(ranks_ + 1);
  for (Slot& slot : slots_) slot.first_float.resize(ranks_ + 1);
  for (size_t t = 0; t < table_count(); ++t) {
    const Table& table = tables_.tables()[t];
    staged_tables_.host[t] = {.dim = table.dim,
                              .wide = table.wide,
                              .row_floats = 1,
                              .feature = table.feature,
                              .input_column = table.input_column,
                              .mean = table.mean,
                              .is_shared = table.is_shared};
  }
  staged_tables_.Upload(backend, Stream::kCompute, table_count());
  std::ranges::copy(SparseFeaturesOf(tables_.spec().features, staged_tables_.host),
                    staged_features_.host.begin());
  staged_features_.Upload(backend, Stream::kCompute, staged_features_.host.size());
}

// Sorts the table's keys, and leaves each one's segment in its place.
void KeyRouter::CountRows(int table, const KeyBatch& batch, uint64_t* keys) {
  TableWork& work = work_[table];
  cpu::KeyUse* uses = uses_.data() + size_t{2} * work.first_use;
  uint32_t count = 0;
  ForEachBag(tables_.host_view(), table, batch, [&](Bag bag, uint32_t segment) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) {
      uses[count++] = cpu::MakeUse(std::exchange(keys[i], segment), i);
    }
  });
  const auto rows = static_cast<uint32_t>(tables_.sharding().KeyRange(tables_.spec().features.tables[table]));
  work.sorted = {cpu::SortByKey(uses, uses + count, count, rows), count};

  const TablePlacement where = placement(table);
  const std::span<Cursor> cursors = CursorsOf(table);
  uint64_t previous = kNoKey;
  for (const cpu::KeyUse use : work.sorted) {
    const uint32_t key = cpu::KeyOf(use);
    cursors[where.SplitOwner(key, ranks_)].requests += static_cast<uint32_t>(key != previous);
    previous = key;
  }
  for (Cursor& cursor : cursors) work.requests += cursor.word = cursor.requests;
}

void KeyRouter::CountBags(int table, const KeyBatch& batch) {
  Cursor cursor;
  ForEachBag(tables_.host_view(), table, batch, [&](Bag bag, uint32_t /*segment*/) {
    if (bag.begin == bag.end || batch.keys[bag.begin] == kNoKey) return;
    ++cursor.requests;
    cursor.word += 1 + (requests_.SendsWeights(table) ? 2 : 1) * (bag.end - bag.begin);
  });
  CursorsOf(table)[placement(table).owner] = cursor;
  work_[table].requests = cursor.requests;
}

void KeyRouter::LayOut(Slot& slot) {
  uint32_t requests = 0;
  replica_word_count_ = 0;
  for (size_t t = 0; t < table_count(); ++t) {
    work_[t].first_request = std::exchange(requests, requests + work_[t].requests);
    work_[t].first_replica_word = replica_word_count_;
    if (placement(t).kind == Placement::kReplicated) replica_word_count_ += work_[t].requests;
  }
  slot.row_count.host[0] = requests;

  uint32_t word = 0;
  uint32_t reply = 0;
  for (uint32_t owner = 0; owner < ranks_; ++owner) {
    for (size_t t = 0; t < table_count(); ++t) {
      Demand& demand = demands_[owner * table_count() + t];
      if (placement(t).kind == Placement::kReplicated) {
        demand = {work_[t].requests, work_[t].requests};
        continue;
      }
      Cursor& cursor = CursorsOf(t)[owner];
      demand = {cursor.requests, cursor.word};
      cursor.word = std::exchange(word, word + demand.words);
      cursor.reply = std::exchange(reply, reply + demand.requests * ReplyFloats(tables_.tables()[t]));
    }
    first_word_[owner + 1] = word;
    slot.first_float[owner + 1] = reply;
  }
}

void KeyRouter::ListRows(int table, const KeyBatch& batch, uint64_t* keys, const Slot& slot) {
  const TableWork work = work_[table];
  const TablePlacement where = placement(table);
  const uint32_t floats = ReplyFloats(tables_.tables()[table]);
  const std::span<Cursor> cursors = CursorsOf(table);
  const auto count = static_cast<uint32_t>(work.sorted.size());
  for (uint32_t i = 0; batch.weights != nullptr && i < count; ++i) {
    slot.weights.host[work.first_use + i] = batch.WeightOf(cpu::SegmentOf(work.sorted[i]));
  }
  uint32_t request = work.first_request;
  for (uint32_t begin = 0, end = 0; begin < count; begin = end, ++request) {
    const uint32_t key = cpu::KeyOf(work.sorted[begin]);
    for (; end < count && cpu::KeyOf(work.sorted[end]) == key; ++end) {
      slot.examples.host[work.first_use + end] =
          static_cast<uint32_t>(std::exchange(keys[cpu::SegmentOf(work.sorted[end])], request));
    }
    uint32_t reply = 0;  // A replicated row's is not known yet.
    if (where.kind == Placement::kReplicated) {
      replica_words_[work.first_replica_word + request - work.first_request] = key;
    } else {
      Cursor& cursor = cursors[where.SplitOwner(key, ranks_)];
      words_[cursor.word++] = key / ranks_;
      reply = std::exchange(cursor.reply, cursor.reply + floats);
    }
    slot.directory.host[request] = reply + 1;
    slot.rows.host[request] = {static_cast<uint32_t>(table), reply, work.first_use + begin,
                               work.first_use + end};
  }
}

// A bag keeps its length, which a mean divides by. Its first key stands for the weighted sum, and the rest
// for nothing.
void KeyRouter::ListBags(int table, Batch& batch, const Slot& slot) {
  const KeyBatch view = batch.host_keys();
  uint64_t* keys = batch.mutable_host_keys();
  Cursor cursor = CursorsOf(table)[placement(table).owner];
  uint32_t request = work_[table].first_request;
  uint32_t use = work_[table].first_use;
  ForEachBag(tables_.host_view(), table, view, [&](Bag bag, uint32_t segment) {
    if (bag.begin == bag.end || keys[bag.begin] == kNoKey) return;
    words_[cursor.word++] = bag.end - bag.begin;
    for (uint32_t i = bag.begin; i < bag.end; ++i) {
      words_[cursor.word++] = static_cast<uint32_t>(std::exchange(keys[i], kNoKey));
    }
    if (requests_.SendsWeights(table)) {
      for (uint32_t i = bag.begin; i < bag.end; ++i)
        words_[cursor.word++] = std::bit_cast<uint32_t>(view.WeightOf(i));
      batch.set_bag_weight(bag.begin, 1);
    }
    if (view.weights != nullptr) slot.weights.host[use] = 1;
    keys[bag.begin] = request;
    slot.examples.host[use] = segment;
    slot.directory.host[request] = cursor.reply + 1;
    slot.rows.host[request++] = {static_cast<uint32_t>(table), cursor.reply, use, use + 1};
    ++use;
    cursor.reply += ReplyFloats(tables_.tables()[table]);
  });
}

void KeyRouter::Route(ThreadPool& pool, Batch& batch) {
  const KeyBatch view = batch.host_keys();
  uint64_t* keys = batch.mutable_host_keys();
  Slot& slot = slots_[batch.slot()];
  std::fill(cursors_.begin(), cursors_.end(), Cursor{});
  uint32_t uses = 0;
  for (int t = 0; t < std::ssize(work_); ++t)
    work_[t] = {std::exchange(uses, uses + cpu::CountKeys(tables_.host_view(), t, view))};

  ForEachTable(pool, table_count(), view.key_count, [&](int t) {
    placement(t).kind == Placement::kWhole ? CountBags(t, view) : CountRows(t, view, keys);
  });
  LayOut(slot);
  ForEachTable(pool, table_count(), view.key_count, [&](int t) {
    placement(t).kind == Placement::kWhole ? ListBags(t, batch, slot) : ListRows(t, view, keys, slot);
  });
}

void KeyRouter::PlaceReplicas(ThreadPool& pool, const Batch& batch, const KeyBatch& used) {
  const Slot& slot = slots_[batch.slot()];
  ForEachTable(pool, table_count(), used.key_count, [&](int t) {
    if (placement(t).kind != Placement::kReplicated) return;
    const TableWork& work = work_[t];
    uint32_t found = used.BagOf(0, t).begin;
    for (uint32_t i = 0; i < work.requests; ++i) {
      while (used.keys[found] != replica_words_[work.first_replica_word + i]) ++found;
      const uint32_t reply = slot.first_float[ranks_] + used.segments[found] - tables_.tables()[t].dim;
      slot.directory.host[work.first_request + i] = reply + 1;
      slot.rows.host[work.first_request + i].slot = reply;
    }
  });
}

void KeyRouter::Upload(Backend& backend, const Batch& batch, Use use) {
  const Slot& slot = slots_[batch.slot()];
  const uint32_t requests = slot.row_count.host[0];
  slot.directory.Upload(backend, Stream::kKeys, requests);
  if (use != Use::kTraining) return;
  const uint32_t keys = batch.keys().key_count;
  slot.rows.Upload(backend, Stream::kKeys, requests);
  slot.row_count.Upload(backend, Stream::kKeys, 1);
  slot.examples.Upload(backend, Stream::kKeys, keys);
  if (!slot.weights.host.empty()) slot.weights.Upload(backend, Stream::kKeys, keys);
  if (slot.chunks.host.empty()) return;

  const std::span<RowUses> chunks = slot.chunks.host.first(keys / kUsesPerPartialSum);
  std::fill(chunks.begin(), chunks.end(), RowUses{});
  for (const RowUses& row : slot.rows.host.first(requests)) {
    for (uint32_t use_index = RoundUp(row.begin, kUsesPerPartialSum);
         use_index + kUsesPerPartialSum <= row.end; use_index += kUsesPerPartialSum) {
      chunks[use_index / kUsesPerPartialSum] = {row.table, row.slot, use_index, row.end};
    }
  }
  slot.chunks.Upload(backend, Stream::kKeys, chunks.size());
}

TableSet KeyRouter::StagedTables(const Batch& batch, float* staged) const {
  TableSet tables = tables_.device_view();
  tables.tables = staged_tables_.device.data();
  tables.sparse_features = staged_features_.device.data();
  tables.directory = slots_[batch.slot()].directory.device.data();
  tables.values = staged;
  return tables;
}

KeyGroups KeyRouter::Groups(const Batch& batch) const {
  const Slot& slot = slots_[batch.slot()];
  return {slot.rows.device.data(), slot.row_count.device.data(), slot.examples.device.data(),
          slot.chunks.device.data(), slot.weights.device.data()};
}

}  // namespace tessera::engine
