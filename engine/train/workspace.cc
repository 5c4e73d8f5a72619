#include "engine/train/workspace.h"

#include <algorithm>

namespace tessera {
namespace {

int WidestStoredRow(const ModelSpec& spec) {
  int widest = 0;
  for (const TableSpec& table : spec.features.tables) {
    widest = std::max(widest, RowFloats(spec, table, Use::kTraining));
  }
  return widest;
}

}  // namespace

ModelLayout Needs::LayoutFor(Sharding sharding) const {
  std::vector<uint64_t> capacities;
  for (const TableSpec& table : spec->features.tables) {
    const KeyShare share = sharding.ShareOf(capacities.size(), table.rows);
    capacities.push_back(
        share.count == 0 ? 0 : std::min<uint64_t>(share.count, most_rows(capacities.size(), share)));
  }
  const BatchLimits batches{reader.format, batch, batch.ShareOf(reader.format, sharding.ranks)};
  return {use, std::move(sharding), std::move(capacities), batches,
          device == DeviceKind::kCpu || is_deterministic};
}

Workspace::Workspace(const Needs& needs, const ModelLayout& layout, int threads, uint64_t spare_bytes)
    : plan(needs.device),
      model(plan, *needs.spec, layout),
      dealer(plan, layout.batches, layout.sharding.ranks),
      transfer(plan, WidestStoredRow(*needs.spec)),
      reader(plan, needs.reader, threads, spare_bytes) {
  const BatchCapacity& share = layout.batches.share;
  for (size_t slot = 0; slot < kBatchesInFlight; ++slot) {
    batches.emplace_back(plan, layout.batches.format, share, slot);
  }
  if (needs.has_metrics) {
    plan.OnHost({"evaluation"}, MetricsAccumulator::kPoints, metric_points);
  } else if (needs.use == Use::kScoring) {
    constexpr uint64_t kBytesPerLine = 32;  // Twice, as a string grows.
    plan.Allow(Space::kHost, {"lines of predictions", "lower --eval-batch-size"},
               2 * (kBytesPerLine * share.examples + share.note_bytes));
  }
  constexpr uint64_t kBytesPerThread = 512 << 10;  // The matrix kernel packs on the stack.
  plan.Allow(Space::kHost, {"thread stacks", "lower --threads"}, kBytesPerThread * threads);
  plan.Allow(Space::kHost, {"reader: streams"}, needs.stream_bytes);
}

}  // namespace tessera
