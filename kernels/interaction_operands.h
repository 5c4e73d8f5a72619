// The operations by which models make features interact. All pointers are to device memory.
#pragma once

#include <cstdint>

#include "kernels/dense_operands.h"

namespace tessera {

// result = values * factors + terms, entry by entry; then entries whose gate is not positive are multiplied
// by `slope`. A matrix without data is left out, and `result` may be any of the others.
struct Entrywise {
  LayerInput values;
  LayerInput factors;
  LayerInput terms;
  LayerInput gate;
  float slope = kNoActivation;
  LayerOutput result;

  TESSERA_HOST_DEVICE float Of(float value, float factor, float term, float gating) const {
    if (factors.data != nullptr) value *= factor;
    if (terms.data != nullptr) value += term;
    if (gate.data != nullptr) value *= gating > 0 ? 1 : slope;
    return value;
  }
};

// The gradients by both sides of values * factors, entry by entry and in one pass.
struct ProductGradients {
  LayerInput gradient;  // By the product.
  LayerInput values;
  LayerInput factors;
  LayerInput earlier;        // Optional: a term of `by_values`, which may take its place.
  bool adds_values = false;  // Whether the values were also added to the product.
  LayerOutput by_values;     // May have only the first columns, or none.
  LayerOutput by_factors;

  TESSERA_HOST_DEVICE float ByValue(float above, float factor, float earlier_term) const {
    return above * factor + earlier_term + (adds_values ? above : 0);
  }
};

// Vectors of one width for each example: `count` side by side, and optionally one more from elsewhere.
template <typename T>
struct Vectors {
  Matrix<T> side_by_side;
  int count = 0;
  int dim = 0;
  Matrix<T> extra;

  TESSERA_HOST_DEVICE int size() const { return count + (extra.data == nullptr ? 0 : 1); }
  TESSERA_HOST_DEVICE T* Get(int64_t row, int i) const {
    return i < count ? side_by_side.Row(row) + int64_t{i} * dim : extra.Row(row);
  }
};

// A factorization machine's term, in linear time: column c of `sums` is the sum over all pairs of vectors of
// the product of their columns c.
struct PairSums {
  Vectors<const float> vectors;
  Matrix<float> sums;
  // Backward, `gradient` is written instead, from that of the sums: a column for each, or one for all.
  Matrix<const float> sums_gradient;
  Vectors<float> gradient;

  TESSERA_HOST_DEVICE bool is_backward() const { return sums_gradient.data != nullptr; }
  TESSERA_HOST_DEVICE void Apply(int64_t row, int column) const {
    // Unlike (sum^2 - squares) / 2, this subtracts nothing, so it loses no digits.
    float before = 0;
    float pairs = 0;
    for (int i = 0; i < vectors.count; ++i) {
      const float value = vectors.Get(row, i)[column];
      pairs += value * before;
      before += value;
    }
    if (!is_backward()) {
      sums.Row(row)[column] = pairs;
      return;
    }
    const float above = sums_gradient.Row(row)[sums_gradient.columns == 1 ? 0 : column];
    for (int i = 0; i < vectors.count; ++i) {
      gradient.Get(row, i)[column] = above * (before - vectors.Get(row, i)[column]);
    }
  }
};

// The dot product of every pair of vectors, in the order (1, 0), (2, 0), (2, 1), (3, 0), ...
struct PairDots {
  Vectors<const float> vectors;
  Matrix<float> dots;
  // Backward, `dots` holds their gradient, and this is written.
  Vectors<float> gradient;

  TESSERA_HOST_DEVICE bool is_backward() const { return gradient.dim > 0; }
  TESSERA_HOST_DEVICE static int Place(int i, int j) {
    return i > j ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i;
  }
};

// With several classes, a row's wide weights are the last columns of its embedding. This takes the pooled
// rows apart, and backward puts their gradient together.
struct ClassWeightSplit {
  struct Field {
    int pooled_column = 0;
    int input_column = 0;
    int dim = 0;  // Without the classes.
  };

  const Field* fields = nullptr;
  int count = 0;
  int max_dim = 0;
  Matrix<float> pooled;
  Matrix<float> input;
  Matrix<float> class_sums;  // Exactly one column for each class.
  bool is_backward = false;

  // The classes are the first columns; the embeddings' follow.
  TESSERA_HOST_DEVICE int columns() const { return class_sums.columns + max_dim; }
  TESSERA_HOST_DEVICE void Apply(int64_t row, int column) const {
    const int c = column - class_sums.columns;
    float sum = 0;
    for (int i = 0; i < count; ++i) {
      const Field field = fields[i];
      float* from = pooled.Row(row) + field.pooled_column;
      if (c < 0 && is_backward) from[field.dim + column] = class_sums.Row(row)[column];
      if (c < 0) sum += from[field.dim + column];
      if (c < 0 || c >= field.dim) continue;
      float& to = input.Row(row)[field.input_column + c];
      (is_backward ? from[c] : to) = is_backward ? to : from[c];
    }
    if (c < 0 && !is_backward) class_sums.Row(row)[column] = sum;
  }
};

}  // namespace tessera
