#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/batches/block_cache.h"
#include "engine/batches/holdout.h"
#include "engine/batches/position.h"
#include "engine/batches/spread_order.h"
#include "engine/batches/stream_pieces.h"
#include "engine/features/encoded_row.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {

struct ReadOrder {
  bool shuffle = false;
  uint64_t seed = 0;
  // See the fields of the same names in job.proto.
  bool quoted_line_breaks = false;
  bool scan_streams = false;
  // Whether plain text is cut so that several ranks can each read their own blocks, also unshuffled.
  bool is_shared = false;
  Holdout holdout;
  int parallel_streams = 0;  // 0 for DefaultLanes().
};

// Hands out one rank's blocks of a set of files, in the order of their turns. A block's turn depends only on
// the files, the job and the epoch, and the same rank reads it in every epoch.
//
// When shuffling, blocks come from all over the uncompressed files. What must be read from its start is a
// stream. Streams are shared out among lanes, each of which lasts the whole epoch, at a pace that fits its
// size. Threads read different lanes at the same time.
class BlockSource {
  struct Stream;

 public:
  struct Reader {
    int rank = 0;
    int ranks = 1;
    Turn start;                   // Earlier blocks are left out, but for those of a stream that goes on.
    BlockCache* cache = nullptr;  // It has only served this source.
  };
  // The right to read a block.
  struct Ticket {
    Turn turn;
    const TextFile* file = nullptr;
    Stream* stream = nullptr;  // Null for a file that is read at random.
    bool is_kept = false;      // The cache has its rows, so Read may give no text.
  };

  // `file_system` and `files` must outlive it.
  BlockSource(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order);

  const TextFiles& files() const { return files_; }
  FileSystem& file_system() const { return file_system_; }
  const ReadOrder& order() const { return order_; }
  // Before the first epoch.
  void set_holdout(Holdout holdout);
  // Lets Parquet give hashes for the columns of which `encoder` wants no more, but for those named.
  void HashDictionaries(const RowEncoder& encoder, std::span<const std::string> unhashed);
  // Where a layout has the columns by which rows are held out.
  std::span<const int> HoldoutCellsOf(int layout) const {
    const size_t count = order_.holdout.columns.size();
    return std::span(holdout_cells_).subspan(layout * count, count);
  }
  bool has_streams() const { return !pieces_.empty(); }
  int most_lanes() const { return most_lanes_; }
  // Whether more ranks would read, were there more lanes.
  bool LacksLanesFor(int ranks) const {
    return order_.shuffle && most_lanes_ < ranks && std::cmp_less(most_lanes_, pieces_.size());
  }
  // About the most that a rank reads, as a share of the rows.
  double ShareOf(int rank, int ranks) const;
  // The most memory that a rank's streams hold.
  size_t Footprint(int rank = 0, int ranks = 1) const;
  // And its lists, which grow with the files.
  size_t ListBytes() const;

  // Thread-safe. `buffer` has BlockSizes::BufferBytes(). The block may be empty.
  absl::StatusOr<TextBlock> Read(const Ticket& ticket, std::span<char> buffer,
                                 ParallelFor parallel_for = OnThisThread) const;

  // The rest takes one caller at a time, and only BeginEpoch may read.

  absl::Status BeginEpoch(int64_t epoch, std::span<char> buffer, const Reader& reader);
  // Nothing at the end, or while the next block's stream has a ticket out.
  std::optional<Ticket> Next();
  // Once its Read has succeeded. Returns whether that has closed a stream.
  bool Return(const Ticket& ticket);
  bool at_end() const {
    return next_block_.turn.ends_epoch() && next_visit_ == visits_.size() && open_.empty();
  }
  // The share of the files that this epoch's returned tickets make.
  double share_read() const;

 private:
  // When a piece is read: its bytes lie at `offset` among the `whole` that make an epoch.
  struct Visit {
    uint32_t piece;
    uint64_t offset;
    uint64_t whole;
  };
  // Whoever has its ticket may change `blocks` and `step`.
  struct Stream {
    Visit visit;
    Turn next;
    bool is_replayed = false;
    bool is_busy = false;
    uint64_t position = 0;  // Behind the last block that was returned.
    std::optional<BlockStream> blocks;
    uint64_t first_position = 0;
    BlockCache::Step step;
  };
  struct RandomFile {
    const TextFile* file;
    uint64_t first_block;
    uint64_t offset;  // Among the bytes of all files.
  };
  // Goes through this rank's blocks of the files that are read at random.
  struct Cursor {
    uint64_t step = 0;
    Turn turn{Turn::kEpoch};
  };

  bool MustStream(const TextFile& file) const;
  uint32_t PartOf(const Visit& visit) const {
    return static_cast<uint32_t>(random_files_.size()) + visit.piece;
  }
  Turn TurnAt(const Visit& visit, uint64_t position, uint64_t index) const;
  // Of the block behind number `index`, which starts at `position` and has `bytes`.
  Turn TurnAfter(const Stream& stream, uint64_t index, uint64_t position, uint64_t bytes) const;
  void PlanVisits(uint64_t seed);
  void Advance(Cursor& cursor) const;
  void AnnounceBlock();
  uint64_t AnnounceVisit(const Visit& visit) const;
  Stream& OpenNextVisit();
  Ticket TicketOf(Turn turn, const TextFile* file, Stream* stream) const;

  FileSystem& file_system_;
  const TextFiles& files_;
  BlockSizes sizes_;
  ReadOrder order_;
  std::vector<int> holdout_cells_;
  std::vector<std::vector<CellHash>> hashes_;  // By layout.
  uint64_t all_bytes_ = 0;

  std::vector<RandomFile> random_files_;
  uint64_t random_blocks_ = 0;
  std::vector<StreamPiece> pieces_;
  int most_lanes_;
  std::vector<Lane> lanes_;
  bool streams_cut_ = false;

  // Of the epoch.
  Reader reader_;
  SpreadOrder block_order_;
  Cursor next_block_;
  Cursor next_announced_;
  std::vector<Visit> visits_;  // This rank's, by their first turns.
  size_t next_visit_ = 0;
  ReadAhead visits_ahead_;
  std::list<Stream> open_;
  uint64_t bytes_read_ = 0;
};

}  // namespace tessera::engine
