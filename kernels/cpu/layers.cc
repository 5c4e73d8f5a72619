// Cuts a layer's three products into blocks for the threads.
#include <algorithm>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/operations.h"

namespace tessera::cpu {
namespace {

// With this many rows, a stretch of `a` stays in the second-level cache and repays packing `b`.
constexpr int kBlockRows = 192;
constexpr int kBlockColumnMultiple = 32;
// Multiply-adds below which a block is not worth handing to another thread.
constexpr int64_t kMinBlockWork = 1 << 19;

struct Blocks {
  int rows;
  int columns;
  int across;
  int count;
};

// Cuts `c` into even blocks: by rows, and also by columns while there are fewer than `wanted`.
Blocks CutIntoBlocks(const Product& p, int wanted) {
  const int depth = p.a_transposed ? p.a.rows : p.a.columns;
  const int64_t work = static_cast<int64_t>(p.c.rows) * p.c.columns * depth;
  const int down = CeilDiv(p.c.rows, p.a_transposed ? kMaxTransposedRows : kBlockRows);
  const int rows = RoundUp(CeilDiv(p.c.rows, down), kTileRows);
  const auto worthwhile = static_cast<int>(std::clamp<int64_t>(work / kMinBlockWork, 1, wanted));
  const int columns = RoundUp(CeilDiv(p.c.columns, CeilDiv(worthwhile, down)), kBlockColumnMultiple);
  const int across = CeilDiv(p.c.columns, columns);
  return {rows, columns, across, CeilDiv(p.c.rows, rows) * across};
}

void MultiplyBlock(const Product& whole, const Blocks& blocks, int index) {
  const int row = index / blocks.across * blocks.rows;
  const int column = index % blocks.across * blocks.columns;
  const int rows = std::min(blocks.rows, whole.c.rows - row);
  const int columns = std::min(blocks.columns, whole.c.columns - column);
  Product p = whole;
  p.a = p.a_transposed ? p.a.Columns(row, rows) : p.a.Rows(row, rows);
  p.b = p.b_transposed ? p.b.Rows(column, columns) : p.b.Columns(column, columns);
  p.c = p.c.Rows(row, rows).Columns(column, columns);
  if (p.bias != nullptr) p.bias += column;
  if (p.gate.data != nullptr) p.gate = p.gate.Rows(row, rows).Columns(column, columns);
  if (p.b_column_sums != nullptr) p.b_column_sums = row == 0 ? p.b_column_sums + column : nullptr;
  Multiply(p);
}

// Several blocks for each thread, since some threads are busy reading and join late.
int WantedBlocks(const ThreadPool& pool) { return pool.threads() == 1 ? 1 : 4 * pool.threads(); }

void MultiplyInParallel(ThreadPool& pool, const Product& product) {
  const Blocks blocks = CutIntoBlocks(product, WantedBlocks(pool));
  pool.ParallelFor(blocks.count, [&](int64_t i) { MultiplyBlock(product, blocks, static_cast<int>(i)); });
}

Matrix<const float> Floats(LayerInput matrix) { return matrix.As<const float>(); }

void AddTo(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

}  // namespace

void Forward(ThreadPool& pool, const LayerForward& op) {
  MultiplyInParallel(pool, {.a = Floats(op.input),
                            .b = Floats(op.weights),
                            .c = op.output.As<float>(),
                            .bias = op.bias,
                            .slope = op.negative_slope});
}

void InputGradient(ThreadPool& pool, const LayerInputGradient& op) {
  MultiplyInParallel(pool, {.a = Floats(op.output_gradient),
                            .b = Floats(op.weights),
                            .b_transposed = true,
                            .c = op.input_gradient.As<float>(),
                            .slope = op.input_negative_slope,
                            .gate = Floats(op.input)});
}

// A small layer has too few blocks for the threads, so the examples are shared out as well. How depends on
// the shapes alone, which keeps the bits independent of the thread count.
void WeightGradient(ThreadPool& pool, const LayerWeightGradient& op) {
  constexpr int kMinShareExamples = 512;
  const int examples = op.input.rows;
  const int64_t weights = static_cast<int64_t>(op.weight_gradient.rows) * op.weight_gradient.columns;
  const int64_t share_floats = weights + op.weight_gradient.columns;
  const auto most_shares = static_cast<int>(1 + kWeightGradientScratchFloats / share_floats);
  const int share_examples = CeilDiv(examples, std::clamp(examples / kMinShareExamples, 1, most_shares));
  const int shares = CeilDiv(examples, share_examples);

  // The first share goes straight to the result.
  const auto product_of = [&](int share) {
    const int first = share * share_examples;
    const int count = std::min(share_examples, examples - first);
    Product p{.a = Floats(op.input).Rows(first, count),
              .a_transposed = true,
              .b = Floats(op.output_gradient).Rows(first, count),
              .c = op.weight_gradient,
              .b_column_sums = op.bias_gradient};
    if (share > 0) {
      p.c.data = op.scratch + (share - 1) * share_floats;
      if (op.bias_gradient != nullptr) p.b_column_sums = p.c.data + weights;
    }
    return p;
  };
  const Blocks blocks = CutIntoBlocks(product_of(0), CeilDiv(WantedBlocks(pool), shares));
  pool.ParallelFor(static_cast<int64_t>(shares) * blocks.count, [&](int64_t i) {
    MultiplyBlock(product_of(static_cast<int>(i / blocks.count)), blocks, static_cast<int>(i % blocks.count));
  });
  if (shares == 1) return;

  constexpr int64_t kWeightsPerTask = 4096;
  pool.ParallelRanges(weights, kWeightsPerTask, [&](int64_t begin, int64_t end) {
    for (int share = 1; share < shares; ++share) {
      const Product p = product_of(share);
      AddTo(p.c.data + begin, end - begin, op.weight_gradient.data + begin);
      if (begin == 0 && op.bias_gradient != nullptr) AddTo(p.b_column_sums, p.c.columns, op.bias_gradient);
    }
  });
}

}  // namespace tessera::cpu
