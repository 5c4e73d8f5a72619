// The work on activations between a model's products, a few examples at a time.
#include <algorithm>

#include "kernels/cpu/operations.h"

namespace tessera::cpu {
namespace {

template <typename Body>
void ForEachRow(ThreadPool& pool, int rows, int64_t work_per_row, const Body& body) {
  constexpr int64_t kWorkPerTask = 1 << 15;
  pool.ParallelRanges(rows, 1 + kWorkPerTask / (1 + work_per_row), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// 0 if the matrix is left out.
float At(const LayerInput& matrix, int64_t row, int column) {
  return matrix.data == nullptr ? 0 : matrix.As<const float>().Row(row)[column];
}

void FindDots(const PairDots& op, int64_t row) {
  const int dim = op.vectors.dim;
  float* dots = op.dots.Row(row);
  for (int i = 1; i < op.vectors.size(); ++i) {
    const float* a = op.vectors.Get(row, i);
    for (int j = 0; j < i; ++j) {
      const float* b = op.vectors.Get(row, j);
      float dot = 0;
#pragma omp simd reduction(+ : dot)
      for (int c = 0; c < dim; ++c) dot += a[c] * b[c];
      *dots++ = dot;
    }
  }
}

void FindGradientOfDots(const PairDots& op, int64_t row) {
  const int dim = op.vectors.dim;
  for (int i = 0; i < op.vectors.size(); ++i) {
    float* gradient = op.gradient.Get(row, i);
    std::fill_n(gradient, dim, 0.0F);
    for (int j = 0; j < op.vectors.size(); ++j) {
      if (j == i) continue;
      const float above = op.dots.Row(row)[PairDots::Place(i, j)];
      const float* other = op.vectors.Get(row, j);
#pragma omp simd
      for (int c = 0; c < dim; ++c) gradient[c] += above * other[c];
    }
  }
}

}  // namespace

void Dropout(ThreadPool& pool, const DropoutOperands& op) {
  constexpr int kStep = DropoutOperands::kColumnsPerDraw;
  const Matrix<float> values = op.values.As<float>();
  ForEachRow(pool, values.rows, values.columns, [op, values](int64_t row) {
    for (int first = 0; first < values.columns; first += kStep) {
      const uint64_t draw = op.Draw(row, first);
      for (int c = 0; c < kStep; ++c) values.Row(row)[first + c] *= op.Factor(draw, c);
    }
  });
}

void CopyColumns(ThreadPool& pool, Matrix<const float> from, Matrix<float> to) {
  ForEachRow(pool, from.rows, from.columns,
             [&](int64_t row) { std::copy_n(from.Row(row), from.columns, to.Row(row)); });
}

// Each loop takes a copy of its operands, which its stores cannot alias.
void Interact(ThreadPool& pool, const Entrywise& op) {
  ForEachRow(pool, op.result.rows, op.result.columns, [&](int64_t row) {
    const Entrywise own = op;
    float* result = own.result.As<float>().Row(row);
#pragma omp simd
    for (int c = 0; c < own.result.columns; ++c)
      result[c] = own.Of(At(own.values, row, c), At(own.factors, row, c), At(own.terms, row, c),
                         At(own.gate, row, c));
  });
}

void Interact(ThreadPool& pool, const ProductGradients& op) {
  ForEachRow(pool, op.gradient.rows, op.gradient.columns, [&](int64_t row) {
    const ProductGradients own = op;
    const auto row_of = [&](const LayerInput& matrix) { return matrix.As<const float>().Row(row); };
    const float* gradient = row_of(own.gradient);
    const float* values = row_of(own.values);
    const float* factors = row_of(own.factors);
    float* by_values = own.by_values.As<float>().Row(row);
    float* by_factors = own.by_factors.As<float>().Row(row);
#pragma omp simd
    for (int c = 0; c < own.by_values.columns; ++c)
      by_values[c] = own.ByValue(gradient[c], factors[c], At(own.earlier, row, c));
#pragma omp simd
    for (int c = 0; c < own.by_factors.columns; ++c) by_factors[c] = gradient[c] * values[c];
  });
}

void Interact(ThreadPool& pool, const PairSums& op) {
  ForEachRow(pool, op.vectors.side_by_side.rows, op.vectors.side_by_side.columns, [&](int64_t row) {
    const PairSums own = op;
    for (int c = 0; c < own.vectors.dim; ++c) own.Apply(row, c);
  });
}

void Interact(ThreadPool& pool, const PairDots& op) {
  ForEachRow(pool, op.dots.rows, int64_t{op.dots.columns} * op.vectors.dim,
             [&](int64_t row) { (op.is_backward() ? FindGradientOfDots : FindDots)(op, row); });
}

void SplitClassWeights(ThreadPool& pool, const ClassWeightSplit& op) {
  ForEachRow(pool, op.pooled.rows, int64_t{op.count} * op.columns(), [&](int64_t row) {
    const ClassWeightSplit own = op;
    for (int c = 0; c < own.columns(); ++c) own.Apply(row, c);
  });
}

}  // namespace tessera::cpu
