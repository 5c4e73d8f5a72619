#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/batches/holdout.h"
#include "engine/batches/stream_log.h"
#include "engine/data/text_block.h"
#include "engine/io/read_ahead.h"

namespace tessera::engine {

struct ReadOrder {
  bool shuffle = false;
  uint64_t seed = 0;
  // See the fields of the same names in job.proto.
  bool quoted_line_breaks = false;
  bool scan_streams = false;
  // Whether several ranks take turns at the blocks. Each then skips the others' where it can, also
  // unshuffled.
  bool is_shared = false;
  Holdout holdout;
};

// Visits 0 to count - 1 in strides of the golden ratio, so that any range of the visit is spread evenly.
// That mixes a sorted file better than a random order would, and takes no memory.
class SpreadOrder {
 public:
  SpreadOrder() = default;
  SpreadOrder(uint64_t count, uint64_t seed);

  uint64_t left() const { return left_; }
  uint64_t Next();
  // What Next gives after `later` other calls.
  uint64_t Peek(uint64_t later) const { return (next_ + __uint128_t{stride_} * later) % count_; }

 private:
  uint64_t count_ = 0;
  uint64_t left_ = 0;
  uint64_t stride_ = 0;
  uint64_t next_ = 0;
};

// Hands out the blocks of a set of files, in an order that depends only on the files, the job and the epoch.
//
// When shuffling, blocks come from all over the uncompressed files. What must be read from its start is a
// stream; several streams, or pieces of one, are then read side by side, each at a pace that fits its size.
class BlockSource {
 public:
  // A block, or for a file that is read at random the promise of one.
  struct Ticket {
    TextBlock block;
    std::optional<uint64_t> unread_index;
    double progress = 0;  // Through the epoch.
    BlockName name;
  };

  // `file_system` and `files` must outlive it.
  BlockSource(FileSystem& file_system, const TextFiles& files, BlockSizes sizes, ReadOrder order);

  const TextFiles& files() const { return files_; }
  FileSystem& file_system() const { return file_system_; }
  const ReadOrder& order() const { return order_; }
  // Before the first epoch.
  void set_holdout(Holdout holdout);
  // Where a layout has the columns by which rows are held out.
  std::span<const int> HoldoutCellsOf(int layout) const {
    const size_t count = order_.holdout.columns.size();
    return std::span(holdout_cells_).subspan(layout * count, count);
  }
  bool has_streams() const { return !pieces_.empty(); }
  // The most memory that its streams hold.
  size_t Footprint() const;
  // And its lists, which grow with the files.
  size_t ListBytes() const;

  // These two take one caller at a time. `buffer` has BlockSizes::BufferBytes().
  // Streams that `log` can replay are not read, and their tickets cannot be redeemed.
  absl::Status BeginEpoch(int64_t epoch, std::span<char> buffer, StreamLog* log = nullptr);
  // Nothing at the end of the epoch.
  absl::StatusOr<std::optional<Ticket>> Next(std::span<char> buffer);

  // After Next, tells the file system of the blocks that come a multiple of `ranks` turns later, if the
  // caller will read them.
  void Announce(int ranks, absl::FunctionRef<bool(BlockName)> will_read);

  // Thread-safe. Takes the buffer that Next was given.
  absl::StatusOr<TextBlock> Redeem(const Ticket& ticket, std::span<char> buffer) const;

 private:
  struct Piece {
    const TextFile* file = nullptr;
    uint64_t file_bytes = 0;
    uint64_t blocks = UINT64_MAX;         // Or to the end of the file.
    std::shared_ptr<BlockStream> stream;  // Null until opened, for a piece that starts its file.
    double turn = 0;                      // Grows by 1 over the piece. The least is read next.
    uint64_t next_index = 0;              // Of its blocks.
    std::optional<size_t> part;           // Of a Parquet file.
    uint64_t skipped_blocks = 0;          // Before its start, where no stream could be kept there.
    uint32_t name_part = 0;               // See BlockName.
    bool is_replayed = false;
  };

  bool MustStream(const TextFile& file) const;
  absl::StatusOr<BlockStream> OpenStream(const Piece& piece, std::span<char> buffer) const;
  uint64_t AnnouncePiece(uint64_t number) const;
  absl::Status CutStreams(std::span<char> buffer);
  absl::StatusOr<StreamLog::Step> TakeStep(Piece& piece, std::span<char> buffer, Ticket& ticket);
  absl::StatusOr<std::optional<Ticket>> NextFromStreams(std::span<char> buffer);

  FileSystem& file_system_;
  const TextFiles& files_;
  BlockSizes sizes_;
  ReadOrder order_;
  std::vector<int> holdout_cells_;

  std::vector<const TextFile*> random_files_;
  std::vector<uint64_t> first_blocks_ = {0};  // Of each of them, and the total.
  SpreadOrder block_order_;
  int announcements_ = 0;  // In this epoch, up to one for each rank.

  std::vector<Piece> pieces_;
  size_t most_open_;
  bool streams_cut_ = false;
  uint64_t stream_bytes_ = 0;
  uint64_t stream_bytes_read_ = 0;
  SpreadOrder piece_order_;
  ReadAhead pieces_ahead_;
  std::vector<Piece> open_;
  StreamLog* log_ = nullptr;
  double turn_ = 0;
};

}  // namespace tessera::engine
