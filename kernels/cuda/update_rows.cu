// Sums each distinct row's gradients and applies its optimizer in the same kernel.
//
// One row may own a whole batch. So the sorted uses are first summed in aligned chunks of 32, 1024, ...
// wherever a chunk belongs to a single row, and the row's team then adds the longest chunks that fit. No
// team adds more than 62 terms a level, and the order of the additions depends on the batch alone.
#include <algorithm>

#include "kernels/cuda/operations.h"
#include "kernels/cuda/width_class.cuh"
#include "kernels/scratch_sizes.h"

namespace tessera::cuda {
namespace {

constexpr int kLevelBits = 5;
static_assert(1 << kLevelBits == kUsesPerPartialSum && kUsesPerPartialSum == kWarp);
constexpr int kAnyLevel = 30;

struct Operands {
  TableSet tables;
  KeyBatch batch;
  KeyGroups groups;
  RowGradients gradients;
  float* partial_sums;  // Level after level.

  // The sum of the 2^level uses from `begin`.
  __device__ float* PartialSum(uint32_t begin, int level) const {
    uint32_t index = begin >> level;
#pragma unroll 1
    for (int lower = kLevelBits; lower < level; lower += kLevelBits) index += batch.key_count >> lower;
    return partial_sums + uint64_t{index} * PartialSumFloats(tables.max_dim);
  }
};

// The gradients of one table's uses.
class Gradients {
 public:
  // `examples` are KeyGroups::examples from `first_use` on.
  __device__ Gradients(const Operands& op, const Table& table, const uint32_t* examples, uint32_t first_use)
      : op_(op),
        table_(table),
        examples_(examples),
        first_use_(first_use),
        columns_(op.gradients.input.data + table.input_column),
        has_wide_(table.wide != 0),
        is_simple_(op.batch.weights == nullptr && !table.is_shared && !table.mean) {}

  // Adds up `uses`, taking partial sums of up to 2^top_level of them where they exist.
  template <typename Class>
  __device__ TermSum<Class> Sum(typename Class::Pass pass, Bag uses, int top_level) const {
    TermSum<Class> sum(pass);
    do {
      uint32_t count = min(uses.end - uses.begin, Class::kLanes);
      const int level = uses.end - uses.begin < kUsesPerPartialSum ? 0 : LevelAt(uses, top_level, count);
      Term term;
      if (static_cast<uint32_t>(Class::Lane()) < count)
        term = level == 0 ? OfUse(uses.begin + Class::Lane())
                          : OfChunk(uses.begin + (Class::Lane() << level), level);
      sum.SetTerms(term);
      sum.AddFirst(static_cast<int>(count));
      uses.begin += count << level;
    } while (LanesWith(uses.begin < uses.end) != 0);
    return sum;
  }

 private:
  // Of the longest chunks that `uses` start with. Lowers `count` to how many of those come next.
  __device__ static int LevelAt(Bag uses, int top_level, uint32_t& count) {
    const int alignment = __ffs(static_cast<int>(uses.begin | 1U << top_level)) - 1;
    const int length = kWarp - 1 - __clz(static_cast<int>(uses.end - uses.begin));
    const int level = min(alignment, length) / kLevelBits * kLevelBits;
    count = min(min(count, (uses.end - uses.begin) >> level),
                kUsesPerPartialSum - (uses.begin >> level) % kUsesPerPartialSum);
    return level;
  }

  __device__ Term OfChunk(uint32_t begin, int level) const {
    const float* partial = op_.PartialSum(begin, level);
    return {partial, 1, partial[op_.tables.max_dim]};
  }

  __device__ Term OfUse(uint32_t use) const {
    uint32_t example = examples_[use - first_use_];
    Term term{columns_, 1};
    if (!is_simple_) {
      const int feature = table_.is_shared ? op_.tables.FeatureOf(example) : table_.feature;
      const Table& fed = table_.is_shared ? op_.tables.sparse_features[feature] : table_;
      if (table_.is_shared) example = op_.tables.ExampleOf(example);
      term.columns = op_.gradients.input.data + fed.input_column;
      if (op_.batch.weights != nullptr) term.weight = op_.groups.weights[use];
      if (fed.mean) term.weight *= PoolingWeight(fed, op_.batch.BagSize(static_cast<int>(example), feature));
    }
    const auto offset_in = [&](const Matrix<const float>& matrix) {
      return uint64_t{example} * static_cast<uint32_t>(matrix.pitch);
    };
    term.columns += offset_in(op_.gradients.input);
    if (has_wide_) term.wide = term.weight * op_.gradients.logit.data[offset_in(op_.gradients.logit)];
    return term;
  }

