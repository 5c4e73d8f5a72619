#include "engine/embedding/tiers/row_cache.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/sort_uses.h"

namespace tessera::engine {
namespace {

constexpr uint64_t kNoEntry = RowDirectory::kNoEntry;
constexpr uint64_t kLeastExportRows = 4096;

absl::Status OutgrewPlan() {
  return RunFailure(
      "the tables have more rows than the input had room for; did a file grow while it was read?");
}

void SortByPosition(std::span<RowRead> reads) {
  std::sort(reads.begin(), reads.end(),
            [](const RowRead& a, const RowRead& b) { return a.position < b.position; });
}

}  // namespace

RowCache::RowCache(MemoryPlan& plan, CacheShape shape, std::span<const Table> tables,
                   const std::vector<bool>& is_exact, Use use, WholeKey whole_key)
    : shape_(std::move(shape)),
      use_(use),
      rounds_rows_(use == Use::kTraining && tables.front().is_half),
      whole_key_(std::move(whole_key)),
      device_(plan, shape_.device_slots, UnfinishedBatches(plan.device())),
      host_(plan, shape_.host_slots, UnfinishedBatches(plan.device())) {
  uint64_t most_unordered = 0;
  for (const auto& [table, most_rows] : shape_.members) {
    const size_t member = directory_.AddTable(tables[table].key_count, most_rows);
    members_.push_back({table, is_exact[table]});
    if (is_exact[table] || !directory_.IsInKeyOrder(member)) {
      most_unordered = std::max(most_unordered, directory_.Entries(member));
    }
  }
  directory_.Plan(plan);
  if (has_gpu()) {
    plan.InStaging({"tiers: rows in pinned host memory", kCacheRemedy}, shape_.host_slots * shape_.row_floats,
                   host_rows_);
  }
  if (use == Use::kTraining) plan.OnHost(kTierIndexPurpose, most_unordered, export_order_);
  if (use == Use::kTraining && shape_.needs_disk) {
    spill_.emplace(plan, shape_.row_floats, shape_.most_rows(), shape_.host_slots,
                   [this](uint64_t entry, uint32_t from, uint32_t to) {
                     const bool is_live = directory_[entry] == LocationOf({Tier::kFile, from});
                     if (is_live) directory_[entry] = LocationOf({Tier::kFile, to});
                     return is_live;
                   });
  }

  const uint64_t keys = shape_.batch_keys;
  plan.OnHost(kTierIndexPurpose, keys, misses_);
  plan.OnHost(kTierIndexPurpose, keys, step_slots_);
  if (has_gpu()) plan.OnHost(kTierIndexPurpose, keys, host_slots_);
  plan.OnHost(kTierIndexPurpose, std::max(keys, kLeastExportRows), reads_);
  for (Orders& orders : orders_) {
    plan.OnBoth(kTierIndexPurpose, keys, orders.created.items);
    if (!has_gpu()) continue;
    plan.OnBoth(kTierIndexPurpose, std::max(keys, kLeastExportRows), orders.down.items);
    plan.OnBoth(kTierIndexPurpose, keys, orders.up.items);
  }
}

absl::Status RowCache::Start(float* step_rows, const std::string& spill_directory) {
  if (shape_.device_slots + shape_.host_slots > uint64_t{1} << 31) {
    return DoesNotFit("the rows of the batches in flight are too many for a cache; lower the batch size");
  }
  if (has_gpu()) {
    device_rows_ = step_rows;
  } else {
    host_rows_ = {step_rows, shape_.host_slots * shape_.row_floats};
  }
  if (!spill_) return absl::OkStatus();
  if (spill_directory.empty())
    return DoesNotFit("a rank's exact tables exceed 2^30 rows; give `machine.spill_dir`, or use more ranks");
  return spill_->Start(spill_directory);
}

size_t RowCache::MemberOf(int table) const {
  return std::partition_point(members_.begin(), members_.end(),
                              [&](const Member& each) { return each.table < table; }) -
         members_.begin();
}

RowCache::Place RowCache::PlaceOf(Location location) const {
  if (location-- == 0) return {Tier::kNone, 0};
  if (location < shape_.device_slots) return {Tier::kDevice, location};
  location -= shape_.device_slots;
  if (location < shape_.host_slots) return {Tier::kHost, location};
  return {Tier::kFile, static_cast<uint32_t>(location - shape_.host_slots)};
}

RowCache::Location RowCache::LocationOf(Place place) const {
  const uint64_t above = (place.tier > Tier::kDevice ? shape_.device_slots : 0) +
                         (place.tier > Tier::kHost ? shape_.host_slots : 0);
  return static_cast<Location>(above + place.index + 1);
}

void RowCache::Copy(Backend& backend, const float* from, Order<RowCopies::Move>& order, float* to) const {
  const std::span<const RowCopies::Move> moves = order.Upload(backend);
  backend.CopyRows({from, to, to == device_rows_, shape_.row_floats, shape_.layout, moves.data(),
                    static_cast<uint32_t>(moves.size())});
}

// Settles the keys whose rows the step can reach, and lists the others by row. Holds on to every row that is
// in memory, before any is evicted.
void RowCache::FindRows(size_t index, const Request& request) {
  uint64_t* const keys = request.keys;
  const Use use = request.use;
  Member& member = members_[index];
  const std::span<Miss> uses = member.misses;
  uint32_t count = 0;
  ForEachBag(request.tables, member.table, request.batch, [&](Bag bag, uint32_t /*segment*/) {
    for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) {
      uses[count++] = {kNoEntry, i, static_cast<uint32_t>(keys[i])};
    }
  });
  constexpr uint32_t kAhead = 16;
  for (uint32_t i = 0; i < count; ++i) {
    if (i + kAhead < count) directory_.Prefetch(index, uses[i + kAhead].key);
    const uint64_t entry = directory_.Find(index, uses[i].key, use == Use::kTraining);
    const Place place = PlaceOf(uses[i].location = entry == kNoEntry ? 0 : directory_[entry]);
    uses[i].entry = place.tier == Tier::kNone && use == Use::kScoring ? kNoEntry : entry;
    if (place.tier == step_tier()) step_pool().Prefetch(place.index);
    if (use == Use::kTraining && entry != kNoEntry) directory_.MarkChanged(entry);
  }

