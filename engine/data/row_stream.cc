#include "engine/data/row_stream.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/formulas/keyed_random.h"

namespace tessera {

ReaderBuffers::ReaderBuffers(MemoryPlan& plan, BlockSizes block_sizes, uint64_t window_bytes,
                             const RowFormat& format, int columns, int threads, uint64_t host_limit)
    : sizes(block_sizes) {
  window_bytes = std::max<uint64_t>(window_bytes, ShuffleWindow::BytesToHold(format.MaxBytes()));
  for (std::span<uint64_t>& window : windows) {
    plan.OnHost({"reader: shuffle windows", "lower input.shuffle_window"}, window_bytes / sizeof(uint64_t),
                window);
  }
  // Enough for a block of short cells. One with more rows is parsed in several goes.
  const size_t row_words = (3 * sizes.block_bytes + format.MaxBytes()) / sizeof(uint64_t);
  constexpr MemoryPlan::Purpose kParsing{"reader: blocks being parsed", "lower input.max_row_size"};
  constexpr size_t kFewestLanes = 2;
  uint64_t lane_bytes = 0;
  while (lanes.size() < kFewestLanes ||
         (std::ssize(lanes) <= threads && plan.Total(Space::kHost) + lane_bytes <= host_limit)) {
    const uint64_t before = plan.Total(Space::kHost);
    Lane& lane = lanes.emplace_back();
    plan.OnHost(kParsing, sizes.BufferBytes(), lane.text);
    plan.OnHost(kParsing, columns, lane.cells);
    plan.OnHost(kParsing, row_words, lane.rows);
    lane_bytes = plan.Total(Space::kHost) - before;
  }
}

RowStream::RowStream(ThreadPool& pool, const ReaderBuffers& buffers, BlockSource& source,
                     const RowEncoder& encoder, Options options)
    : pool_(pool),
      buffers_(buffers),
      source_(source),
      encoder_(encoder),
      options_(options),
      lanes_(buffers.lanes.size()) {
  for (size_t i = 0; i < lanes_.size(); ++i) lanes_[i].buffers = buffers.lanes[i];
  for (size_t i = 0; i < windows_.size(); ++i) windows_[i].rows = ShuffleWindow(buffers.windows[i]);
  const std::lock_guard lock(mutex_);
  Schedule();
}

RowStream::~RowStream() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  pool_.HelpUntil([this] { return tasks_ == 0; });
}

void RowStream::Submit(std::function<void()> task) {
  ++tasks_;
  pool_.Submit([this, task = std::move(task)] {
    task();
    --tasks_;
  });
}

// With the lock held: starts the next fetch if a lane is free. Fetches run one at a time, because they fix
// the order.
void RowStream::Schedule() {
  if (stopping_ || fetching_ || source_ended_ || lanes_fetched_ - lanes_poured_ == lanes_.size()) return;
  fetching_ = true;
  Submit([this, &lane = lanes_[lanes_fetched_++ % lanes_.size()]] { Fetch(lane); });
}

void RowStream::Fetch(Lane& lane) {
  absl::StatusOr<std::optional<BlockSource::Ticket>> ticket = std::nullopt;
  if (!std::exchange(epoch_begun_, true)) lane.status = source_.BeginEpoch(fetch_epoch_, lane.buffers.text);
  if (lane.status.ok()) ticket = source_.Next(lane.buffers.text);
  lane.status.Update(ticket.status());
  const std::optional<BlockSource::Ticket> next = ticket.value_or(std::nullopt);
  lane.ends_epoch = !next;
  lane.progress = static_cast<double>(fetch_epoch_) + (next ? next->progress : 1);
  if (lane.ends_epoch) {
    epoch_begun_ = false;
    ++fetch_epoch_;
  }
  {
    const std::lock_guard lock(mutex_);
    fetching_ = false;
    source_ended_ = !lane.status.ok() || fetch_epoch_ == options_.epochs;
    Schedule();
  }
  if (next) {
    const absl::StatusOr<TextBlock> block = source_.Redeem(*next, lane.buffers.text);
    lane.status = block.status();
    if (block.ok()) {
      lane.parser = BlockParser(*block, source_.files().LayoutOf(*block->file), encoder_,
                                {buffers_.sizes.max_row_bytes, options_.keep_every_row});
    }
  }
  Parse(lane);
}

void RowStream::Parse(Lane& lane) {
  if (!lane.parser.done()) {
    lane.rows =
        lane.buffers.rows.first(lane.parser.Parse(lane.buffers.cells, lane.buffers.rows, lane.bad_rows));
  }
  {
    const std::lock_guard lock(mutex_);
    lane.ready = true;
  }
  PourReadyLanes();
}