  const Operands& op_;
  const Table& table_;
  const uint32_t* examples_;
  uint32_t first_use_;
  const float* columns_;
  bool has_wide_;
  bool is_simple_;
};

// The uses of the item of lane `owner`, which lies in OfWarp<RowUses>. None from lane `end` on.
__device__ Bag UsesOf(int owner, int end) {
  if (owner >= end) return {};
  const RowUses& row = OfWarp<RowUses>()[owner];
  return {row.begin, row.end};
}

// A team for each chunk.
template <typename Class>
__global__ void __launch_bounds__(kBlockThreads, kTableBlocks) PartialSumKernel(Operands op, int level) {
  const int64_t chunk = WarpIndex() * Class::kTeams + WarpLane();
  RowUses own{kNoTable};
  if (WarpLane() < Class::kTeams && chunk < op.batch.key_count >> level)
    own = op.groups.chunks[chunk << (level - kLevelBits)];
  own.end = own.begin + ((own.end - own.begin) >> level != 0 ? 1U << level : 0);
  const unsigned whole = LanesWith(own.begin < own.end && Class::Takes(op.tables, own.table));
  if (whole == 0) return;
  OfWarp<RowUses>()[WarpLane()] = own;
  // A team would load a chunk's examples a few at a time, and wait for each.
  uint32_t* const examples = OfWarp<uint32_t, Class::kTeams * kWarp>();
  const auto first_use = static_cast<uint32_t>(WarpIndex() * Class::kTeams * kWarp);
  for (unsigned left = level == kLevelBits ? whole : 0; left != 0; left &= left - 1) {
    const int use = FirstLane(left) * kWarp + WarpLane();
    examples[use] = op.groups.examples[first_use + use];
  }
  ForEachTable<Class>(op.tables, own.table, [&](const Table& table, uint32_t /*number*/, Items items) {
    const Bag uses = UsesOf(items.first + Class::TeamInWarp(), items.end);
    Class::ForEachPass(table.dim, [&](auto pass) {
      const auto sum = Gradients(op, table, examples, first_use).Sum<Class>(pass, uses, level - kLevelBits);
      if (uses.begin == uses.end) return;
      float* partial = op.PartialSum(uses.begin, level);
      sum.Store(partial);
      if (pass.column == 0) partial[op.tables.max_dim] = sum.wide;
    });
  });
}

template <typename Class>
constexpr int kRowsPerWarp = std::min(kWarp, kRowsPerTeam* Class::kTeams);

// Among KeyGroups::rows.
template <typename Class>
__device__ uint32_t OwnRow() {
  return static_cast<uint32_t>(WarpIndex()) * kRowsPerWarp<Class> + WarpLane();
}

// What a row's own lane and its team tell each other.
struct RowNotes {
  RowScalars scalars;
  float wide_gradient;
  uint32_t seed;  // For 16-bit rows.
};

// Updates a run of one table's rows. Teams update the embeddings, and a row's own lane its scalars.
template <typename Class, bool IsPlain>
struct RowUpdate {
  using Pass = typename Class::Pass;

  const Operands& op;
  const RowRules& rules;
  const Table& table;

  __device__ bool is_rowwise() const { return rules.embedding.kind == Rule::kRowwiseAdagrad; }
  __device__ bool is_half() const { return !IsPlain && table.is_half; }
  __device__ float* RowOf(int lane) const { return op.tables.Row(table, OfWarp<RowUses>()[lane].slot); }

  // Calls move(in_notes, in_row) for the scalars of the lane's own row.
  template <typename Move>
  __device__ void MoveScalars(const Move& move) const {
    if (table.wide == 0 && !is_rowwise()) return;
    float* row = RowOf(WarpLane());
    // NOLINTNEXTLINE(misc-const-correctness): one of the two moves writes it.
    RowScalars& scalars = OfWarp<RowNotes>()[WarpLane()].scalars;
    if (table.layout.is_padded)
      return move(scalars, *reinterpret_cast<RowScalars*>(WideState(table, row) - 1));
    if (is_rowwise() && table.dim > 0) move(scalars.accumulator, *EmbeddingState(table, row));
    if (table.wide == 0) return;
    move(scalars.wide, row[table.EmbeddingFloats()]);
    if (StateFloats(rules.wide.kind, 1) > 0) move(scalars.wide_state[0], WideState(table, row)[0]);
    if (StateFloats(rules.wide.kind, 1) > 1) move(scalars.wide_state[1], WideState(table, row)[1]);
  }

  __device__ Quad LoadWeights(Pass pass, const float* row, int quad) const {
    return is_half() ? pass.Load(Halves(row), quad) : pass.Load(row, quad);
  }

  // Calls body(quad, gradient) for each of the lane's.
  template <typename Body>
  __device__ static void ForEachGradient(Pass pass, Quad& only, const Body& body) {
#pragma unroll 1
    for (int quad = 0; quad < Class::kQuads && pass.Has(quad); ++quad)
      body(quad, Class::kQuads == 1 ? only : Parked(quad));
  }
  // Several would not fit in the registers beside the rule's arithmetic.
  __device__ static Quad& Parked(int quad) {
    return OfWarp<Quad, Class::kQuads * kWarp>()[quad * kWarp + WarpLane()];
  }

