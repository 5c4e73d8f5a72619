#include "engine/batches/reader_buffers.h"

#include <algorithm>

namespace tessera::engine {

ReaderBuffers::ReaderBuffers(MemoryPlan& plan, const Shape& shape, int threads, uint64_t spare_bytes)
    : sizes(shape.sizes),
      window_words(shape.window_bytes / sizeof(uint64_t)),
      window_chunks(std::max<size_t>(1024, shape.window_bytes >> 13)),
      batch_words(shape.batch.MostWords(shape.format)) {
  // Enough for a block of short cells. One with more rows is parsed in several goes.
  const size_t usual_chunk_bytes = 3 * sizes.block_bytes;
  const size_t chunk_words = (usual_chunk_bytes + shape.format.MaxBytes()) / sizeof(uint64_t);
  const size_t shortest_row = shape.format.Bytes(0, 0);
  // A batch may reach from the end of one window to the start of another, and a window holds at least one
  // chunk. Behind them is the chunk that did not fit, and the ring's end may be too short for one.
  const size_t ring_words = 2 * std::max<size_t>(window_words, chunk_words) + batch_words + 2 * chunk_words;
  constexpr MemoryPlan::Purpose kWindow{"reader: shuffle window", "lower input.shuffle_window"};
  plan.OnHost(kWindow, ring_words, ring);
  plan.Allow(Space::kHost, kWindow, 2 * window_chunks * sizeof(Chunk));
  if (!shape.format.HasOneSize()) {  // The chunks in the ring, and other ranks' as sent and as read.
    plan.Allow(Space::kHost, kWindow, 2 * ring_words * sizeof(uint64_t) / shortest_row * sizeof(Extent));
  }

  // Blocks leave their slots in order, so with only one for each thread, a slow block would hold up all.
  constexpr MemoryPlan::Purpose kParsing{"reader: blocks being parsed",
                                         "lower input.max_row_size and input.block_size"};
  constexpr size_t kFewestSlots = 2;
  uint64_t slot_bytes = 0;
  while (slots.size() < kFewestSlots || (std::ssize(slots) < 2 * threads - 1 &&
                                         (slots.size() + 1 - kFewestSlots) * slot_bytes <= spare_bytes)) {
    const uint64_t before = plan.Total(Space::kHost);
    Slot& slot = slots.emplace_back();
    plan.OnHost(kParsing, sizes.BufferBytes(), slot.text);
    plan.OnHost(kParsing, shape.columns, slot.cells);
    plan.OnHost(kParsing, chunk_words, slot.rows);
    plan.OnHost(kParsing, usual_chunk_bytes / shortest_row + 1, slot.order);
    plan.Allow(Space::kHost, kParsing, shape.splitter_bytes);
    slot_bytes = plan.Total(Space::kHost) - before;
  }
}

}  // namespace tessera::engine
