#include "engine/batches/parse_queue.h"

#include <algorithm>
#include <utility>

namespace tessera::engine {
namespace {

// Chunks without rows take no room in the ring.
constexpr size_t kMostChunks = 1024;

}  // namespace

ParseQueue::ParseQueue(ThreadPool& pool, const ReaderBuffers& buffers, BlockSource& source,
                       const RowEncoder& encoder, Options options)
    : pool_(pool),
      buffers_(buffers),
      source_(source),
      encoder_(encoder),
      options_(options),
      lanes_(buffers.lanes.size()) {
  for (size_t i = 0; i < lanes_.size(); ++i) lanes_[i].buffers = buffers.lanes[i];
  const std::lock_guard lock(mutex_);
  Schedule();
}

ParseQueue::~ParseQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  pool_.HelpUntil([this] { return tasks_ == 0; });
}

void ParseQueue::Submit(std::function<void()> task) {
  ++tasks_;
  pool_.Submit([this, task = std::move(task)] {
    task();
    --tasks_;
  });
}

// With the lock held: starts the next fetch if a lane is free. Fetches run one at a time, because they fix
// the order.
void ParseQueue::Schedule() {
  if (stopping_ || fetching_ || source_ended_ || lanes_fetched_ - lanes_poured_ == lanes_.size()) return;
  if (must_drain_ && lanes_fetched_ != lanes_poured_) return;
  fetching_ = true;
  Submit([this, &lane = lanes_[lanes_fetched_++ % lanes_.size()]] { Fetch(lane); });
}

// Nothing at the end of an epoch.
absl::StatusOr<std::optional<BlockSource::Ticket>> ParseQueue::NextOwnTicket(Lane& lane) {
  BlockCache* const cache = options_.cache;
  lane.chunk.turn = turn_;
  if (!std::exchange(epoch_begun_, true)) {
    if (cache != nullptr) cache->BeginEpoch();
    TESSERA_RETURN_IF_ERROR(source_.BeginEpoch(fetch_epoch_, lane.buffers.text, cache));
  }
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(const std::optional<BlockSource::Ticket> ticket,
                             source_.Next(lane.buffers.text));
    lane.chunk.progress = static_cast<double>(fetch_epoch_) + (ticket ? ticket->progress : 1);
    if (!ticket) {
      if (blocks_to_skip_ > 0) {
        return BadData(
            "the training files end before the block where the checkpoint stopped; have they changed?");
      }
      epoch_begun_ = false;
      ++fetch_epoch_;
      ++turn_;
      return ticket;
    }
    if (blocks_to_skip_ > 0) {
      --blocks_to_skip_;
      continue;
    }
    const int holder =
        cache != nullptr ? cache->HolderOf(ticket->name) : static_cast<int>(turn_ % options_.ranks);
    ++turn_;
    source_.Announce(options_.ranks, [&](BlockName later) {
      return cache == nullptr ? holder == options_.rank
                              : cache->HolderOf(later) == options_.rank && !cache->Has(later);
    });
    if (holder == options_.rank) return ticket;
    lane.chunk.turn = turn_;
  }
}

void ParseQueue::Fetch(Lane& lane) {
  const absl::StatusOr<std::optional<BlockSource::Ticket>> next = NextOwnTicket(lane);
  const std::optional<BlockSource::Ticket> ticket = next.value_or(std::nullopt);
  const bool has_cache = options_.cache != nullptr;
  lane.name = ticket ? ticket->name : BlockName();
  lane.chunks = 0;
  lane.chunk.status = next.status();
  lane.chunk.ends_epoch = !ticket;
  lane.chunk.was_kept = ticket && has_cache && options_.cache->Has(lane.name);
  lane.keeps = ticket && has_cache && fetch_epoch_ + 1 < options_.epochs;
  {
    const std::lock_guard lock(mutex_);
    fetching_ = false;
    source_ended_ = !next.ok() || fetch_epoch_ == options_.epochs;
    must_drain_ = !ticket && has_cache;  // A stream is spared only if its last blocks have been kept too.
    Schedule();
  }
  if (ticket && !lane.chunk.was_kept) {
    const absl::StatusOr<TextBlock> block = source_.Redeem(*ticket, lane.buffers.text);
    lane.chunk.status = block.status();
    if (block.ok()) {
      const auto file_number = static_cast<uint64_t>(block->file - source_.files().files.data());
      const Holdout& holdout = source_.order().holdout;
      lane.parser = BlockParser(
          *block, source_.files().LayoutOf(*block->file), encoder_,
          {buffers_.sizes.max_row_bytes, options_.keep_every_row, holdout.share > 0 ? &holdout : nullptr,
           file_number, source_.HoldoutCellsOf(block->file->layout)});
    }
  }
  Parse(lane);
}

