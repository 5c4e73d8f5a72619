// A training step's first layer, by distinct rows. Each is multiplied by its table's part of the weights
// once, however many examples use it, and the backward pass sums gradients by row before it multiplies them.
// No matrix of the examples' embeddings is ever written.
#pragma once

#include <span>

#include "kernels/cpu/thread_pool.h"
#include "kernels/sparse_operands.h"

namespace tessera::cpu {

// For tables of single keys. No result depends on the threads.
struct RowProducts {
  // output = activation(input * weights + bias)
  struct Layer {
    Matrix<const float> weights;
    const float* bias = nullptr;
    float negative_slope = kNoActivation;
    Matrix<float> output;
    PoolOperands pooled;  // The input gets only its numbers, and the wide terms are summed to one.
  };

  static bool Takes(int max_dim, int outputs);
  // Of `scratch`, for batches with up to so many distinct rows.
  static uint64_t ScratchFloats(uint64_t keys, uint64_t distinct_rows);

  // Whether this batch has few enough distinct rows for it to be the faster way.
  bool Repays() const;
  void Forward(const Layer& layer) const;
  // Sets the gradient of the embeddings' weights, and updates the tables. `gradients.input` is by the layer's
  // output, before its activation.
  void Backward(const RowRules& rules, Matrix<const float> weights, const RowGradients& gradients,
                Matrix<float> weight_gradient) const;

  ThreadPool& pool;
  TableSet tables;
  int examples = 0;
  KeyGroups groups;  // With `row_numbers`.
  std::span<float> scratch;
  int outputs = 0;  // Of the layer.
};

}  // namespace tessera::cpu