  member.lookups = count;
  member.host_hits = 0;
  uint32_t missed = 0;
  for (const Miss each : uses.first(count)) {
    const Place place = PlaceOf(each.location);
    if (place.tier == step_tier()) {
      step_pool().Touch(place.index);
      keys[each.position] = place.index;
      continue;
    }
    if (place.tier == Tier::kHost) host_.Touch(place.index);
    member.host_hits += static_cast<uint32_t>(place.tier == Tier::kHost);
    uses[missed++] = each;
  }
  member.misses = uses.first(missed);
  if (use == Use::kTraining) member.hits = {member.hits.lookups + count, member.hits.hits + count - missed};
  std::sort(member.misses.begin(), member.misses.end(),
            [](const Miss& a, const Miss& b) { return a.key < b.key; });
  Tally own;
  for (uint32_t i = 0; i < missed; ++i) {
    if (i > 0 && uses[i].key == uses[i - 1].key) continue;
    const Tier tier = PlaceOf(uses[i].location).tier;
    own = own + Tally{1, tier == Tier::kNone, uses[i].entry == kNoEntry, tier == Tier::kFile};
  }
  member.own = own;
}

absl::Status RowCache::TakeHostSlots(std::span<uint32_t> slots, ParallelFor parallel_for) {
  const std::span<const uint32_t> held = slots.subspan(host_.Take(slots, parallel_for));
  counts_.host_evictions += held.size();
  if (use_ == Use::kScoring) {
    SlotPool::InPieces(parallel_for, held.size(), [&](size_t begin, size_t end) {
      for (const uint32_t slot : held.subspan(begin, end - begin)) {
        const SlotPool::Holder holder = host_.HolderOf(slot);
        directory_[holder.entry] = LocationOf({Tier::kFile, holder.saved_position});
      }
    });
    return absl::OkStatus();
  }
  for (const uint32_t slot : held) {  // The file is a log, with one writer.
    if (!spill_) return OutgrewPlan();
    const uint64_t entry = host_.HolderOf(slot).entry;
    TESSERA_ASSIGN_OR_RETURN(const uint32_t position, spill_->Append(entry, HostRow(slot)));
    directory_[entry] = LocationOf({Tier::kFile, position});
  }
  return absl::OkStatus();
}