// Whoever finds the next lane ready and nobody pouring does the pouring.
void RowStream::PourReadyLanes() {
  std::unique_lock lock(mutex_);
  while (!pouring_ && !stopping_) {
    Lane& lane = lanes_[lanes_poured_ % lanes_.size()];
    Window& window = windows_[windows_sealed_ % windows_.size()];
    if (!lane.ready || window.sealed) return;
    pouring_ = true;
    lock.unlock();
    Pour(lane, window);
    lock.lock();
    pouring_ = false;
    stopping_ |= !lane.status.ok();
    if (!lane.rows.empty()) continue;
    lane.ready = false;
    if (lane.parser.done()) {
      ++lanes_poured_;
      Schedule();
    } else {
      Submit([this, &lane] { Parse(lane); });
    }
  }
}

// An epoch must not end on a window of a few blocks: from a sorted file, those would be all that the model
// saw last. So the last two windows share what is left.
bool RowStream::ShouldSealEarly(const Lane& lane, const Window& window) const {
  const double covered = lane.progress - sealed_progress_;
  const double left = std::floor(sealed_progress_) + 1 - lane.progress;
  const bool may_overflow = (covered + left) * window.rows.fill() > 0.9 * covered;
  return source_.order().shuffle && covered >= left && may_overflow;
}

void RowStream::Pour(Lane& lane, Window& window) {
  window.bad_rows.Add(std::exchange(lane.bad_rows, {}));
  if (!lane.rows.empty()) lane.rows = lane.rows.subspan(window.rows.Append(lane.rows));
  const bool too_many_bad_rows = window.bad_rows.count > options_.max_bad_rows || window.bad_rows.unskippable;
  if (lane.rows.empty() && !lane.ends_epoch && lane.status.ok() && !too_many_bad_rows &&
      !ShouldSealEarly(lane, window)) {
    return;
  }
  if (source_.order().shuffle) window.rows.Shuffle(KeyedRandom(~source_.order().seed, windows_sealed_));
  window.status = lane.status;
  window.ends_epoch = lane.ends_epoch;
  window.progress = sealed_progress_ = lane.progress;
  ++windows_sealed_;
  window.sealed = true;
}

absl::Status RowStream::TakeNextWindow() {
  if (current_ != nullptr) {
    progress_before_ = current_->progress;
    current_->rows = ShuffleWindow(buffers_.windows[current_ - windows_.data()]);
    current_->bad_rows = {};
    current_->sealed = false;
    Submit([this] { PourReadyLanes(); });
  }
  current_ = &windows_[windows_taken_++ % windows_.size()];
  next_row_ = 0;
  pool_.HelpUntil([this] { return current_->sealed.load(); });

  if (epoch_ == 0) bad_rows_.Add(current_->bad_rows);
  if (bad_rows_.unskippable) {
    return BadData("%s. Its quote runs over later lines, so it cannot be skipped as one bad row",
                   bad_rows_.unskippable->Describe(source_.file_system(), source_.files()));
  }
  if (bad_rows_.count <= options_.max_bad_rows) return current_->status;
  const std::string first = bad_rows_.examples.front().Describe(source_.file_system(), source_.files());
  if (options_.max_bad_rows == 0) {
    return BadData("%s. Fix the row, or skip such rows with --max-bad-rows N", first);
  }
  return BadData("more than %d bad rows (--max-bad-rows). One of them is %s", options_.max_bad_rows, first);
}

absl::StatusOr<EncodedRow*> RowStream::Peek() {
  while (current_ == nullptr || next_row_ == current_->rows.size()) {
    if (current_ != nullptr && current_->ends_epoch) return nullptr;
    TESSERA_RETURN_IF_ERROR(TakeNextWindow());
  }
  // Shuffled rows lie all over the window.
  constexpr size_t kLookAhead = 4;
  constexpr size_t kPrefetchedBytes = 320;
  const auto* later = reinterpret_cast<const char*>(
      &current_->rows[std::min(next_row_ + kLookAhead, current_->rows.size() - 1)]);
  for (size_t offset = 0; offset < kPrefetchedBytes; offset += 64) __builtin_prefetch(later + offset);
  return &current_->rows[next_row_];
}

bool RowStream::NextEpoch() {
  if (epoch_ + 1 == options_.epochs) return false;
  ++epoch_;
  current_->ends_epoch = false;
  return true;
}

double RowStream::progress() const {
  if (current_ == nullptr) return 0;
  const double drained =
      static_cast<double>(next_row_) / std::max(1.0, static_cast<double>(current_->rows.size()));
  return progress_before_ + drained * (current_->progress - progress_before_);
}

}  // namespace tessera
