// Cells that Parquet stores in several columns. Each takes one row of every cursor, which is one of lists.
#pragma once

#include "engine/io/columns/column_cursor.h"

namespace tessera::engine {

// As a JSON object.
void AddMap(ColumnCursor& keys, ColumnCursor& values, RowPacker& row, size_t column);
// A dense one is a list, and a sparse one the text that Spark prints: (5,[0,3],[0.5,1]).
void AddSparkVector(ColumnCursor& size, ColumnCursor& indices, ColumnCursor& values, RowPacker& row,
                    size_t column);

}  // namespace tessera::engine
