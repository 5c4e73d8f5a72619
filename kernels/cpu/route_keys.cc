// Turns keys into requests and requests into lists, a table at a time.
#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "kernels/cpu/for_each_table.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/sort_uses.h"

namespace tessera::cpu {
namespace {

// Requests are numbered table by table, so that their uses lie in order.
class Router {
 public:
  Router(const Routing& op, const KeyBatch& batch, std::span<KeyUse> scratch)
      : op_(op), batch_(batch), scratch_(scratch), work_(op.tables.count) {}

  void Run(ThreadPool& pool) {
    std::fill_n(op_.bundles, op_.BundleCount() + 1, Bundle{});
    uint32_t uses = 0;
    for (int t = 0; t < op_.tables.count; ++t)
      work_[t].first_use = std::exchange(uses, uses + CountKeys(op_.tables, t, batch_));
    ForEachTable(pool, op_.tables.count, uses,
                 [&](int t) { op_.RouteOf(t).sends_bags() ? CountBags(t) : CountRows(t); });
    LayOut();
    ForEachTable(pool, op_.tables.count, uses,
                 [&](int t) { op_.RouteOf(t).sends_bags() ? ListBags(t) : ListRows(t); });
  }

 private:
  struct TableWork {
    uint32_t first_use = 0;
    uint32_t first_request = 0;
    std::span<KeyUse> sorted;  // The segments are positions in the batch's keys.
  };

  Bundle& BundleOf(int destination, int table) const {
    return op_.bundles[destination * op_.tables.count + table];
  }

  // Sorts the table's keys, and leaves each one's segment in its place.
  void CountRows(int table) {
    const Route route = op_.RouteOf(table);
    uint64_t* const keys = op_.keys;
    KeyUse* uses = scratch_.data() + size_t{2} * work_[table].first_use;
    uint32_t count = 0;
    ForEachBag(op_.tables, table, batch_, [&](Bag bag, uint32_t segment) {
      for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i)
        uses[count++] = MakeUse(std::exchange(keys[i], segment), i);
    });
    work_[table].sorted = {SortByKey(uses, uses + count, count, route.key_range), count};

    std::vector<uint32_t> requests(op_.ranks + 1);
    uint64_t previous = kNoKey;
    for (const KeyUse use : work_[table].sorted) {
      requests[route.Destination(KeyOf(use), op_.ranks)] += static_cast<uint32_t>(KeyOf(use) != previous);
      previous = KeyOf(use);
    }
    for (int to = 0; to <= op_.ranks; ++to) BundleOf(to, table) = {requests[to], requests[to]};
  }

  // Calls body(position, segment, destination, is_first), where is_first opens the bag's request to that
  // rank.
  template <typename Body>
  void ForEachKeyToSend(int table, const Body& body) const {
    const Route route = op_.RouteOf(table);
    const uint64_t* const keys = op_.keys;
    const int ranks = op_.ranks;
    std::vector<uint64_t> last_segments(ranks, kNoKey);
    ForEachBag(op_.tables, table, batch_, [&](Bag bag, uint32_t segment) {
      for (uint32_t i = bag.begin; i < bag.end && keys[i] != kNoKey; ++i) {
        const int to = route.Destination(static_cast<uint32_t>(keys[i]), ranks);
        body(i, segment, to, std::exchange(last_segments[to], segment) != segment);
      }
    });
  }

  void CountBags(int table) const {
    std::vector<Bundle> bundles(op_.ranks);
    ForEachKeyToSend(table, [&](uint32_t /*position*/, uint32_t /*segment*/, int to, bool is_first) {
      bundles[to].requests += static_cast<uint32_t>(is_first);
      ++bundles[to].keys;
    });
    for (int to = 0; to < op_.ranks; ++to) BundleOf(to, table) = bundles[to];
  }

  void LayOut() {
    uint32_t requests = 0;
    for (int t = 0; t < op_.tables.count; ++t) {
      BundleOf(op_.ranks, t).first_request = work_[t].first_request = requests;
      for (int to = 0; to <= op_.ranks; ++to) requests += BundleOf(to, t).requests;
    }
    *op_.groups.row_count = requests;
    for (int i = 0; i < op_.BundleCount(); ++i) {
      const Bundle& bundle = op_.bundles[i];
      op_.bundles[i + 1].first_word = bundle.first_word + op_.WordsOf(i);
      op_.bundles[i + 1].first_reply = bundle.first_reply + op_.ReplyFloatsOf(i);
    }
  }

