#include "kernels/cpu/row_products.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <vector>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_products.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/packing-inl.h"
#include "kernels/cpu/rows-inl.h"

#ifndef TESSERA_KERNELS_CPU_ROW_PRODUCTS_CC_
#define TESSERA_KERNELS_CPU_ROW_PRODUCTS_CC_
namespace tessera::cpu {
namespace {

constexpr int kBlockColumns = 64;  // Of the products that are held at once.
constexpr int kShareRows = 512;
constexpr int kMostDim = 128;
constexpr int kMostOutputs = 1024;
// So that a share's products leave room for a gradient of its table's weights.
constexpr int kMostWeights = kShareRows * kBlockColumns;
constexpr int kChunkRows = 64;  // On a thread's stack.
// What adding a key's product and its gradient costs, measured in columns of an embedding that are
// multiplied.
constexpr double kForAKey = 4.25;

// A task: neighbouring distinct rows of one table.
struct Share {
  uint32_t table;
  uint32_t begin;
  uint32_t end;
  bool is_first;  // Of its table.
};

}  // namespace
}  // namespace tessera::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
constexpr int kLanes = hn::MaxLanes(Tag());

// Calls body(tag, vectors, column) on stretches that cover `columns`, a multiple of kColumnMultiple.
template <int MostVectors, typename Body>
HWY_INLINE void ForEachPanel(int columns, const Body& body, int column = 0) {
  for (; column + MostVectors * kLanes <= columns; column += MostVectors * kLanes)
    body(Tag(), std::integral_constant<int, MostVectors>(), column);
  if constexpr (MostVectors > 1) {
    ForEachPanel<MostVectors / 2>(columns, body, column);
  } else if constexpr (kLanes > kColumnMultiple) {
    if (column < columns)
      body(hn::CappedTag<float, kColumnMultiple>(), std::integral_constant<int, 1>(), column);
  }
}

// c = a * b, or c += a * b, for factors that are in the first-level cache and so are not worth packing.
struct SmallProduct {
  const float* a;
  ptrdiff_t a_pitch;
  ptrdiff_t a_step;  // Along the depth.
  Matrix<const float> b;
  Matrix<float> c;
  bool adds = false;
};

template <class D, int Vectors, int Rows>
HWY_INLINE void MultiplySmallTile(const SmallProduct& p, int row, int column) {
  constexpr D d;
  constexpr ptrdiff_t kStep = hn::MaxLanes(d);
  const float* a = p.a + row * p.a_pitch;
  const float* b = p.b.data + column;
  float* const c = p.c.Row(row) + column;
  hn::Vec<D> sums[Rows * Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops vector attributes.
#pragma GCC unroll 16
  for (int i = 0; i < Rows * Vectors; ++i)
    sums[i] = p.adds ? hn::LoadU(d, c + i / Vectors * p.c.pitch + i % Vectors * kStep) : hn::Zero(d);
#pragma GCC unroll 2
  for (int k = p.b.rows; k > 0; --k, a += p.a_step, b += p.b.pitch) {
#pragma GCC unroll 16
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] =
          hn::MulAdd(hn::Set(d, a[i / Vectors * p.a_pitch]), hn::LoadU(d, b + i % Vectors * kStep), sums[i]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < Rows * Vectors; ++i)
    hn::StoreU(sums[i], d, c + i / Vectors * p.c.pitch + i % Vectors * kStep);
}

HWY_NOINLINE void MultiplySmall(const SmallProduct product) {
  const SmallProduct p = product;
  ForEachPanel<kLanes == 16 ? 4 : 2>(p.c.columns, [&](auto d, auto vectors, int column) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    constexpr int kRows = kVectors == 1 ? 8 : 4;
    int row = 0;
    for (; row + kRows <= p.c.rows; row += kRows)
      MultiplySmallTile<decltype(d), kVectors, kRows>(p, row, column);
    for (; row < p.c.rows; ++row) MultiplySmallTile<decltype(d), kVectors, 1>(p, row, column);
  });
}

// Copies the embeddings of distinct rows from `first` on, and fetches `fetched` floats of as many later ones.
HWY_INLINE void ReadEmbeddings(const RowProducts& op, const Table& table, uint32_t first, uint32_t end,
                               int fetched, Matrix<float> to) {
  for (int i = 0; i < to.rows; ++i) {
    const uint32_t later = first + to.rows + i;
    if (later < end) Prefetch(op.tables.Row(table, op.groups.rows[later].slot), fetched);
    const float* row = op.tables.Row(table, op.groups.rows[first + i].slot);
    if (table.is_half) {
      SetZero(to.columns, to.Row(i));
      AddScaled(Halves(row), 1, to.columns, to.Row(i));
    } else {
      Copy(row, to.columns, to.Row(i));
    }
  }
}

