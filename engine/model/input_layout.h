#pragma once

#include <vector>

#include "engine/features/schema.h"
#include "kernels/dense_operands.h"

namespace tessera::engine {

// Where embeddings lie in the first layer's input: side by side, from column 0. Those that are blended come
// before it.
struct InputLayout {
  explicit InputLayout(const FeatureSchema& features);

  struct Field {
    int column;
    int dim;
  };

  std::vector<Field> fields;
  int wide_terms = 0;
  std::vector<int> table_columns;
  std::vector<Blend> blends;
  int embedding_width = 0;
  int parts_width = 0;
};

}  // namespace tessera::engine
