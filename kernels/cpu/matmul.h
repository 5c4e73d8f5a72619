// The single-threaded matrix kernel.
#pragma once

#include "kernels/dense_operands.h"

namespace tessera::cpu {

// The most rows of `c` in one call with a transposed `a`, which is packed on the stack.
inline constexpr int kMaxTransposedRows = 144;
// Rows of `c` that the kernel holds in registers. Blocks are best a multiple of it.
inline constexpr int kTileRows = 6;

// c = a * b + bias; then entries whose gate is not positive are multiplied by `slope`.
//
// Every entry is summed in the order of the depth, so its bits do not depend on how `c` is cut into blocks.
struct Product {
  Matrix<const float> a;
  bool a_transposed = false;
  Matrix<const float> b;
  bool b_transposed = false;
  Matrix<float> c;
  const float* bias = nullptr;
  float slope = kNoActivation;
  Matrix<const float> gate;        // Without data, each entry is its own gate.
  float* b_column_sums = nullptr;  // Optional output.
};

void Multiply(const Product& product);

}  // namespace tessera::cpu
