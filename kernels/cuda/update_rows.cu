// Sums each distinct row's gradients and applies its optimizer in the same kernel.
//
// One row may own a whole batch. So the sorted uses are first summed in aligned chunks of 32, 1024, ...
// wherever a chunk belongs to a single row, and the row's team then adds the longest chunks that fit. No
// team adds more than 62 terms a level, and the order of the additions depends on the batch alone.
#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/scratch_sizes.h"

namespace tessera::cuda {
namespace {

struct Operands {
  TableSet tables;
  KeyBatch batch;
  KeyGroups groups;
  RowGradients gradients;
  float* partial_sums;  // Level after level; each sum has max_dim columns, then the wide value.
  int team_size;

  // The sum of the `length` uses from `begin`.
  __device__ float* PartialSum(uint32_t begin, uint32_t length) const {
    uint64_t index = begin / length;
    for (uint32_t shorter = kUsesPerPartialSum; shorter < length; shorter *= kUsesPerPartialSum) {
      index += batch.key_count / shorter;
    }
    return partial_sums + index * (tables.max_dim + 1);
  }
};

// Adds the gradients of uses [begin, end), which are no more than the team's lanes. Each lane finds out about
// one, so that no load of a gradient waits for another.
__device__ void AddUses(const Operands& op, const Team& team, const Table& table, uint32_t begin,
                        uint32_t end, int first, RowPart& sum) {
  int64_t own_offset = 0;
  float own_weight = 0;
  float own_logit = 0;
  if (const uint32_t use = begin + team.lane; use < end) {
    const uint32_t segment = op.groups.examples[use];
    const int example = table.is_shared ? op.tables.ExampleOf(segment) : static_cast<int>(segment);
    const int feature = table.is_shared ? op.tables.FeatureOf(segment) : table.feature;
    const Table fed = table.is_shared ? op.tables.sparse_features[feature] : table;
    const float share = fed.mean ? PoolingWeight(fed, op.batch.BagSize(example, feature)) : 1;
    own_weight = op.batch.weights == nullptr ? share : share * op.groups.weights[use];
    own_offset = example * op.gradients.input.pitch + fed.input_column;
    if (table.wide != 0) own_logit = *op.gradients.logit.Row(example);
  }
  for (int owner = 0; owner < static_cast<int>(end - begin); ++owner) {
    const float weight = team.From(owner, own_weight);
    sum.AddColumns(team, first, table.dim, op.gradients.input.data + team.From(owner, own_offset), weight);
    sum.wide += weight * team.From(owner, own_logit);
  }
}

// Adds up `uses`, taking partial sums of up to `longest` uses where they exist.
__device__ RowPart SumUses(const Operands& op, const Team& team, const Table& table, const RowUses& uses,
                           int first, uint32_t longest) {
  RowPart sum;
  for (uint32_t use = uses.begin; use < uses.end;) {
    uint32_t length = 1;
    while (length < longest && (use & (length * kUsesPerPartialSum - 1)) == 0 &&
           (uses.end - use) / kUsesPerPartialSum >= length) {
      length *= kUsesPerPartialSum;
    }
    if (length == 1) {
      length =
          min(min(uses.end, RoundUp(use + 1, kUsesPerPartialSum)) - use, static_cast<uint32_t>(team.size));
      AddUses(op, team, table, use, use + length, first, sum);
    } else {
      const float* partial = op.PartialSum(use, length);
      sum.AddColumns(team, first, table.dim, partial, 1);
      sum.wide += partial[op.tables.max_dim];
    }
    use += length;
  }
  return sum;
}

__global__ void PartialSumKernel(Operands op, uint32_t length) {
  const Team team = Team::Join(op.team_size);
  if (team.index >= op.batch.key_count / length) return;
  RowUses uses = op.groups.chunks[team.index * (length / kUsesPerPartialSum)];
  if (uses.end - uses.begin < length) return;
  uses.end = uses.begin + length;
  const Table table = op.tables.tables[uses.table];
  float* partial = op.PartialSum(uses.begin, length);
  for (int first = 0; first == 0 || first < table.dim; first += team.ColumnsPerPass()) {
    RowPart sum = SumUses(op, team, table, uses, first, length / kUsesPerPartialSum);
    sum.ForEach(team, first, table.dim, [&](int column, float value) { partial[column] = value; });
    if (first == 0 && team.lane == 0) partial[op.tables.max_dim] = sum.wide;
  }
}

// `row` may be a copy.
template <Rule Kind, bool IsPlain>
__device__ void UpdateRow(const Operands& op, const RowRules& rules, const Team& team, uint32_t index,
                          const RowUses& uses, const Table& table, float* row) {
  constexpr uint32_t kAnyLength = ~0U;
  constexpr bool kIsRowwise = Kind == Rule::kRowwiseAdagrad;
  float* state = EmbeddingState(table, row);
  RowPart head = SumUses(op, team, table, uses, 0, kAnyLength);
  if (table.wide != 0 && team.lane == 0) UpdateWideWeight<IsPlain>(table, rules, head.wide, row);
  if (table.dim == 0) return;

  // Calls body(column, gradient, weight). Only rows too wide for the registers are summed again.
  const auto for_each_column = [&](const auto& body) {
    const auto visit = [&](int column, float gradient) {
      const float weight = EmbeddingAt(table, row, column);
      body(column, IsPlain ? gradient : PenalizedGradient(rules.embedding, gradient, weight), weight);
    };
    head.ForEach(team, 0, table.dim, visit);
    for (int first = team.ColumnsPerPass(); first < table.dim; first += team.ColumnsPerPass()) {
      SumUses(op, team, table, uses, first, kAnyLength).ForEach(team, first, table.dim, visit);
    }
  };
  const uint32_t seed = table.is_half ? RoundingSeed(rules, op.groups.row_seeds[index]) : 0;
  const auto store = [&](int column, float weight) {
    if (table.is_half) {
      Halves(row)[column] = RandomHalf(weight, KeyedNoise(seed, column));
    } else {
      row[column] = weight;
    }
  };

  float squares = 0;
  if (kIsRowwise || (!IsPlain && rules.embedding.clip_norm > 0)) {
    for_each_column(
        [&](int /*column*/, float gradient, float /*weight*/) { squares += gradient * gradient; });
    squares = team.Sum(squares);
  }
  const UpdateRule rule = IsPlain ? rules.embedding : ClippingRule(rules.embedding, sqrtf(squares));
  if constexpr (kIsRowwise) {
    const float accumulator = RowwiseAdagradAccumulate(rule, *state, squares, table.dim);
    __syncwarp(team.Mask());  // Every lane has read the old accumulator.
    if (team.lane == 0) *state = accumulator;
    const float rate = RowwiseAdagradRate(rule, accumulator);
    for_each_column([&](int column, float gradient, float weight) {
      store(column, (IsPlain ? weight : weight - DecayOf(rule, weight)) - rate * gradient);
    });
  } else {
    for_each_column([&](int column, float gradient, float weight) {
      store(column, UpdatedWeight<Kind, !IsPlain>(rule, gradient, weight, state, column, table.dim));
    });
  }
}

// Calls move(i) for each float of a row, so that no sector of memory is split between two accesses.
template <typename Move>
__device__ void ForEachFloat(const Team& team, const float* row, int floats, const Move& move) {
  constexpr int kSectorFloats = 8;
  const auto lead =
      static_cast<int>(reinterpret_cast<uintptr_t>(row) / sizeof(float) % min(team.size, kSectorFloats));
  for (int i = team.lane - lead; i < floats; i += team.size) {
    if (i >= 0) move(i);
  }
}

// The block loads the current rules once, and in whole sectors.
__device__ void RefreshInBlock(RowRules& rules) {
  constexpr int kWords = sizeof(UpdateRule) / sizeof(uint64_t);
  __shared__ uint64_t words[2 * kWords];  // NOLINT(modernize-avoid-c-arrays)
  if (rules.embedding.current == nullptr) return;
  const UpdateRule* own = threadIdx.x < kWords ? rules.embedding.current : rules.wide.current;
  if (threadIdx.x < 2 * kWords)
    words[threadIdx.x] = reinterpret_cast<const uint64_t*>(own)[threadIdx.x % kWords];
  __syncthreads();
  rules.embedding.current = reinterpret_cast<const UpdateRule*>(words);
  rules.wide.current = reinterpret_cast<const UpdateRule*>(words + kWords);
  rules.embedding.Refresh();
  rules.wide.Refresh();
}

// The number of rows is known only on the device, so the teams of a fixed grid share them out. The weights,
// wide weight and state of a short row share sectors, so it is read and written whole, through shared memory.
template <Rule Kind, bool IsPlain>
__global__ void UpdateRowsKernel(Operands op, RowRules rules) {
  constexpr int kStagedPerLane = 8;
  __shared__ float staging[kBlockThreads * kStagedPerLane];  // NOLINT(modernize-avoid-c-arrays)
  const Team team = Team::Join(op.team_size);
  float* copy = staging + (threadIdx.x - team.lane) * size_t{kStagedPerLane};
  const uint32_t teams = gridDim.x * (kBlockThreads / team.size);
  // Most blocks have no row, so only one of their threads asks.
  __shared__ uint32_t rows;
  if (threadIdx.x == 0) rows = *op.groups.row_count;
  __syncthreads();
  const uint32_t share = CeilDiv(rows, teams);
  if (blockIdx.x * (kBlockThreads / team.size) * share >= rows) return;
  RefreshInBlock(rules);
  const auto begin = static_cast<uint32_t>(team.index) * share;
  const uint32_t end = min(rows, begin + share);
  if (begin >= end) return;
  RowUses uses = op.groups.rows[begin];
  // Neighbouring rows are mostly of one table, which is loaded once for them all.
  for (uint32_t index = begin; index < end;) {
    const uint32_t loaded = uses.table;
    Table table = op.tables.tables[loaded];        // NOLINT(misc-const-correctness): only if it is not plain.
    if constexpr (IsPlain) table.is_half = false;  // So that the compiler knows it too.
    // Replies to other ranks are tables whose slots count floats, so row_floats is not their length.
    const bool is_staged =
        table.row_floats >= table.WeightFloats() && table.row_floats <= kStagedPerLane * team.size;
    const int staged = is_staged ? table.row_floats : 0;
    while (index < end && uses.table == loaded) {
      float* row = op.tables.Row(table, uses.slot);
      ForEachFloat(team, row, staged, [&](int i) { copy[i] = row[i]; });
      __syncwarp(team.Mask());
      UpdateRow<Kind, IsPlain>(op, rules, team, index, uses, table, is_staged ? copy : row);
      __syncwarp(team.Mask());
      ForEachFloat(team, row, staged, [&](int i) { row[i] = copy[i]; });
      __syncwarp(team.Mask());
      if (++index < end) uses = op.groups.rows[index];
    }
  }
}

template <bool IsPlain>
cudaError_t LaunchUpdate(int64_t threads, cudaStream_t stream, const Operands& op, const RowRules& rules) {
  switch (rules.embedding.kind) {
    case Rule::kSgd:
      return Launch<UpdateRowsKernel<Rule::kSgd, IsPlain>>(threads, stream, op, rules);
    case Rule::kAdagrad:
      return Launch<UpdateRowsKernel<Rule::kAdagrad, IsPlain>>(threads, stream, op, rules);
    case Rule::kRowwiseAdagrad:
      return Launch<UpdateRowsKernel<Rule::kRowwiseAdagrad, IsPlain>>(threads, stream, op, rules);
    case Rule::kAdam:
      return Launch<UpdateRowsKernel<Rule::kAdam, IsPlain>>(threads, stream, op, rules);
    case Rule::kFtrl:
      break;
  }
  return Launch<UpdateRowsKernel<Rule::kFtrl, IsPlain>>(threads, stream, op, rules);
}

}  // namespace

cudaError_t UpdateRows(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                       const KeyBatch& batch, const KeyGroups& groups, const RowGradients& gradients,
                       float* scratch) {
  constexpr int64_t kMaxThreads = int64_t{1} << 21;  // Several times what the largest GPU runs at once.
  const int team_size = Team::SizeFor(tables.max_dim);
  const Operands op{tables, batch, groups, gradients, scratch, team_size};
  // Without bags, no row has more uses than the batch has examples.
  const int64_t most_uses = batch.bag_tables == 0 ? batch.examples : batch.key_count;
  for (int64_t length = kUsesPerPartialSum; length <= most_uses; length *= kUsesPerPartialSum) {
    const cudaError_t error = Launch<PartialSumKernel>(batch.key_count / length * team_size, stream, op,
                                                       static_cast<uint32_t>(length));
    if (error != cudaSuccess) return error;
  }
  const int64_t threads = std::min(kMaxThreads, static_cast<int64_t>(batch.key_count) * team_size);
  return IsPlainUpdate(rules, groups) ? LaunchUpdate<true>(threads, stream, op, rules)
                                      : LaunchUpdate<false>(threads, stream, op, rules);
}

}  // namespace tessera::cuda
