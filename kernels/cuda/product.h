#pragma once

#include <cublasLt.h>

#include "kernels/dense_operands.h"

namespace tessera::cuda {

// What cuBLAS may do in a product's own kernel.
struct Epilogue {
  cublasLtEpilogue_t kind = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;  // Or its gradient. Of the result's type.
  float* signs = nullptr;      // SignFloats() for each row of the result.
};

// c = a * b + addend, with either factor transposed.
struct Product {
  int depth() const { return a_transposed ? a.rows : a.columns; }

  LayerInput a;
  bool a_transposed = false;
  LayerInput b;
  bool b_transposed = false;
  LayerOutput c;
  Epilogue epilogue;
  const void* addend = nullptr;  // Optional, without an epilogue. It has the layout of `c`, and may be `c`.
};

}  // namespace tessera::cuda
