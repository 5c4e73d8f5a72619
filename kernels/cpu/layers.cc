// Picks a kernel for each of a layer's three products, and cuts them into blocks for the threads.
#include <algorithm>
#include <array>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/prefetch.h"

namespace tessera::cpu {
namespace {

// A kernel, and the blocks of `c` that it takes.
struct Kernel {
  void (*multiply)(const Product&);
  int most_rows;
  int row_multiple;
  int most_columns;
  int column_multiple;
  float columns_per_row = 1;  // In a block of the best shape.
};

// All give the same values, so the choice may follow the data.
Kernel FastestKernel(const Product& p) {
  constexpr int kDenseRows = 1024;  // So many repay packing `b`.
  const int sparse_columns = SparseColumns();
  const float skipping_a = TimeSkippingZeros(p.a, p.c.columns);
  if (p.a_transposed && TimeSkippingZeros(p.b, p.c.rows) < std::min(skipping_a, 1.0F)) {
    const int columns =
        RoundUp(CeilDiv(p.c.columns, CeilDiv(p.c.columns, kMaxSparseTransposedRows)), kColumnMultiple);
    const int rows = kMaxTurnedEntries / columns / sparse_columns * sparse_columns;
    return {MultiplySkippingZerosOfB, rows, kLineFloats, columns, kColumnMultiple, 0.5F};
  }
  if (skipping_a < 1) {
    return {MultiplySkippingZerosOfA, p.a_transposed ? kMaxSparseTransposedRows : kMaxSparseRows,
            kColumnMultiple, (p.a_transposed ? 3 : 5) * sparse_columns, kLineFloats};
  }
  return {Multiply, kDenseRows, kTileRows, p.c.columns, kLineFloats};
}

// Cuts a length into pieces that differ by at most one multiple.
struct Cut {
  int length;
  int multiple;
  int pieces;

  static Cut Into(int pieces, int length, int multiple) {
    return {length, multiple, std::min(pieces, CeilDiv(length, multiple))};
  }
  int Start(int piece) const {
    return static_cast<int>(
        std::min<int64_t>(length, int64_t{CeilDiv(length, multiple)} * piece / pieces * multiple));
  }
  int Length(int piece) const { return Start(piece + 1) - Start(piece); }
};

class Blocks {
 public:
  // As few as the kernel allows, but `wanted` if they are worth handing to other threads.
  Blocks(const Product& p, int wanted) {
    constexpr int64_t kLeastWork = 1 << 19;
    constexpr int kLeastSide = 48;
    if (p.c.rows == 0) return;
    kernel_ = FastestKernel(p);
    const int64_t work = int64_t{p.c.rows} * p.c.columns * p.depth();
    const auto worthwhile = static_cast<int>(std::clamp<int64_t>(work / kLeastWork, 1, wanted));
    int down = CeilDiv(p.c.rows, kernel_.most_rows);
    int across = CeilDiv(p.c.columns, kernel_.most_columns);
    // Halves the longer side, since every block packs or reads all that it multiplies. The side that a
    // kernel holds in registers is best left longer.
    while (down * across < worthwhile && std::max(p.c.rows / down, p.c.columns / across) >= 2 * kLeastSide) {
      const bool is_tall = kernel_.columns_per_row * static_cast<float>(p.c.rows * across) >=
                           static_cast<float>(p.c.columns * down);
      (is_tall ? down : across) *= 2;
    }
    if (down > wanted) down = RoundUp(down, wanted);  // So that no thread is left with the last block.
    rows_ = Cut::Into(down, p.c.rows, kernel_.row_multiple);
    columns_ = Cut::Into(across, p.c.columns, kernel_.column_multiple);
  }

  int count() const { return rows_.pieces * columns_.pieces; }

