#include "engine/embedding/tiers/cache_shape.h"

#include <algorithm>
#include <array>
#include <map>

namespace tessera::engine {
namespace {

constexpr uint64_t kMostSlots = uint64_t{1} << 30;  // Both tiers' and the file's share 32 bits.

// The slots that one cache could use in one tier.
struct Want {
  uint64_t least = 0;
  uint64_t likely = 0;  // Beyond the least; more would only be held, and on a GPU claimed.
  uint64_t all = 0;     // With these, no row goes further down.
  uint64_t row_bytes = 0;
};

std::vector<uint64_t> ShareOut(const std::vector<Want>& wants, TierBudget budget) {
  double least = 0;
  double rest = 0;
  double likely = 0;
  for (const Want& want : wants) {
    least += static_cast<double>(want.least * want.row_bytes);
    rest += static_cast<double>(want.all - want.least) * static_cast<double>(want.row_bytes);
    likely += static_cast<double>(std::min(want.likely, want.all - want.least)) *
              static_cast<double>(want.row_bytes);
  }
  const double spare = std::max(0.0, static_cast<double>(budget.bytes) - (budget.is_given ? least : 0));
  std::vector<uint64_t> slots;
  for (const Want& want : wants) {
    uint64_t more = want.all - want.least;
    if (spare < rest) {
      const double share = budget.is_given ? spare / likely : std::min(1.0, spare / likely);
      more = static_cast<uint64_t>(
          std::min(static_cast<double>(more), share * static_cast<double>(std::min(want.likely, more))));
    }
    slots.push_back(std::min(want.least + more, std::max(want.least, kMostSlots)));
  }
  return slots;
}

bool IsCached(const CacheCandidate& table, const BatchCapacity& batch, uint64_t unfinished,
              const TierChoice& choice) {
  if (table.is_exact) return true;
  const double least_bytes =
      static_cast<double>(unfinished * batch.examples * table.layout.pitch * sizeof(float)) *
      std::max(1.0, table.ids_per_row);
  return choice.caches_large_tables && !table.is_replicated &&
         static_cast<double>(table.resident_bytes) > 2 * least_bytes;
}

}  // namespace

uint64_t CacheShape::most_rows() const {
  uint64_t rows = 0;
  for (const Member& member : members) rows += member.most_rows;
  return rows;
}

std::vector<CacheShape> ShapeCaches(std::span<const CacheCandidate> candidates, const BatchCapacity& batch,
                                    DeviceKind device, Use use, const TierChoice& choice) {
  const uint64_t unfinished = UnfinishedBatches(device);
  std::map<std::array<int, 4>, std::vector<CacheShape::Member>> by_layout;
  for (int t = 0; t < std::ssize(candidates); ++t) {
    const CacheCandidate& table = candidates[t];
    if (!IsCached(table, batch, unfinished, choice)) continue;
    const RowLayout padded = table.layout.is_padded ? table.layout : RowLayout();
    by_layout[{table.row_floats, padded.pitch, padded.weight_floats, padded.state_floats}].push_back(
        {t, table.most_rows});
  }

  std::vector<CacheShape> shapes;
  std::vector<Want> front;
  for (const auto& [key, members] : by_layout) {
    const CacheCandidate& first = candidates[members.front().table];
    CacheShape& shape = shapes.emplace_back(members, first.row_floats, first.layout);
    bool has_bags = false;
    bool has_exact = false;
    double likely = 0;
    for (const CacheShape::Member& member : members) {
      const CacheCandidate& table = candidates[member.table];
      shape.batch_keys += table.is_bag ? 0 : batch.examples;
      has_bags |= table.is_bag;
      has_exact |= table.is_exact;
      likely += std::min(table.likely_rows, static_cast<double>(table.most_rows));
    }
    shape.batch_keys += has_bags ? batch.bag_keys : 0;
    // Each new key of an exact table may also free the slot of the one that it evicts.
    const uint64_t least = unfinished * shape.batch_keys * (has_exact ? 2 : 1);
    front.push_back({least, static_cast<uint64_t>(likely) + 1, least + shape.most_rows(),
                     shape.layout.pitch * sizeof(float)});
  }

  std::vector<Want> host = front;
  if (device != DeviceKind::kCpu) {
    const std::vector<uint64_t> slots = ShareOut(front, choice.device);
    for (size_t i = 0; i < shapes.size(); ++i) {
      shapes[i].device_slots = slots[i];
      const uint64_t left_out = front[i].all - slots[i];
      // Rows pass through on their way up, and on their way down.
      host[i].least = left_out > 0 || use == Use::kScoring ? 2 * front[i].least + shapes[i].batch_keys : 0;
      host[i].all = host[i].least + left_out;
      host[i].row_bytes = shapes[i].row_bytes();
    }
  }
  const std::vector<uint64_t> slots = ShareOut(host, choice.host);
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i].host_slots = slots[i];
    shapes[i].needs_disk = slots[i] < host[i].all;
  }
  return shapes;
}

}  // namespace tessera::engine