  void ListRows(int table) const {
    const Routing op = op_;
    const TableWork work = work_[table];
    const Route route = op.RouteOf(table);
    const uint32_t floats = ReplyFloats(op.tables.tables[table]);
    std::vector<Bundle> next(op.ranks + 1);
    for (int to = 0; to <= op.ranks; ++to) next[to] = BundleOf(to, table);
    const auto count = static_cast<uint32_t>(work.sorted.size());
    for (uint32_t i = 0; batch_.weights != nullptr && i < count; ++i)
      op.groups.weights[work.first_use + i] = batch_.WeightOf(SegmentOf(work.sorted[i]));
    uint32_t request = work.first_request;
    for (uint32_t begin = 0, end = 0; begin < count; begin = end, ++request) {
      const uint32_t key = KeyOf(work.sorted[begin]);
      for (; end < count && KeyOf(work.sorted[end]) == key; ++end) {
        op.groups.examples[work.first_use + end] =
            static_cast<uint32_t>(std::exchange(op.keys[SegmentOf(work.sorted[end])], request));
      }
      Bundle& place = next[route.Destination(key, op.ranks)];
      op.words[place.first_word++] = route.OwnersKey(key, op.ranks);
      op.groups.rows[request] = {static_cast<uint32_t>(table), 0, work.first_use + begin,
                                 work.first_use + end};
      op.SetReply(request, std::exchange(place.first_reply, place.first_reply + floats));
    }
  }

  void ListBags(int table) const {
    const Routing op = op_;
    const Route route = op.RouteOf(table);
    const uint32_t floats = ReplyFloats(op.tables.tables[table]);
    std::vector<Bundle> listed(op.ranks);
    uint32_t request = work_[table].first_request;
    uint32_t use = work_[table].first_use;
    ForEachKeyToSend(table, [&](uint32_t position, uint32_t segment, int to, bool is_first) {
      const Bundle& bundle = BundleOf(to, table);
      uint32_t* const ends = op.words + bundle.first_word;
      uint32_t* const sent = ends + bundle.requests + listed[to].keys;
      *sent = route.OwnersKey(static_cast<uint32_t>(std::exchange(op.keys[position], kNoKey)), op.ranks);
      if (route.sends_weights)
        sent[bundle.keys] =
            std::bit_cast<uint32_t>(std::exchange(op.weights[position - batch_.SingleKeys()], 1));
      if (is_first) {
        op.keys[position] = request;
        op.groups.examples[use] = segment;
        if (batch_.weights != nullptr) op.groups.weights[use] = 1;
        op.groups.rows[request] = {static_cast<uint32_t>(table), 0, use, use + 1};
        op.SetReply(request++, bundle.first_reply + listed[to].requests++ * floats);
        ++use;
      }
      ends[listed[to].requests - 1] = ++listed[to].keys;
    });
  }

  const Routing& op_;
  const KeyBatch& batch_;
  std::span<KeyUse> scratch_;
  std::vector<TableWork> work_;
};

}  // namespace

void RouteKeys(ThreadPool& pool, const Routing& op, const KeyBatch& batch, std::span<uint64_t> scratch) {
  Router(op, batch, scratch).Run(pool);
}

void ListRequests(ThreadPool& pool, const RequestListing& op) {
  const Routing& routing = op.routing;
  ForEachTable(pool, routing.tables.count, op.key_count, [&](int t) {
    const RequestListing own = op;  // Copies cannot alias the lists.
    const Table table = routing.tables.tables[t];
    const Route route = routing.RouteOf(t);
    for (int asker = 0; asker < routing.ranks; ++asker) {
      const Bundle bundle = op.bundles[t * routing.ranks + asker];
      for (uint32_t i = 0; i < bundle.requests; ++i) own.List(table, route, bundle, i);
    }
  });
}

// The rows in use come first, in the order of their keys.
void ListReplicas(ThreadPool& pool, const ReplicaListing& op, std::span<uint64_t> scratch) {
  const Routing& routing = op.routing;
  ForEachTable(pool, routing.tables.count, op.requests, [&](int t) {
    if (op.table_starts[t] == op.table_starts[t + 1]) return;
    const std::span bundles(op.bundles + static_cast<ptrdiff_t>(t) * routing.ranks, routing.ranks);
    const auto keys_of = [&](const Bundle& bundle) {
      return std::span(op.words + bundle.first_word, bundle.keys);
    };
    KeyUse* const uses = scratch.data() + size_t{2} * bundles[0].first_request;
    uint32_t count = 0;
    for (const Bundle& bundle : bundles) {
      for (const uint32_t key : keys_of(bundle)) uses[count++] = MakeUse(key, 0);
    }
    KeyUse* const sorted = SortByKey(uses, uses + count, count, routing.RouteOf(t).key_range);
    const KeyUse* const last = std::unique(sorted, sorted + count);
    const KeyUse* next = sorted;
    for (uint32_t place = op.table_starts[t]; place < op.table_starts[t + 1]; ++place) {
      op.keys[place] = next < last ? KeyOf(*next++) : kNoKey;
      op.segments[place] = op.ReplyAt(t, place) + routing.tables.tables[t].dim;
    }
    uint32_t place = op.table_starts[t];
    uint32_t request = op.FirstOwnRequest(t);
    for (const uint32_t key : keys_of(bundles[op.rank])) {
      while (op.keys[place] != key) ++place;
      routing.SetReply(request++, op.ReplyAt(t, place));
    }
  });
}

}  // namespace tessera::cpu
