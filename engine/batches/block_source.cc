#include "engine/batches/block_source.h"

#include <algorithm>
#include <utility>

#include "engine/data/column_index.h"
#include "engine/data/parquet_input.h"
#include "kernels/formulas/keyed_random.h"

namespace tessera::engine {

BlockSource::BlockSource(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order)
    : file_system_(file_system),
      files_(files),
      sizes_(sizes),
      order_(std::move(order)),
      most_lanes_(order_.parallel_streams > 0 ? order_.parallel_streams : DefaultLanes(files)) {
  set_holdout(order_.holdout);
  for (const TextFile& file : files.files) {
    if (order_.shuffle && file.parquet != nullptr) {
      for (size_t part = 0; part < file.parquet->parts.size(); ++part) {
        const uint64_t extent = file.parquet->ExtentOf(file.parquet->parts[part].rows);
        all_bytes_ += pieces_.emplace_back(&file, extent, part).weight();
      }
    } else if (MustStream(file)) {
      all_bytes_ += pieces_.emplace_back(&file, file.extent()).weight();
    } else {
      const uint64_t blocks = CountBlocks(file, sizes);
      random_files_.push_back({&file, std::exchange(random_blocks_, random_blocks_ + blocks), all_bytes_});
      all_bytes_ += order_.shuffle ? blocks * sizes.block_bytes : file.size;
    }
  }
  lanes_ = FormLanes(pieces_, most_lanes_);
}

// Completing the job has found the columns in every layout.
void BlockSource::set_holdout(Holdout holdout) {
  order_.holdout = std::move(holdout);
  holdout_cells_.clear();
  for (int layout = 0; !order_.holdout.columns.empty() && layout < std::ssize(files_.layouts); ++layout) {
    ColumnIndex index(files_, layout);
    for (const std::string& name : order_.holdout.columns)
      holdout_cells_.push_back(index.Find(name).value_or(-1));
  }
}

void BlockSource::HashDictionaries(const RowEncoder& encoder, std::span<const std::string> unhashed) {
  hashes_.assign(files_.layouts.size(), {});
  for (int layout = 0; layout < std::ssize(hashes_); ++layout) {
    if (files_.layouts[layout].syntax != Syntax::kParquet) continue;
    hashes_[layout] = encoder.HashesOf(layout);
    hashes_[layout].resize(files_.layouts[layout].columns.size());
    ColumnIndex index(files_, layout);
    for (const std::string& name : unhashed) {
      if (const absl::StatusOr<int> cell = index.Find(name); cell.ok()) hashes_[layout][*cell] = nullptr;
    }
  }
  for (StreamPiece& piece : pieces_) piece.hashes = hashes_[piece.file->layout];
}

bool BlockSource::MustStream(const TextFile& file) const {
  return file.must_stream() || order_.quoted_line_breaks || !(order_.shuffle || order_.is_shared);
}

double BlockSource::ShareOf(int rank, int ranks) const {
  const auto of_equal = [&](uint64_t count) {
    return count == 0 ? 0 : static_cast<double>(CeilDiv<uint64_t>(count, ranks)) / static_cast<double>(count);
  };
  double streams = order_.shuffle ? 0 : of_equal(pieces_.size());
  for (const Lane& lane : lanes_) {
    if (order_.shuffle && lane.HolderOf(ranks) == rank)
      streams += static_cast<double>(lane.weight) / static_cast<double>(lane.all);
  }
  if (order_.shuffle && order_.scan_streams && has_streams()) streams = of_equal(most_lanes_);
  return std::max(streams, of_equal(random_blocks_));
}

size_t BlockSource::Footprint(int rank, int ranks) const {
  if (!has_streams()) return 0;
  size_t largest = 0;
  size_t largest_kept = 0;  // A piece's start is kept for later epochs, if the stream can be copied.
  size_t library = 0;
  for (const StreamPiece& piece : pieces_) {
    const TextFile& file = *piece.file;
    largest = std::max(largest, file.stream_bytes);
    if (file.parquet != nullptr) library = ParquetFile::kLibraryGrowthBytes;
    largest_kept =
        std::max(largest_kept, file.parquet != nullptr ? file.stream_bytes : ByteStream::kFootprint);
  }
  if (!order_.shuffle) return library + largest;
  // Who reads what is known only after the scan.
  if (order_.scan_streams) return library + most_lanes_ * (largest + largest_kept);
  return library +
         largest * std::ranges::count(lanes_, rank, [&](const Lane& lane) { return lane.HolderOf(ranks); });
}

size_t BlockSource::ListBytes() const {
  // A list that grows is held twice for a moment.
  return 2 *
         (pieces_.size() * (sizeof(StreamPiece) + sizeof(Visit)) + random_files_.size() * sizeof(RandomFile));
}

// A piece's turns all come before those of the next in its lane, so one of them at a time is open.
Turn BlockSource::TurnAt(const Visit& visit, uint64_t position, uint64_t index) const {
  const uint64_t offset = visit.offset + std::min(position, pieces_[visit.piece].weight() - 1);
  return {Scaled(offset, visit.whole, Turn::kEpoch), {PartOf(visit), index}};
}

Turn BlockSource::TurnAfter(const Stream& stream, uint64_t index, uint64_t position, uint64_t bytes) const {
  // Streams that are alike must not keep in step, or a window would have a block more of each of them.
  const auto phase = static_cast<uint16_t>(stream.visit.piece * 40503U);  // Strides of the golden ratio.
  Turn turn = TurnAt(stream.visit, position + bytes + (bytes * phase >> 16), index + 1);
  turn.when = std::max(turn.when, stream.next.when);
  return turn;
}

void BlockSource::PlanVisits(uint64_t seed) {
  visits_.clear();
  if (order_.shuffle) {
    for (const Lane& lane : lanes_) {
      const SpreadOrder order(lane.count, KeyedRandom(seed, lane.first));
      for (uint64_t i = 0, offset = 0; i < lane.count && lane.HolderOf(reader_.ranks) == reader_.rank; ++i) {
        const auto piece = static_cast<uint32_t>(lane.first + order[i]);
        visits_.push_back({piece, std::exchange(offset, offset + pieces_[piece].weight()), lane.weight});
      }
    }
  } else {
    uint64_t offset = 0;
    uint32_t piece = 0;
    for (const TextFile& file : files_.files) {
      const bool is_stream = MustStream(file);
      if (is_stream && std::cmp_equal(piece % reader_.ranks, reader_.rank))
        visits_.push_back({piece, offset, all_bytes_});
      offset += is_stream ? pieces_[piece++].weight() : file.size;
    }
  }
  std::erase_if(visits_,
                [&](const Visit& visit) { return TurnAt(visit, UINT64_MAX, UINT64_MAX) < reader_.start; });
  std::ranges::sort(visits_, {}, [&](const Visit& visit) { return TurnAt(visit, 0, 0); });
}

// Shuffled, a rank has a range of the blocks, into which the spread order falls at even intervals.
void BlockSource::Advance(Cursor& cursor) const {
  while (cursor.step < random_blocks_) {
    const uint64_t step = cursor.step++;
    const uint64_t block = order_.shuffle ? block_order_[step] : step;
    const uint64_t holder =
        order_.shuffle ? Scaled(block, random_blocks_, reader_.ranks) : block % reader_.ranks;
    if (std::cmp_not_equal(holder, reader_.rank)) continue;
    const auto file = std::ranges::upper_bound(random_files_, block, {}, &RandomFile::first_block) - 1;
    const uint64_t index = block - file->first_block;
    cursor.turn = {order_.shuffle
                       ? Scaled(step, random_blocks_, Turn::kEpoch)
                       : Scaled(file->offset + index * sizes_.block_bytes, all_bytes_, Turn::kEpoch),
                   {static_cast<uint32_t>(file - random_files_.begin()), index}};
    if (cursor.turn >= reader_.start) return;
  }
  cursor.turn = {Turn::kEpoch};
}

void BlockSource::AnnounceBlock() {
  constexpr size_t kRestOfRow = 8 << 10;
  Advance(next_announced_);
  const BlockName name = next_announced_.turn.name;
  if (next_announced_.turn.ends_epoch() || (reader_.cache != nullptr && reader_.cache->Has(name))) return;
  const TextFile& file = *random_files_[name.part].file;
  file_system_.WillRead(file.path, file.rows_offset + name.index * sizes_.block_bytes,
                        sizes_.block_bytes + kRestOfRow);
}

uint64_t BlockSource::AnnounceVisit(const Visit& visit) const {
  const StreamPiece& piece = pieces_[visit.piece];
  const TextFile& file = *piece.file;
  if (!IsUrl(file.path) || piece.start != nullptr) return 0;
  if (reader_.cache != nullptr && reader_.cache->CanReplay(PartOf(visit))) return 0;
  if (file.parquet != nullptr) return AnnounceParquet(file_system_, file, piece.part);
  constexpr uint64_t kStartBytes = 256 << 10;
  return AnnounceRange(file_system_, file.path, {0, std::min(file.size, kStartBytes)});
}

absl::Status BlockSource::BeginEpoch(int64_t epoch, std::span<char> buffer, const Reader& reader) {
  reader_ = reader;
  open_.clear();
  if (order_.shuffle && order_.scan_streams && !streams_cut_) {
    TESSERA_ASSIGN_OR_RETURN(pieces_, CutStreams(file_system_, files_, sizes_, pieces_, most_lanes_, buffer));
    lanes_ = FormLanes(pieces_, most_lanes_);
    streams_cut_ = true;
  }
  const uint64_t seed = KeyedRandom(order_.seed, epoch);
  PlanVisits(seed);
  next_visit_ = 0;
  visits_ahead_ = {};
  bytes_read_ = 0;
  block_order_ = SpreadOrder(random_blocks_, seed);
  Advance(next_block_ = {});
  next_announced_ = next_block_;
  for (uint64_t ahead = std::clamp<uint64_t>((4 << 20) / sizes_.block_bytes, 1, 32); ahead > 1; --ahead)
    AnnounceBlock();
  return absl::OkStatus();
}

BlockSource::Stream& BlockSource::OpenNextVisit() {
  visits_ahead_.Reach(next_visit_, visits_.size(), [&](uint64_t i) { return AnnounceVisit(visits_[i]); });
  const Visit& visit = visits_[next_visit_++];
  return open_.emplace_back(visit, TurnAt(visit, 0, 0),
                            reader_.cache != nullptr && reader_.cache->CanReplay(PartOf(visit)));
}

BlockSource::Ticket BlockSource::TicketOf(Turn turn, const TextFile* file, Stream* stream) const {
  return {turn, file, stream, reader_.cache != nullptr && reader_.cache->Has(turn.name)};
}

std::optional<BlockSource::Ticket> BlockSource::Next() {
  Turn turn = next_block_.turn;
  Stream* stream = nullptr;
  for (Stream& open : open_) {
    if (open.next < turn) turn = (stream = &open)->next;
  }
  if (next_visit_ < visits_.size() && TurnAt(visits_[next_visit_], 0, 0) < turn)
    turn = (stream = &OpenNextVisit())->next;
  if (turn.ends_epoch() || (stream != nullptr && stream->is_busy)) return std::nullopt;
  if (stream == nullptr) {
    Advance(next_block_);
    AnnounceBlock();
    return TicketOf(turn, random_files_[turn.name.part].file, nullptr);
  }
  // The next turn goes by where this block will probably end, so that other streams need not wait to know.
  // Nothing is known of a first block, so Return corrects a low guess.
  const uint64_t blocks = turn.name.index;
  stream->next =
      TurnAfter(*stream, blocks, stream->position,
                blocks > 0 ? stream->position / blocks
                           : std::min(sizes_.block_bytes / 16, pieces_[stream->visit.piece].weight() / 16));
  stream->is_busy = true;
  return TicketOf(turn, pieces_[stream->visit.piece].file, stream);
}

absl::StatusOr<TextBlock> BlockSource::Read(const Ticket& ticket, std::span<char> buffer,
                                            ParallelFor parallel_for) const {
  const TextFile& file = *ticket.file;
  const BlockName name = ticket.turn.name;
  if (ticket.stream == nullptr) {
    if (ticket.is_kept) return TextBlock{&file};
    return ReadBlockAt(file_system_, file, files_.LayoutOf(file).dialect, sizes_, name.index, buffer);
  }
  Stream& stream = *ticket.stream;
  if (stream.is_replayed) {
    stream.step = reader_.cache->Replay(name);
    return TextBlock{&file};
  }
  const StreamPiece& piece = pieces_[stream.visit.piece];
  if (!stream.blocks) {
    TESSERA_ASSIGN_OR_RETURN(stream.blocks, piece.Open(file_system_, files_, sizes_, buffer));
    if (piece.skipped_blocks > 0) stream.first_position = stream.blocks->file_position();
  }
  TESSERA_ASSIGN_OR_RETURN(const TextBlock block, stream.blocks->Next(buffer, parallel_for));
  stream.step = {stream.blocks->file_position() - stream.first_position,
                 block.text.empty() || name.index + 1 == piece.blocks};
  if (stream.step.is_last) stream.blocks.reset();
  if (reader_.cache != nullptr) reader_.cache->Record(name, stream.step);
  return block;
}

bool BlockSource::Return(const Ticket& ticket) {
  Stream* const stream = ticket.stream;
  if (stream == nullptr) {
    const uint64_t rest = ticket.file->size - ticket.turn.name.index * sizes_.block_bytes;
    bytes_read_ += order_.shuffle ? sizes_.block_bytes : std::min<uint64_t>(sizes_.block_bytes, rest);
    return false;
  }
  bytes_read_ += stream->step.position - std::exchange(stream->position, stream->step.position);
  if (ticket.turn.name.index == 0) stream->next = TurnAfter(*stream, 0, 0, stream->position);
  stream->is_busy = false;
  if (!stream->step.is_last) return false;
  const bool was_open = !stream->is_replayed;
  open_.remove_if([&](const Stream& open) { return &open == stream; });
  return was_open;
}

double BlockSource::share_read() const {
  return std::min(1.0, static_cast<double>(bytes_read_) / std::max(1.0, static_cast<double>(all_bytes_)));
}

}  // namespace tessera::engine
