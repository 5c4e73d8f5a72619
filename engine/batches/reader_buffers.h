#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "engine/batches/batch.h"
#include "engine/batches/chunk.h"
#include "engine/memory/memory_plan.h"

namespace tessera::engine {

// The memory of a RowStream. One stream after another may use it.
struct ReaderBuffers {
  struct Shape {
    BlockSizes sizes;
    uint64_t window_bytes = 0;
    RowFormat format;
    int columns = 0;
    BatchCapacity batch;          // The most that is taken at a time.
    uint64_t splitter_bytes = 0;  // As in TextFiles.
  };
  // A block on its way from text to rows.
  struct Slot {
    std::span<char> text;
    std::span<Cell> cells;
    std::span<uint64_t> rows;
    std::span<uint32_t> order;  // Where each of the rows starts.
  };

  // There are enough slots for `threads`, as far as the ones beyond the second fit in `spare_bytes`.
  ReaderBuffers(MemoryPlan& plan, const Shape& shape, int threads, uint64_t spare_bytes);
  ReaderBuffers(const ReaderBuffers&) = delete;
  ReaderBuffers& operator=(const ReaderBuffers&) = delete;

  BlockSizes sizes;
  uint64_t window_words;
  size_t window_chunks;  // The most in a window, however few their rows.
  uint64_t batch_words;
  std::deque<Slot> slots;
  std::span<uint64_t> ring;  // The rank's parsed rows: those of the windows in use, and those parsed ahead.
};

}  // namespace tessera::engine
