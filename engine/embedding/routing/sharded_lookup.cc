// Looks up rows that other ranks hold. kernels/routing_operands.h has the protocol.
//
//   ahead:     route keys -> exchange counts, on the host -> exchange requests -> list and group them
//   forward:   gather -> exchange replies -> pool them
//   backward:  sum by request -> exchange; allreduce the replicated rows' -> update
#include <algorithm>
#include <array>
#include <deque>
#include <numeric>

#include "engine/embedding/routing/key_router.h"
#include "engine/embedding/routing/lookup.h"
#include "engine/embedding/routing/request_inbox.h"

namespace tessera::engine {
namespace {

// Plain SGD at this rate adds a gradient to a row. The job's own rules apply only to the whole sum, in Apply.
constexpr RowRules kSumming{{.rate = -1}, {.rate = -1}};

// An array of replies, as the gradients of the segments of a RequestList.
RowGradients GradientsIn(const float* replies) { return {{replies, 0, 0, 1}, {replies, 0, 0, 1}}; }

void Replay(Backend& backend, const RowRules& rules, std::unique_ptr<Recording>& recording,
            const WorkKey& key, absl::FunctionRef<void()> work) {
  rules.embedding.current == nullptr ? work()
                                     : backend.LaunchTogether(Stream::kCompute, recording, key, work);
}

// In bf16 the replies travel in rounded copies of their arrays. Otherwise those are empty, and nothing is
// done.
template <typename From, typename To>
void Convert(Backend& backend, std::span<From> from, std::span<To> to, uint32_t count) {
  const auto columns = static_cast<int>(count);
  if (!from.empty() && !to.empty())
    backend.Convert(Matrix<From>{from.data(), 1, columns}, Matrix<To>{to.data(), 1, columns});
}
std::span<std::byte> OnWire(std::span<float> exact, std::span<Bf16> rounded, size_t first, size_t count) {
  return rounded.empty() ? std::as_writable_bytes(exact.subspan(first, count))
                         : std::as_writable_bytes(rounded.subspan(first, count));
}

class ShardedLookup final : public Lookup {
 public:
  ShardedLookup(MemoryPlan& plan, EmbeddingTables& tables, const BatchLimits& limits)
      : tables_(tables),
        ranks_(tables.sharding().ranks),
        limits_(tables, limits),
        router_(plan, tables, limits, limits_) {
    for (size_t i = 0; i < kBatchesInFlight; ++i) slots_.emplace_back(plan, tables, limits_);
    // One more, since a reply without a wide weight has its segment just behind it.
    staged_floats_ = limits_.asked.floats + limits_.replicas_used.floats + 1;
    plan.OnDevice(kExchangePurpose, staged_floats_, staged_);
    plan.OnDevice(kExchangePurpose, limits_.round.floats + 1, replies_);
    if (tables.spec().is_bf16 && plan.device() != DeviceKind::kCpu) {
      plan.OnDevice(kExchangePurpose, limits_.asked.floats + 1, rounded_staged_);
      plan.OnDevice(kExchangePurpose, limits_.round.floats + 1, rounded_replies_);
    }
    plan.OnBoth(kExchangePurpose, tables.tables().size(), served_tables_);
    const uint64_t own_keys = limits.share.Keys(limits.format);
    const uint64_t summed = tables.use() == Use::kTraining
                                ? std::max({own_keys, limits_.round.keys, limits_.replicas_used.keys})
                                : 0;
    const uint64_t replicas = plan.device() == DeviceKind::kCpu ? limits_.replicas_received.keys : 0;
    scratch_.Plan(plan, std::max({own_keys, summed, replicas}), summed, tables.device_view().max_dim);
  }

  absl::Status Start(Backend& backend) override {
    if (std::max({staged_floats_, limits_.round.floats, limits_.received.words}) >= uint64_t{1} << 31) {
      return DoesNotFit(
          "a rank's part of a batch could take over 2^31 values to exchange; lower the batch size");
    }
    TESSERA_RETURN_IF_ERROR(router_.Start(backend));
    for (Slot& slot : slots_) {
      TESSERA_ASSIGN_OR_RETURN(slot.loaded, backend.CreateEvent());
    }
    for (size_t t = 0; t < served_tables_.host.size(); ++t) {
      Table& table = served_tables_.host[t] = tables_.tables()[t];
      table.input_column = -table.dim;      // A reply's embedding lies just before its segment.
      table.mean = false;                   // The asker divides.
      table.feature = static_cast<int>(t);  // The requests of all its features come as one list.
      table.is_shared = false;
      table.is_aligned = table.layout.is_padded && limits_.are_replies_aligned;
    }
    served_tables_.Upload(backend, Stream::kCompute, served_tables_.host.size());
    return absl::OkStatus();
  }