// `wide` gets the rows' wide weights, unless it is null.
void MultiplyShare(const RowProducts& op, Share share, Matrix<const float> weights, Matrix<float> products,
                   float* wide) {
  constexpr int kRows = 32;
  HWY_ALIGN std::array<float, size_t{kRows} * kMostDim> embeddings;
  const Table table = op.tables.tables[share.table];
  for (uint32_t first = share.begin; first < share.end; first += kRows) {
    const int count = std::min<int>(kRows, static_cast<int>(share.end - first));
    ReadEmbeddings(op, table, first, share.end, table.WeightFloats(),
                   {embeddings.data(), count, table.dim, table.dim});
    for (uint32_t i = first; wide != nullptr && i < first + count; ++i)
      wide[i] = table.wide != 0 ? op.tables.Row(table, op.groups.rows[i].slot)[table.EmbeddingFloats()] : 0;
    MultiplySmall({embeddings.data(), table.dim, 1, weights.Rows(table.input_column, table.dim),
                   products.Rows(static_cast<int>(first), count)});
  }
}

// Adds up the products of some examples' rows. The last of `products` and `wide` is 0, for a missing key.
void AddProducts(const RowProducts& op, const RowProducts::Layer& layer, int first,
                 const Matrix<const float> products, const float* wide) {
  const Matrix<float> output = layer.output.Rows(first, std::min(kChunkRows, op.examples - first));
  const Matrix<const float> values = layer.pooled.numbers.Rows(first, output.rows);
  const int number_column = layer.pooled.number_column;
  const float slope = layer.negative_slope;
  float* const wide_sums = layer.pooled.wide_terms.data;
  for (int i = 0; i < output.rows; ++i) {
    Copy(layer.bias, output.columns, output.Row(i));
    if (layer.pooled.input.rows > 0)
      Copy(values.Row(i), values.columns, layer.pooled.input.Row(first + i) + number_column);
  }
  if (values.columns > 0)
    MultiplySmall(
        {values.data, values.pitch, 1, layer.weights.Rows(number_column, values.columns), output, true});

  constexpr int kTablesAtOnce = 32;
  // Turned, since each table's numbers lie in the same sets of the cache.
  std::array<std::array<uint32_t, kTablesAtOnce>, kChunkRows> numbers;
  for (int table = 0; table < op.tables.count; table += kTablesAtOnce) {
    const int tables = std::min(kTablesAtOnce, op.tables.count - table);
    for (int t = 0; t < tables; ++t) {
      const uint32_t* own = op.groups.row_numbers + ptrdiff_t{table + t} * op.examples + first;
      for (int i = 0; i < output.rows; ++i) numbers[i][t] = std::min<uint32_t>(own[i], products.rows - 1);
    }
    for (int i = 0; wide != nullptr && i < output.rows; ++i) {
      float sum = table == 0 ? 0 : wide_sums[first + i];
      for (int t = 0; t < tables; ++t) sum += wide[numbers[i][t]];
      wide_sums[first + i] = sum;
    }
    const bool is_gated = table + tables == op.tables.count && slope != kNoActivation;
    ForEachPanel<kLanes == 16 ? 4 : 8>(output.columns, [&](auto d, auto vectors, int column) HWY_ATTR {
      constexpr int kVectors = decltype(vectors)::value;
      constexpr ptrdiff_t kStep = hn::MaxLanes(decltype(d)());
      for (int i = 0; i < output.rows; ++i) {
        float* const out = output.Row(i) + column;
        hn::Vec<decltype(d)> sums[kVectors];  // NOLINT(modernize-avoid-c-arrays): as above.
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[v] = hn::LoadU(d, out + v * kStep);
        for (int t = 0; t < tables; ++t) {
          const float* const row = products.data + size_t{numbers[i][t]} * kBlockColumns + column;
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], hn::LoadU(d, row + v * kStep));
        }
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v)
          hn::StoreU(is_gated ? Gated(d, sums[v], nullptr, slope) : sums[v], d, out + v * kStep);
      }
    });
  }
}

// For each distinct row from `first` on, the gradients of its examples.
HWY_NOINLINE void SumByRow(const RowProducts& op, uint32_t first, const RowGradients by_example,
                           const Matrix<float> sums, float* wide_sums) {
  const uint32_t* const examples = op.groups.examples;
  const RowUses* const rows = op.groups.rows + first;
  const Matrix<const float> logit = by_example.logit;
  const Matrix<const float> gradients = by_example.input;
  ForEachPanel<8>(sums.columns, [&](auto d, auto vectors, int column) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    constexpr ptrdiff_t kStep = hn::MaxLanes(decltype(d)());
    for (int i = 0; i < sums.rows; ++i) {
      hn::Vec<decltype(d)> sum[kVectors];  // NOLINT(modernize-avoid-c-arrays): as above.
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sum[v] = hn::Zero(d);
      float wide = 0;
      for (uint32_t use = rows[i].begin; use < rows[i].end; ++use) {
        const float* const row = gradients.Row(examples[use]) + column;
        if (column == 0) wide += *logit.Row(examples[use]);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sum[v] = hn::Add(sum[v], hn::LoadU(d, row + v * kStep));
      }
      if (column == 0) wide_sums[i] = wide;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) hn::StoreU(sum[v], d, sums.Row(i) + column + v * kStep);
    }
  });
}

