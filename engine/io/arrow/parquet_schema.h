#pragma once

#include <parquet/schema.h>

#include <vector>

#include "engine/io/parquet.h"

namespace tessera::engine {

struct ParquetSchema {
  std::vector<ParquetColumn> columns;
  std::vector<std::vector<int>> leaves;  // For each of them, Parquet's numbers for the columns that are read.
};

ParquetSchema FlattenSchema(const parquet::SchemaDescriptor& descriptor);

}  // namespace tessera::engine