  // All ranks must use the same sizes, and theirs differ with the tables that they hold.
  absl::Status WarmUp(const Worker& worker) override {
    const std::array own = {limits_.replicas_used.floats, staged_floats_};
    TESSERA_ASSIGN_OR_RETURN(const auto all, worker.hosts.AllGatherValues(own));
    std::array least = own;
    for (const auto& sizes : all) least = {std::min(least[0], sizes[0]), std::min(least[1], sizes[1])};
    // No message is larger than this buffer, and what they hold does not matter.
    worker.devices.WarmUp(staged_.first(least[0]), staged_.first(least[1]));
    return absl::OkStatus();
  }

  uint64_t most_reduced_floats() const override { return limits_.replicas_used.floats; }

  absl::Status CatchUp(const Worker& worker) override {
    Slot* const slot = std::exchange(listed_, nullptr);
    if (slot == nullptr) return absl::OkStatus();
    // The other ranks must hear of a failure before this one goes on with the steps that are ready.
    const absl::Status loaded = LoadRound(worker, *slot);
    return loaded.ok() ? loaded : worker.hosts.Agree(loaded);
  }

  absl::Status Prepare(const Worker& worker, Batch& batch, Use use) override {
    TESSERA_RETURN_IF_ERROR(CatchUp(worker));
    Backend& backend = worker.backend;
    Slot& slot = slots_[batch.slot()];
    slot.use = use;
    slot.routing = router_.RoutingOf(batch.slot());
    batch.Upload(worker.pool, backend);
    absl::Status status = router_.RouteKeys(backend, batch, use, scratch_.grouping);
    if (status.ok()) status = ExchangeRequests(worker, slot);
    if (!status.ok()) return worker.hosts.Agree(status);
    slot.replica_floats = slot.inbox.ListReplicas(backend, slot.routing, router_.FirstFloat(batch, ranks_),
                                                  scratch_.grouping, slot.replicas);
    Group(backend, slot.replicas, use);
    ListRound(backend, slot, 0);
    listed_ = &slot;
    // A cache needs the keys on the host, and they follow the last step through NCCL. To wait for them before
    // the next step is queued would leave the GPU idle.
    return tables_.has_caches() && backend.kind() != DeviceKind::kCpu ? absl::OkStatus() : CatchUp(worker);
  }

  absl::Status Pool(const Worker& worker, const Batch& batch, const PoolOperands& op) override {
    Slot& slot = slots_[batch.slot()];
    if (listed_ == &slot) TESSERA_RETURN_IF_ERROR(CatchUp(worker));
    worker.backend.Await(Stream::kCompute, *slot.loaded);
    for (int round = 0; round < slot.rounds; ++round) {
      if (round < slot.inbox.rounds()) {
        TESSERA_RETURN_IF_ERROR(SwitchToRound(worker, slot, round));
        Gather(worker.backend, slot.round, replies_.data());
        Convert(worker.backend, replies_, rounded_replies_, ServedFloats(slot, round));
      }
      worker.devices.Exchange(ServedReplies(slot, round), StagedReplies(batch, round));
      if (round == 0) Gather(worker.backend, slot.replicas, staged_.data());
      TESSERA_RETURN_IF_ERROR(worker.devices.Join());
    }
    Convert(worker.backend, rounded_staged_, staged_, router_.FirstFloat(batch, ranks_));
    if (batch.examples() > 0) worker.backend.Pool(StagedTables(slot).ByFeature(), batch.keys(), op);
    return absl::OkStatus();
  }

