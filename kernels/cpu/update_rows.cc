// Sums each distinct row's gradients and applies its optimizer in the same pass.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/operations.h"
#include "kernels/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update_rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

#include "kernels/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tessera::cpu::HWY_NAMESPACE {
namespace {

struct Operands {
  TableSet tables;
  RowRules rules;
  KeyBatch batch;
  KeyGroups groups;
  RowGradients gradients;
};

// `table` is as `feature` sees it.
HWY_INLINE float UseWeight(const Operands& op, const Table& table, int feature, int example, uint32_t use) {
  const float weight = op.batch.weights == nullptr ? 1 : op.groups.weights[use];
  return table.mean ? PoolingWeight(table, op.batch.BagSize(example, feature)) * weight : weight;
}

// Writes the row's gradient to `sum`, and returns that of its wide weight.
template <bool IsWeighted>
HWY_INLINE float SumGradients(const Operands& op, const Table& table, int dim, const RowUses& row,
                              float* sum) {
  constexpr uint32_t kLookAhead = 24;
  const Matrix<const float> gradients = op.gradients.input.Columns(table.input_column, dim);
  float wide = 0;
  SetZero(dim, sum);
  for (uint32_t use = row.begin; use < row.end; ++use) {
    // Later uses mostly belong to the same table; where they do not, the prefetch is only wasted.
    if (dim > 0)
      Prefetch(gradients.Row(op.groups.examples[std::min(use + kLookAhead, op.batch.key_count - 1)]), dim);
    const uint32_t example = op.groups.examples[use];
    const float weight = IsWeighted ? UseWeight(op, table, table.feature, static_cast<int>(example), use) : 1;
    wide += weight * *op.gradients.logit.Row(example);
    AddScaled(gradients.Row(example), weight, dim, sum);
  }
  return wide;
}

// The same for a shared table, where each use has its own place in the input.
HWY_INLINE float SumSharedGradients(const Operands& op, int dim, const RowUses& row, float* sum) {
  float wide = 0;
  SetZero(dim, sum);
  for (uint32_t use = row.begin; use < row.end; ++use) {
    const int example = op.tables.ExampleOf(op.groups.examples[use]);
    const int feature = op.tables.FeatureOf(op.groups.examples[use]);
    const Table& table = op.tables.sparse_features[feature];
    const float weight = UseWeight(op, table, feature, example, use);
    wide += weight * *op.gradients.logit.Row(example);
    AddScaled(op.gradients.input.Row(example) + table.input_column, weight, dim, sum);
  }
  return wide;
}

HWY_INLINE float SumOfSquares(const float* values, int width) {
  const RowTag d;
  auto lanes = hn::Zero(d);
  int c = 0;
  for (; c + kRowLanes <= width; c += kRowLanes) {
    lanes = hn::MulAdd(hn::LoadU(d, values + c), hn::LoadU(d, values + c), lanes);
  }
  float squares = hn::GetLane(hn::SumOfLanes(d, lanes));
  for (; c < width; ++c) squares += values[c] * values[c];
  return squares;
}

// `rule` has no penalty.
template <bool Regularizes>
HWY_INLINE void UpdateEmbedding(const UpdateRule& rule, const float* gradient, int dim, float* weights,
                                float* state) {
  if (rule.kind != Rule::kRowwiseAdagrad) {
    return UpdateWeights<Regularizes>(rule, gradient, weights, state, dim, dim);
  }
  if constexpr (Regularizes) AddScaled(weights, -DecayOf(rule, 1), dim, weights);
  *state = RowwiseAdagradAccumulate(rule, *state, SumOfSquares(gradient, dim), dim);
  AddScaled(gradient, -RowwiseAdagradRate(rule, *state), dim, weights);
}

// With every term of the rule. Changes `gradient`.
HWY_INLINE void UpdateEmbeddingInFull(const UpdateRule rule, float* gradient, int dim, float* weights,
                                      float* state) {
#pragma omp simd
  for (int c = 0; c < dim; ++c) gradient[c] = PenalizedGradient(rule, gradient[c], weights[c]);
  const float length = rule.clip_norm > 0 ? std::sqrt(SumOfSquares(gradient, dim)) : 0;
  UpdateEmbedding<true>(ClippingRule(rule, length), gradient, dim, weights, state);
}

HWY_INLINE void RoundAtRandom(const float* weights, int dim, uint32_t seed, HalfBits* halves) {
#pragma omp simd
  for (int c = 0; c < dim; ++c) halves[c] = RandomHalf(weights[c], KeyedNoise(seed, c));
}

// From row `begin` on, for as long as they are of its table. Returns the first that is left. A simple update
// is a plain one, of a table that is not shared and whose uses all have the weight 1.
template <int Width, bool IsPlain, bool IsSimple>
HWY_NOINLINE int64_t UpdateTable(const Operands op, int64_t begin, int64_t end) {
  constexpr int64_t kLookAhead = 32;
  constexpr int kMostFloats = Width == kAnyWidth ? kMaxEmbeddingDim : Width + 1;
  HWY_ALIGN std::array<float, kMostFloats> gradient;
  const uint32_t index = op.groups.rows[begin].table;
  Table table = op.tables.tables[index];         // NOLINT(misc-const-correctness): only if it is not plain.
  if constexpr (IsPlain) table.is_half = false;  // So that the compiler knows it too.
  const int dim = Width == kAnyWidth ? table.dim : Width;
  int64_t i = begin;
  for (; i < end && op.groups.rows[i].table == index; ++i) {
    const RowUses& later = op.groups.rows[std::min(i + kLookAhead, end - 1)];
    const Table& later_table = op.tables.tables[later.table];
    Prefetch(op.tables.Row(later_table, later.slot), Width == 0 ? 1 : later_table.layout.pitch);

    const RowUses row = op.groups.rows[i];
    float* values = op.tables.Row(table, row.slot);
    const float wide_gradient = !IsSimple && table.is_shared
                                    ? SumSharedGradients(op, dim, row, gradient.data())
                                    : SumGradients<!IsSimple>(op, table, dim, row, gradient.data());
    if (table.wide != 0) {
      float& wide = values[IsPlain ? dim : table.EmbeddingFloats()];
      wide = NextWideWeight<IsPlain>(op.rules.wide, wide_gradient, wide, WideState(table, values));
    }
    if (dim == 0) continue;
    const UpdateRule& rule = op.rules.embedding;
    float* state = EmbeddingState(table, values);
    if constexpr (IsPlain) {
      UpdateEmbedding<false>(rule, gradient.data(), dim, values, state);
    } else {
      HWY_ALIGN std::array<float, kMostFloats> widened;
      if (table.is_half) {
        SetZero(dim, widened.data());
        AddScaled(Halves(values), 1, dim, widened.data());
      }
      UpdateEmbeddingInFull(rule, gradient.data(), dim, table.is_half ? widened.data() : values, state);
      if (table.is_half) {
        RoundAtRandom(widened.data(), dim, RoundingSeed(op.rules, op.groups.row_seeds[i]), Halves(values));
      }
    }
  }
  return i;
}

void UpdateRowRange(const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                    const KeyGroups& groups, const RowGradients& gradients, int64_t begin, int64_t end) {
  const Operands op{tables, rules, batch, groups, gradients};
  const bool is_plain = IsPlainUpdate(rules, groups);
  WithCommonWidth(tables, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    while (begin < end) {
      const Table& table = tables.tables[groups.rows[begin].table];
      const bool has_weights =
          table.feature >= batch.single_tables && (table.mean || batch.weights != nullptr);
      begin = (!is_plain                        ? UpdateTable<kWidth, false, false>
               : has_weights || table.is_shared ? UpdateTable<kWidth, true, false>
                                                : UpdateTable<kWidth, true, true>)(op, begin, end);
    }
  });
}

}  // namespace
}  // namespace tessera::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::cpu {

HWY_EXPORT(UpdateRowRange);

void UpdateRows(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                const KeyGroups& groups, const RowGradients& gradients) {
  constexpr int64_t kRowsPerTask = 512;
  pool.ParallelRanges(*groups.row_count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(UpdateRowRange)(tables, rules, batch, groups, gradients, begin, end);
  });
}

}  // namespace tessera::cpu
#endif
