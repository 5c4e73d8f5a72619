// Turns keys into requests with one stable sort, and requests into lists.
//
// A use's id is its destination, its table, and then its key there or, where bags are sent, its segment. So
// each run of equal ids is a request, and the bundles come out in the order in which they travel.
#include "kernels/cuda/key_places.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/sort.h"
#include "kernels/scratch_sizes.h"

namespace tessera::cuda {
namespace {

// That of a missing key.
TESSERA_HOST_DEVICE uint64_t LastId(const Routing& op) { return (op.ranks + 1) * op.tables.total_ids; }

__global__ void ListRoutedIdsKernel(Routing op, KeyBatch batch, Sort sort) {
  if (ThreadIndex() >= sort.count) return;
  const auto position = static_cast<uint32_t>(ThreadIndex());
  uint64_t id = LastId(op);
  if (position < batch.KeysInUse() && batch.KeyAt(position) != kNoKey) {
    const auto key = static_cast<uint32_t>(batch.KeyAt(position));
    const KeyPlace place = PlaceOf(batch, position);
    const Route route = op.routes[place.feature];
    id = route.Destination(key, op.ranks) * op.tables.total_ids +
         op.tables.sparse_features[place.feature].first_id +
         (route.sends_bags() ? SegmentAt(op.tables, batch, position, place) : route.OwnersKey(key, op.ranks));
  }
  sort.ids[position] = id;
  sort.tags[position] = position;
}

__device__ bool StartsRun(const Sort& sort, uint32_t use) {
  return use == 0 || sort.ids[use - 1] != sort.ids[use];
}

__global__ void MarkRequestsKernel(Sort sort) {
  if (ThreadIndex() < sort.count) sort.spare_tags[ThreadIndex()] = StartsRun(sort, ThreadIndex()) ? 1 : 0;
}

__global__ void FindBundlesKernel(Routing op, Sort sort) {
  if (ThreadIndex() > op.BundleCount()) return;
  const auto index = static_cast<int>(ThreadIndex());
  const uint64_t first_id =
      index / op.tables.count * op.tables.total_ids + op.tables.tables[index % op.tables.count].first_id;
  const uint32_t use = CountBelow(sort.ids, sort.count, first_id);
  const uint32_t request = use == 0 ? 0 : sort.spare_tags[use - 1];
  op.bundles[index] = {0, 0, 0, 0, request, use};
  if (index == op.BundleCount()) *op.groups.row_count = request;
}

// One block, in which each thread has a run of the bundles.
__global__ void LayOutBundlesKernel(Routing op) {
  __shared__ uint2 sums[kBlockThreads];  // NOLINT(modernize-avoid-c-arrays)
  const int share = CeilDiv(op.BundleCount(), kBlockThreads);
  const int begin = static_cast<int>(threadIdx.x) * share;
  const int end = min(op.BundleCount(), begin + share);
  uint2 sum{};
  for (int i = begin; i < end; ++i) {
    Bundle& bundle = op.bundles[i];
    bundle.requests = op.bundles[i + 1].first_request - bundle.first_request;
    bundle.keys = op.RouteOf(i % op.tables.count).sends_bags()
                      ? op.bundles[i + 1].first_use - bundle.first_use
                      : bundle.requests;
    sum = {sum.x + op.WordsOf(i), sum.y + op.ReplyFloatsOf(i)};
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  sum = {};
  for (unsigned i = 0; i < threadIdx.x && begin < end; ++i) sum = {sum.x + sums[i].x, sum.y + sums[i].y};
  for (int i = begin; i < end; ++i) {
    op.bundles[i + 1].first_word = sum.x += op.WordsOf(i);
    op.bundles[i + 1].first_reply = sum.y += op.ReplyFloatsOf(i);
  }
}

// A thread for each use, which alone reads and writes its key and weight.
__global__ void WriteRequestsKernel(Routing op, KeyBatch batch, Sort sort) {
  if (ThreadIndex() >= sort.count) return;
  const auto use = static_cast<uint32_t>(ThreadIndex());
  const bool opens_chunk = use % kUsesPerPartialSum == 0 && sort.count - use >= kUsesPerPartialSum;
  if (opens_chunk) op.groups.chunks[use / kUsesPerPartialSum] = {};
  const uint64_t id = sort.ids[use];
  if (id == LastId(op)) return;

  const uint32_t position = sort.tags[use];
  const uint32_t key = op.narrow_keys[position];
  const uint32_t request = sort.spare_tags[use] - 1;
  const KeyPlace place = PlaceOf(batch, position);
  const Route route = op.routes[place.feature];
  const int destination = route.Destination(key, op.ranks);
  const uint32_t table = TableOf(op.tables, id - destination * op.tables.total_ids);
  const Bundle bundle = op.bundles[destination * op.tables.count + table];
  const bool is_first = StartsRun(sort, use);
  RowUses row{table, 0, use, is_first || opens_chunk ? EndOfRun(sort.ids, sort.count, use) : use};
  uint32_t word = route.OwnersKey(key, op.ranks);
  float weight = batch.WeightOf(position);

  if (route.sends_bags()) {
    uint32_t* sent = op.words + bundle.first_word + bundle.requests + (use - bundle.first_use);
    *sent = word;
    if (route.sends_weights) {
      sent[bundle.keys] = __float_as_uint(weight);
      op.weights[position - batch.SingleKeys()] = weight = 1;
    }
    word = row.end - bundle.first_use;
    row.end = use + 1;
  }
  op.narrow_keys[position] = is_first || !route.sends_bags() ? request : static_cast<uint32_t>(kNoKey);
  op.groups.examples[use] = SegmentAt(op.tables, batch, position, place);
  if (batch.weights != nullptr) op.groups.weights[use] = weight;
  if (opens_chunk) op.groups.chunks[use / kUsesPerPartialSum] = row;
  if (!is_first) return;
  const uint32_t index = request - bundle.first_request;
  op.words[bundle.first_word + index] = word;
  op.groups.rows[request] = row;
  op.SetReply(request, bundle.first_reply + index * ReplyFloats(op.tables.tables[table]));
}

// Of the thread's request.
__device__ uint32_t BundleOf(const RequestListing& op) {
  return LastWhere(0, op.BundleCount(),
                   [&](uint32_t i) { return op.bundles[i].first_request <= ThreadIndex(); });
}

__global__ void ListRequestsKernel(RequestListing op) {
  if (ThreadIndex() >= op.requests) return;
  const uint32_t index = BundleOf(op);
  const auto table = static_cast<int>(index / op.routing.ranks);
  const Bundle bundle = op.bundles[index];
  op.List(op.routing.tables.tables[table], op.routing.RouteOf(table), bundle,
          static_cast<uint32_t>(ThreadIndex()) - bundle.first_request);
}

__global__ void ClearReplicasKernel(ReplicaListing op) {
  if (ThreadIndex() >= op.key_count) return;
  const auto place = static_cast<uint32_t>(ThreadIndex());
  const auto table = static_cast<int>(
      LastWhere(0, op.routing.tables.count, [&](uint32_t i) { return op.table_starts[i] <= place; }));
  op.keys[place] = kNoKey;
  op.segments[place] = op.ReplyAt(table, place) + op.routing.tables.tables[table].dim;
}

// A row's place is its key, if each has one; and otherwise the number of requests for lower keys. Threads
// that meet at a place write the same.
__global__ void PlaceReplicasKernel(ReplicaListing op) {
  if (ThreadIndex() >= op.requests) return;
  const int ranks = op.routing.ranks;
  const auto index = static_cast<int>(BundleOf(op));
  const int table = index / ranks;
  const uint32_t i = static_cast<uint32_t>(ThreadIndex()) - op.bundles[index].first_request;
  const uint32_t key_range = op.routing.RouteOf(table).key_range;
  const uint32_t key = AtMost(op.words[op.bundles[index].first_word + i], key_range - 1);
  uint32_t place = op.table_starts[table];
  if (op.table_starts[table + 1] - place == key_range) {
    place += key;
  } else {
    for (int other = table * ranks; other < (table + 1) * ranks; ++other)
      place += CountBelow(op.words + op.bundles[other].first_word, op.bundles[other].keys, key);
  }
  place = AtMost(place, op.table_starts[table + 1] - 1);
  op.keys[place] = key;
  if (index % ranks == op.rank) op.routing.SetReply(op.FirstOwnRequest(table) + i, op.ReplyAt(table, place));
}

}  // namespace

cudaError_t RouteKeys(cudaStream_t stream, const Routing& op, const KeyBatch& batch, uint64_t* scratch,
                      size_t scratch_words) {
  if (batch.key_count == 0) {
    const cudaError_t error = cudaMemsetAsync(op.groups.row_count, 0, sizeof(uint32_t), stream);
    return error != cudaSuccess
               ? error
               : cudaMemsetAsync(op.bundles, 0, (op.BundleCount() + 1) * sizeof(Bundle), stream);
  }
  Sort sort(scratch, scratch_words, batch.key_count);
  cudaError_t error = Launch<ListRoutedIdsKernel>(sort.count, stream, op, batch, sort);
  if (error == cudaSuccess) error = sort.Run(stream, LastId(op));
  if (error == cudaSuccess) error = Launch<MarkRequestsKernel>(sort.count, stream, sort);
  if (error == cudaSuccess) error = sort.SumSpareTags(stream);
  if (error == cudaSuccess) error = Launch<FindBundlesKernel>(op.BundleCount() + 1, stream, op, sort);
  if (error == cudaSuccess) error = Launch<LayOutBundlesKernel>(kBlockThreads, stream, op);
  return error != cudaSuccess ? error : Launch<WriteRequestsKernel>(sort.count, stream, op, batch, sort);
}

cudaError_t ListRequests(cudaStream_t stream, const RequestListing& op) {
  return Launch<ListRequestsKernel>(op.requests, stream, op);
}

cudaError_t ListReplicas(cudaStream_t stream, const ReplicaListing& op) {
  const cudaError_t error = Launch<ClearReplicasKernel>(op.key_count, stream, op);
  return error != cudaSuccess ? error : Launch<PlaceReplicasKernel>(op.requests, stream, op);
}

}  // namespace tessera::cuda
