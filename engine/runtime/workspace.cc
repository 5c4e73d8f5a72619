#include "engine/runtime/workspace.h"

#include <algorithm>

namespace tessera::engine {
namespace {

int WidestStoredRow(const ModelSpec& spec) {
  int widest = 0;
  for (const TableSpec& table : spec.features.tables) {
    widest = std::max(widest, RowFloats(spec, table, Use::kTraining));
  }
  return widest;
}

ReaderBuffers::Shape WithMostWindow(ReaderBuffers::Shape shape, uint64_t bytes) {
  shape.window_bytes = std::min(shape.window_bytes, bytes);
  return shape;
}

}  // namespace

double Needs::MeanRowBytes() const {
  const size_t key_bytes = sizeof(uint64_t) + (reader.format.has_bag_weights ? sizeof(float) : 0);
  auto bytes = static_cast<double>(reader.format.Bytes(0, 0));
  for (const TableSpec& table : std::span(spec->features.tables).subspan(spec->features.single_tables)) {
    bytes += table.ids_per_row * static_cast<double>(key_bytes);
  }
  return std::min(bytes, static_cast<double>(reader.format.MaxBytes()));  // A job may state any mean size.
}

ModelLayout Needs::LayoutFor(Sharding sharding, const TierChoice& tiers) const {
  std::vector<uint64_t> capacities;
  std::vector<CacheCandidate> candidates;
  for (const TableSpec& table : spec->features.tables) {
    const size_t t = capacities.size();
    const KeyShare share = sharding.ShareOf(t, table);
    const uint64_t rows = share.count == 0 ? 0 : std::min<uint64_t>(share.count, most_rows(t, share));
    const RowLayout layout = LayoutOf(*spec, table, use, device);
    const bool is_bag = std::cmp_greater_equal(t, spec->features.single_tables);
    capacities.push_back(rows);
    candidates.push_back({.row_floats = RowFloats(*spec, table, use),
                          .layout = layout,
                          .resident_bytes = TableBytes(layout.pitch, share.count, rows),
                          .most_rows = is_bag ? rows : std::min(rows, most_examples),
                          .likely_rows = likely_examples * table.ids_per_row / share.step,
                          .is_bag = is_bag,
                          .ids_per_row = table.ids_per_row,
                          .is_exact = table.is_exact(),
                          .is_replicated = sharding.tables[t].kind == Placement::kReplicated});
  }
  const BatchLimits batches{reader.format, batch, batch.ShareOf(reader.format, sharding.ranks)};
  return {
      {use, std::move(sharding), std::move(capacities), ShapeCaches(candidates, batch, device, use, tiers)},
      batches,
      device == DeviceKind::kCpu || is_deterministic,
      step_examples};
}

Workspace::Workspace(const Needs& needs, const ModelLayout& layout, int threads, uint64_t spare_bytes,
                     uint64_t keeping_bytes)
    : plan(needs.device),
      model(plan, *needs.spec, layout),
      dealer(plan, layout.batches, layout.tables.sharding.ranks),
      transfer(plan, WidestStoredRow(*needs.spec)),
      reader(plan, needs.reader, threads, spare_bytes) {
  const Sharding& sharding = layout.tables.sharding;
  const BatchCapacity& share = layout.batches.share;
  for (size_t slot = 0; slot < kBatchesInFlight; ++slot) {
    batches.emplace_back(plan, layout.batches.format, share, slot, needs.spec->outputs());
  }
  // It shuffles nothing.
  if (needs.evaluates_midway)
    second_reader.emplace(plan, WithMostWindow(needs.reader, 512 << 10), threads, 0);
  if (needs.rereading) {
    const auto row_bytes = static_cast<uint64_t>(needs.rereading->rows * needs.MeanRowBytes());
    // Rows far larger than their text make several chunks of a block.
    const uint64_t blocks =
        std::max(needs.rereading->blocks, row_bytes / (2 * needs.reader.sizes.block_bytes));
    const double own = needs.sources.front()->ShareOf(sharding.rank, sharding.ranks);
    const auto share_of = [&](uint64_t all) { return static_cast<uint64_t>(own * static_cast<double>(all)); };
    block_cache.emplace(plan, BlockCache::Shape{share_of(row_bytes), share_of(blocks) + 1, keeping_bytes});
  }
  if (needs.has_metrics) {
    metrics.emplace(plan, needs.spec->features.label);
  } else if (needs.use == Use::kScoring) {
    uint64_t line_bytes = 32;  // Twice, as a string grows.
    size_t longest_class = 0;
    for (const std::string& name : needs.spec->features.label.classes) {
      line_bytes += 16;
      longest_class = std::max(longest_class, name.size());
    }
    plan.Allow(Space::kHost, {"lines of predictions", "lower `training.eval_batch_size`"},
               2 * ((line_bytes + longest_class) * share.examples + share.note_bytes));
  }
  constexpr uint64_t kBytesPerThread = 512 << 10;  // The matrix kernel packs on the stack.
  plan.Allow(Space::kHost, {"thread stacks", "lower `machine.threads`"}, kBytesPerThread * threads);
  for (const BlockSource* source : needs.sources) {
    plan.Allow(Space::kHost, {"reader: streams", "lower `input.parallel_streams`"},
               source->Footprint(sharding.rank, sharding.ranks));
  }
}

}  // namespace tessera::engine
