// Most columns of a frame are numbers or short ids. Those go straight from their buffers into words, with no
// branch on a value or a null.
#pragma once

#include "engine/io/columns/column_cursor.h"
#include "engine/io/frame/leaf_arrays.h"

namespace tessera::engine {

// Of a leaf without lists, from row `first` on. False if a value is of another kind.
bool ReadShortValues(const LeafArrays& arrays, int64_t first, ColumnCursor::Words words);

}  // namespace tessera::engine