absl::Status RowCache::TakeStepSlots(std::span<uint32_t> slots, Orders& orders, ParallelFor parallel_for) {
  if (!has_gpu()) return TakeHostSlots(slots, parallel_for);
  const std::span<const uint32_t> held = slots.subspan(device_.Take(slots, parallel_for));
  if (held.empty()) return absl::OkStatus();
  if (shape_.host_slots == 0) return OutgrewPlan();
  TESSERA_RETURN_IF_ERROR(TakeHostSlots(host_slots_.first(held.size()), parallel_for));
  const std::span<RowCopies::Move> moves = orders.down.Extend(held.size());
  SlotPool::InPieces(parallel_for, held.size(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      const SlotPool::Holder holder = device_.HolderOf(held[i]);
      host_.Assign(host_slots_[i], holder);
      directory_[holder.entry] = LocationOf({Tier::kHost, host_slots_[i]});
      moves[i] = {held[i], host_slots_[i]};
    }
  });
  counts_.device_evictions += held.size();
  return absl::OkStatus();
}

// Gives a table's missing rows the slots that were taken for them, and arranges for them to get there. Each
// table has its own stretch of every list.
void RowCache::Admit(const Member& member, Releases releases, Orders& orders, uint64_t* keys) {
  Tally at = member.before;
  uint32_t slot = 0;
  for (size_t i = 0; i < member.misses.size(); ++i) {
    const Miss& miss = member.misses[i];
    if (i > 0 && miss.key == member.misses[i - 1].key) {
      keys[miss.position] = slot;
      continue;
    }
    keys[miss.position] = slot = step_slots_[at.rows];
    // Evictions may have moved it within the file.
    const Place place = PlaceOf(
        miss.entry == kNoEntry ? 0 : std::exchange(directory_[miss.entry], LocationOf({step_tier(), slot})));
    const bool is_fresh = place.tier == Tier::kNone;
    if (is_fresh || rounds_rows_) {
      orders.created.items.host[rounds_rows_ ? at.rows : at.fresh] = {
          whole_key_(member.table, miss.key), static_cast<uint32_t>(member.table), is_fresh ? 0U : 1U, slot};
    }
    if (miss.entry == kNoEntry) {
      step_pool().Release(slot, releases.of_step_tier + at.passing++);
    } else {
      step_pool().Assign(
          slot,
          {miss.entry, place.tier == Tier::kHost ? host_.HolderOf(place.index).saved_position : place.index});
    }
    uint32_t host_slot = place.index;
    if (place.tier == Tier::kFile) {
      host_slot = has_gpu() ? host_slots_[at.filed] : slot;
      reads_[at.filed++] = {place.index, HostRow(host_slot)};
    }
    if (has_gpu() && !is_fresh) {
      orders.up.items.host[at.rows - at.fresh] = {host_slot, slot};
      host_.Release(host_slot, releases.of_host + at.rows - at.fresh);
    }
    ++at.rows;
    at.fresh += is_fresh ? 1 : 0;
  }
}

absl::Status RowCache::ReadFiled(ThreadPool& pool, std::span<RowRead> reads) {
  if (reads.empty()) return absl::OkStatus();
  SortByPosition(reads);
  if (!spill_) return saved_.Read(pool, reads, shape_.row_floats);
  for (const RowRead& read : reads) spill_->Release(read.position);
  return spill_->Read(reads);
}

