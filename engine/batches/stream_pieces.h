// The parts of the files that can be read only from their start, and which of them are read side by side.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/data/text_block.h"

namespace tessera::engine {

// A compressed file, a part of a Parquet file, or a range of either that a scan has found.
struct StreamPiece {
  const TextFile* file = nullptr;
  uint64_t bytes = 0;                  // Of the file's extent.
  std::optional<size_t> part;          // Of a Parquet file.
  uint64_t blocks = UINT64_MAX;        // Or to the end.
  uint64_t skipped_blocks = 0;         // Before its start.
  std::shared_ptr<BlockStream> start;  // Behind those, if such a stream can be copied.
  std::span<const CellHash> hashes;    // As in ParquetSelection.

  // A pipe has no size, and needs a place in the epoch all the same.
  uint64_t weight() const { return std::max<uint64_t>(bytes, 1); }
  absl::StatusOr<BlockStream> Open(FileSystem& file_system, const TextFiles& files, BlockSizes sizes,
                                   std::span<char> buffer) const;
};

// How many streams are read side by side, unless the job says: fewer of those that hold more memory. It
// decides the order of the rows, so it goes by the files and not by the machine.
int DefaultLanes(const TextFiles& files);

// Reads the streams that are large enough, to cut all of them into about `count` pieces of equal size.
absl::StatusOr<std::vector<StreamPiece>> CutStreams(FileSystem& file_system, const TextFiles& files,
                                                    BlockSizes sizes, std::span<const StreamPiece> streams,
                                                    int count, std::span<char> buffer);

// `part / whole * scale`, rounded down.
inline uint64_t Scaled(uint64_t part, uint64_t whole, uint64_t scale) {
  return static_cast<uint64_t>(__uint128_t{part} * scale / whole);
}

// Neighbouring pieces that are read one after another, beside those of the other lanes.
struct Lane {
  size_t first = 0;
  size_t count = 0;
  uint64_t weight = 0;
  uint64_t before = 0;  // The weight of earlier lanes.
  uint64_t all = 0;

  // The rank that reads it. They get the lanes in order.
  int HolderOf(int ranks) const { return static_cast<int>(Scaled(before + weight / 2, all, ranks)); }
};

// At most `most` lanes, of about equal weight.
std::vector<Lane> FormLanes(std::span<const StreamPiece> pieces, int most);

}  // namespace tessera::engine
