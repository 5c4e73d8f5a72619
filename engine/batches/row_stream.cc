#include "engine/batches/row_stream.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

RowStream::RowStream(ThreadPool& pool, HostCommunicator& peers, const ReaderBuffers& buffers,
                     BlockSource& source, const RowEncoder& encoder, Options options)
    : peers_(peers),
      source_(source),
      buffers_(buffers),
      options_(options),
      queue_(pool, buffers, source, encoder,
             {peers.rank(), peers.ranks(), options.epochs, options.keep_every_row, options.start,
              options.cache}),
      chunks_(peers.ranks()),
      epoch_(options.start.epoch),
      window_start_(options.start),
      bad_rows_{options.start.bad_rows} {}

// Each rank tells of its next chunks, until its share of a window or of a batch is known.
absl::Status RowStream::ShareChunks() {
  std::deque<Chunk>& own = chunks_[peers_.rank()];
  const bool is_alone = peers_.ranks() == 1;
  const uint64_t enough =
      is_alone ? 0 : std::max(buffers_.window_words, buffers_.batch_words) / peers_.ranks();
  constexpr uint64_t kWordsOfChunk = sizeof(Chunk);
  uint64_t known = 0;
  for (const Chunk& chunk : own) known += chunk.words + kWordsOfChunk;
  WireWriter writer;
  while (own.empty() || (known < enough && !own.back().turn.ends_epoch())) {
    std::optional<Chunk> taken = queue_.Take();
    if (!taken && own.empty()) return RunFailure("the reader has no space for the rows of a batch");
    if (!taken) break;
    Chunk& chunk = own.emplace_back(*std::move(taken));
    if (is_alone) return absl::OkStatus();
    if (absl::IsInternal(chunk.status)) {  // Another host may read the file well enough.
      chunk.status = RunFailure("%s: %s", peers_.watch().Name(peers_.rank()), chunk.status.message());
    }
    chunk.Write(source_.files(), writer);
    known += chunk.words + kWordsOfChunk;
  }
  TESSERA_ASSIGN_OR_RETURN(const std::vector<std::string> told, peers_.AllGather(writer.bytes()));
  for (int rank = 0; rank < peers_.ranks(); ++rank) {
    for (WireReader reader(told[rank]); rank != peers_.rank() && !reader.at_end();) {
      chunks_[rank].emplace_back(Chunk::Read(source_.files(), reader)).holder = rank;
    }
  }
  return absl::OkStatus();
}

// Each rank's chunks come in the order of their turns, so the next is some rank's first.
absl::StatusOr<Chunk*> RowStream::NextChunk() {
  if (std::ranges::any_of(chunks_, &std::deque<Chunk>::empty)) TESSERA_RETURN_IF_ERROR(ShareChunks());
  return &std::ranges::min_element(chunks_, {}, [](const auto& known) {
            return known.front().turn;
          })->front();
}