// A kept block has no bad rows to report: those count only in the first epoch.
void ParseQueue::Load(Lane& lane) const {
  const absl::StatusOr<BlockCache::Chunk> kept =
      options_.cache->Load(lane.name, lane.chunks, lane.buffers.rows);
  lane.chunk.status = kept.status();
  if (!kept.ok()) return;
  lane.chunk.words = kept->words;
  lane.chunk.ends_block = kept->ends_block;
}

void ParseQueue::Parse(Lane& lane) {
  Chunk& chunk = lane.chunk;
  if (chunk.was_kept) {
    Load(lane);
  } else {
    if (!lane.parser.done()) {
      chunk.words = lane.parser.Parse(lane.buffers.cells, lane.buffers.rows, chunk.bad_rows);
    }
    chunk.ends_block = lane.parser.done();
    if (lane.keeps && chunk.status.ok()) {
      options_.cache->Keep(lane.name, lane.chunks, lane.buffers.rows.first(chunk.words), chunk.ends_block);
    }
  }
  ++lane.chunks;
  for (size_t word = 0; word < chunk.words; ++chunk.rows) {
    const auto& row = *reinterpret_cast<const EncodedRow*>(&lane.buffers.rows[word]);
    if (!encoder_.format().HasOneSize()) chunk.shapes.push_back({row.bag_keys, row.note_bytes});
    word += row.bytes / sizeof(uint64_t);
  }
  chunk.shapes.shrink_to_fit();
  {
    const std::lock_guard lock(mutex_);
    lane.ready = true;
  }
  PourReadyLanes();
}

// With the lock held: gives the chunk an unbroken range of the ring, if one is free.
bool ParseQueue::Reserve(Chunk& chunk) {
  const uint64_t size = buffers_.ring.size();
  chunk.position = PlaceOf(reserved_) + chunk.words > size ? RoundUp(reserved_, size) : reserved_;
  if (chunks_.size() == kMostChunks || chunk.position + chunk.words > released_ + size) return false;
  reserved_ = chunk.position + chunk.words;
  return true;
}

// Whoever finds the next lane ready and nobody pouring does the pouring.
void ParseQueue::PourReadyLanes() {
  std::unique_lock lock(mutex_);
  while (!pouring_ && !stopping_) {
    Lane& lane = lanes_[lanes_poured_ % lanes_.size()];
    if (!lane.ready || !Reserve(lane.chunk)) return;
    pouring_ = true;
    lock.unlock();
    std::copy_n(lane.buffers.rows.begin(), lane.chunk.words, &buffers_.ring[PlaceOf(lane.chunk.position)]);
    lock.lock();
    pouring_ = false;
    stopping_ |= !lane.chunk.status.ok();
    const Chunk next{
        .turn = lane.chunk.turn, .progress = lane.chunk.progress, .was_kept = lane.chunk.was_kept};
    chunks_.push_back(std::exchange(lane.chunk, next));
    ++chunk_count_;
    lane.ready = false;
    if (chunks_.back().ends_block) {
      ++lanes_poured_;
      Schedule();
    } else {
      Submit([this, &lane] { Parse(lane); });
    }
  }
}

Chunk ParseQueue::Take() {
  pool_.HelpUntil([this] { return has_chunk(); });
  const std::lock_guard lock(mutex_);
  if (chunks_.size() == kMostChunks) Submit([this] { PourReadyLanes(); });
  Chunk chunk = std::move(chunks_.front());
  chunks_.pop_front();
  --chunk_count_;
  return chunk;
}

void ParseQueue::Release(uint64_t position) {
  const std::lock_guard lock(mutex_);
  released_ = position;
  Submit([this] { PourReadyLanes(); });
}

}  // namespace tessera::engine