  absl::Status Update(const Worker& worker, const Batch& batch, const RowRules& rules,
                      const RowGradients& gradients) override {
    Slot& slot = slots_[batch.slot()];
    Backend& backend = worker.backend;
    const std::span<float> replicas = StagedReplicas(batch);
    backend.Clear({staged_.data(), replicas.data() + replicas.size()});
    Replay(backend, rules, slot.summing, {batch.examples(), batch.keys().key_count}, [&] {
      backend.UpdateRows(StagedTables(slot), kSumming, batch.keys(), slot.routing.groups, gradients,
                         scratch_.update.data());
    });
    Convert(backend, staged_, rounded_staged_, router_.FirstFloat(batch, ranks_));
    worker.devices.AllReduce(replicas);
    // Backwards, since the last round is still loaded.
    for (int round = slot.rounds - 1; round >= 0; --round) {
      worker.devices.Exchange(StagedReplies(batch, round), ServedReplies(slot, round));
      TESSERA_RETURN_IF_ERROR(worker.devices.Join());
      if (round >= slot.inbox.rounds()) continue;
      TESSERA_RETURN_IF_ERROR(SwitchToRound(worker, slot, round));
      Convert(backend, rounded_replies_, replies_, ServedFloats(slot, round));
      Apply(backend, slot.round, rules, replies_.data());
    }
    Apply(backend, slot.replicas, rules, staged_.data());
    return absl::OkStatus();
  }

 private:
  struct Slot {
    Slot(MemoryPlan& plan, const EmbeddingTables& tables, const RequestLimits& limits)
        : inbox(plan, tables, limits) {
      round.Plan(plan, tables, limits.round.keys, limits.has_weights, tables.has_caches());
      replicas.Plan(plan, tables, limits.replicas_used.keys, false, false);
      plan.OnHost(kExchangePurpose, static_cast<uint64_t>(tables.sharding().ranks) * limits.rounds, expected);
    }

    Use use = Use::kScoring;
    Routing routing;
    std::unique_ptr<Recording> summing;
    RequestInbox inbox;
    RequestList round;
    int loaded_round = 0;
    std::unique_ptr<Event> loaded;  // Behind the latest work on `round`.
    RequestList replicas;
    uint32_t replica_floats = 0;
    std::span<uint32_t> expected;  // [owners, rounds]: the floats that this rank gets.
    int rounds = 0;                // In which this rank serves or is served.
  };

  std::span<uint32_t> Expected(const Slot& slot, int owner) const {
    return slot.expected.subspan(static_cast<size_t>(owner) * limits_.rounds, limits_.rounds);
  }

  // A message for each rank.
  template <typename Contents>
  std::vector<Message> ForEachRank(const Contents& contents) const {
    std::vector<Message> messages(ranks_);
    for (int peer = 0; peer < ranks_; ++peer) messages[peer] = Message::Of(peer, contents(peer));
    return messages;
  }

  absl::Status ExchangeRequests(const Worker& worker, Slot& slot) {
    HostCommunicator& hosts = worker.hosts;
    RequestInbox& inbox = slot.inbox;
    hosts.Exchange(ForEachRank([&](int peer) { return router_.bundles(peer); }),
                   ForEachRank([&](int peer) { return inbox.bundles(peer); }));
    TESSERA_RETURN_IF_ERROR(hosts.Join());
    inbox.Expect();
    std::vector<Message> sends = ForEachRank([&](int peer) { return router_.requests(peer); });
    std::vector<Message> receives = ForEachRank([&](int peer) { return inbox.requests(peer); });
    for (int peer = 0; peer < ranks_; ++peer) {
      sends.push_back(Message::Of(peer, router_.replica_requests()));
      receives.push_back(Message::Of(peer, inbox.replica_requests(peer)));
    }
    TESSERA_RETURN_IF_ERROR(worker.devices.ExchangeKeys(sends, receives));
    TESSERA_RETURN_IF_ERROR(inbox.CutRounds(worker.backend));
    hosts.Exchange(ForEachRank([&](int peer) { return inbox.reply_sizes(peer); }),
                   ForEachRank([&](int peer) { return Expected(slot, peer); }));
    TESSERA_RETURN_IF_ERROR(hosts.Join());
    slot.rounds = inbox.rounds();
    for (size_t i = 0; i < slot.expected.size(); ++i) {
      if (slot.expected[i] > 0) slot.rounds = std::max(slot.rounds, static_cast<int>(i % limits_.rounds) + 1);
    }
    return absl::OkStatus();
  }

  void Group(Backend& backend, RequestList& list, Use use) const {
    if (list.size() == 0 || use != Use::kTraining) return;
    backend.LaunchTogether(Stream::kKeys, list.grouping, {1, list.padded_size}, [&] {
      backend.GroupKeys(ServedTables(), tables_.starting_rules(), list.device_view(list.padded_size),
                        list.groups.view(), scratch_.grouping);
    });
  }