absl::Status RowStream::CheckBadRows(const BadRows& more) {
  if (epoch_ == 0) bad_rows_.Add(more);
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

// An epoch must not end on a window of a few blocks: from a sorted file, those would be all that the model
// saw last. So where one window may not hold the rest, it leaves enough to fill most of another.
bool RowStream::ShouldSealEarly(const ShuffleWindow& window) const {
  const double covered = window_end_ - window_start_.turn.progress();
  if (!source_.order().shuffle || covered <= 0) return false;
  const double fill =
      std::max(static_cast<double>(window.words()) / static_cast<double>(buffers_.window_words),
               static_cast<double>(window.chunks()) / static_cast<double>(buffers_.window_chunks));
  const double rest = fill * (1 - window_end_) / covered;  // In windows.
  return fill + rest > 0.9 && rest < 0.7 && rest > 0.25;
}

absl::Status RowStream::FillWindow() {
  TESSERA_ASSIGN_OR_RETURN(Chunk * chunk, NextChunk());
  const bool is_first = windows_.empty();
  const Position& start = options_.start;
  if (is_first && (start.rows_used > 0 || start.turn != Turn()) &&
      (chunk->turn != start.turn || chunk->number != start.chunk)) {
    TESSERA_RETURN_IF_ERROR(chunk->status);
    return BadData("the training files lack the place where the checkpoint stopped; have they changed?");
  }
  window_start_ = {epoch_, chunk->turn, chunk->number, bad_rows_.count};
  own_start_ = own_end_;
  ShuffleWindow& window = windows_.emplace_back();
  while (true) {
    window_end_ = chunk->turn.progress();
    window_ends_epoch_ = chunk->turn.ends_epoch();
    const bool is_full = window.words() + chunk->words > buffers_.window_words ||
                         window.chunks() == buffers_.window_chunks || ShouldSealEarly(window);
    if (window_ends_epoch_ || (is_full && window.chunks() > 0 && chunk->rows > 0)) break;
    TESSERA_RETURN_IF_ERROR(CheckBadRows(std::exchange(chunk->bad_rows, {})));
    TESSERA_RETURN_IF_ERROR(chunk->status);
    std::deque<Chunk>& known = chunks_[chunk->holder];
    if (chunk->holder == peers_.rank()) {
      own_end_ = chunk->position + chunk->words;
      rows_parsed_ += chunk->was_kept ? 0 : chunk->rows;
    }
    window.Append(std::move(*chunk));
    known.pop_front();
    TESSERA_ASSIGN_OR_RETURN(chunk, NextChunk());
  }
  for (size_t rank = 0; window_ends_epoch_ && rank < chunks_.size(); ++rank) chunks_[rank].pop_front();
  const uint64_t seed = KeyedRandom(KeyedRandom(source_.order().seed, epoch_), window_start_.turn.when);
  window.Seal(source_.order().shuffle ? std::optional(seed) : std::nullopt);
  next_row_ = is_first ? std::min(start.rows_used, window.rows()) : 0;
  return absl::OkStatus();
}

// Returns whether the epoch has more, which the present window then holds.
absl::StatusOr<bool> RowStream::FindRows() {
  while (windows_.empty() || next_row_ == windows_.back().rows()) {
    if (window_ends_epoch_) return false;
    TESSERA_RETURN_IF_ERROR(FillWindow());
    if (slices_.empty()) Release();
  }
  return true;
}

// Takes what it adds to `slices_` off `limit`. Returns whether a row was left for its size.
bool RowStream::TakeFromWindow(BatchCapacity& limit) {
  const ShuffleWindow& window = windows_.back();
  const size_t earlier = slices_.size();
  BatchCapacity size;
  const auto cut = [&](int rows) {
    slices_.resize(earlier);
    window.Cut(next_row_, next_row_ + rows, slices_);
    size = {rows};
    for (const Slice& slice : std::span(slices_).subspan(earlier)) {
      if (slice.chunk->ends.empty()) break;
      const Extent extent = slice.extent();
      size = {rows, size.bag_keys + extent.bag_keys, size.note_bytes + extent.note_bytes};
    }
    return size.bag_keys <= limit.bag_keys && size.note_bytes <= limit.note_bytes;
  };
  const auto most = static_cast<int>(std::min<uint64_t>(limit.examples, window.rows() - next_row_));
  if (!cut(most)) cut(*std::ranges::partition_point(std::views::iota(1, most + 1), cut) - 1);
  if (source_.order().shuffle && earlier > 0) {
    std::ranges::sort(slices_, {}, [](const Slice& slice) { return slice.chunk->name(); });
  }
  next_row_ += size.examples;
  limit = {limit.examples - size.examples, limit.bag_keys - size.bag_keys,
           limit.note_bytes - size.note_bytes};
  return size.examples < most;
}

absl::StatusOr<RowStream::Taken> RowStream::Take(BatchCapacity limit) {
  Release();
  BatchCapacity left = limit;
  bool was_cut_short = false;
  while (left.examples > 0 && !was_cut_short) {
    TESSERA_ASSIGN_OR_RETURN(const bool has_rows, FindRows());
    if (!has_rows) break;
    was_cut_short = TakeFromWindow(left);
  }
  return Taken{slices_, limit.examples - left.examples, was_cut_short};
}

void RowStream::Release() {
  slices_.clear();
  while (windows_.size() > 1) windows_.pop_front();
  const uint64_t needed = !windows_.empty() && next_row_ < windows_.back().rows() ? own_start_ : own_end_;
  if (std::exchange(released_, needed) != needed) queue_.Release(needed);
}

absl::StatusOr<bool> RowStream::HasEndedEpoch() {
  Release();
  TESSERA_ASSIGN_OR_RETURN(const bool has_rows, FindRows());
  return !has_rows;
}

bool RowStream::NextEpoch() {
  if (epoch_ + 1 == options_.epochs) return false;
  ++epoch_;
  window_ends_epoch_ = false;
  return true;
}

Position RowStream::position() const {
  Position position = window_start_;
  if (!windows_.empty()) position.rows_used = next_row_;
  return position;
}

double RowStream::progress() const {
  const double start = window_start_.turn.progress();
  const double rows = windows_.empty() ? 0 : static_cast<double>(windows_.back().rows());
  const double drained = static_cast<double>(next_row_) / std::max(1.0, rows);
  return static_cast<double>(window_start_.epoch) + start + drained * (window_end_ - start);
}

}  // namespace tessera::engine
