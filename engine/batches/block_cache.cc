#include "engine/batches/block_cache.h"

#include <algorithm>
#include <utility>

#include "kernels/formulas/keyed_random.h"
#include "kernels/host_memory.h"

namespace tessera::engine {

BlockCache::BlockCache(MemoryPlan& plan, const Shape& shape) {
  constexpr MemoryPlan::Purpose kPurpose{kKeptRowsItem};
  const uint64_t page = HostFootprint(1);
  const uint64_t pages = shape.budget_bytes / page;
  // A step and a chunk for every block. The index comes first: it is what a file needs.
  const uint64_t slots = 4 * shape.blocks;
  const uint64_t index_pages = std::min(pages, CeilDiv<uint64_t>(slots * sizeof(Entry), page));
  // Ranks get whole blocks, and not equally many.
  constexpr uint64_t kSlackBytes = 256 << 10;
  const uint64_t wanted_bytes = shape.row_bytes / 4 * 5 + kSlackBytes;
  memory_words_ = std::min(pages - index_pages, CeilDiv(wanted_bytes, page)) * page / sizeof(uint64_t);
  plan.OnHost(kPurpose, index_pages * page / sizeof(Entry), index_);
  plan.OnHost(kPurpose, memory_words_, memory_);
}

BlockCache::Entry& BlockCache::SlotOf(BlockName name, uint32_t chunk) const {
  size_t slot = KeyedRandom(KeyedRandom(name.part, name.index), chunk) % index_.size();
  for (;; slot = slot + 1 == index_.size() ? 0 : slot + 1) {
    Entry& entry = index_[slot];
    const bool is_it = entry.index == name.index && entry.part == name.part && entry.chunk == chunk;
    if (is_it || entry.kind == Entry::Kind::kFree) return entry;
  }
}

BlockCache::Entry BlockCache::Find(BlockName name, uint32_t chunk) const {
  const std::lock_guard lock(mutex_);
  return index_.empty() ? Entry{} : SlotOf(name, chunk);
}

void BlockCache::Insert(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (!HasFreeSlot()) return;
  Entry& slot = SlotOf({entry.part, entry.index}, entry.chunk);
  used_slots_ += static_cast<uint64_t>(slot.kind == Entry::Kind::kFree);
  slot = entry;
}

void BlockCache::BeginEpoch() {
  if (file_) file_->Settle();
}

void BlockCache::Keep(BlockName name, uint32_t chunk, std::span<const uint64_t> rows, bool ends_block) {
  Entry entry{name.index,           name.part, chunk, 0, static_cast<uint32_t>(rows.size()),
              Entry::Kind::kInFile, ends_block};
  {
    const std::lock_guard lock(mutex_);
    if (!HasFreeSlot() || SlotOf(name, chunk).kind != Entry::Kind::kFree) return;
    if (rows.size() <= memory_.size() - used_words_) {
      entry.kind = Entry::Kind::kInMemory;
      entry.value = std::exchange(used_words_, used_words_ + rows.size());
    }
  }
  if (entry.kind == Entry::Kind::kInMemory) {
    std::ranges::copy(rows, memory_.subspan(entry.value).begin());
  } else if (const std::optional<uint64_t> offset =
                 file_ ? file_->Append(std::as_bytes(rows)) : std::nullopt) {
    entry.value = *offset;
  } else {
    return;
  }
  Insert(entry);
}

bool BlockCache::Has(BlockName name) const {
  for (uint32_t chunk = 0;; ++chunk) {
    const Entry entry = Find(name, chunk);
    if (entry.kind == Entry::Kind::kFree ||
        (entry.kind == Entry::Kind::kInFile && !file_->Holds(entry.value))) {
      return false;
    }
    if (entry.is_last) return true;
  }
}

absl::StatusOr<BlockCache::Chunk> BlockCache::Load(BlockName name, uint32_t chunk,
                                                   std::span<uint64_t> rows) const {
  const Entry entry = Find(name, chunk);
  if (entry.kind == Entry::Kind::kInMemory) {
    std::ranges::copy(memory_.subspan(entry.value, entry.words), rows.begin());
  } else {
    TESSERA_RETURN_IF_ERROR(file_->Read(entry.value, std::as_writable_bytes(rows.first(entry.words))));
  }
  return Chunk{entry.words, entry.is_last};
}

void BlockCache::Record(BlockName name, Step step) {
  Insert({name.index, name.part, kStep, step.position, 0, Entry::Kind::kOfStream, step.is_last});
}

bool BlockCache::CanReplay(uint32_t part) const {
  for (BlockName name{part};; ++name.index) {
    const Entry step = Find(name, kStep);
    if (step.kind == Entry::Kind::kFree || !Has(name)) return false;
    if (step.is_last) return true;
  }
}

BlockCache::Step BlockCache::Replay(BlockName name) const {
  const Entry step = Find(name, kStep);
  return {step.value, step.is_last};
}

}  // namespace tessera::engine
