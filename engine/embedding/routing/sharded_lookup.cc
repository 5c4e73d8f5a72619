// Looks up rows that other ranks hold. requests.h has the protocol.
//
//   ahead, on the host:  sort keys -> exchange requests -> cut them into rounds -> group them by row
//   forward:             gather -> exchange replies -> pool them
//   backward:            sum by request -> exchange; allreduce the replicated rows' -> update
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
    plan.OnBoth(kExchangePurpose, tables.tables().size(), served_tables_);
    plan.OnHost(kExchangePurpose, 2 * limits_.replicas_received.keys, replica_scratch_);
    if (tables.use() != Use::kTraining) return;
    scratch_.Plan(
        plan, std::max({limits.share.Keys(limits.format), limits_.round.keys, limits_.replicas_used.keys}),
        tables.device_view().max_dim);
  }

  absl::Status Start(Backend& backend) override {
    if (std::max({staged_floats_, limits_.round.floats, limits_.received.words}) >= uint64_t{1} << 31) {
      return DoesNotFit(
          "a rank's part of a batch could take over 2^31 values to exchange; lower the batch size");
    }
    router_.Start(backend);
    for (size_t t = 0; t < served_tables_.host.size(); ++t) {
      Table& table = served_tables_.host[t] = tables_.tables()[t];
      table.input_column = -table.dim;      // A reply's embedding lies just before its segment.
      table.mean = false;                   // The asker divides.
      table.feature = static_cast<int>(t);  // The requests of all its features come as one list.
      table.is_shared = false;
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

  absl::Status Prepare(const Worker& worker, Batch& batch, Use use) override {
    Slot& slot = slots_[batch.slot()];
    slot.use = use;
    router_.Route(worker.pool, batch);
    TESSERA_RETURN_IF_ERROR(ExchangeRequests(worker.hosts, slot));
    slot.replica_floats = slot.inbox.ListReplicas(worker.pool, replica_scratch_, slot.replicas);
    router_.PlaceReplicas(worker.pool, batch, slot.replicas.host_view());
    router_.Upload(worker.backend, batch, use);
    batch.Upload(worker.pool, worker.backend);
    UploadAndGroup(worker.backend, slot.replicas, use);
    // The other ranks must hear of a failure before this one goes on with the steps that are ready.
    const absl::Status loaded = LoadRound(worker, slot, 0);
    return loaded.ok() ? loaded : worker.hosts.Agree(loaded);
  }

  absl::Status Pool(const Worker& worker, const Batch& batch, const PoolOperands& op) override {
    Slot& slot = slots_[batch.slot()];
    for (int round = 0; round < slot.rounds; ++round) {
      if (round < slot.inbox.rounds()) {
        TESSERA_RETURN_IF_ERROR(SwitchToRound(worker, slot, round));
        worker.backend.Gather(ServedTables(), slot.round.device_view(), replies_.data());
      }
      worker.devices.Exchange(ServedReplies(slot, round), StagedReplies(batch, round));
      if (round == 0) {
        worker.backend.Gather(ServedTables(), slot.replicas.device_view(), StagedReplicas(batch).data());
      }
      TESSERA_RETURN_IF_ERROR(worker.devices.Join());
    }
    if (batch.examples() > 0)
      worker.backend.Pool(router_.StagedTables(batch, staged_.data()).ByFeature(), batch.keys(), op);
    return absl::OkStatus();
  }

  absl::Status Update(const Worker& worker, const Batch& batch, const RowRules& rules,
                      const RowGradients& gradients) override {
    Slot& slot = slots_[batch.slot()];
    Backend& backend = worker.backend;
    const std::span<float> replicas = StagedReplicas(batch);
    backend.Clear({staged_.data(), replicas.data() + replicas.size()});
    backend.UpdateRows(router_.StagedTables(batch, staged_.data()), kSumming, batch.keys(),
                       router_.Groups(batch), gradients, scratch_.update.data());
    worker.devices.AllReduce(replicas);
    // Backwards, since the last round is still loaded.
    for (int round = slot.rounds - 1; round >= 0; --round) {
      worker.devices.Exchange(StagedReplies(batch, round), ServedReplies(slot, round));
      TESSERA_RETURN_IF_ERROR(worker.devices.Join());
      if (round >= slot.inbox.rounds()) continue;
      TESSERA_RETURN_IF_ERROR(SwitchToRound(worker, slot, round));
      Apply(backend, slot.round, rules, replies_.data());
    }
    Apply(backend, slot.replicas, rules, replicas.data());
    return absl::OkStatus();
  }

 private:
  struct Slot {
    Slot(MemoryPlan& plan, const EmbeddingTables& tables, const RequestLimits& limits)
        : inbox(plan, tables, limits) {
      round.Plan(plan, tables, limits.round.keys, limits.has_weights);
      replicas.Plan(plan, tables, limits.replicas_used.keys, false);
      plan.OnHost(kExchangePurpose, static_cast<uint64_t>(tables.sharding().ranks) * limits.rounds, expected);
    }

    Use use = Use::kScoring;
    RequestInbox inbox;
    RequestList round;
    int loaded_round = 0;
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

  absl::Status ExchangeRequests(HostCommunicator& hosts, Slot& slot) {
    RequestInbox& inbox = slot.inbox;
    hosts.Exchange(ForEachRank([&](int peer) { return router_.demands(peer); }),
                   ForEachRank([&](int peer) { return inbox.demands(peer); }));
    TESSERA_RETURN_IF_ERROR(hosts.Join());
    inbox.Expect();
    hosts.Exchange(ForEachRank([&](int peer) { return router_.requests(peer); }),
                   ForEachRank([&](int peer) { return inbox.requests(peer); }));
    hosts.Exchange(ForEachRank([&](int /*peer*/) { return router_.replica_requests(); }),
                   ForEachRank([&](int peer) { return inbox.replica_requests(peer); }));
    TESSERA_RETURN_IF_ERROR(hosts.Join());
    inbox.CutRounds();
    hosts.Exchange(ForEachRank([&](int peer) { return inbox.reply_sizes(peer); }),
                   ForEachRank([&](int peer) { return Expected(slot, peer); }));
    TESSERA_RETURN_IF_ERROR(hosts.Join());
    slot.rounds = inbox.rounds();
    for (size_t i = 0; i < slot.expected.size(); ++i) {
      if (slot.expected[i] > 0) slot.rounds = std::max(slot.rounds, static_cast<int>(i % limits_.rounds) + 1);
    }
    return absl::OkStatus();
  }

  void UploadAndGroup(Backend& backend, const RequestList& list, Use use) const {
    if (list.size() == 0) return;
    list.Upload(backend);
    if (use != Use::kTraining) return;
    backend.GroupKeys(ServedTables(), tables_.starting_rules(), list.device_view(), list.groups.view(),
                      scratch_.grouping);
  }

  absl::Status LoadRound(const Worker& worker, Slot& slot, int round) const {
    slot.inbox.ListRound(worker.pool, round, slot.round);
    TESSERA_RETURN_IF_ERROR(tables_.Fetch(worker, {.tables = served_tables_.host.data()},
                                          slot.round.host_view(), slot.round.keys.host.data(), slot.use));
    UploadAndGroup(worker.backend, slot.round, slot.use);
    slot.loaded_round = round;
    return absl::OkStatus();
  }

  // Only the first round is loaded ahead. The others are rare, and take its buffers in turn.
  absl::Status SwitchToRound(const Worker& worker, Slot& slot, int round) const {
    if (round == slot.loaded_round) return absl::OkStatus();
    TESSERA_RETURN_IF_ERROR(worker.backend.Finish());
    TESSERA_RETURN_IF_ERROR(LoadRound(worker, slot, round));
    return worker.backend.Finish();
  }

  void Apply(Backend& backend, const RequestList& list, const RowRules& rules, const float* gradients) const {
    if (list.size() == 0) return;
    backend.UpdateRows(ServedTables(), rules, list.device_view(), list.groups.view(), GradientsIn(gradients),
                       scratch_.update.data());
  }

  TableSet ServedTables() const {
    TableSet tables = tables_.device_view();
    tables.tables = tables.sparse_features = served_tables_.device.data();
    tables.feature_count = tables.count;
    return tables;
  }

  // A round's replies where this rank gathers them, and where it pools them from.
  std::vector<Message> ServedReplies(const Slot& slot, int round) const {
    size_t first = 0;
    return ForEachRank([&](int asker) {
      const uint32_t floats = slot.inbox.reply_sizes(asker)[round];
      return replies_.subspan(std::exchange(first, first + floats), floats);
    });
  }
  std::vector<Message> StagedReplies(const Batch& batch, int round) const {
    return ForEachRank([&](int owner) {
      const std::span<uint32_t> sizes = Expected(slots_[batch.slot()], owner);
      return staged_.subspan(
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
  uint64_t staged_floats_ = 0;
  std::span<float> staged_;   // The replies to this rank's requests, and then their gradients.
  std::span<float> replies_;  // This rank's replies of one round, and then their gradients.
  Mirrored<Table> served_tables_;
  std::span<cpu::KeyUse> replica_scratch_;
  SparseScratch scratch_;
};

}  // namespace

std::unique_ptr<Lookup> PlanShardedLookup(MemoryPlan& plan, EmbeddingTables& tables,
                                          const BatchLimits& limits) {
  return std::make_unique<ShardedLookup>(plan, tables, limits);
}

}  // namespace tessera::engine
