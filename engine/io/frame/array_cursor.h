#pragma once

#include <memory>
#include <span>

#include "engine/io/frame/arrow_schema.h"

namespace tessera::engine {

// Dictionaries with more entries are not worth the memory of their hashes.
inline constexpr int64_t kMostHashedEntries = 1 << 16;

// Goes through `rows` rows of a leaf, from `first_row` of the first batch on. `levels` are the leaf's, but
// may make a list of it. `hash` is as in ParquetSelection, or null. The references must outlive it.
std::unique_ptr<ColumnCursor> OpenArrayCursor(const FrameLeaf& leaf, ColumnCursor::Levels levels,
                                              std::span<const Owned<ArrowArray>> batches, int64_t first_row,
                                              int64_t rows, size_t batch, CellHash hash);

}  // namespace tessera::engine