  // Completes the gradient, and returns the sum of the lane's squares of it.
  __device__ float Complete(Pass pass, const float* row, Quad& only) const {
    float squares = 0;
    ForEachGradient(pass, only, [&](int quad, Quad& gradient) {
      const Quad weights = IsPlain ? Quad{} : LoadWeights(pass, row, quad);
      pass.ForEachColumn(quad, [&](int j) {
        if constexpr (!IsPlain)
          gradient.at[j] = PenalizedGradient(rules.embedding, gradient.at[j], weights.at[j]);
        squares += gradient.at[j] * gradient.at[j];
      });
    });
    return squares;
  }

  // Calls next_weight(gradient, weight, state) for each of the lane's columns, which have `Planes` of state.
  template <int Planes, typename NextWeight>
  __device__ void ForEachWeight(Pass pass, float* row, Quad& only, const RowNotes& notes,
                                const NextWeight& next_weight) const {
    float* const state = EmbeddingState(table, row);
    ForEachGradient(pass, only, [&](int quad, const Quad gradient) {
      Quad weights = LoadWeights(pass, row, quad);
      Quad first = Planes > 0 ? pass.Load(state, quad) : Quad{};
      Quad second = Planes > 1 ? pass.Load(state + table.dim, quad) : Quad{};
      pass.ForEachColumn(quad, [&](int j) {
        float own[2] = {first.at[j], second.at[j]};  // NOLINT(modernize-avoid-c-arrays)
        weights.at[j] = next_weight(gradient.at[j], weights.at[j], own);
        first.at[j] = own[0];
        second.at[j] = own[1];
      });
      is_half() ? pass.StoreRounded(weights, notes.seed, Halves(row), quad) : pass.Store(weights, row, quad);
      if (Planes > 0) pass.Store(first, state, quad);
      if (Planes > 1) pass.Store(second, state + table.dim, quad);
    });
  }

  __device__ UpdateRule RuleFor(float squares) const {
    return IsPlain ? rules.embedding : ClippingRule(rules.embedding, sqrtf(squares));
  }

  __device__ void Apply(float squares, Pass pass, float* row, Quad& only, const RowNotes& notes) const {
    if (is_rowwise()) {
      const UpdateRule rule = RuleFor(squares);
      const float rate = RowwiseAdagradRate(rule, notes.scalars.accumulator);
      return ForEachWeight<0>(pass, row, only, notes, [&](float by, float weight, float* /*state*/) {
        return (IsPlain ? weight : weight - DecayOf(rule, weight)) - rate * by;
      });
    }
    WithElementwiseRule(rules.embedding.kind, [&](auto kind) {
      const UpdateRule rule = RuleFor(squares);
      constexpr Rule kKind = decltype(kind)::value;
      ForEachWeight<StatePlanes(kKind)>(pass, row, only, notes, [&](float by, float weight, float* state) {
        return UpdatedWeight<kKind, !IsPlain>(rule, by, weight, state, 0, 1);
      });
    });
  }

  __device__ void UpdateEmbedding(int item, int end) const {
    // The row travels while its gradients are summed.
    constexpr int kLineFloats = 32;
    if (item < end && Class::Lane() * kLineFloats < table.layout.pitch)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(RowOf(item) + Class::Lane() * kLineFloats));

    // If the gradient's length is needed, a row of several passes first has all but the first measured.
    const auto needs_length = [&] { return is_rowwise() || (!IsPlain && rules.embedding.clip_norm > 0); };
    const int measured =
        Class::kTakesPasses && needs_length() ? (table.dim - 1) / Class::kColumns * Class::kColumns : 0;
    float squares = 0;
    int first = -measured;
#pragma unroll 1
    do {
      const auto pass = Class::PassFrom(abs(first), table.dim);
      TermSum<Class> gradient =
          Gradients(op, table, op.groups.examples, 0).Sum<Class>(pass, UsesOf(item, end), kAnyLevel);
      const bool has_row = item < end;
      const int owner = min(item, end - 1);
      RowNotes& notes = OfWarp<RowNotes>()[owner];
      const bool writes_notes = has_row && pass.column == 0;
      if (writes_notes) notes.wide_gradient = gradient.wide;
#pragma unroll
      for (int quad = 0; Class::kQuads > 1 && quad < Class::kQuads; ++quad)
        Parked(quad) = gradient.quads[quad];
      if (!IsPlain || needs_length()) {
        const float more = has_row ? Complete(pass, RowOf(owner), gradient.quads[0]) : 0;
        if (first <= 0) squares += more;
        if (first == 0 && needs_length()) squares = Class::Sum(squares);
      }
      if (first < 0) continue;
      if (is_rowwise()) {
        float& accumulator = notes.scalars.accumulator;
        if (writes_notes && table.dim > 0)
          accumulator = RowwiseAdagradAccumulate(RuleFor(squares), accumulator, squares, table.dim);
        __syncwarp();
      }
      if (has_row) Apply(squares, pass, RowOf(owner), gradient.quads[0], notes);
    } while (Class::kTakesPasses && (first += Class::kColumns) < table.dim);
  }

