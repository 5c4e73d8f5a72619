#include "benchmarks/kernels/random_batches.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "engine/base/random.h"
#include "engine/base/stopwatch.h"
#include "engine/runtime/workspace.h"

namespace tessera::engine::bench {
namespace {

ModelSpec SpecOf(const ModelShape& shape) {
  ModelSpec spec;
  for (int t = 0; t < shape.tables; ++t) {
    spec.features.tables.push_back({.name = std::to_string(t),
                                    .rows = shape.rows,
                                    .dim = shape.dim,
                                    .wide = shape.wide,
                                    .ids_per_row = static_cast<double>(shape.ids_per_bag)});
  }
  spec.features.single_tables = shape.ids_per_bag == 1 ? shape.tables : 0;
  spec.features.numbers = shape.numbers;
  spec.wide = shape.wide;
  spec.hidden = shape.hidden;
  spec.is_bf16 = shape.is_bf16;
  spec.embedding_init_range = 0.01F;
  spec.embedding_optimizer.rule = {.kind = shape.rule,
                                   .rate = 0.001F,
                                   .initial_accumulator = 0.1F,
                                   .epsilon = 1e-8F,
                                   .beta1 = 0.9F,
                                   .beta2 = 0.999F};
  spec.dense_optimizer = spec.embedding_optimizer;
  if (shape.rule == Rule::kRowwiseAdagrad) spec.dense_optimizer.rule.kind = Rule::kAdagrad;
  spec.wide_optimizer = spec.dense_optimizer;
  return spec;
}

}  // namespace

RandomBatches::RandomBatches(const Worker& worker, ModelShape shape)
    : worker_(worker), shape_(std::move(shape)), spec_(SpecOf(shape_)), plan_(worker.backend.kind()) {
  const uint64_t most_touched = DrawKeys();
  const int singles = spec_.features.single_tables;
  Needs needs{.spec = &spec_,
              .device = plan_.device(),
              .batch = {shape_.examples, static_cast<uint64_t>(singles > 0 ? 0 : shape_.ids())},
              .most_rows = [](size_t /*table*/, KeyShare share) { return share.count; }};
  const int bags = shape_.tables - singles;
  needs.reader.format = {singles, shape_.numbers, bags, static_cast<uint32_t>(bags * shape_.ids_per_bag)};
  TierChoice tiers;
  if (shape_.cached_share > 0) {
    needs.most_examples = most_touched;
    const double bytes = shape_.cached_share * static_cast<double>(most_touched) * shape_.tables *
                         RowFloats(spec_, spec_.features.tables[0], Use::kTraining) * sizeof(float);
    tiers = {.caches_large_tables = true, .device = {static_cast<uint64_t>(bytes), true}};
  }
  layout_ = needs.LayoutFor({0, 1, std::vector<TablePlacement>(shape_.tables)}, tiers);
  for (size_t slot = 0; slot < kBatchesInFlight; ++slot) {
    batches_.emplace_back(plan_, layout_.batches.format, layout_.batches.share, slot);
    prepared_[slot] = Value(worker.backend.CreateEvent());
    finished_[slot] = Value(worker.backend.CreateEvent());
  }
}

// Returns the most rows that the batches touch in any table.
uint64_t RandomBatches::DrawKeys() {
  for (std::vector<uint64_t>& keys : keys_) keys.resize(shape_.ids());
  std::vector<uint64_t> touched(shape_.tables);
  std::atomic<int64_t> distinct = 0;
  worker_.pool.ParallelFor(shape_.tables, [&](int64_t table) {
    constexpr uint64_t kScatter = 2654435761;  // A prime, so that the hot rows do not lie together.
    Random random(table);
    std::vector<int8_t> last_batch(shape_.rows, -1);
    uint64_t used = 0;
    for (int8_t batch = 0; batch < kBatches; ++batch) {
      int64_t count = 0;
      std::unordered_map<uint64_t, uint64_t> new_ids;
      for (int i = 0; i < shape_.examples * shape_.ids_per_bag; ++i) {
        uint64_t id = random.PowerLaw(shape_.rows, 1.05);
        if (shape_.has_new_rows) id = new_ids.try_emplace(id, used + new_ids.size()).first->second;
        const uint64_t key = id * kScatter % shape_.rows;
        const int64_t bag = i / shape_.ids_per_bag * shape_.tables + table;
        keys_[batch][bag * shape_.ids_per_bag + i % shape_.ids_per_bag] = key;
        touched[table] += static_cast<int>(last_batch[key] < 0);
        count += static_cast<int>(std::exchange(last_batch[key], batch) != batch);
      }
      distinct += count;
      used += new_ids.size();
    }
  });
  distinct_rows_ = static_cast<double>(distinct) / kBatches;
  return *std::ranges::max_element(touched);
}

// All but the keys stay as they are set here.
void RandomBatches::Allocate() {
  Must(plan_.Allocate(worker_.backend));
  const RowFormat& format = layout_.batches.format;
  std::vector<uint64_t> words(format.MaxBytes() / sizeof(uint64_t));
  auto& row = *reinterpret_cast<EncodedRow*>(words.data());
  std::fill_n(format.BagSizes(row), format.bag_tables, shape_.ids_per_bag);
  Random random(0);
  for (Batch& batch : batches_) {
    batch.Clear(shape_.examples);
    for (int example = 0; example < shape_.examples; ++example) {
      row = {.label = random.Uniform() < 0.25 ? 1.0F : 0.0F, .weight = 1, .bag_keys = format.max_bag_keys};
      std::generate_n(format.Numbers(row), format.numbers, [&] { return random.Normal(); });
      batch.Append(row);
    }
    batch.Seal();
  }
}

Batch& RandomBatches::Next() {
  Batch& batch = batches_[next_ % kBatchesInFlight];
  const uint64_t* keys = keys_[next_++ % kBatches].data();
  worker_.pool.ParallelRanges(shape_.ids(), 1 << 17, [&](int64_t begin, int64_t end) {
    std::copy(keys + begin, keys + end, batch.mutable_host_keys() + begin);
  });
  return batch;
}

void RandomBatches::QueueRound(const Phase& prepare, const Phase& step) {
  Backend& backend = worker_.backend;
  for (int i = 0; i < kBatches; ++i) {
    const size_t slot = next_ % kBatchesInFlight;
    Must(backend.Wait(*finished_[slot]));
    Batch& batch = Next();
    prepare(batch);
    backend.Record(Stream::kKeys, *prepared_[slot]);
    backend.Await(Stream::kCompute, *prepared_[slot]);
    step(batch);
    backend.Record(Stream::kCompute, *finished_[slot]);
  }
}

// A zero in the directory means that the key has no row.
void RandomBatches::ForgetRows(const EmbeddingTables& tables) const {
  const TableSet view = tables.device_view();
  worker_.backend.Clear(
      {reinterpret_cast<float*>(view.directory), tables.tables().back().first_entry + shape_.rows});
  worker_.backend.Clear({reinterpret_cast<float*>(view.row_counts), tables.tables().size()});
  Must(worker_.backend.Finish());
}

double RandomBatches::SecondsPerStep(const EmbeddingTables& tables, double seconds, const Phase& prepare,
                                     const Phase& step) {
  double total = 0;
  int64_t steps = 0;
  do {
    if (shape_.has_new_rows) ForgetRows(tables);
    const Stopwatch watch;
    do {
      QueueRound(prepare, step);
      steps += kBatches;
    } while (!shape_.has_new_rows && watch.seconds() < seconds);
    Must(worker_.backend.Finish());
    total += watch.seconds();
  } while (total < seconds);
  return total / static_cast<double>(steps);
}

}  // namespace tessera::engine::bench
