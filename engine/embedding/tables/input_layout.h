#pragma once

#include <vector>

#include "engine/features/schema.h"
#include "kernels/dense_operands.h"

namespace tessera::engine {

// Where embeddings lie in the first layer's input: side by side, from column 0. Those that are blended come
// before it.
struct InputLayout {
  struct Field {
    int column;
    int dim;
  };

  explicit InputLayout(const FeatureSchema& features);

  std::vector<int> feature_columns;
  std::vector<Field> fields;  // The embeddings that the layers see, from left to right. None is empty.
  std::vector<Blend> blends;
  int embedding_width = 0;
  int parts_width = 0;
  int wide_terms = 0;  // The rows of PoolOperands::wide_terms.
};

}  // namespace tessera::engine