  // Teams wait for the one whose row has most uses, so the rows with many go together.
  __device__ void PutBusyRowsFirst(Items items) const {
    constexpr uint32_t kFewUses = 2;
    const RowUses own = OfWarp<RowUses>()[WarpLane()];
    const bool is_busy = own.end - own.begin > kFewUses;
    const unsigned busy = LanesWith(items.HasOwn() && is_busy);
    const int place = is_busy ? items.first + CountBefore(busy) : WarpLane() + __popc(busy >> WarpLane());
    __syncwarp();
    if (items.HasOwn()) {
      OfWarp<RowUses>()[place] = own;
      if (is_half())
        OfWarp<RowNotes>()[place].seed = RoundingSeed(rules, op.groups.row_seeds[OwnRow<Class>()]);
    }
    __syncwarp();
  }

  __device__ void Run(Items items) const {
    PutBusyRowsFirst(items);
    RowNotes& notes = OfWarp<RowNotes>()[WarpLane()];
    if (items.HasOwn()) MoveScalars([](auto& in_notes, const auto& in_row) { in_notes = in_row; });
#pragma unroll 1
    for (int first = items.first; first < items.end; first += Class::kTeams)
      UpdateEmbedding(first + Class::TeamInWarp(), items.end);
    __syncwarp();
    if (!items.HasOwn()) return;
    RowScalars& scalars = notes.scalars;
    if (table.wide != 0)
      scalars.wide =
          NextWideWeight<IsPlain>(rules.wide, notes.wide_gradient, scalars.wide, scalars.wide_state);
    MoveScalars([](const auto& in_notes, auto& in_row) { in_row = in_notes; });
  }
};

// The number of rows is known only on the device, so the grid has a warp for as many as there could be. The
// rules lie in shared memory, since they would fill half of the registers.
template <typename Class, bool IsPlain>
__global__ void __launch_bounds__(kBlockThreads, kTableBlocks)
    UpdateRowsKernel(Operands op, RowRules recorded_rules) {
  __shared__ alignas(RowRules) char rule_bytes[sizeof(RowRules)];  // NOLINT(modernize-avoid-c-arrays)
  const uint32_t rows = *op.groups.row_count;
  if (int64_t{blockIdx.x} * kBlockWarps * kRowsPerWarp<Class> >= rows) return;
  auto& rules = *reinterpret_cast<RowRules*>(rule_bytes);
  if (threadIdx.x == 0) {
    recorded_rules.embedding.Refresh();
    recorded_rules.wide.Refresh();
    rules = recorded_rules;
  }
  RowUses& own = OfWarp<RowUses>()[WarpLane()];
  own = WarpLane() < kRowsPerWarp<Class> && OwnRow<Class>() < rows ? op.groups.rows[OwnRow<Class>()]
                                                                   : RowUses{kNoTable};
  __syncthreads();
  ForEachTable<Class>(op.tables, own.table, [&](const Table& table, uint32_t /*number*/, Items items) {
    RowUpdate<Class, IsPlain>{op, rules, table}.Run(items);
  });
}

}  // namespace

cudaError_t UpdateRows(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                       const KeyBatch& batch, const KeyGroups& groups, const RowGradients& gradients,
                       float* scratch) {
  const Operands op{tables, batch, groups, gradients, scratch};
  // Without bags, no row has more uses than the batch has examples.
  const int64_t most_uses = batch.bag_tables == 0 ? batch.examples : batch.key_count;
  return LaunchEachClass(tables, [&](auto width_class) {
    using Class = decltype(width_class);
    for (int level = kLevelBits; most_uses >> level > 0; level += kLevelBits) {
      const int64_t chunks = batch.key_count >> level;
      const cudaError_t error = Launch<PartialSumKernel<Class>>(chunks * Class::kLanes, stream, op, level);
      if (error != cudaSuccess) return error;
    }
    const int64_t threads = CeilDiv<int64_t>(batch.key_count, kRowsPerWarp<Class>) * kWarp;
    return IsPlainUpdate(rules, groups) ? Launch<UpdateRowsKernel<Class, true>>(threads, stream, op, rules)
                                        : Launch<UpdateRowsKernel<Class, false>>(threads, stream, op, rules);
  });
}

}  // namespace tessera::cuda