// `weights` and their gradient are the table's.
void LearnShare(const RowProducts& op, const RowRules& rules, Share share, Matrix<const float> weights,
                const RowGradients& gradients, Matrix<float> weight_gradient) {
  constexpr int kSummedFloats = 16 << 10;
  HWY_ALIGN std::array<float, kMostWeights> turned;
  HWY_ALIGN std::array<float, kSummedFloats> summed;
  HWY_ALIGN std::array<float, size_t{kChunkRows} * kMostDim> embeddings;  // Then their gradients.
  std::array<float, kChunkRows> wide;
  const Table table = op.tables.tables[share.table];
  const int outputs = weights.columns;
  const int padded = RoundUp(table.dim, kColumnMultiple);
  if (padded > table.dim) std::fill_n(turned.begin(), outputs * padded, 0.0F);
  Transpose(weights, turned.data(), padded);

  // To the update, there is one table, and each row has one example of its own.
  Table alone = table;
  alone.feature = alone.input_column = 0;
  const TableSet tables{
      .tables = &alone, .count = 1, .min_dim = table.dim, .max_dim = table.dim, .values = op.tables.values};
  std::array<RowUses, kChunkRows> rows;
  std::array<uint32_t, kChunkRows> examples;
  std::iota(examples.begin(), examples.end(), 0);
  const uint32_t most = std::min(kChunkRows, kSummedFloats / outputs / 8 * 8);
  for (uint32_t first = share.begin; first < share.end; first += most) {
    uint32_t count = std::min(most, share.end - first);
    const Matrix<float> sums{summed.data(), static_cast<int>(count), outputs, outputs};
    const Matrix<float> own{embeddings.data(), sums.rows, padded, padded};
    ReadEmbeddings(op, table, first, share.end, table.layout.pitch, own.Columns(0, table.dim));
    SumByRow(op, first, gradients, sums, wide.data());
    MultiplySmall({own.data, 1, padded, sums, weight_gradient, first > share.begin});
    MultiplySmall({sums.data, outputs, 1, {turned.data(), outputs, padded, padded}, own});
    for (uint32_t i = 0; i < count; ++i) rows[i] = {0, op.groups.rows[first + i].slot, i, i + 1};
    UpdateRows(op.pool, tables, rules, {.single_tables = 1, .key_count = count},
               {.rows = rows.data(),
                .row_count = &count,
                .examples = examples.data(),
                .row_seeds = op.groups.row_seeds == nullptr ? nullptr : op.groups.row_seeds + first},
               {own, {wide.data(), sums.rows, 1, 1}});
  }
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {
namespace {

// With more, little is saved, or their products leave any cache.
uint64_t MostRows(uint64_t keys) { return std::min<uint64_t>(keys * 3 / 5, 128 << 10); }

// The products of a block of columns, and then the wide weights; each with a zero behind.
uint64_t LaneFloats(uint64_t rows) {
  return RoundUp<uint64_t>((rows + 1) * (kBlockColumns + 1), kLineFloats);
}

// A table's distinct rows lie together, in an order that depends on the batch alone.
std::vector<Share> SharesOf(const KeyGroups& groups) {
  std::vector<Share> shares;
  const std::span<const RowUses> rows(groups.rows, *groups.row_count);
  for (uint32_t first = 0, end = 0; first < rows.size(); first = end) {
    const uint32_t table = rows[first].table;
    end = std::partition_point(rows.begin() + first, rows.end(),
                               [&](const RowUses& row) { return row.table == table; }) -
          rows.begin();
    for (uint32_t begin = first; begin < end; begin += kShareRows)
      shares.push_back({table, begin, std::min(end, begin + kShareRows), begin == first});
  }
  return shares;
}

}  // namespace

HWY_EXPORT(MultiplyShare);
HWY_EXPORT(AddProducts);
HWY_EXPORT(LearnShare);

bool RowProducts::Takes(int max_dim, int outputs) {
  return max_dim > kForAKey && max_dim <= kMostDim && outputs <= kMostOutputs &&
         RoundUp(max_dim, kColumnMultiple) * outputs <= kMostWeights;
}

uint64_t RowProducts::ScratchFloats(uint64_t keys, uint64_t distinct_rows) {
  const uint64_t rows = std::min(MostRows(keys), distinct_rows);
  return std::max(LaneFloats(rows), 2 * LaneFloats(rows < distinct_rows ? rows / 2 : rows));
}

bool RowProducts::Repays() const {
  if (*groups.row_count > MostRows(static_cast<uint64_t>(examples) * tables.count)) return false;
  // Measured, like kForAKey.
  constexpr double kForAWeight = 1.25;
  constexpr int kForAShare = 32;  // Rows, since its weights come from far away for them alone.
  double saved = 0;
  for (const Table& table : std::span(tables.tables, tables.count))
    saved += examples * (table.dim - kForAKey);
  for (const Share& share : SharesOf(groups))
    saved -= kForAWeight * (share.end - share.begin + kForAShare) *
             RoundUp(tables.tables[share.table].dim, kColumnMultiple);
  return saved > 0;
}

// Where there is room, blocks of columns go side by side, so that products stay with the core that made them.
void RowProducts::Forward(const Layer& layer) const {
  const std::vector<Share> shares = SharesOf(groups);
  const auto rows = static_cast<int>(*groups.row_count);
  const size_t lane_floats = LaneFloats(rows);
  const int blocks = CeilDiv(outputs, kBlockColumns);
  std::atomic<int> next_block = 0;
  pool.ParallelFor(
      std::min({blocks, pool.threads(), static_cast<int>(scratch.size() / lane_floats)}), [&](size_t lane) {
        const Matrix<float> products{&scratch[lane * lane_floats], rows + 1, kBlockColumns, kBlockColumns};
        std::fill_n(products.Row(rows), kBlockColumns, 0.0F);
        products.Row(rows + 1)[rows] = 0;
        for (int column = 0; (column = next_block++ * kBlockColumns) < outputs;) {
          const int columns = std::min(kBlockColumns, outputs - column);
          Layer block{layer.weights.Columns(column, columns), layer.bias + column, layer.negative_slope,
                      layer.output.Columns(column, columns), layer.pooled};
          if (column > 0) block.pooled.input = {};
          float* const wide =
              column > 0 || layer.pooled.wide_terms.rows == 0 ? nullptr : products.Row(rows + 1);
          pool.ParallelFor(std::ssize(shares), [&](int64_t i) {
            HWY_DYNAMIC_DISPATCH(MultiplyShare)
            (*this, shares[i], block.weights, products.Columns(0, columns), wide);
          });
          pool.ParallelRanges(examples, kChunkRows, [&](int begin, int /*end*/) {
            HWY_DYNAMIC_DISPATCH(AddProducts)(*this, block, begin, products, wide);
          });
        }
      });
}

void RowProducts::Backward(const RowRules& rules, Matrix<const float> weights, const RowGradients& gradients,
                           Matrix<float> weight_gradient) const {
  const std::vector<Share> shares = SharesOf(groups);
  // A table's first share goes straight to the result, and each other to the products of the one before it.
  const auto gradient_of = [&](const Share& share) {
    const Table& table = tables.tables[share.table];
    Matrix<float> own = weight_gradient.Rows(table.input_column, table.dim);
    if (!share.is_first) own.data = &scratch[size_t{share.begin - kShareRows} * kBlockColumns];
    return own;
  };
  std::vector<int> firsts(tables.count, -1);
  for (int i = 0; i < std::ssize(shares); ++i) {
    if (shares[i].is_first) firsts[shares[i].table] = i;
  }
  pool.ParallelFor(std::ssize(shares), [&](int64_t i) {
    const Table& table = tables.tables[shares[i].table];
    HWY_DYNAMIC_DISPATCH(LearnShare)
    (*this, rules, shares[i], weights.Rows(table.input_column, table.dim), gradients, gradient_of(shares[i]));
  });
  constexpr int64_t kFloatsPerTask = 1 << 16;
  const int64_t summed = 1 + (std::ssize(shares) - tables.count) * tables.max_dim * weights.columns;
  pool.ParallelRanges(tables.count, 1 + kFloatsPerTask * tables.count / std::max<int64_t>(summed, 1),
                      [&](int begin, int end) {
                        for (int t = begin; t < end; ++t) {
                          float* const sum = weight_gradient.Row(tables.tables[t].input_column);
                          const int count = tables.tables[t].dim * weights.columns;
                          if (firsts[t] < 0) std::fill_n(sum, count, 0.0F);
                          for (int i = firsts[t] + 1; i < std::ssize(shares) && !shares[i].is_first; ++i)
                            std::transform(sum, sum + count, gradient_of(shares[i]).data, sum, std::plus());
                        }
                      });
}

}  // namespace tessera::cpu
#endif