  void Multiply(Product p, int index) const {
    const int row = rows_.Start(index / columns_.pieces);
    const int rows = rows_.Length(index / columns_.pieces);
    const int column = columns_.Start(index % columns_.pieces);
    const int columns = columns_.Length(index % columns_.pieces);
    p.a = p.a_transposed ? p.a.Columns(row, rows) : p.a.Rows(row, rows);
    p.b = p.b_transposed ? p.b.Rows(column, columns) : p.b.Columns(column, columns);
    p.c = p.c.Rows(row, rows).Columns(column, columns);
    if (p.bias != nullptr) p.bias += column;
    if (p.gate.data != nullptr) p.gate = p.gate.Rows(row, rows).Columns(column, columns);
    kernel_.multiply(p);
  }

 private:
  Kernel kernel_{};
  Cut rows_{};
  Cut columns_{};
};

// Several blocks for each thread, since some threads are busy reading and join late.
int WantedBlocks(const ThreadPool& pool) { return pool.threads() == 1 ? 1 : 2 * pool.threads(); }

void MultiplyInParallel(ThreadPool& pool, const Product& product) {
  const Blocks blocks(product, WantedBlocks(pool));
  pool.ParallelFor(blocks.count(), [&](int64_t i) { blocks.Multiply(product, static_cast<int>(i)); });
}

Matrix<const float> Floats(LayerInput matrix) { return matrix.As<const float>(); }

void AddTo(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

constexpr int kSummedColumns = 128;

// Of up to kSummedColumns. In blocks, which round less than one long sum.
void SumColumns(const Matrix<const float> values, float* sums) {
  constexpr int kMostRows = 256;
  const int step = RoundUp(CeilDiv(values.rows, CeilDiv(values.rows, kMostRows)), kColumnMultiple);
  std::fill_n(sums, values.columns, 0.0F);
  for (int first = 0; first < values.rows; first += step) {
    std::array<float, kSummedColumns> block{};
    for (int row = first; row < std::min(first + step, values.rows); ++row) {
      AddTo(values.Row(row), values.columns, block.data());
    }
    AddTo(block.data(), values.columns, sums);
  }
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
  const int examples = op.input.rows;
  const int outputs = op.weight_gradient.columns;
  const int64_t weights = static_cast<int64_t>(op.weight_gradient.rows) * outputs;
  const int64_t share_floats = weights + outputs;
  const auto most_shares = static_cast<int>(1 + kWeightGradientScratchFloats / share_floats);
  const int share_examples = CeilDiv(examples, std::clamp(examples / kLeastSharedExamples, 1, most_shares));
  const int shares = CeilDiv(examples, share_examples);

  // The first share goes straight to the result.
  const auto product_of = [&](int share) {
    const int first = share * share_examples;
    const int count = std::min(share_examples, examples - first);
    Product p{.a = Floats(op.input).Rows(first, count),
              .a_transposed = true,
              .b = Floats(op.output_gradient).Rows(first, count),
              .c = op.weight_gradient};
    if (share > 0) p.c.data = op.scratch + (share - 1) * share_floats;
    return p;
  };
  const auto bias_of = [&](int share) {
    return share == 0 ? op.bias_gradient : product_of(share).c.data + weights;
  };
  const Blocks blocks(product_of(0), CeilDiv(WantedBlocks(pool), shares));
  const int tasks = blocks.count() + (op.bias_gradient == nullptr ? 0 : CeilDiv(outputs, kSummedColumns));
  pool.ParallelFor(int64_t{shares} * tasks, [&](int64_t i) {
    const auto share = static_cast<int>(i / tasks);
    const auto task = static_cast<int>(i % tasks);
    if (task < blocks.count()) return blocks.Multiply(product_of(share), task);
    const int column = (task - blocks.count()) * kSummedColumns;
    SumColumns(product_of(share).b.Columns(column, std::min(kSummedColumns, outputs - column)),
               bias_of(share) + column);
  });
  if (shares == 1) return;

  constexpr int64_t kWeightsPerTask = 4096;
  pool.ParallelRanges(weights, kWeightsPerTask, [&](int64_t begin, int64_t end) {
    for (int share = 1; share < shares; ++share) {
      AddTo(product_of(share).c.data + begin, end - begin, op.weight_gradient.data + begin);
      if (begin == 0 && op.bias_gradient != nullptr) AddTo(bias_of(share), outputs, op.bias_gradient);
    }
  });
}

}  // namespace tessera::cpu
