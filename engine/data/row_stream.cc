#include "engine/data/row_stream.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/formulas/keyed_random.h"

namespace tessera {

RowStream::RowStream(ThreadPool& pool, HostCommunicator& peers, const ReaderBuffers& buffers,
                     BlockSource& source, const RowEncoder& encoder, Options options)
    : peers_(peers),
      source_(source),
      format_(encoder.format()),
      window_bytes_(buffers.window_bytes),
      options_(options),
      queue_(pool, buffers, source, encoder,
             {peers.rank(), peers.ranks(), options.epochs, options.keep_every_row}),
      chunks_(peers.ranks()),
      window_(buffers.window_bytes, buffers.window) {}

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
  if (epoch_ == 0) bad_rows_.Add(more);
  if (bad_rows_.unskippable) {
    return BadData("%s. Its quote runs over later lines, so it cannot be skipped as one bad row",
                   bad_rows_.unskippable->Describe(source_.file_system(), source_.files()));
  }
  if (bad_rows_.count <= options_.max_bad_rows) return absl::OkStatus();
  const std::string first = bad_rows_.examples.front().Describe(source_.file_system(), source_.files());
  if (options_.max_bad_rows == 0) {
    return BadData("%s. Fix the row, or skip such rows with --max-bad-rows N", first);
  }
  return BadData("more than %d bad rows (--max-bad-rows). One of them is %s", options_.max_bad_rows, first);
}

// Returns whether the rest of the chunk fitted the window.
bool RowStream::Pour(int holder, const Chunk& chunk) {
  const bool is_own = holder == peers_.rank();
  if (is_own && rows_poured_ == 0) own_position_ = chunk.position;
  uint32_t place = queue_.PlaceOf(own_position_);
  for (; rows_poured_ < chunk.rows; ++rows_poured_) {
    const RowShape shape = chunk.ShapeOf(rows_poured_);
    const size_t words = format_.Bytes(shape.bag_keys, shape.note_bytes) / sizeof(uint64_t);
    if (!window_.Append({holder, place, shape}, words)) return false;
    if (!is_own) continue;
    place += words;
    own_position_ += words;
    ++rows_parsed_;
  }
  rows_poured_ = 0;
  return true;
}

// An epoch must not end on a window of a few blocks: from a sorted file, those would be all that the model
// saw last. So the last two windows share what is left.
bool RowStream::ShouldSealEarly(const Chunk& chunk) const {
  const double covered = chunk.progress - progress_before_;
  const double left = std::floor(progress_before_) + 1 - chunk.progress;
  const bool may_overflow = (covered + left) * window_.fill() > 0.9 * covered;
  return source_.order().shuffle && covered >= left && may_overflow;
}

absl::Status RowStream::FillWindow() {
  queue_.Release(own_position_);
  window_.Clear();
  next_row_ = 0;
  progress_before_ = progress_after_;
  for (bool is_sealed = false; !is_sealed;) {
    std::deque<Chunk>& waiting = chunks_[turn_];
    if (waiting.empty()) TESSERA_RETURN_IF_ERROR(ShareChunks());
    Chunk& chunk = waiting.front();
    TESSERA_RETURN_IF_ERROR(CheckBadRows(std::exchange(chunk.bad_rows, {})));
    TESSERA_RETURN_IF_ERROR(chunk.status);
    progress_after_ = chunk.progress;
    if (!Pour(turn_, chunk)) break;
    window_ends_epoch_ = chunk.ends_epoch;
    is_sealed = chunk.ends_epoch || ShouldSealEarly(chunk);
    if (chunk.ends_block) turn_ = (turn_ + 1) % peers_.ranks();
    waiting.pop_front();
  }
  if (source_.order().shuffle) window_.Shuffle(KeyedRandom(~source_.order().seed, windows_++));
  return absl::OkStatus();
}

absl::StatusOr<const RowRef*> RowStream::Peek() {
  while (next_row_ == window_.size()) {
    if (window_ends_epoch_) return nullptr;
    TESSERA_RETURN_IF_ERROR(FillWindow());
  }
  // Shuffled rows lie all over the ring.
  const size_t look_ahead = size_t{4} * peers_.ranks();
  constexpr size_t kPrefetchedBytes = 320;
  const RowRef& later = window_[std::min(next_row_ + look_ahead, window_.size() - 1)];
  for (size_t offset = 0; later.holder == peers_.rank() && offset < kPrefetchedBytes; offset += 64) {
    __builtin_prefetch(reinterpret_cast<const char*>(&Contents(later)) + offset);
  }
  return &window_[next_row_];
}

bool RowStream::NextEpoch() {
  if (epoch_ + 1 == options_.epochs) return false;
  ++epoch_;
  window_ends_epoch_ = false;
  return true;
}

double RowStream::progress() const {
  const double drained = static_cast<double>(next_row_) / std::max(1.0, static_cast<double>(window_.size()));
  return progress_before_ + drained * (progress_after_ - progress_before_);
}

}  // namespace tessera
