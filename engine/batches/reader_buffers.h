#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>

#include "engine/batches/shuffle_window.h"
#include "engine/memory/memory_plan.h"

namespace tessera::engine {

// The memory of a RowStream. One stream after another may use it.
struct ReaderBuffers {
  struct Shape {
    BlockSizes sizes;
    uint64_t window_bytes = 0;
    RowFormat format;
    int columns = 0;
  };
  // A block on its way from text to rows.
  struct Lane {
    std::span<char> text;
    std::span<Cell> cells;
    std::span<uint64_t> rows;
  };

  // There are enough lanes for `threads`, as far as the ones beyond the second fit in `spare_bytes`.
  ReaderBuffers(MemoryPlan& plan, const Shape& shape, int threads, uint64_t spare_bytes);
  ReaderBuffers(const ReaderBuffers&) = delete;
  ReaderBuffers& operator=(const ReaderBuffers&) = delete;

  BlockSizes sizes;
  uint64_t window_bytes;
  std::deque<Lane> lanes;
  std::span<uint64_t> ring;  // The rank's parsed rows: those of one window, and those parsed ahead.
  std::span<RowRef> window;
};

}  // namespace tessera::engine
