#include "engine/batches/row_stream.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/prefetch.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

RowStream::RowStream(ThreadPool& pool, HostCommunicator& peers, const ReaderBuffers& buffers,
                     BlockSource& source, const RowEncoder& encoder, Options options)
    : peers_(peers),
      source_(source),
      format_(encoder.format()),
      window_bytes_(buffers.window_bytes),
      options_(options),
      queue_(pool, buffers, source, encoder,
             {peers.rank(), peers.ranks(), options.epochs, options.keep_every_row, options.start.epoch,
              options.start.blocks, options.cache}),
      chunks_(peers.ranks()),
      next_(options.start),
      window_(buffers.window_bytes, buffers.window),
      bad_rows_{options.start.bad_rows} {}

// Each rank of which no chunk is known tells of its next, and of those that are ready behind it.
absl::Status RowStream::ShareChunks() {
  std::deque<Chunk>& own = chunks_[peers_.rank()];
  if (peers_.ranks() == 1) {
    own.push_back(queue_.Take());
    return absl::OkStatus();
  }
  WireWriter writer;
  if (own.empty()) {
    const uint64_t enough_words = window_bytes_ / sizeof(uint64_t) / peers_.ranks();
    for (uint64_t words = 0; own.empty() || (words < enough_words && queue_.has_chunk());) {
      Chunk& chunk = own.emplace_back(queue_.Take());
      if (absl::IsInternal(chunk.status)) {  // Another host may read the file well enough.
        chunk.status = RunFailure("%s: %s", peers_.watch().Name(peers_.rank()), chunk.status.message());
      }
      chunk.Write(source_.files(), writer);
      words += chunk.words + sizeof(Chunk);
    }
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> told, peers_.AllGather(writer.bytes()));
  for (int rank = 0; rank < peers_.ranks(); ++rank) {
    for (WireReader reader(told[rank]); rank != peers_.rank() && !reader.at_end();) {
      chunks_[rank].push_back(Chunk::Read(source_.files(), reader));
    }
  }
  return absl::OkStatus();
}

absl::Status RowStream::CheckBadRows(const BadRows& more) {
  if (next_.epoch == 0) bad_rows_.Add(more);
  if (bad_rows_.unskippable) {
    return BadData("%s. Its quote runs over later lines, so it cannot be skipped as one bad row",
                   bad_rows_.unskippable->Describe(source_.file_system(), source_.files()));
  }
  if (bad_rows_.count <= options_.max_bad_rows) return absl::OkStatus();
  const std::string first = bad_rows_.examples.empty()
                                ? "before the checkpoint"
                                : bad_rows_.examples.front().Describe(source_.file_system(), source_.files());
  if (options_.max_bad_rows == 0) {
    return BadData("%s. Fix the row, or skip such rows with `input.max_bad_rows=N`", first);
  }
  return BadData("more than %d bad rows (`input.max_bad_rows`). One of them is %s", options_.max_bad_rows,
                 first);
}

// Returns whether the rest of the chunk fitted the window.
bool RowStream::Pour(int holder, const Chunk& chunk) {
  const bool is_own = holder == peers_.rank();
  if (is_own && next_.rows == 0) own_position_ = chunk.position;
  uint32_t place = queue_.PlaceOf(own_position_);
  for (; next_.rows < chunk.rows; ++next_.rows) {
    const RowShape shape = chunk.ShapeOf(next_.rows);
    const size_t words = format_.Bytes(shape.bag_keys, shape.note_bytes) / sizeof(uint64_t);
    if (!window_.Append({holder, place, shape}, words)) return false;
    if (!is_own) continue;
    place += words;
    own_position_ += words;
    rows_parsed_ += chunk.was_kept ? 0 : 1;
  }
  next_.rows = 0;
  return true;
}

// An epoch must not end on a window of a few blocks: from a sorted file, those would be all that the model
// saw last. So the last two windows share what is left.
bool RowStream::ShouldSealEarly(const Chunk& chunk) const {
  const double covered = chunk.progress - window_start_.progress;
  const double left = std::floor(window_start_.progress) + 1 - chunk.progress;
  const bool may_overflow = (covered + left) * window_.fill() > 0.9 * covered;
  return source_.order().shuffle && covered >= left && may_overflow;
}

