#pragma once

#include <cublasLt.h>

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <span>

#include "kernels/dense_operands.h"

namespace tessera::cuda {

// What cuBLAS may do in a product's own kernel.
struct Epilogue {
  cublasLtEpilogue_t kind = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;  // Or its gradient. Of the result's type.
  float* signs = nullptr;      // SignFloats() for each row of the result.
};

// c = a * b, with either factor transposed.
struct Product {
  LayerInput a;
  bool a_transposed = false;
  LayerInput b;
  bool b_transposed = false;
  LayerOutput c;
  Epilogue epilogue;
};

// Multiplies through cuBLASLt, which is asked for an algorithm once for each shape.
class Products {
 public:
  Products();
  ~Products();

  cublasStatus_t Open(bool in_tf32);
  void SetWorkspace(std::span<std::byte> workspace);
  // NOT_SUPPORTED, with nothing queued, if there is no algorithm.
  cublasStatus_t Multiply(cudaStream_t stream, const Product& product);

 private:
  struct Plan;
  using Shape = std::array<int64_t, 9>;

  cublasStatus_t MakePlan(const Product& product, Plan& plan) const;

  cublasLtHandle_t handle_ = nullptr;
  bool in_tf32_ = false;
  std::span<std::byte> workspace_;
  std::map<Shape, std::unique_ptr<Plan>> plans_;
};

}  // namespace tessera::cuda
