// Looks up and pools bags, in one launch for all tables of a class of width.
#include "kernels/cuda/operations.h"
#include "kernels/cuda/search.cuh"
#include "kernels/cuda/width_class.cuh"

namespace tessera::cuda {
namespace {

// What a lane has looked up.
struct Found {
  uint32_t slot = kNoSlot;
  uint32_t rowless_key = kNoSlot;  // Only if there is a key, but no row.
  float wide = 0;
};

// The embedding of an item goes to row `place` of `embeddings`, and its wide value to wide[place].
struct Destination {
  float* embeddings;
  uint32_t pitch;
  float* wide;  // Optional.

  __device__ float* Embedding(uint32_t place) const { return embeddings + uint64_t{place} * pitch; }
};

// Rare, and long enough to crowd the registers of the loops that would hold it.
__device__ __noinline__ float InitialEmbeddingOutOfLine(const Table& table, uint32_t key, int column) {
  return InitialEmbedding(table, key, column);
}

template <typename Class>
struct Lookup {
  const TableSet& tables;
  const KeyBatch& batch;
  const Table& table;
  Destination to;

  __device__ Found Find(uint32_t position, uint32_t slot_place) const {
    Found found;
    if (batch.slots != nullptr) {
      found.slot = batch.slots[slot_place];
    } else if (const uint64_t key = batch.KeyAt(position); key != kNoKey) {
      found.slot = tables.Slot(table, key);
      if (found.slot == kNoSlot) found.rowless_key = static_cast<uint32_t>(key);
    }
    if (found.slot != kNoSlot && table.wide != 0)
      found.wide = tables.Row(table, found.slot)[table.EmbeddingFloats()];
    return found;
  }

  template <typename Value, int Count>
  __device__ void CopyEmbeddings(Items items, uint32_t own_slot, uint32_t own_place) const {
    const float* const rows = tables.Row(table, 0);
    const auto pitch = static_cast<uint32_t>(table.layout.pitch);
    Class::ForEachPass(table.dim, [&](auto pass) {
#pragma unroll 1
      for (int first = items.first; first < items.end; first += Count * Class::kTeams) {
        const int item = first + Class::TeamInWarp();
        Quad loaded[Count][Class::kQuads] = {};  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          const uint32_t slot = FromLane(item + k * Class::kTeams, own_slot);
          const auto* row = reinterpret_cast<const Value*>(rows + uint64_t{slot} * pitch);
          if (slot != kNoSlot) pass.ForEachQuad([&](int quad) { loaded[k][quad] = pass.Load(row, quad); });
        }
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          float* embedding = to.Embedding(FromLane(item + k * Class::kTeams, own_place));
          if (item + k * Class::kTeams < items.end)
            pass.ForEachQuad([&](int quad) { pass.Store(loaded[k][quad], embedding, quad); });
        }
      }
    });
  }

  // Each item is one key.
  __device__ void PoolSingles(Items items, uint32_t position, uint32_t slot_place, uint32_t place) const {
    const Found found = items.HasOwn() ? Find(position, slot_place) : Found();
    table.is_half ? CopyEmbeddings<HalfBits, 1>(items, found.slot, place)
                  : CopyEmbeddings<float, Class::kInFlight>(items, found.slot, place);
    if (items.HasOwn() && to.wide != nullptr) to.wide[place] = found.wide;
    __syncwarp();  // Keys without a row have got zeros so far.
    for (unsigned left = LanesWith(found.rowless_key != kNoSlot); left != 0; left &= left - 1) {
      const uint32_t key = FromLane(FirstLane(left), found.rowless_key);
      float* embedding = to.Embedding(FromLane(FirstLane(left), place));
#pragma unroll 1
      for (int c = WarpLane(); c < table.dim; c += kWarp) embedding[c] = InitialEmbedding(table, key, c);
    }
  }

  // One term at a time, since a key without a row must be added in its turn.
  __device__ void AddSlowly(typename Class::Pass pass, uint32_t rowless_key, TermSum<Class>& sum) const {
#pragma unroll 1
    for (int owner = 0; owner < Class::kLanes; ++owner) {
      table.is_half ? sum.template AddSome<HalfBits, 1>(owner) : sum.template AddSome<float, 1>(owner);
      const uint32_t key = __shfl_sync(kWholeWarp, rowless_key, owner, Class::kLanes);
      if (key == kNoSlot) continue;
      pass.ForEachQuad([&](int quad) {
        pass.ForEachColumn(quad, [&](int j) {
          sum.Add(quad, j, sum.term(owner).weight,
                  InitialEmbeddingOutOfLine(table, key, pass.column + pass.Offset(quad, j)));
        });
      });
    }
  }

  __device__ TermSum<Class> SumBag(typename Class::Pass pass, Bag bag) const {
    const float share = PoolingWeight(table, bag.end - bag.begin);
    TermSum<Class> sum(pass);
    for (uint32_t first = bag.begin; LanesWith(first < bag.end) != 0; first += Class::kLanes) {
      Found found;
      Term term;
      if (const uint32_t position = first + Class::Lane(); position < bag.end) {
        found = Find(position, position);
        term.weight = share * batch.WeightOf(position);
        term.wide = term.weight * found.wide;
        if (found.slot != kNoSlot) term.columns = tables.Row(table, found.slot);
      }
      const bool lacks_rows = LanesWith(found.rowless_key != kNoSlot) != 0;
      // Of a bag that other ranks have pooled, most keys stand for nothing.
      if (!lacks_rows && LanesWith(term.columns != nullptr) == 0) continue;
      sum.SetTerms(term);
      lacks_rows || table.is_half ? AddSlowly(pass, found.rowless_key, sum)
                                  : sum.AddFirst(min(static_cast<int>(bag.end - first), Class::kLanes));
    }
    return sum;
  }