// Each rank's chunks come in the order of their turns, so the next is some rank's first.
absl::StatusOr<Chunk*> RowStream::NextChunk() {
  while (true) {
    Chunk* earliest = nullptr;
    bool knows_all = true;
    for (int rank = 0; rank < peers_.ranks(); ++rank) {
      std::deque<Chunk>& known = chunks_[rank];
      // Another rank's chunk has ended that epoch.
      while (!known.empty() && known.front().turn < turn_ && known.front().status.ok()) known.pop_front();
      knows_all &= !known.empty();
      if (known.empty() || (earliest != nullptr && earliest->turn <= known.front().turn)) continue;
      earliest = &known.front();
      holder_ = rank;
    }
    if (earliest != nullptr && earliest->turn <= turn_) return earliest;
    if (knows_all) return BadData("the ranks read different rows from the same files; have they changed?");
    TESSERA_RETURN_IF_ERROR(ShareChunks());
  }
}

void RowStream::PopChunk() {
  const Chunk& chunk = chunks_[holder_].front();
  next_.chunks = chunk.ends_block ? 0 : next_.chunks + 1;
  next_.blocks = chunk.ends_epoch ? 0 : next_.blocks + (chunk.ends_block ? 1 : 0);
  next_.bad_rows = bad_rows_.count;
  turn_ += chunk.ends_block ? 1 : 0;
  chunks_[holder_].pop_front();
}

// Passes over the part of the first block that earlier windows had, and fills the window again.
absl::Status RowStream::SkipToStart() {
  for (uint32_t skipped = 0; skipped <= next_.chunks; ++skipped) {
    TESSERA_ASSIGN_OR_RETURN(const Chunk* const chunk, NextChunk());
    const bool is_whole = skipped < next_.chunks;
    if (is_whole ? chunk->ends_block : chunk->rows < next_.rows) {
      TESSERA_RETURN_IF_ERROR(chunk->status);
      return BadData(
          "the training files do not reach the place where the checkpoint stopped; have they changed?");
    }
    if (holder_ == peers_.rank()) {
      own_position_ = chunk->position;
      for (uint32_t row = 0; row < (is_whole ? chunk->rows : next_.rows); ++row) {
        own_position_ +=
            format_.Bytes(chunk->ShapeOf(row).bag_keys, chunk->ShapeOf(row).note_bytes) / sizeof(uint64_t);
      }
      queue_.Release(own_position_);
    }
    if (is_whole) chunks_[holder_].pop_front();
  }
  TESSERA_RETURN_IF_ERROR(FillWindow());
  next_row_ = std::min(options_.start.rows_used, window_.size());
  return absl::OkStatus();
}

absl::Status RowStream::FillWindow() {
  queue_.Release(own_position_);
  window_.Clear();
  next_row_ = 0;
  window_start_ = next_;
  for (bool is_sealed = false; !is_sealed; PopChunk()) {
    TESSERA_ASSIGN_OR_RETURN(Chunk* const chunk, NextChunk());
    TESSERA_RETURN_IF_ERROR(CheckBadRows(std::exchange(chunk->bad_rows, {})));
    TESSERA_RETURN_IF_ERROR(chunk->status);
    next_.progress = chunk->progress;
    if (!Pour(holder_, *chunk)) break;
    window_ends_epoch_ = chunk->ends_epoch;
    is_sealed = chunk->ends_epoch || ShouldSealEarly(*chunk);
  }
  if (source_.order().shuffle) window_.Shuffle(KeyedRandom(~source_.order().seed, next_.windows++));
  return absl::OkStatus();
}

Position RowStream::position() const {
  Position position = window_start_;
  position.rows_used = next_row_;
  return position;
}

absl::StatusOr<const RowRef*> RowStream::Peek() {
  if (!has_started_) [[unlikely]] {
    has_started_ = true;
    TESSERA_RETURN_IF_ERROR(SkipToStart());
  }
  while (next_row_ == window_.size()) {
    if (window_ends_epoch_) return nullptr;
    TESSERA_RETURN_IF_ERROR(FillWindow());
  }
  // Shuffled rows lie all over the ring.
  const size_t look_ahead = size_t{10} * peers_.ranks();
  constexpr size_t kPrefetchedBytes = 320;
  const RowRef& later = window_[std::min(next_row_ + look_ahead, window_.size() - 1)];
  if (later.holder == peers_.rank()) {
    cpu::Prefetch(reinterpret_cast<const char*>(&Contents(later)),
                  static_cast<int>(std::min(format_.Bytes(later.shape.bag_keys, later.shape.note_bytes),
                                            kPrefetchedBytes)));
  }
  return &window_[next_row_];
}

bool RowStream::NextEpoch() {
  if (next_.epoch + 1 == options_.epochs) return false;
  ++next_.epoch;
  window_ends_epoch_ = false;
  return true;
}

double RowStream::progress() const {
  const double drained = static_cast<double>(next_row_) / std::max(1.0, static_cast<double>(window_.size()));
  return window_start_.progress + drained * (next_.progress - window_start_.progress);
}

}  // namespace tessera::engine
