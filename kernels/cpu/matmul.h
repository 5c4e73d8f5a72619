// The single-threaded matrix kernels.
#pragma once

#include "kernels/dense_operands.h"

namespace tessera::cpu {

// c = a * b + bias; then entries whose gate is not positive are multiplied by `slope`.
//
// Every entry is summed in the order of the depth, so its value depends neither on how `c` is cut into blocks
// nor, if the factors are finite, on the kernel.
struct Product {
  Matrix<const float> a;
  bool a_transposed = false;
  Matrix<const float> b;
  bool b_transposed = false;
  Matrix<float> c;
  const float* bias = nullptr;
  float slope = kNoActivation;
  Matrix<const float> gate;  // Without data, each entry is its own gate.

  int depth() const { return a_transposed ? a.rows : a.columns; }
};

// Rows of `c` that Multiply holds in registers. Blocks are best a multiple of it.
inline constexpr int kTileRows = 6;

void Multiply(const Product& product);

// ---- Kernels that skip zeros: most of what a ReLU gives, and most of its gradient ----

// Columns of `c` that they hold in registers, in whole cache lines.
int SparseColumns();
// The most rows of `c` in one call; with a transposed `a`, kMaxSparseTransposedRows.
inline constexpr int kMaxSparseRows = 384;
inline constexpr int kMaxSparseTransposedRows = 208;
// The most entries of `c` in a call of MultiplySkippingZerosOfB.
inline constexpr int kMaxTurnedEntries = 192 * kMaxSparseTransposedRows;

// A transposed `a` has a multiple of kColumnMultiple columns.
void MultiplySkippingZerosOfA(const Product& product);
// Computes the transpose of `c` in that way, so rows and columns swap their limits. Only for a transposed
// `a`, a plain `b`, and no bias or activation.
void MultiplySkippingZerosOfB(const Product& product);

// The time that skipping the zeros of `factor` takes, as a share of Multiply's, if each of its entries is
// multiplied by `width` others. An estimate from a few rows.
float TimeSkippingZeros(Matrix<const float> factor, int width);

}  // namespace tessera::cpu
