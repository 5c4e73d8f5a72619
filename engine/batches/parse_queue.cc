#include "engine/batches/parse_queue.h"

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <utility>

#include "engine/base/heap.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {
namespace {

// Chunks without rows take no space in the ring.
constexpr size_t kMostChunks = 4096;

const EncodedRow& RowAt(std::span<const uint64_t> rows, size_t word) {
  return *reinterpret_cast<const EncodedRow*>(&rows[word]);
}

// Not std::shuffle, whose order differs between standard libraries.
void Shuffle(std::span<uint32_t> values, uint64_t seed) {
  for (uint64_t i = 1; i < values.size(); ++i) {
    std::swap(values[i], values[(KeyedRandom(seed, i) >> 32) * (i + 1) >> 32]);
  }
}

}  // namespace

ParseQueue::ParseQueue(ThreadPool& pool, const ReaderBuffers& buffers, BlockSource& source,
                       const RowEncoder& encoder, Options options)
    : pool_(pool),
      buffers_(buffers),
      source_(source),
      encoder_(encoder),
      options_(options),
      slots_(buffers.slots.size()) {
  for (size_t i = 0; i < slots_.size(); ++i) free_.emplace_back(&slots_[i])->buffers = buffers.slots[i];
  const std::lock_guard lock(mutex_);
  Advance();
}

ParseQueue::~ParseQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  pool_.HelpUntil([this] { return tasks_ == 0; });
}

void ParseQueue::Submit(std::function<void()> task, ThreadPool::Priority priority) {
  ++tasks_;
  pool_.Submit(
      [this, task = std::move(task)] {
        task();
        --tasks_;
      },
      priority);
}

ParseQueue::Slot& ParseQueue::TakeSlot() {
  Slot& slot = *free_.back();
  free_.pop_back();
  slot.epoch = epoch_;
  slot.chunks = 0;
  return slot;
}

void ParseQueue::QueueWithoutRows(Slot& slot, Turn turn, absl::Status status) {
  slot.parsed = {{.turn = turn, .status = std::move(status)}};
  slot.ends_block = slot.is_parsed = true;
  waiting_.push_back(&slot);
}

void ParseQueue::StartReads() {
  while (phase_ == Phase::kReading && !free_.empty()) {
    if (source_.at_end()) {
      QueueWithoutRows(TakeSlot(), {Turn::kEpoch}, absl::OkStatus());
      phase_ = ++epoch_ == options_.epochs ? Phase::kEnded : Phase::kBetweenEpochs;
      break;
    }
    const std::optional<BlockSource::Ticket> ticket = source_.Next();
    if (!ticket) return;
    Slot& slot = *waiting_.emplace_back(&TakeSlot());
    slot.ticket = *ticket;
    Submit([this, &slot] { Read(slot); });
  }
  // A stream is spared only if its last blocks have been kept too.
  const size_t needed = options_.cache != nullptr ? slots_.size() : 1;
  if (phase_ != Phase::kBetweenEpochs || free_.size() < needed) return;
  phase_ = Phase::kBeginning;
  Submit([this, &slot = TakeSlot()] { BeginEpoch(slot); });
}

// Gives the chunk an unbroken range of the ring, if one is free.
bool ParseQueue::Reserve(Chunk& chunk) {
  const uint64_t size = buffers_.ring.size();
  chunk.position = reserved_ % size + chunk.words > size ? RoundUp(reserved_, size) : reserved_;
  if (entries_.size() == kMostChunks || chunk.position + chunk.words > released_ + size) return false;
  reserved_ = chunk.position + chunk.words;
  return true;
}