  // The items of the first `count` lanes.
  __device__ void PoolBags(int count, Bag own_bag, uint32_t own_place) const {
#pragma unroll 1
    for (int done = 0; done < count; done += Class::kTeams) {
      const int item = done + Class::TeamInWarp();
      Bag bag{FromLane(item, own_bag.begin), FromLane(item, own_bag.end)};
      const uint32_t place = FromLane(item, own_place);
      if (item >= count) bag = {};
      Class::ForEachPass(table.dim, [&](auto pass) {
        const auto sum = SumBag(pass, bag);
        if (item >= count) return;
        sum.Store(to.Embedding(place));
        if (to.wide != nullptr && pass.column == 0) to.wide[place] = sum.wide;
      });
    }
  }
};

// A warp serves one feature: a bag for each of its teams, or a single key for each of its lanes. Neighbouring
// warps have neighbouring features, and so write to the same rows of the input at about the same time.
template <typename Class>
__global__ void __launch_bounds__(kBlockThreads, kTableBlocks)
    PoolKernel(TableSet tables, KeyBatch batch, PoolOperands op, uint32_t bag_warps) {
  const bool has_bags = WarpIndex() < bag_warps;  // They take longer, so they start first.
  const auto warp = static_cast<uint32_t>(has_bags ? WarpIndex() : WarpIndex() - bag_warps);
  const int features = has_bags ? batch.bag_tables : batch.single_tables;
  if (features == 0) return;
  const int feature = static_cast<int>(warp % features) + (has_bags ? batch.single_tables : 0);
  if (!Class::Takes(tables, feature)) return;
  const int share = has_bags ? Class::kTeams : kWarp;
  const int64_t first = int64_t{warp / features} * share;
  if (first >= batch.examples) return;

  const Table& table = LoadTable(tables.tables[feature]);
  const int count = min(share, batch.examples - static_cast<int>(first));
  const int example = static_cast<int>(first) + WarpLane();
  const Lookup<Class> lookup{tables,
                             batch,
                             table,
                             {op.input.data + table.input_column, static_cast<uint32_t>(op.input.pitch),
                              op.wide_terms.rows > 0 ? op.wide_terms.Row(feature) : nullptr}};
  if (has_bags)
    return lookup.PoolBags(count, WarpLane() < count ? batch.BagOf(example, feature) : Bag(), example);
  lookup.PoolSingles({0, count}, example * batch.single_tables + feature,
                     batch.SingleSlotPlace(example, feature), example);
}

// A lane for each key. A warp serves the requests that start among its keys. Its state beside four quads
// takes more registers.
template <typename Class>
__global__ void __launch_bounds__(kBlockThreads, Class::kQuads > 2 ? kTableBlocks * 3 / 4 : kTableBlocks)
    GatherKernel(TableSet tables, KeyBatch requests, float* replies) {
  const auto position = static_cast<uint32_t>(ThreadIndex());
  const auto starts_before = [&](uint32_t table) { return requests.bag_starts[table] <= position; };
  const uint32_t own_table =
      position < requests.key_count ? LastWhere(0, tables.count, starts_before) : kNoTable;
  ForEachTable<Class>(tables, own_table, [&](const Table& table, uint32_t number, Items items) {
    const Lookup<Class> lookup{
        tables, requests, table, {replies - table.dim, 1, table.wide != 0 ? replies : nullptr}};
    const Bag keys = requests.BagOf(0, static_cast<int>(number));
    const uint32_t segment = items.HasOwn() ? requests.segments[position] : 0;
    const bool is_first =
        items.HasOwn() && (position == keys.begin || requests.segments[position - 1] != segment);
    const uint32_t end = is_first ? EndOfRun(requests.segments, keys.end, position) : position;
    if (requests.weights == nullptr && __popc(LanesWith(end == position + 1)) == items.end - items.first)
      return lookup.PoolSingles(items, position, position, segment);
    const unsigned firsts = LanesWith(is_first);
    const auto owner = static_cast<int>(__fns(firsts, 0, WarpLane() + 1) % kWarp);
    lookup.PoolBags(__popc(firsts), {FromLane(owner, position), FromLane(owner, end)},
                    FromLane(owner, segment));
  });
}

__global__ void CopyNumbersKernel(Matrix<const float> from, Matrix<float> to) {
  const int64_t row = ThreadIndex() / from.columns;
  const int64_t column = ThreadIndex() % from.columns;
  if (row < from.rows) to.Row(row)[column] = from.Row(row)[column];
}

}  // namespace

cudaError_t Pool(cudaStream_t stream, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op) {
  const cudaError_t error = LaunchEachClass(tables, [&](auto width_class) {
    using Class = decltype(width_class);
    const int64_t bag_warps = int64_t{CeilDiv(batch.examples, Class::kTeams)} * batch.bag_tables;
    const int64_t warps = bag_warps + int64_t{CeilDiv(batch.examples, kWarp)} * batch.single_tables;
    return Launch<PoolKernel<Class>>(warps * kWarp, stream, tables, batch, op,
                                     static_cast<uint32_t>(bag_warps));
  });
  if (error != cudaSuccess || op.numbers.columns == 0) return error;
  return Launch<CopyNumbersKernel>(static_cast<int64_t>(op.numbers.rows) * op.numbers.columns, stream,
                                   op.numbers, op.input.Columns(op.number_column, op.numbers.columns));
}

cudaError_t Gather(cudaStream_t stream, const TableSet& tables, const KeyBatch& requests, float* replies) {
  return LaunchEachClass(tables, [&](auto width_class) {
    return Launch<GatherKernel<decltype(width_class)>>(requests.key_count, stream, tables, requests, replies);
  });
}

}  // namespace tessera::cuda
