// The work on activations between a model's products. Neighbouring threads take neighbouring columns.
#include "kernels/cuda/dense_operations.h"
#include "kernels/cuda/vector_access.cuh"

namespace tessera::cuda {
namespace {

template <typename Operands>
__global__ void ColumnKernel(Operands op, int rows, int columns) {
  const int64_t row = ThreadIndex() / columns;
  if (row < rows) op.Apply(row, static_cast<int>(ThreadIndex() - row * columns));
}

template <typename Operands>
cudaError_t ApplyToEachEntry(cudaStream_t stream, const Operands& op, int rows, int columns) {
  return Launch<ColumnKernel<Operands>>(int64_t{rows} * columns, stream, op, rows, columns);
}

struct BlendColumns {
  BlendOperands op;

  __device__ void Apply(int64_t row, int column) const {
    const Blend blend = op.blends[column / op.max_dim];
    if (column % op.max_dim < blend.dim)
      ApplyBlend(blend, op.is_backward, op.input.Row(row), column % op.max_dim);
  }
};

// Zeros if the matrix is left out.
__device__ float4 LoadIfAny(const LayerInput& matrix, Place at) {
  return matrix.data == nullptr ? float4() : Load(matrix, at);
}

__global__ void EntrywiseKernel(Entrywise op) {
  const Place at(op.result.columns);
  if (at.row >= op.result.rows) return;
  const float4 values = Load(op.values, at);
  const float4 terms = op.terms.data == op.values.data ? values : LoadIfAny(op.terms, at);
  Store(Map([&](auto... each) { return op.Of(each...); }, values, LoadIfAny(op.factors, at), terms,
            LoadIfAny(op.gate, at)),
        op.result, at);
}

__global__ void ProductGradientsKernel(ProductGradients op) {
  const Place at(op.gradient.columns);
  if (at.row >= op.gradient.rows) return;
  const float4 gradient = Load(op.gradient, at);
  const float4 values = Load(op.values, at);
  if (at.column < op.by_values.columns) {
    Store(Map([&](auto... each) { return op.ByValue(each...); }, gradient, Load(op.factors, at),
              LoadIfAny(op.earlier, at)),
          op.by_values, at);
  }
  if (at.column < op.by_factors.columns)
    Store(Map([](float above, float value) { return above * value; }, gradient, values), op.by_factors, at);
}

}  // namespace

cudaError_t ApplyBlends(cudaStream_t stream, const BlendOperands& op) {
  return ApplyToEachEntry(stream, BlendColumns{op}, op.input.rows, op.count * op.max_dim);
}

cudaError_t Interact(cudaStream_t stream, const Entrywise& op) {
  return Launch<EntrywiseKernel>(ThreadsFor(op.result), stream, op);
}

cudaError_t Interact(cudaStream_t stream, const ProductGradients& op) {
  return Launch<ProductGradientsKernel>(ThreadsFor(op.gradient), stream, op);
}

cudaError_t Interact(cudaStream_t stream, const PairSums& op) {
  return ApplyToEachEntry(stream, op, op.vectors.side_by_side.rows, op.vectors.dim);
}

cudaError_t SplitClassWeights(cudaStream_t stream, const ClassWeightSplit& op) {
  return ApplyToEachEntry(stream, op, op.pooled.rows, op.columns());
}

}  // namespace tessera::cuda