// Starts all that can start. Returns whether `own` is to be poured, which is left to the caller, whose cache
// has its rows.
bool ParseQueue::Advance(const Slot* own) {
  if (!stopping_) StartReads();
  bool pours_own = false;
  while (!stopping_ && !waiting_.empty() && waiting_.front()->is_parsed &&
         Reserve(waiting_.front()->parsed.chunk)) {
    Slot& slot = *waiting_.front();
    if (slot.ends_block) waiting_.pop_front();
    slot.is_parsed = false;
    slot.entry = &entries_.emplace_back(std::exchange(slot.parsed, {}));
    stopping_ = !slot.entry->chunk.status.ok();
    pours_own |= &slot == own;
    const auto pour = [this, &slot] {
      while (Pour(slot) && Parse(slot)) {
      }
    };
    if (&slot != own) Submit(pour, ThreadPool::Priority::kUrgent);
  }
  const bool is_stalled =
      stopping_ || (waiting_.empty() ? phase_ == Phase::kEnded : waiting_.front()->is_parsed);
  has_answer_ = entries_.empty() ? is_stalled : entries_.front().is_poured;
  return pours_own;
}

void ParseQueue::BeginEpoch(Slot& slot) {
  if (options_.cache != nullptr) options_.cache->BeginEpoch();
  const Turn start = slot.epoch == options_.start.epoch ? options_.start.turn : Turn();
  const absl::Status status = source_.BeginEpoch(slot.epoch, slot.buffers.text,
                                                 {options_.rank, options_.ranks, start, options_.cache});
  const std::lock_guard lock(mutex_);
  phase_ = status.ok() ? Phase::kReading : Phase::kEnded;
  if (status.ok()) {
    free_.push_back(&slot);
  } else {
    QueueWithoutRows(slot, {}, status);
  }
  Advance();
}

bool ParseQueue::IsBeforeStart(const Slot& slot, uint32_t chunk) const {
  const Position& start = options_.start;
  return slot.epoch == start.epoch && std::pair(slot.ticket.turn, chunk) < std::pair(start.turn, start.chunk);
}

void ParseQueue::ReadInParallel(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  pool_.ParallelFor(count, [&, caller = std::this_thread::get_id()](int64_t i) {
    // The pool's loops take denormal numbers for zero, and a file's must keep their value.
    std::fenv_t flushing;
    std::fegetenv(&flushing);
    std::fesetenv(FE_DFL_ENV);
    std::this_thread::get_id() == caller ? body(i) : reading_time_.Measure([&] { body(i); });
    std::fesetenv(&flushing);
  });
}

void ParseQueue::Read(Slot& slot) {
  const absl::StatusOr<TextBlock> block = reading_time_.Measure([&] {
    return source_.Read(slot.ticket, slot.buffers.text, std::bind_front(&ParseQueue::ReadInParallel, this));
  });
  slot.parsed.chunk.status = block.status();
  if (block.ok() && slot.ticket.stream != nullptr) {
    const std::lock_guard lock(mutex_);
    // Each thread's heap would keep what a Parquet stream held. Giving that back is slow, so no lane waits
    // for it.
    if (source_.Return(slot.ticket) && slot.ticket.file->parquet != nullptr) Submit(TrimHeap);
    Advance();
  }
  slot.parser = {};
  if (block.ok() && !slot.ticket.is_kept && !IsBeforeStart(slot, UINT32_MAX)) {
    const auto file_number = static_cast<uint64_t>(block->file - source_.files().files.data());
    const Holdout& holdout = source_.order().holdout;
    slot.parser = BlockParser(
        *block, source_.files().LayoutOf(*block->file), encoder_,
        {buffers_.sizes.max_row_bytes, options_.keep_every_row, holdout.share > 0 ? &holdout : nullptr,
         file_number, source_.HoldoutCellsOf(block->file->layout)});
  }
  while (Parse(slot) && Pour(slot)) {
  }
}

