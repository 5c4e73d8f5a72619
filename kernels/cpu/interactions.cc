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

// Each loop takes a copy of its operands, which its stores cannot alias.
void Interact(ThreadPool& pool, const Entrywise& op) {
  ForEachRow(pool, op.result.rows, op.result.columns, [&](int64_t row) {
    const Entrywise own = op;
#pragma omp simd
    for (int c = 0; c < own.result.columns; ++c) own.Apply(row, c);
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
