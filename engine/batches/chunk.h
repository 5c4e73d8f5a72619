#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/base/wire.h"
#include "engine/batches/block_parser.h"
#include "engine/batches/position.h"

namespace tessera::engine {

// The size of some encoded rows of one chunk.
struct Extent {
  uint32_t words = 0;
  uint32_t bag_keys = 0;
  uint32_t note_bytes = 0;
};

// The rows of a block, or of part of one, as all ranks know them. The rows themselves stay with the rank that
// parsed them, which has shuffled them if the job does.
struct Chunk {
  Turn turn;            // Every rank also has a chunk without rows for the end of each epoch.
  uint32_t number = 0;  // In its block.
  uint32_t rows = 0;
  uint32_t words = 0;
  std::vector<Extent> ends;  // Of the rows up to each one. Empty where all have one size.
  BadRows bad_rows;
  absl::Status status;
  int holder = 0;
  // Only the holder knows these.
  uint64_t position = 0;  // In its ParseQueue.
  bool was_kept = false;  // From an earlier epoch, rather than parsed.

  // Tells it from all other chunks of its source.
  std::pair<BlockName, uint32_t> name() const { return {turn.name, number}; }

  Extent Before(uint32_t row) const {
    if (row == 0) return {};
    return ends.empty() ? Extent{words / rows * row} : ends[row - 1];
  }

  void Write(const TextFiles& files, WireWriter& writer) const;
  static Chunk Read(const TextFiles& files, WireReader& reader);
};

// Neighbouring rows of a chunk.
struct Slice {
  const Chunk* chunk = nullptr;
  uint32_t begin = 0;
  uint32_t end = 0;

  uint32_t rows() const { return end - begin; }
  Extent extent() const {
    const Extent first = chunk->Before(begin);
    const Extent last = chunk->Before(end);
    return {last.words - first.words, last.bag_keys - first.bag_keys, last.note_bytes - first.note_bytes};
  }
};

}  // namespace tessera::engine
