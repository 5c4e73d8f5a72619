#pragma once

#include <parquet/schema.h>

#include <vector>

#include "engine/io/parquet.h"

namespace tessera::engine {

struct ParquetSchema {
  std::vector<ParquetColumn> columns;
  // For each of them, Parquet's numbers for its columns, and its part of the descriptor.
  std::vector<std::vector<int>> leaves;
  std::vector<const parquet::schema::Node*> nodes;
};

ParquetSchema FlattenSchema(const parquet::SchemaDescriptor& descriptor);

}  // namespace tessera::engine