// A kept block has no bad rows to report: those count only in the first epoch.
void ParseQueue::Encode(Slot& slot) const {
  Chunk& chunk = slot.parsed.chunk;
  const BlockName name = chunk.turn.name;
  slot.ends_block = true;
  if (!chunk.status.ok() || IsBeforeStart(slot, UINT32_MAX)) return;
  if (chunk.was_kept) {
    const absl::StatusOr<BlockCache::Chunk> kept =
        options_.cache->Load(name, chunk.number, slot.buffers.rows);
    chunk.status = kept.status();
    if (!kept.ok()) return;
    chunk.words = static_cast<uint32_t>(kept->words);
    slot.ends_block = kept->ends_block;
    return;
  }
  if (!slot.parser.done())
    chunk.words =
        static_cast<uint32_t>(slot.parser.Parse(slot.buffers.cells, slot.buffers.rows, chunk.bad_rows));
  slot.ends_block = slot.parser.done();
  if (options_.cache != nullptr && slot.epoch + 1 < options_.epochs)
    options_.cache->Keep(name, chunk.number, slot.buffers.rows.first(chunk.words), slot.ends_block);
}

// Decides the order in which the rows go to the ring.
void ParseQueue::Arrange(Slot& slot) const {
  Chunk& chunk = slot.parsed.chunk;
  for (uint32_t word = 0; word < chunk.words; word += RowAt(slot.buffers.rows, word).bytes / sizeof(uint64_t))
    slot.buffers.order[chunk.rows++] = word;
  const std::span<uint32_t> order = slot.buffers.order.first(chunk.rows);
  if (source_.order().shuffle) {
    const uint64_t block = KeyedRandom(chunk.turn.name.part, chunk.turn.name.index);
    Shuffle(order, KeyedRandom(KeyedRandom(~source_.order().seed, slot.epoch), block + chunk.number));
  }
  if (encoder_.format().HasOneSize()) return;
  chunk.ends.reserve(order.size());
  for (Extent end; const uint32_t word : order) {
    const EncodedRow& row = RowAt(slot.buffers.rows, word);
    end = {end.words + row.bytes / uint32_t{sizeof(uint64_t)}, end.bag_keys + row.bag_keys,
           end.note_bytes + row.note_bytes};
    chunk.ends.push_back(end);
  }
}

// Makes the block's next chunk. Returns whether it has its place in the ring; if not, another task pours it.
bool ParseQueue::Parse(Slot& slot) {
  Chunk& chunk = slot.parsed.chunk;
  chunk.turn = slot.ticket.turn;
  chunk.number = slot.chunks++;
  chunk.was_kept = slot.ticket.is_kept;
  parsing_time_.Measure([&] {
    Encode(slot);
    slot.parsed.is_skipped = chunk.status.ok() && IsBeforeStart(slot, chunk.number);
    if (slot.parsed.is_skipped) chunk.words = 0;
    Arrange(slot);
  });
  const std::lock_guard lock(mutex_);
  slot.is_parsed = true;
  return Advance(&slot);
}

// Returns whether the block has more rows.
bool ParseQueue::Pour(Slot& slot) {
  parsing_time_.Measure([&] {
    auto* to = reinterpret_cast<char*>(RowsAt(slot.entry->chunk.position));
    for (const uint32_t word : slot.buffers.order.first(slot.entry->chunk.rows)) {
      const EncodedRow& row = RowAt(slot.buffers.rows, word);
      std::memcpy(std::exchange(to, to + row.bytes), &row, row.bytes);
    }
  });
  const std::lock_guard lock(mutex_);
  slot.entry->is_poured = true;
  while (!entries_.empty() && entries_.front().is_poured && entries_.front().is_skipped) entries_.pop_front();
  const bool goes_on = !slot.ends_block && !stopping_;
  if (slot.ends_block) free_.push_back(&slot);
  Advance();
  return goes_on;
}

std::optional<Chunk> ParseQueue::Take() {
  pool_.HelpUntil([this] { return has_answer_.load(); });
  const std::lock_guard lock(mutex_);
  if (entries_.empty()) return std::nullopt;
  Chunk chunk = std::move(entries_.front().chunk);
  chunk.holder = options_.rank;
  entries_.pop_front();
  Advance();
  return chunk;
}

void ParseQueue::Release(uint64_t position) {
  const std::lock_guard lock(mutex_);
  released_ = position;
  Advance();
}

}  // namespace tessera::engine