absl::Status RowCache::Fetch(const Worker& worker, const TableSet& tables, const RowRules& rules,
                             const Request& request) {
  size_t placed = 0;
  for (Member& member : members_) {
    const size_t count = cpu::CountKeys(request.tables, member.table, request.batch);
    member.misses = misses_.subspan(std::exchange(placed, placed + count), count);
  }
  ForEachTable(worker.pool, std::ssize(members_), static_cast<int64_t>(placed),
               [&](int member) { FindRows(member, request); });

  Tally all;
  int64_t missed = 0;
  for (Member& member : members_) {
    member.before = std::exchange(all, all + member.own);
    missed += std::ssize(member.misses);
    counts_.lookups += member.lookups;
    (has_gpu() ? counts_.device_hits : counts_.host_hits) += member.lookups - member.misses.size();
    counts_.host_hits += member.host_hits;
  }
  if (all.passing > 0 && request.use == Use::kTraining) return OutgrewPlan();
  counts_.rows_created += all.fresh - all.passing;

  Orders& orders = orders_[batches_++ % orders_.size()];
  const auto in_parallel = [&](int64_t count, absl::FunctionRef<void(int64_t)> body) {
    worker.pool.ParallelFor(count, body);
  };
  TESSERA_RETURN_IF_ERROR(TakeStepSlots(step_slots_.first(all.rows), orders, in_parallel));
  Releases releases{};
  if (has_gpu()) {
    TESSERA_RETURN_IF_ERROR(TakeHostSlots(host_slots_.first(all.filed), in_parallel));
    releases.of_host = host_.ExpectReleases(orders.up.count = all.rows - all.fresh);
  }
  releases.of_step_tier = step_pool().ExpectReleases(all.passing);
  // The device must hear of a row that is only copied if it has 16 bits, since its key decides their
  // rounding.
  orders.created.count = rounds_rows_ ? all.rows : all.fresh;
  ForEachTable(worker.pool, std::ssize(members_), missed,
               [&](int member) { Admit(members_[member], releases, orders, request.keys); });
  TESSERA_RETURN_IF_ERROR(ReadFiled(worker.pool, reads_.first(all.filed)));

  if (has_gpu()) {
    counts_.bytes_from_device += orders.down.count * shape_.row_bytes();
    counts_.bytes_to_device += orders.up.count * shape_.row_bytes();
    Copy(worker.backend, device_rows_, orders.down, host_rows_.data());
    Copy(worker.backend, host_rows_.data(), orders.up, device_rows_);
  }
  worker.backend.CreateRows(tables, rules, orders.created.Upload(worker.backend));
  device_.BeginBatch();
  host_.BeginBatch();
  return absl::OkStatus();
}

RowCache::Location RowCache::Forget(int table, uint32_t key) {
  const uint64_t entry = directory_.Find(MemberOf(table), key, false);
  return entry == kNoEntry ? 0 : std::exchange(directory_[entry], 0);
}

void RowCache::Release(Location location) {
  const Place place = PlaceOf(location);
  if (place.tier == Tier::kDevice) device_.Release(place.index, device_.ExpectReleases(1));
  if (place.tier == Tier::kHost) host_.Release(place.index, host_.ExpectReleases(1));
  if (place.tier == Tier::kFile && spill_) spill_->Release(place.index);
}

absl::Status RowCache::Insert(Backend& backend, const TableSet& tables, int table,
                              std::span<const uint64_t> keys, const float* rows) {
  Orders& orders = orders_[0];
  for (uint32_t next = 0; next < keys.size();) {  // Each piece is a batch that has finished before the next.
    for (const uint64_t end = std::min(keys.size(), next + shape_.batch_keys); next < end; ++next) {
      const auto key = static_cast<uint32_t>(keys[next]);
      const uint64_t entry = directory_.Find(MemberOf(table), key, true);
      if (entry == kNoEntry) return OutgrewPlan();
      Place place = PlaceOf(directory_[entry]);
      if (place.tier != step_tier()) {
        Release(Forget(table, key));
        TESSERA_RETURN_IF_ERROR(TakeStepSlots({&place.index, 1}, orders, OnThisThread));
        directory_[entry] = LocationOf({step_tier(), place.index});
      }
      step_pool().Assign(place.index, {entry});
      if (rounds_rows_)
        orders.created.Add({whole_key_(table, key), static_cast<uint32_t>(table), 1, place.index});
      if (has_gpu()) {
        orders.up.Add({next, place.index});
      } else {
        std::memcpy(HostRow(place.index), rows + uint64_t{next} * shape_.row_floats, shape_.row_bytes());
      }
    }
    if (has_gpu()) {
      Copy(backend, device_rows_, orders.down, host_rows_.data());
      Copy(backend, rows, orders.up, device_rows_);
    }
    backend.CreateRows(tables, {}, orders.created.Upload(backend));
    TESSERA_RETURN_IF_ERROR(backend.Finish());
    device_.BeginBatch();
    host_.BeginBatch();
  }
  return absl::OkStatus();
}