  void ListRound(Backend& backend, Slot& slot, int round) const {
    slot.inbox.ListRound(backend, slot.routing, round, slot.round);
    slot.loaded_round = round;
    if (!tables_.has_caches()) return;
    slot.round.keys.Download(backend, Stream::kKeys, slot.round.size());
    backend.Record(Stream::kKeys, *slot.loaded);
  }

  absl::Status LoadRound(const Worker& worker, Slot& slot) const {
    RequestList& list = slot.round;
    if (tables_.has_caches()) {
      TESSERA_RETURN_IF_ERROR(worker.backend.Wait(*slot.loaded));
      TESSERA_RETURN_IF_ERROR(tables_.Fetch(worker, {.tables = served_tables_.host.data()}, list.host_view(),
                                            list.keys.host.data(), slot.use));
      list.keys.Upload(worker.backend, Stream::kKeys, list.size());
    }
    Group(worker.backend, list, slot.use);
    worker.backend.Record(Stream::kKeys, *slot.loaded);
    return absl::OkStatus();
  }

  // Only the first round is loaded ahead. The others are rare, and take its buffers in turn.
  absl::Status SwitchToRound(const Worker& worker, Slot& slot, int round) const {
    if (round == slot.loaded_round) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(worker.backend.Finish());
    ListRound(worker.backend, slot, round);
    TESSERA_RETURN_IF_ERROR(LoadRound(worker, slot));
    return worker.backend.Finish();
  }

  void Gather(Backend& backend, const RequestList& list, float* replies) const {
    backend.Gather(ServedTables(), list.device_view(list.size()), replies);
  }

  void Apply(Backend& backend, RequestList& list, const RowRules& rules, const float* gradients) const {
    if (list.size() == 0) return;
    Replay(backend, rules, list.updating, {1, list.padded_size}, [&] {
      backend.UpdateRows(ServedTables(), rules, list.device_view(list.padded_size), list.groups.view(),
                         GradientsIn(gradients), scratch_.update.data());
    });
  }

  TableSet StagedTables(const Slot& slot) const {
    TableSet tables = slot.routing.tables;
    tables.values = staged_.data();
    return tables;
  }
  TableSet ServedTables() const {
    TableSet tables = tables_.device_view();
    tables.tables = tables.sparse_features = served_tables_.device.data();
    tables.feature_count = tables.count;
    tables.width_classes = WidthClassesOf(served_tables_.host);
    return tables;
  }

  uint32_t ServedFloats(const Slot& slot, int round) const {
    uint32_t floats = 0;
    for (int asker = 0; asker < ranks_; ++asker) floats += slot.inbox.reply_sizes(asker)[round];
    return floats;
  }
  // A round's replies where this rank gathers them, and where it pools them from.
  std::vector<Message> ServedReplies(const Slot& slot, int round) const {
    size_t first = 0;
    return ForEachRank([&](int asker) {
      const uint32_t floats = slot.inbox.reply_sizes(asker)[round];
      return OnWire(replies_, rounded_replies_, std::exchange(first, first + floats), floats);
    });
  }
  std::vector<Message> StagedReplies(const Batch& batch, int round) const {
    return ForEachRank([&](int owner) {
      const std::span<uint32_t> sizes = Expected(slots_[batch.slot()], owner);
      return OnWire(staged_, rounded_staged_,
                    std::accumulate(sizes.begin(), sizes.begin() + round, router_.FirstFloat(batch, owner)),
                    sizes[round]);
    });
  }
  std::span<float> StagedReplicas(const Batch& batch) const {
    return staged_.subspan(router_.FirstFloat(batch, ranks_), slots_[batch.slot()].replica_floats);
  }

  EmbeddingTables& tables_;
  const int ranks_;
  const RequestLimits limits_;
  KeyRouter router_;
  std::deque<Slot> slots_;
  Slot* listed_ = nullptr;  // Its first round is not loaded yet.
  uint64_t staged_floats_ = 0;
  std::span<float> staged_;   // The replies to this rank's requests, and then their gradients.
  std::span<float> replies_;  // This rank's replies of one round, and then their gradients.
  std::span<Bf16> rounded_staged_;
  std::span<Bf16> rounded_replies_;
  Mirrored<Table> served_tables_;
  SparseScratch scratch_;
};

}  // namespace

std::unique_ptr<Lookup> PlanShardedLookup(MemoryPlan& plan, EmbeddingTables& tables,
                                          const BatchLimits& limits) {
  return std::make_unique<ShardedLookup>(plan, tables, limits);
}

}  // namespace tessera::engine
