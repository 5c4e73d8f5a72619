#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/comm/worker.h"
#include "engine/embedding/tiers/cache_shape.h"
#include "engine/embedding/tiers/row_directory.h"
#include "engine/embedding/tiers/saved_rows.h"
#include "engine/embedding/tiers/spill_log.h"

namespace tessera::engine {

inline constexpr const char* kCacheRemedy =
    "a cache holds the rows of a few batches; lower the batch size, `features.embedding_dim` or, with bags, "
    "input.max_ids_per_row";

// The rows of some tables, each in exactly one tier: on the GPU, in host memory or in a file. The host
// decides every move a batch ahead, and no move touches a slot that an unfinished batch uses.
class RowCache {
 public:
  // The key by which the model knows a rank's `key` of a table.
  using WholeKey = std::function<uint64_t(int table, uint32_t key)>;
  // What the directory says of a row: 0 if there is none, and otherwise its number through all the tiers,
  // plus 1.
  using Location = uint32_t;

  // A batch on the host.
  struct Request {
    TableSet tables;  // Only to find their bags.
    KeyBatch batch;
    uint64_t* keys = nullptr;  // The batch's.
    Use use = Use::kTraining;
  };

  // `tables` are all of the rank's, and `is_exact` says whose whole keys are in no order.
  RowCache(MemoryPlan& plan, CacheShape shape, std::span<const Table> tables,
           const std::vector<bool>& is_exact, Use use, WholeKey whole_key);
  RowCache(const RowCache&) = delete;
  RowCache& operator=(const RowCache&) = delete;

  // Once the plan is allocated. `step_rows` are the slots that steps use, on the device.
  absl::Status Start(float* step_rows, const std::string& spill_directory);

  // Brings the rows of the batch's keys into slots, on the key stream, and replaces the keys by them.
  // Training creates the rows that are new; scoring gets them for this batch only. After a failure, rows may
  // be lost.
  absl::Status Fetch(const Worker& worker, const TableSet& tables, const RowRules& rules,
                     const Request& request);
  // Drops a row, so that its key starts afresh. Threads may do so in different tables at once. One thread
  // then gives the rows' places back.
  Location Forget(int table, uint32_t key);
  void Release(Location location);

  // ---- Loading and saving, when nothing else is using the cache. A later row replaces an earlier one ----

  // For training. `rows` is staging memory.
  absl::Status Insert(Backend& backend, const TableSet& tables, int table, std::span<const uint64_t> keys,
                      const float* rows);

  SavedRows& saved_rows() { return saved_; }
  // For scoring. The row is at `position` of the saved rows. It is kept if there is room.
  void Adopt(int table, uint32_t key, uint32_t position, const void* row);

  // Passes on a table's rows in the order of their whole keys, as many at a time as `keys` and `rows` hold,
  // which is staging memory. None counts as changed afterwards.
  absl::Status Export(Backend& backend, int table, bool only_changed, std::span<uint64_t> keys,
                      std::span<float> rows, absl::FunctionRef<absl::Status(size_t count)> use);

  TierCounts counts() const;
  // In training.
  HitCounts HitsOf(int table) const { return members_[MemberOf(table)].hits; }

 private:
  enum class Tier : uint8_t { kNone, kDevice, kHost, kFile };
  struct Place {
    Tier tier;
    uint32_t index;
  };
  // A use of a row that the step cannot reach yet.
  struct Miss {
    uint64_t entry;
    uint32_t position;
    uint32_t key;
    Location location = 0;  // Before the batch.
  };
  // Counts of a batch's distinct rows that the step cannot reach yet, or places in the lists of those.
  struct Tally {
    uint32_t rows = 0;
    uint32_t fresh = 0;    // They are in no tier.
    uint32_t passing = 0;  // Fresh ones that scoring gets for this batch only.
    uint32_t filed = 0;

    Tally operator+(Tally more) const {
      return {rows + more.rows, fresh + more.fresh, passing + more.passing, filed + more.filed};
    }
  };
  struct Member {
    int table = 0;
    bool is_exact = false;
    std::span<Miss> misses;
    uint32_t lookups = 0;
    uint32_t host_hits = 0;  // Among the misses.
    HitCounts hits;
    Tally own;
    Tally before;  // Of the earlier members.
  };
  // Where a batch's releases start.
  struct Releases {
    uint64_t of_step_tier;
    uint64_t of_host;  // Below a GPU.
  };
  // A list that the device reads.
  template <typename T>
  struct Order {
    Mirrored<T> items;
    uint32_t count = 0;

    void Add(T item) { items.host[count++] = item; }
    std::span<T> Extend(uint32_t more) {
      return items.host.subspan(std::exchange(count, count + more), more);
    }
    std::span<const T> Upload(Backend& backend) {
      items.Upload(backend, Stream::kKeys, count);
      return items.device.first(std::exchange(count, 0));
    }
  };
  struct Orders {
    Order<RowCopies::Move> down;
    Order<RowCopies::Move> up;
    Order<NewRow> created;
  };

  bool has_gpu() const { return shape_.device_slots > 0; }
  Tier step_tier() const { return has_gpu() ? Tier::kDevice : Tier::kHost; }
  SlotPool& step_pool() { return has_gpu() ? device_ : host_; }
  size_t MemberOf(int table) const;
  Place PlaceOf(Location location) const;
  Location LocationOf(Place place) const;
  float* HostRow(uint32_t slot) const { return host_rows_.data() + uint64_t{slot} * shape_.row_floats; }
  void Copy(Backend& backend, const float* from, Order<RowCopies::Move>& order, float* to) const;

  void FindRows(size_t index, const Request& request);
  absl::Status TakeHostSlots(std::span<uint32_t> slots, ParallelFor parallel_for);
  absl::Status TakeStepSlots(std::span<uint32_t> slots, Orders& orders, ParallelFor parallel_for);
  void Admit(const Member& member, Releases releases, Orders& orders, uint64_t* keys);
  absl::Status ReadFiled(ThreadPool& pool, std::span<RowRead> reads);
  absl::Status ExportPiece(Backend& backend, std::span<const uint64_t> entries, float* rows);

  const CacheShape shape_;
  const Use use_;
  const bool rounds_rows_;
  const WholeKey whole_key_;
  std::vector<Member> members_;
  RowDirectory directory_;
  SlotPool device_;
  SlotPool host_;
  float* device_rows_ = nullptr;
  std::span<float> host_rows_;
  std::optional<SpillLog> spill_;
  SavedRows saved_;

  std::span<Miss> misses_;
  // The slots that a batch's rows get, and on a GPU those of the host for rows that go down or come up.
  std::span<uint32_t> step_slots_;
  std::span<uint32_t> host_slots_;
  std::span<RowRead> reads_;
  std::array<Orders, kBatchesInFlight> orders_;
  size_t batches_ = 0;
  std::span<uint32_t> export_order_;
  TierCounts counts_;
};

}  // namespace tessera::engine