void RowCache::Adopt(int table, uint32_t key, uint32_t position, const void* row) {
  const uint64_t entry = directory_.Find(MemberOf(table), key, true);
  Place place = PlaceOf(directory_[entry]);
  if (place.tier != Tier::kHost) {
    place = host_.HasUntouched() ? Place{Tier::kHost, host_.TakeUntouched()} : Place{Tier::kFile, position};
  }
  directory_[entry] = LocationOf(place);
  if (place.tier != Tier::kHost) return;
  host_.Load(place.index, {entry, position});
  std::memcpy(HostRow(place.index), row, shape_.row_bytes());
}

absl::Status RowCache::ExportPiece(Backend& backend, std::span<const uint64_t> entries, float* rows) {
  size_t read_count = 0;
  for (uint32_t i = 0; i < entries.size(); ++i) {
    const Place place = PlaceOf(directory_[entries[i]]);
    float* row = rows + uint64_t{i} * shape_.row_floats;
    if (place.tier == Tier::kDevice) orders_[0].down.Add({place.index, i});
    if (place.tier == Tier::kHost) std::memcpy(row, HostRow(place.index), shape_.row_bytes());
    if (place.tier == Tier::kFile) reads_[read_count++] = {place.index, row};
  }
  if (has_gpu()) Copy(backend, device_rows_, orders_[0].down, rows);
  SortByPosition(reads_.first(read_count));
  absl::Status status = spill_ ? spill_->Read(reads_.first(read_count)) : absl::OkStatus();
  TESSERA_RETURN_IF_ERROR(backend.Finish());
  return status;
}

absl::Status RowCache::Export(Backend& backend, int table, bool only_changed, std::span<uint64_t> keys,
                              std::span<float> rows, absl::FunctionRef<absl::Status(size_t)> use) {
  const size_t member = MemberOf(table);
  const uint64_t first = directory_.FirstEntry(member);
  const auto whole_key = [&](uint32_t index) { return whole_key_(table, directory_.KeyAt(member, index)); };
  const size_t piece = std::min({keys.size(), rows.size() / shape_.row_floats, reads_.size()});
  size_t count = 0;
  const auto flush = [&] {
    TESSERA_RETURN_IF_ERROR(ExportPiece(backend, keys.first(count), rows.data()));
    for (uint64_t& key : keys.first(count)) key = whole_key(static_cast<uint32_t>(key - first));
    return use(std::exchange(count, 0));
  };
  const auto add = [&](uint32_t index) {
    keys[count++] = first + index;
    return count == piece ? flush() : absl::OkStatus();
  };

  if (directory_.IsInKeyOrder(member) && !members_[member].is_exact) {
    TESSERA_RETURN_IF_ERROR(directory_.Sweep(member, only_changed, add));
    return flush();
  }
  auto end = export_order_.begin();
  TESSERA_RETURN_IF_ERROR(directory_.Sweep(member, only_changed, [&](uint32_t index) {
    *end++ = index;
    return absl::OkStatus();
  }));
  std::sort(export_order_.begin(), end, [&](uint32_t a, uint32_t b) { return whole_key(a) < whole_key(b); });
  for (const uint32_t index : std::span(export_order_.begin(), end)) TESSERA_RETURN_IF_ERROR(add(index));
  return flush();
}

TierCounts RowCache::counts() const {
  TierCounts counts = counts_;
  counts.device_slots = shape_.device_slots;
  counts.host_slots = shape_.host_slots;
  return spill_ ? counts += spill_->counts() : counts;
}

}  // namespace tessera::engine
